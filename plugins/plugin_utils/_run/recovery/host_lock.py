"""The controller's side of the lock that each control plane and etcd member has, for work without an API."""

import os
import socket
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from ....module_utils._node import paths
from ....module_utils._node.operations.lock import TakeLock
from ..._common import SlotwiseError, names, span
from ..._common.node_calls import OnNode, ask
from ..._kube import events
from ..._operations import offline
from ..._plan import Host

SILENCE = 120.0
"""A run silent for this long is taken for dead. If it is alive, its next step finds the lock taken, and stops it."""
_PLANNED_ONCE = frozenset({offline.RESTORE, offline.REJOIN})
_LONGEST_WAIT = 1800.0
_POLL = 3.0


def holder() -> str:
    """From a worker, whose parent is the run."""
    return f"{events.operator()} (process {os.getppid()} on {socket.gethostname()})"


def take(on_node: OnNode, work: str, say: Callable[[str], None]) -> None:
    """A renewal waits for a run that is at work, and then looks again. Any other plan would be stale by then."""
    first = None
    dead = None
    deadline = time.monotonic() + _LONGEST_WAIT
    while (other := ask(on_node, TakeLock(holder(), work, dead))) or (first and not dead and work in _PLANNED_ONCE):
        record = other.get("record") or first or {}
        who = f"{record['holder']} is at {record['work']}"
        is_alive = first is not None and (not other or record != first)
        if (is_alive and _PLANNED_ONCE & {work, record["work"]}) or time.monotonic() > deadline:
            raise SlotwiseError(f"{who}. Nothing was changed. Wait until that has ended, and look again.")
        dead = record if other["silent"] > SILENCE or _has_ended(record) else None
        if dead is None:
            if first is None:
                say(f"{who}. Waiting until it has ended, or has been silent for {span(SILENCE)}.")
            first = first or record
            time.sleep(_POLL)


def _has_ended(record: Mapping[str, Any]) -> bool:
    """That can be told at once of a run on this controller."""
    pid, _on, controller = str(record["holder"]).rpartition("(process ")[2].rstrip(")").partition(" on ")
    if controller != socket.gethostname() or not pid.isdecimal():
        return False
    try:
        with suppress(PermissionError):
            os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    return False


def refuse_during_restore(hosts: Iterable[Host]) -> None:
    """Any other run would start what the restore has stopped, with the data of two different times."""
    if some := sorted(host.name for host in hosts if offline.locked_for(host) == offline.RESTORE):
        raise SlotwiseError(
            f"A restore has stopped the control plane on {names(some)}, and is under way or was interrupted. Run that "
            f"restore again. To give it up, remove {paths.RECOVERY_LOCK} there."
        )
