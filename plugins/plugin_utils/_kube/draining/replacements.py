"""Whether a controller has created the pods that a drain evicted again.

Only ReplicaSets, StatefulSets and ReplicationControllers owe a pod for each that goes. A Job or an operator may have
good reasons to create none.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..client import Client, Json, field_selector, segment
from ..objects.label_selectors import Selector
from ..objects.pods import Pod

_PATHS = {
    "ReplicaSet": "/apis/apps/v1/namespaces/{}/replicasets/{}",
    "StatefulSet": "/apis/apps/v1/namespaces/{}/statefulsets/{}",
    "ReplicationController": "/api/v1/namespaces/{}/replicationcontrollers/{}",
}


class ControllerKey(NamedTuple):
    kind: str
    namespace: str
    name: str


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
    def key(self) -> ControllerKey:
        return ControllerKey(self.kind, self.namespace, self.name)


@dataclass(frozen=True)
class Controller:
    """A controller as it is now."""

    manifest: Json
    pods: Sequence[Pod]  # Also those that are terminating.

    @property
    def active(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.active]

    def missing(self, baseline: Baseline) -> int:
        """Returns how many pods the controller lacks, of those that it had before and still wants."""
        wanted: int = self.manifest["spec"]["replicas"]
        if baseline.kind == "StatefulSet":
            return sum(self._owes(name, wanted) for name in baseline.leaving)
        return max(0, min(baseline.count, wanted) - len(self.active))

    def _owes(self, name: str, wanted: int) -> bool:
        """Whether a StatefulSet should have created the pod of that name again by now.

        It creates a namesake once the old pod is gone, and by default only when the pods before it serve.
        """
        spec = self.manifest["spec"]
        if any(pod.name == name for pod in self.pods):
            return False
        first = (spec.get("ordinals") or {}).get("start", 0)
        if _ordinal(name) not in range(first, first + wanted):
            return False
        if spec.get("podManagementPolicy") == "Parallel":
            return True

        earlier = [pod for pod in self.pods if _ordinal(pod.name) < _ordinal(name)]
        if any(pod.terminating or not pod.ready for pod in earlier):
            return False
        available = self.manifest.get("status", {}).get("availableReplicas", 0)
        return not (spec.get("minReadySeconds") and available < len(earlier))


def baselines(client: Client, evicted: Iterable[Pod]) -> list[Baseline]:
    by_controller = defaultdict(list)
    for pod in evicted:
        # A surged pod has had its replacement.
        if pod.active and pod.owner and pod.owner_kind in _PATHS and not pod.surge:
            by_controller[ControllerKey(pod.owner_kind, pod.namespace, pod.owner)].append(pod)

    counted = []
    for key, pods in by_controller.items():
        if controller := read(client, key):
            title = " ".join(pods[0].lasting_owner)
            leaving = tuple(pod.name for pod in pods) if key.kind == "StatefulSet" else ()
            counted.append(Baseline(key.kind, key.namespace, key.name, title, len(controller.active), leaving))
    return counted


def read(client: Client, key: ControllerKey) -> Controller | None:
    """Returns None for a controller that is gone or is being deleted, and so owes nothing."""
    manifest = client.find(_PATHS[key.kind].format(segment(key.namespace), segment(key.name)))
    if manifest is None or "deletionTimestamp" in manifest["metadata"]:
        return None

    selector = manifest["spec"].get("selector") or {}
    if key.kind == "ReplicationController":
        selector = {"matchLabels": selector}
    path = f"/api/v1/namespaces/{segment(key.namespace)}/pods"
    # The controller's own status stands still while a webhook keeps it waiting, so the pods are counted here.
    listed = map(Pod.parse, client.list(path, labelSelector=str(Selector.from_spec(selector))))
    owned = [pod for pod in listed if pod.owner_kind == key.kind and pod.owner == key.name and not pod.surge]
    return Controller(manifest, owned)


def rejection(client: Client, baseline: Baseline, controller: Controller, since: str) -> str:
    """Returns what the API server told the controller when it tried to create a pod, or "" if nothing is known."""
    for condition in controller.manifest.get("status", {}).get("conditions") or ():
        if condition["type"] == "ReplicaFailure" and condition["status"] == "True":
            return str(condition.get("message", ""))

    fields = {"involvedObject.kind": baseline.kind, "involvedObject.name": baseline.name, "reason": "FailedCreate"}
    selector = ",".join(field_selector(key, value) for key, value in fields.items())
    events = client.list(f"/api/v1/namespaces/{segment(baseline.namespace)}/events", fieldSelector=selector)
    recent = [event for event in events if (event.get("lastTimestamp") or "") >= since]
    if not recent:
        return ""
    latest = max(recent, key=lambda event: event["lastTimestamp"])
    return str(latest.get("message", ""))


def _ordinal(name: str) -> int:
    suffix = name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else -1
