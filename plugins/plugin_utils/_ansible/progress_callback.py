"""The stdout callback for operators. The plan and each slot's lines come from `Console`; this adds the rest."""

import os
import time
from typing import Any

from ansible import constants
from ansible.plugins.callback import CallbackBase

from .. import _report
from .._report import summary
from .._run.store import RunStore
from . import failures, internals
from .console import Console
from .live_view import LiveView


class ProgressCallback(CallbackBase):
    def __init__(self) -> None:
        super().__init__()
        self._repeats = failures.Repeats()
        self._started = time.monotonic()
        self._run_error_host = ""  # The host that reported an error of the whole run.

    def v2_playbook_on_start(self, playbook: Any) -> None:
        Console.brief = True
        if os.isatty(1) and os.environ.get("TERM") != "dumb" and not Console.live:
            Console.live = True
            LiveView()

    def v2_runner_on_ok(self, result: Any) -> None:
        self._handle_warnings(result._result)
        if "results" not in result._result:
            self.v2_runner_item_on_ok(result)

    def v2_runner_item_on_ok(self, result: Any) -> None:
        """Shows the output of `debug`, since what an operator's own task prints is meant to be read."""
        if result._task.action.rpartition(".")[2] == "debug":
            data = result._result
            self._clean_results(data, result._task.action)
            message = data.get("msg") or self._dump_results(data)
            self._display.display(f"{result._host.get_name()}: {message}")

    def v2_runner_retry(self, result: Any) -> None:
        if result._result["attempts"] == 1 and not Console.live:
            Console().say(f"{result._host.get_name()} is waiting: {result.task_name}")

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        self._handle_warnings(result._result)
        if not ignore_errors:
            self._error(result, "failed", failures.message(result))

    def v2_runner_on_unreachable(self, result: Any) -> None:
        if not result._task.ignore_unreachable:
            self._error(result, "does not answer", failures.message(result, unreachable=True))

    def v2_on_file_diff(self, result: Any) -> None:
        items = result._result.get("results") or [result._result]
        for item in items:
            if item.get("diff") and item.get("changed"):
                diff = self._get_diff(item["diff"])
                if diff:
                    self._display.display(diff)

    def v2_playbook_on_stats(self, stats: Any) -> None:
        store = RunStore(internals.run_dir())
        failed = [host for host in failures.failed_hosts(stats) if host != self._run_error_host]
        run = _report.read(store.directory)
        if run.plays or run.outside.work or failed:
            line = summary.of_run(run, failed, time.monotonic() - self._started)
            self._display.display(line, color=constants.COLOR_OK if line.startswith("Done") else constants.COLOR_ERROR)
        elif not (store.connection.find() or store.observations.values() or store.backup_reported.find()):
            self._display.display(f"Done: {len(stats.changed)} of {len(stats.processed)} hosts changed.")

    def _error(self, result: Any, what: str, text: str) -> None:
        host = result._host.get_name()
        if result._task.run_once and what == "failed":
            # It is the run's error, and the host that happened to report it is of no interest.
            self._run_error_host = host
            heading = "Error"
        else:
            heading = f"{host} {what}"
        self._display.display(f"{heading}: {self._repeats.abridge(host, text)}", color=constants.COLOR_ERROR)
