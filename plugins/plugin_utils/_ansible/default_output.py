"""Keeps Ansible's default callback to what happened. Most of our tasks and plays have nothing to do for a given host.

Only this collection's tasks and plays are left out, and with -v nothing is. If the callback is not as we know it, the
output is merely longer.
"""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.utils.display import Display

from . import failures, internals

_ROOT = Path(__file__).resolve().parents[3]
_RELIED_ON = ("_print_task_banner", "_last_task_banner", "_last_task_name", "_handle_warnings")
Method = Callable[..., None]


def shorten() -> None:
    callback = internals.stdout_callback()
    is_default = getattr(callback, "CALLBACK_NAME", "") == "default"
    if not is_default or not all(hasattr(callback, name) for name in _RELIED_ON):
        return
    is_shortened = "v2_runner_on_ok" in vars(callback)
    if Display().verbosity or is_shortened:
        return

    short = _ShortOutput(callback)
    for name in dir(short):
        if name.startswith("v2_"):
            original = getattr(callback, name)
            setattr(callback, name, partial(getattr(short, name), original))


@cache
def _is_our_file(path: str) -> bool:
    return any(Path(os.path.realpath(path)).is_relative_to(_ROOT / part) for part in ("roles", "playbooks"))


def _is_ours(task_or_play: Any) -> bool:
    file_and_line = str(task_or_play.get_path() or "/")
    file = file_and_line.rpartition(":")[0]
    return _is_our_file(file or "/")


def _is_notable_attempt(attempt: int) -> bool:
    """Picks the attempts 1, 32, 64, 128 and so on."""
    is_power_of_two = attempt.bit_count() == 1
    return attempt == 1 or (attempt >= 32 and is_power_of_two)


class _ShortOutput:
    """Wraps the default callback. Each method gets the original method as `show`, and decides whether to call it."""

    def __init__(self, callback: Any) -> None:
        self._callback = callback
        self._repeats = failures.Repeats()
        self._idle_play = False

    def v2_playbook_on_play_start(self, show: Method, play: Any) -> None:
        self._idle_play = not play.hosts and _is_ours(play)
        if not self._idle_play:
            show(play)

    def v2_playbook_on_no_hosts_matched(self, show: Method) -> None:
        if not self._idle_play:
            show()

    def v2_playbook_on_task_start(self, show: Method, task: Any, *more: Any, **named: Any) -> None:
        if _is_ours(task):
            # The banner then comes with the first result that is shown.
            self._callback._last_task_name = None
        else:
            show(task, *more, **named)

    def v2_playbook_on_include(self, show: Method, included: Any) -> None:
        if not _is_our_file(str(included._filename)):
            show(included)

    def v2_runner_on_ok(self, show: Method, result: Any) -> None:
        callback = self._callback
        if not _is_ours(result._task):
            show(result)
            return
        callback._handle_warnings(result._result)
        if result._result.get("changed"):
            self._banner(result)
            Display().display(f"changed: [{result._host.get_name()}]", color=constants.COLOR_CHANGED)

    def v2_runner_on_skipped(self, show: Method, result: Any) -> None:
        if not _is_ours(result._task):
            show(result)

    # A loop of ours is reported as a whole, so its items are left out as a skipped task is.
    v2_runner_item_on_ok = v2_runner_on_skipped
    v2_runner_item_on_skipped = v2_runner_on_skipped
    v2_runner_item_on_failed = v2_runner_on_skipped

    def v2_runner_retry(self, show: Method, result: Any) -> None:
        attempt = result._result["attempts"]
        if not _is_ours(result._task) or _is_notable_attempt(attempt):
            show(result)

    def v2_runner_on_failed(self, show: Method, result: Any, ignore_errors: bool = False) -> None:
        if ignore_errors or not _is_ours(result._task):
            show(result, ignore_errors=ignore_errors)
        else:
            self._fatal(result, "FAILED", failures.message(result))

    def v2_runner_on_unreachable(self, show: Method, result: Any) -> None:
        if _is_ours(result._task):
            self._fatal(result, "UNREACHABLE", failures.message(result, unreachable=True))
        else:
            show(result)

    def _banner(self, result: Any) -> None:
        if self._callback._last_task_banner != result._task._uuid:
            self._callback._print_task_banner(result._task)

    def _fatal(self, result: Any, word: str, text: str) -> None:
        callback = self._callback
        host = result._host.get_name()
        self._banner(result)
        callback._handle_warnings(result._result)
        line = f"fatal: [{host}]: {word}! => {self._repeats.abridge(host, text)}"
        Display().display(line, color=constants.COLOR_ERROR, stderr=callback.get_option("display_failed_stderr"))
