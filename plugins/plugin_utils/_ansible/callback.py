"""Follows a host_pinned play's tasks and results, for `HostPinnedSlots`."""

from typing import Any

from ansible.plugins.callback import CallbackBase

from .._slots.model import Outcome
from .console import RUN
from .host_pinned import FAILED, HostPinnedSlots


class SlotsCallback(CallbackBase):
    _acquired = False

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._close()
        if RUN.stopped and self._acquired:
            # Ansible would go on with the hosts that succeeded, and a callback has no other way to break the playbook.
            raise SystemExit(FAILED)
        self._play = play

    def v2_playbook_on_stats(self, stats: Any) -> None:
        self._close()

    def v2_runner_on_start(self, host: Any, task: Any) -> None:
        acquires = _is_action(task, "acquire")
        if acquires and not HostPinnedSlots.current and not RUN.under_strategy:
            self._acquired = True
            HostPinnedSlots(self._play, task)
        if slots := HostPinnedSlots.current:
            slots.before_task(host.name, task, acquires)

    def v2_runner_on_ok(self, result: Any) -> None:
        if slots := HostPinnedSlots.current:
            if _is_action(result._task, "release"):
                slots.release(result._host.name)
            slots.task_ended(result._host.name)

    def v2_runner_on_skipped(self, result: Any) -> None:
        if slots := HostPinnedSlots.current:
            slots.task_ended(result._host.name)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        if slots := HostPinnedSlots.current:
            if not ignore_errors:
                slots.failed(result._host.name, result._task)
            elif _is_action(result._task, "acquire"):
                slots.abort()
            slots.task_ended(result._host.name)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        if slots := HostPinnedSlots.current:
            if not result._task.ignore_unreachable:
                slots.release(result._host.name, Outcome.UNREACHABLE)
            slots.task_ended(result._host.name)

    def _close(self) -> None:
        if HostPinnedSlots.current:
            HostPinnedSlots.current.close()


def _is_action(task: Any, action: str) -> bool:
    return f"slotwise.kube.{action}" in (task.action, task.resolved_action)
