"""What we rely on in ansible-core's executor, and a check, before any host starts, that it is still there."""

import inspect
import multiprocessing
import traceback
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

from ansible import constants, context
from ansible.executor.process.worker import WorkerProcess
from ansible.plugins.loader import callback_loader
from ansible.plugins.strategy import StrategyBase, free, host_pinned
from ansible.release import __version__
from ansible.utils.multiprocessing import context as workers

from .._common import SlotwiseError

_HOOKS = {"get_hosts_left": ["self", "iterator"], "_queue_task": ["self", "host", "task", "task_vars", "play_context"]}
_RELIED_ON = {
    "strategy": (
        "_blocked_hosts",
        "_results",
        "_workers",
        "_pending_results",
        "_queued_task_cache",
        "_hosts_cache",
        "_hosts_cache_all",
        "_final_q._reader",
        "_tqm._unreachable_hosts",
        "_tqm._failed_hosts",
        "_tqm._stats.failures",
        "_tqm.RUN_FAILED_BREAK_PLAY",
        "_tqm._stats.summarize",
    ),
    "iterator": (
        "_blocks",
        "_play",
        "get_next_task_for_host",
        "get_state_for_host",
        "set_state_for_host",
        "end_play",
        "is_failed",
    ),
    "play": ("_removed_hosts", "_uuid"),
    "variable_manager": ("_inventory._sources", "_loader"),
    "action": (
        "_execute_module",
        "_remove_tmp_path",
        "_connection._play_context",
        "_templar.copy_with_new_env",
        "_task.get_variable_manager",
        "_loader._FILE_CACHE",
        "_loader._vault.secrets",
        "_loader._vault.decrypt_and_get_vault_id",
    ),
}


def require(**objects: object) -> None:
    """The start-up check. Each way in calls it with Ansible's objects that it has, by their names in `_RELIED_ON`."""
    gone = [path for kind, holder in objects.items() for path in _missing(holder, _RELIED_ON[kind])]
    if workers.get_start_method() != "fork":
        gone.append("forked workers")
    if "strategy" in objects:
        loop = inspect.unwrap(host_pinned.StrategyModule.run).__code__.co_names
        for hook, parameters in _HOOKS.items():
            method = getattr(StrategyBase, hook, None)
            if not method or list(inspect.signature(method).parameters) != parameters or hook not in loop:
                gone.append(hook)
        gone += [f"free.{name}" for name in _missing(free, ("display", "action_loader"))]
        gone += _missing(StrategyBase, ("get_task_hosts", "_process_pending_results", "_execute_meta"))
    if gone:
        raise SlotwiseError(moved(f"it relies on {', '.join(gone)}", by_strategy="strategy" in objects))


def moved(what: str, by_strategy: bool = True) -> str:
    cannot = "rolling_slots cannot enforce its limits" if by_strategy else "slotwise.kube cannot run"
    other_way = " slotwise.kube.acquire under host_pinned may work too." if by_strategy else ""
    return (
        f"{cannot} on ansible-core {__version__}, whose internals have moved: {what}. "
        f"Upgrade slotwise.kube, or use an older ansible-core.{other_way}"
    )


def only_reading() -> bool:
    """Whether Ansible only checks or lists the playbook."""
    return any(context.CLIARGS.get(option) for option in ("syntax", "listhosts", "listtasks", "listtags"))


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
        caller = _executor_frame()
        loaded = caller["self"]._tqm._callback_plugins
        if all(getattr(callback, "CALLBACK_NAME", "") != name for callback in loaded):
            callback = callback_loader.get(name)
            if hasattr(callback, "_init_callback_methods"):
                callback._init_callback_methods()
            if "iterator" in caller:
                callback.v2_playbook_on_play_start(caller["iterator"]._play)
            loaded.append(callback)


def stdout_callback() -> Any:
    """Returns Ansible's stdout callback. Returns None in a worker, or if Ansible keeps it elsewhere by now."""
    with suppress(AttributeError, StopIteration, IndexError):
        manager = _executor_frame()["self"]._tqm
        # Up to 2.18 it is kept apart from the others.
        return getattr(manager, "_stdout_callback", None) or manager._callback_plugins[0]
    return None


def _executor_frame() -> dict[str, Any]:
    """The variables of the strategy's loop or, between plays, of the playbook's."""
    # From Python 3.13 on, a frame's locals are a proxy whose keys are no set.
    callers = (dict(frame.f_locals) for frame, _line in traceback.walk_stack(None))
    loops = (variables for variables in callers if variables.keys() & {"iterator", "plays"})
    return next(variables for variables in loops if hasattr(variables.get("self"), "_tqm"))


def results_pipe() -> int | None:
    """The pipe on which workers report, if our caller's callers still have it where they had."""
    with suppress(AttributeError, StopIteration):
        callers: Iterator[Any] = (frame.f_locals.get("self") for frame, _line in traceback.walk_stack(None))
        owner = next(caller for caller in callers if hasattr(caller, "_final_q"))
        return int(owner._final_q._reader.fileno())
    return None


def _missing(holder: object, paths: tuple[str, ...]) -> list[str]:
    missing = []
    for path in paths:
        try:
            attrgetter(path)(holder)
        except AttributeError:
            missing.append(path)
    return missing


def run_dir() -> Path:
    """A directory that only this user can enter. Ansible removes it when the process exits."""
    path = Path(constants.DEFAULT_LOCAL_TMP) / "slotwise"
    path.mkdir(mode=0o700, exist_ok=True)
    return path
