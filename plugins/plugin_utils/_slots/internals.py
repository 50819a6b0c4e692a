"""What we rely on in ansible-core's executor, and a check, before any host starts, that it is still there."""

from __future__ import annotations

import inspect
import multiprocessing
import traceback
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any

from ansible.executor.process.worker import WorkerProcess
from ansible.plugins.loader import callback_loader
from ansible.plugins.strategy import StrategyBase, free, host_pinned
from ansible.release import __version__
from ansible.utils.multiprocessing import context as workers

from .._errors import SlotwiseError

_HOOKS = {"get_hosts_left": ["self", "iterator"], "_queue_task": ["self", "host", "task", "task_vars", "play_context"]}
_OF_STRATEGY = (
    *("_blocked_hosts", "_results", "_workers", "_pending_results", "_queued_task_cache", "_hosts_cache"),
    *("_final_q._reader", "_tqm._unreachable_hosts", "_tqm._failed_hosts", "_tqm._stats.failures"),
    *("_tqm.RUN_FAILED_BREAK_PLAY", "_variable_manager._inventory._sources", "_variable_manager._loader"),
)
_OF_ITERATOR = (
    *("_blocks", "_play._removed_hosts", "_play._uuid", "get_next_task_for_host", "get_state_for_host"),
    *("set_state_for_host", "mark_host_failed", "is_failed"),
)


def require_loop(strategy: Any, iterator: Any) -> None:
    gone = [*_missing(strategy, _OF_STRATEGY), *_missing(iterator, _OF_ITERATOR)]
    loop = inspect.unwrap(host_pinned.StrategyModule.run)
    for hook, parameters in _HOOKS.items():
        method = getattr(StrategyBase, hook, None)
        if not method or list(inspect.signature(method).parameters) != parameters or hook not in loop.__code__.co_names:
            gone.append(hook)
    if not hasattr(free, "display"):
        gone.append("free.display")
    if workers.get_start_method() != "fork":
        gone.append("forked workers")
    if gone:
        raise SlotwiseError(moved(f"it relies on {', '.join(gone)}"))


def moved(what: str) -> str:
    return (
        f"rolling_slots cannot enforce its limits on ansible-core {__version__}, whose internals have moved: {what}. "
        "Upgrade slotwise.kube, use an older ansible-core, or use slotwise.kube.acquire under host_pinned."
    )


def workers_detach() -> bool:
    """Whether workers leave the controller's process group by themselves, as they do from 2.19."""
    return hasattr(WorkerProcess, "_detach")


def enable_callback(name: str) -> None:
    """Add a callback to the run in progress, as if it had been enabled from the start.

    Ansible has no interface for this. If its internals have moved, nothing happens, and callbacks_enabled still works.
    """
    if multiprocessing.parent_process() is not None:
        return
    with suppress(AttributeError, StopIteration):
        caller = next(f.f_locals for f, _line in traceback.walk_stack(None) if "iterator" in f.f_locals)
        loaded, play = caller["self"]._tqm._callback_plugins, caller["iterator"]._play
        if all(getattr(callback, "CALLBACK_NAME", "") != name for callback in loaded):
            callback = callback_loader.get(name)
            if hasattr(callback, "_init_callback_methods"):
                callback._init_callback_methods()
            callback.v2_playbook_on_play_start(play)
            loaded.append(callback)


def results_pipe() -> int | None:
    """The pipe on which workers report, if our caller's callers still have it where they had."""
    with suppress(AttributeError, StopIteration):
        callers: Iterator[Any] = (frame.f_locals.get("self") for frame, _line in traceback.walk_stack(None))
        return int(next(caller for caller in callers if hasattr(caller, "_final_q"))._final_q._reader.fileno())
    return None


def _missing(holder: object, paths: tuple[str, ...]) -> list[str]:
    missing = []
    for path in paths:
        try:
            attrgetter(path)(holder)
        except AttributeError:
            missing.append(path)
    return missing
