"""Sees every failure of a run, also outside the slots, and writes the report when the run ends."""

from dataclasses import asdict
from typing import Any

from ansible.plugins.callback import CallbackBase

from .._report.outside_slots import Failure
from .._run.store import RunStore
from . import announcing, default_output, failures, internals
from .console import Console


def watch_this_run() -> None:
    """Turns on the report callback and shortens the default output. Call it in the controller, as early as can be."""
    internals.enable_callback("slotwise.kube.report")
    announcing.watch()
    default_output.shorten()


class ReportCallback(CallbackBase):
    _play = ""

    def __init__(self) -> None:
        super().__init__()
        Console.reports_at_end = True

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._play = play.get_name()

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        if not ignore_errors:
            self._record(result, unreachable=False)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        if not result._task.ignore_unreachable:
            self._record(result, unreachable=True)

    def v2_playbook_on_stats(self, stats: Any) -> None:
        store = RunStore(internals.run_dir())
        store.events.write(
            "rescued", hosts=[host for host in stats.rescued if host not in failures.failed_hosts(stats)]
        )
        Console().report(store, is_last=True)

    def _record(self, result: Any, unreachable: bool) -> None:
        text = failures.message(result, unreachable)
        task = str(result._task.name or result._task.action)
        failure = Failure(result._host.get_name(), self._play, task, text, unreachable)
        RunStore(internals.run_dir()).events.write("failed", failure=asdict(failure))
