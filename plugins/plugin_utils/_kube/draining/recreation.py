"""The drain's smoke check: what was evicted has been created again, before any other node is drained.

A pod that is Pending counts as created. A drain records on its Node what it waits for, so the check also holds back
the drains that run beside it, the next host of a run that tolerates failures, and the next run.
"""

import math
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from ....module_utils._node import smoke
from ....module_utils._node.smoke import Smoke
from ..._common import SlotwiseError, counted
from .. import records
from ..client import Client
from ..health import poll
from ..objects.pods import Pod
from . import eviction_record, replacements, webhook_outages
from .eviction_record import EvictionRecord
from .replacements import Baseline, Controller, ControllerKey

REJECTED_PATIENCE = 8.0  # For a controller that has tried to create a pod, and was turned down.
SILENT_PATIENCE = 45.0  # For one that has not tried. A controller manager may have to win an election first.
HEAD_START = 3.0  # For a drain that began in the same moment as this one to evict its pod.
_TURN_SECONDS = 30.0
_MOST_BACK_OFF = 30.0
_MOST_SECONDS = 300.0
_LOOK_SECONDS = 1.0


class NotRecreated(SlotwiseError):
    """Only the waiver of this check lets a drain go on."""


@dataclass
class _Awaited:
    """A controller that may owe pods to the drain of `record.node`."""

    record: EvictionRecord
    baseline: Baseline
    short_since: float | None = None
    excused_until: float = -math.inf


class RecreationCheck:
    """The check of one drain."""

    def __init__(self, client: Client, node: str, progress: Callable[[str], None], waived: bool) -> None:
        self._waived = waived
        self._client = client
        self._node = node
        self._progress = progress
        self._record: EvictionRecord | None = None
        self._awaited: list[_Awaited] = []
        self._seen_gone: set[str] = set()
        self._next_look = -math.inf

    def require_earlier_drains(self) -> None:
        """Raises NotRecreated while an earlier drain's pods are missing, and else removes that drain's record.

        It is called before the cordon.
        """
        for record in eviction_record.read_all(self._client, self._node):
            is_ours = record.node == self._node
            if self._waived:
                if is_ours:
                    eviction_record.clear(self._client, record)
            elif record.failed:
                _require_settled(self._client, record)
                eviction_record.clear(self._client, record)
            elif is_ours:
                # A run was killed in the middle of this node's drain.
                self._await([_Awaited(record, baseline) for baseline in record.controllers])
                eviction_record.clear(self._client, record)

    def begin(self, pods: Sequence[Pod]) -> None:
        """Notes what the controllers of these pods have now. Returns when no drain beside this one is in the way."""
        controllers = [] if self._waived else replacements.baselines(self._client, pods)
        if not controllers:
            return

        self._record = EvictionRecord(self._node, records.timestamp(self._client.server_time()), controllers)
        # Each drain writes before it reads, so of two that start together at least one sees the other.
        eviction_record.save(self._client, self._record)
        others = [record for record in eviction_record.read_all(self._client) if record.node != self._node]
        self._await_turn(controllers, others)

        ours = {baseline.key for baseline in controllers}
        theirs = [_Awaited(record, baseline) for record in others for baseline in record.controllers]
        self._await([awaited for awaited in theirs if awaited.baseline.key in ours or awaited.record.failed])
        if any(awaited.baseline.key in ours for awaited in theirs):
            # The first count may have fallen between the other drain's eviction and the pod that replaced it.
            self._record = replace(self._record, controllers=replacements.baselines(self._client, pods))
            eviction_record.save(self._client, self._record)

    def look(self, removed: Iterable[Pod]) -> None:
        """Checks once, in the middle of a drain, where a budget would keep waiting for a pod that never comes."""
        self._note_gone(removed)
        began = time.monotonic()
        if began < self._next_look:
            return
        self._awaited = self._still_short(self._awaited)
        self._next_look = time.monotonic() + max(_LOOK_SECONDS, time.monotonic() - began)

    def finish(self, removed: Iterable[Pod]) -> None:
        self._note_gone(removed)
        self._await(self._awaited)
        if self._record:
            eviction_record.clear(self._client, self._record)

    def give_up(self, removed: Iterable[Pod]) -> None:
        """Ends the check of a drain that has failed. Its record keeps only the controllers that still owe pods."""
        if not self._record:
            return
        self._note_gone(removed)
        owing = [awaited.baseline for awaited in self._awaited if _shortfall(self._client, awaited.baseline)]
        if owing:
            eviction_record.save(self._client, replace(self._record, controllers=owing, failed=True))
        else:
            eviction_record.clear(self._client, self._record)

    def _note_gone(self, removed: Iterable[Pod]) -> None:
        if not self._record:
            return
        newly_gone = [pod for pod in removed if pod.uid not in self._seen_gone]
        self._seen_gone.update(pod.uid for pod in newly_gone)

        owners = {ControllerKey(pod.owner_kind, pod.namespace, pod.owner) for pod in newly_gone if pod.owner}
        owners -= {awaited.baseline.key for awaited in self._awaited}
        for baseline in self._record.controllers:
            if baseline.key in owners:
                self._awaited.append(_Awaited(self._record, baseline))

    def _await_turn(self, controllers: Sequence[Baseline], others: Sequence[EvictionRecord]) -> None:
        """Where drains side by side would take all pods of a controller, the first Node by name tries one pod first.

        The wait simply ends at its deadline: the other drain may be dead, or held up by a PodDisruptionBudget.
        """
        began = time.monotonic()
        unsettled = list(controllers)

        def obstacle() -> str | None:
            while unsettled:
                baseline = unsettled[0]
                rivals = {record.node for record in others if record.has_controller(baseline)}
                if rivals and time.monotonic() - began < self._turn_seconds(baseline, rivals):
                    return f"another drain has the first turn with {baseline.title}"
                unsettled.pop(0)
            return None

        poll(obstacle)

    def _turn_seconds(self, baseline: Baseline, rivals: Collection[str]) -> float:
        """Returns how long this drain leaves the controller's pods to the drains of `rivals`, as things are now."""
        controller = replacements.read(self._client, baseline.key)
        if controller is None:
            return 0
        elsewhere = [pod for pod in controller.pods if pod.node != self._node and not pod.finished]
        if not elsewhere or any(pod.active and pod.node not in rivals for pod in elsewhere):
            return 0

        rival_has_begun = any(pod.terminating for pod in elsewhere)
        if self._node < min(rivals) and not rival_has_begun:
            return HEAD_START
        return _TURN_SECONDS

    def _await(self, awaited: Sequence[_Awaited]) -> None:
        """Waits until the controllers have their pods again. `_still_short` keeps a deadline for each controller."""

        def obstacle() -> str | None:
            nonlocal awaited
            awaited = self._still_short(awaited)
            if not awaited:
                return None
            return f"{self._node} is draining: {awaited[0].baseline.title} has yet to create a pod again"

        poll(obstacle, progress=self._progress)

    def _still_short(self, candidates: Sequence[_Awaited]) -> list[_Awaited]:
        """Returns the controllers that still miss pods. Raises NotRecreated once one of them has had its time."""
        short = []
        for awaited in candidates:
            controller = _shortfall(self._client, awaited.baseline)
            if controller is None:
                continue
            short.append(awaited)
            if self._is_overdue(awaited, controller):
                raise NotRecreated(_failure(self._client, awaited.record, awaited.baseline, controller))
        return short

    def _is_overdue(self, awaited: _Awaited, controller: Controller) -> bool:
        now = time.monotonic()
        if awaited.short_since is None:
            awaited.short_since = now
        waited = now - awaited.short_since
        if waited >= _MOST_SECONDS:
            return True

        # A pod counts against a ResourceQuota until it is gone.
        ending = any(pod.terminating and pod.node == awaited.record.node for pod in controller.pods)
        if ending or (waited >= REJECTED_PATIENCE and webhook_outages.is_any_starting(self._client)):
            # A controller that is turned down waits longer each time, so its next try is about as far off again.
            awaited.excused_until = now + min(waited, _MOST_BACK_OFF)
            return False

        idle = now - max(awaited.short_since, awaited.excused_until)
        if idle < REJECTED_PATIENCE:
            return False
        if idle >= SILENT_PATIENCE:
            return True
        return bool(replacements.rejection(self._client, awaited.baseline, controller, awaited.record.since))


