# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: slots
type: aggregate
short_description: Keep and release the slots that slotwise.kube.acquire takes
version_added: 0.1.0
author: The slotwise.kube authors (@slotwise)
description:
  - Does the controller's side of M(slotwise.kube.acquire) and M(slotwise.kube.release). It has slots renewed, holds
    back a task whose slot has run out, and frees the slot of a host that has become unreachable.
  - The action turns this callback on by itself. Name it in C(callbacks_enabled) only if the action asks you to.
requirements:
  - Nothing.
"""

from typing import Any

from ansible.plugins.callback import CallbackBase

from ..plugin_utils._slots.console import RUN
from ..plugin_utils._slots.model import Outcome
from ..plugin_utils._slots.stock import FAILED, Desk


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "slotwise.kube.slots"
    CALLBACK_NEEDS_ENABLED = True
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
        acquires = _is(task, "acquire")
        if acquires and not Desk.current and not RUN.under_strategy:
            self._acquired = True
            Desk(self._play, task)
        if desk := Desk.current:
            desk.before_task(host.name, task, acquires)

    def v2_runner_on_ok(self, result: Any) -> None:
        if desk := Desk.current:
            if _is(result._task, "release"):
                desk.release(result._host.name)
            desk.task_ended(result._host.name)

    def v2_runner_on_skipped(self, result: Any) -> None:
        if desk := Desk.current:
            desk.task_ended(result._host.name)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        if desk := Desk.current:
            if not ignore_errors:
                desk.failed(result._host.name, result._task)
            elif _is(result._task, "acquire"):
                desk.abort()
            desk.task_ended(result._host.name)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        if desk := Desk.current:
            if not result._task.ignore_unreachable:
                desk.release(result._host.name, Outcome.UNREACHABLE)
            desk.task_ended(result._host.name)

    def _close(self) -> None:
        if Desk.current:
            Desk.current.close()


def _is(task: Any, action: str) -> bool:
    return f"slotwise.kube.{action}" in (task.action, task.resolved_action)
