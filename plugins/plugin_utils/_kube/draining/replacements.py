"""Whether a controller has created the pods that a drain evicted again.

Only ReplicaSets, StatefulSets and ReplicationControllers owe a pod for each that goes. A Job or an operator may have
good reasons to create none.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..client import Client, Forbidden, Json, field_selector, segment
from ..objects.label_selectors import Selector
from ..objects.pods import Pod

_PATHS = {
    "ReplicaSet": "/apis/apps/v1/namespaces/{}/replicasets/{}",
    "StatefulSet": "/apis/apps/v1/namespaces/{}/statefulsets/{}",
    "ReplicationController": "/api/v1/namespaces/{}/replicationcontrollers/{}",
}


@dataclass(frozen=True)
class Baseline:
    """What one controller had before a drain."""

    kind: str
    namespace: str
    name: str
    title: str  # What people call it: a ReplicaSet goes by its Deployment's name.
    count: int  # Its pods on all nodes.
    leaving: tuple[str, ...] = ()  # The names of a StatefulSet's pods that the drain evicts.

    @property
    def key(self) -> tuple[str, str, str]:
        return self.kind, self.namespace, self.name


@dataclass(frozen=True)
class Controller:
    """A controller as it is now. `found` is empty if it may not be read, and then its pods are only counted."""

    found: Json
    pods: Sequence[Pod]  # Also those that are terminating.

    @property
    def active(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.active]

    def missing(self, before: Baseline) -> int:
        """How many of the pods that it had before, and still wants, it does not have."""
        wanted = self.found.get("spec", {}).get("replicas", before.count)
        if before.kind == "StatefulSet":
            return sum(self._owes(name, wanted) for name in before.leaving)
        return max(0, min(before.count, wanted) - len(self.active))

    def _owes(self, name: str, wanted: int) -> bool:
        """A StatefulSet makes a namesake once the old pod is gone, and by default only when those before it serve."""
        spec = self.found.get("spec", {})
        if any(pod.name == name for pod in self.pods):
            return False
        first = (spec.get("ordinals") or {}).get("start", 0)
        if spec and _ordinal(name) not in range(first, first + wanted):
            return False
        if spec.get("podManagementPolicy") == "Parallel":
            return True
        earlier = [pod for pod in self.pods if _ordinal(pod.name) < _ordinal(name)]
        if any(pod.terminating or not pod.ready for pod in earlier):
            return False
        available = self.found.get("status", {}).get("availableReplicas", 0)
        return not (spec.get("minReadySeconds") and available < len(earlier))


def baselines(client: Client, evicted: Iterable[Pod]) -> list[Baseline]:
    by_controller = defaultdict(list)
    for pod in evicted:
        # A surged pod has had its replacement.
        if pod.active and pod.owner and pod.owner_kind in _PATHS and not pod.surge:
            by_controller[pod.owner_kind, pod.namespace, pod.owner].append(pod)
    found = []
    for (kind, namespace, name), pods in by_controller.items():
        if controller := read(client, kind, namespace, name):
            title = " ".join(pods[0].lasting_owner)
            leaving = tuple(pod.name for pod in pods) if kind == "StatefulSet" else ()
            found.append(Baseline(kind, namespace, name, title, len(controller.active), leaving))
    return found


def read(client: Client, kind: str, namespace: str, name: str) -> Controller | None:
    """Returns None for a controller that is gone or is being deleted, and so owes nothing."""
    try:
        found = client.find(_PATHS[kind].format(segment(namespace), segment(name)))
    except Forbidden:
        found = {}
    if found is None or "deletionTimestamp" in found.get("metadata", {}):
        return None
    selector = found.get("spec", {}).get("selector") or {}
    if kind == "ReplicationController":
        selector = {"matchLabels": selector}
    path = f"/api/v1/namespaces/{segment(namespace)}/pods"
    # The controller's own status stands still while a webhook keeps it waiting, so the pods are counted here.
    listed = map(Pod.parse, client.list(path, labelSelector=str(Selector.from_spec(selector))))
    return Controller(found, [pod for pod in listed if (pod.owner_kind, pod.owner) == (kind, name) and not pod.surge])


def rejection(client: Client, before: Baseline, controller: Controller, since: str) -> str:
    """What the API server told the controller when it tried to create a pod. It is empty if nothing is known."""
    for condition in controller.found.get("status", {}).get("conditions") or ():
        if condition["type"] == "ReplicaFailure" and condition["status"] == "True":
            return str(condition.get("message", ""))
    fields = {"involvedObject.kind": before.kind, "involvedObject.name": before.name, "reason": "FailedCreate"}
    selector = ",".join(field_selector(key, value) for key, value in fields.items())
    try:
        events = list(client.list(f"/api/v1/namespaces/{segment(before.namespace)}/events", fieldSelector=selector))
    except Forbidden:
        return ""
    recent = [event for event in events if (event.get("lastTimestamp") or "") >= since]
    if not recent:
        return ""
    return str(max(recent, key=lambda event: event["lastTimestamp"]).get("message", ""))


def _ordinal(name: str) -> int:
    suffix = name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else -1