def require_no_failed_drain(client: Client, own_node: str = "") -> None:
    """Raises what a drain would raise before its cordon. It writes nothing, and so suits a plan or check mode."""
    for record in eviction_record.read_all(client, own_node):
        if record.failed:
            _require_settled(client, record)


def _require_settled(client: Client, record: EvictionRecord) -> None:
    """Raises NotRecreated if pods that this record's drain evicted are missing now."""
    for baseline in record.controllers:
        if controller := _shortfall(client, baseline):
            raise NotRecreated(_failure(client, record, baseline, controller))


def _shortfall(client: Client, baseline: Baseline) -> Controller | None:
    """Returns the controller if it is missing pods, and else None."""
    controller = replacements.read(client, baseline.key)
    return controller if controller and controller.missing(baseline) else None


def _failure(client: Client, record: EvictionRecord, baseline: Baseline, controller: Controller) -> str:
    pods = counted(baseline.count, "pod")
    problem = f"it has {len(controller.active)}, as what was evicted from {record.node} has not been created again"
    if cause := replacements.rejection(client, baseline, controller, record.since):
        problem += f": {cause[:500]}"

    failure = smoke.failure(Smoke.PODS_RECREATED, f"{baseline.title} had {pods}", problem)
    describe = f"kubectl -n {baseline.namespace} describe {baseline.kind.lower()} {baseline.name}"
    waiver = smoke.waiver([Smoke.PODS_RECREATED])
    return f"{failure} No node is drained until it has them again; see `{describe}`.\n{waiver}"
