"""The controller's side of the lock that each control plane and etcd member has, for work without an API."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ....module_utils._node import paths
from ....module_utils._node.operations.lock import TakeLock
from ..._common import SlotwiseError, names, span
from ..._common.node_calls import OnNode, ask
from ..._kube import holders
from ..._kube.health import poll
from ..._operations import offline
from ..._plan import Host

_PLANNED_ONCE = frozenset({offline.RESTORE, offline.REJOIN})
_LONGEST_WAIT = 1800.0
_POLL = 3.0


def take(on_node: OnNode, work: str, say: Callable[[str], None]) -> None:
    """A renewal waits for a run that is at work, and then looks again. Any other plan would be stale by then."""
    first_seen: Mapping[str, Any] | None = None  # The other run's record, when the wait began.

    def obstacle() -> str | None:
        nonlocal first_seen
        other = ask(on_node, TakeLock(holders.this_run(), work, None))
        if not other:
            if first_seen and work in _PLANNED_ONCE:
                raise _refusal(_who(first_seen))
            return None

        while other:
            record = other["record"]
            is_alive = first_seen is not None and record != first_seen
            if is_alive and _PLANNED_ONCE & {work, record["work"]}:
                raise _refusal(_who(record))
            if other["silent"] <= holders.SILENCE and not holders.has_ended(record["holder"]):
                if first_seen is None:
                    say(f"{_who(record)}. Waiting until it has ended, or has been silent for {span(holders.SILENCE)}.")
                    first_seen = record
                return _who(record)
            other = ask(on_node, TakeLock(holders.this_run(), work, record))  # It takes the place of that dead run.
        return None

    if who := poll(obstacle, _LONGEST_WAIT, interval=_POLL):
        raise _refusal(who)


def _who(record: Mapping[str, Any]) -> str:
    return f"{record['holder']} is at {record['work']}"


def _refusal(who: str) -> SlotwiseError:
    return SlotwiseError(f"{who}. Nothing was changed. Wait until that has ended, and look again.")


def refuse_during_restore(hosts: Iterable[Host]) -> None:
    """Any other run would start what the restore has stopped, with the data of two different times."""
    if some := sorted(host.name for host in hosts if offline.locked_for(host) == offline.RESTORE):
        raise SlotwiseError(
            f"A restore has stopped the control plane on {names(some)}, and is under way or was interrupted. Run that "
            f"restore again. To give it up, remove {paths.RECOVERY_LOCK} there."
        )
