"""Whether a node's pods have somewhere to go: an estimate of what the scheduler will do. Pure.

It knows requests, node selectors, required affinity, taints and volumes that are tied to nodes. It does not know
preemption, host ports, spread constraints or an autoscaler, so it may be wrong either way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

from ..._common.quantities import amount
from ..objects import labels
from ..objects.labels import Placement, TaintKey
from ..objects.pod_needs import PodAffinity
from ..objects.pods import Pod
from ..objects.volumes import Volume
from ..records import is_ready

TRANSIENT_TAINTS = (
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
)


@dataclass(frozen=True)
class SchedulableNode:
    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Mapping[TaintKey, str] = field(default_factory=dict)
    allocatable: Mapping[str, Decimal] = field(default_factory=dict)
    ready: bool = True
    cordoned: bool = False

    @classmethod
    def parse(cls, node: Mapping[str, Any]) -> SchedulableNode:
        taints = [taint for taint in node["spec"].get("taints") or () if _is_lasting_bar(taint)]
        allocatable = node["status"].get("allocatable") or {}
        return cls(
            name=node["metadata"]["name"],
            labels=node["metadata"].get("labels") or {},
            taints=labels.taints_of(taints),
            allocatable={resource: amount(size) for resource, size in allocatable.items()},
            ready=is_ready(node),
            cordoned=bool(node["spec"].get("unschedulable")),
        )


@dataclass
class _Placed:
    """What an estimate has put on one node so far."""

    pods: list[Pod] = field(default_factory=list)
    requests: dict[str, Decimal] = field(default_factory=dict)

    def add(self, pod: Pod) -> None:
        self.pods.append(pod)
        for resource, size in _requests(pod).items():
            self.requests[resource] = self.requests.get(resource, 0) + size


class Capacity:
    def __init__(
        self,
        nodes: Iterable[SchedulableNode],
        pods_on: Callable[[str], Sequence[Pod]],
        volumes_of: Callable[[Pod], Sequence[Volume]] = lambda _pod: (),
        known_pods_on: Callable[[str], Sequence[Pod]] | None = None,
    ) -> None:
        """If `pods_on` has to read a node's pods, `known_pods_on` gives those that are known without reading."""
        self._pods_on = pods_on
        self._volumes_of = volumes_of
        # The emptiest first, where a search ends soonest.
        counted = known_pods_on or pods_on
        self._nodes = {node.name: node for node in sorted(nodes, key=lambda node: len(counted(node.name)))}
        self._free: dict[str, dict[str, Decimal]] = {}
        self._suitable: dict[str, dict[str, None]] = {}  # By what a pod asks, the names of the nodes, in order.

    def set_node(self, node: SchedulableNode, exists: bool) -> None:
        before = self._nodes.get(node.name)
        self._nodes[node.name] = node
        if not exists:
            del self._nodes[node.name]

        suits_the_same = before is not None and before.labels == node.labels and before.taints == node.taints
        if not (exists and suits_the_same):
            self._suitable.clear()
            vars(self).pop("_by_label", None)  # Resets the cached property.
        self.pods_changed(node.name)

    def pods_changed(self, node: str) -> None:
        self._free.pop(node, None)

    @cached_property
    def _by_label(self) -> dict[tuple[str, str], list[str]]:
        nodes_by_label = defaultdict(list)
        for node in self._nodes.values():
            for label in node.labels.items():
                nodes_by_label[label].append(node.name)
        return nodes_by_label

    def unplaced(
        self, pods: Iterable[Pod], out: Collection[str] = (), before: Iterable[Pod] = (), back: Collection[str] = ()
    ) -> dict[str, str]:
        """Returns the `pods` that fit on no other node, by key, each with the reason.

        Nodes that are `out` take none, the pods `before` are placed first, and nodes that are `back` count as open.
        """
        placed: dict[str, _Placed] = defaultdict(_Placed)
        for pod in before:
            self._place(pod, placed, out, back)

        reasons = {}
        for pod in sorted(pods, key=_cpu_and_memory, reverse=True):
            if reason := self._place(pod, placed, out, back):
                reasons[pod.key] = reason
        return reasons

    def _place(self, pod: Pod, placed: dict[str, _Placed], out: Collection[str], back: Collection[str]) -> str | None:
        """Adds the pod to `placed` on the first node that takes it, or returns why no node does."""
        volumes = [volume.placement for volume in self._volumes_of(pod) if volume.placement.terms]
        refusal = None  # From the last node that is in service.
        any_out_of_service = False
        for node in self._other_nodes_for(pod, volumes):
            is_open = (node.ready and not node.cordoned) or node.name in back
            if node.name in out or not is_open:
                any_out_of_service = True
            elif lacking := self._lacking(pod, node, placed[node.name]):
                refusal = f"no node that suits it has enough {lacking} left"
            elif not all(self._meets_affinity(rule, pod, node, placed) for rule in pod.needs.affinities):
                refusal = "no node that suits it meets its affinity to other pods"
            else:
                placed[node.name].add(pod)
                return None

        if refusal:
            return refusal
        if any_out_of_service:
            return "every node that suits it is out of service"
        if volumes:
            return "no other node has its volume"
        return "no other node suits its selector, affinity and tolerations"

    def _other_nodes_for(self, pod: Pod, volumes: Sequence[Placement]) -> Iterator[SchedulableNode]:
        """Yields the nodes, other than the pod's own, that suit both the pod and its volumes."""
        suitable = self._suitable_nodes(pod.needs.placement)
        candidates = self._candidates(volumes[0]) if volumes else suitable
        for name in candidates:
            if name == pod.node or name not in suitable:
                continue
            node = self._nodes[name]
            if all(labels.fits(volume, name, node.labels) for volume in volumes):
                yield node

    def _suitable_nodes(self, placement: Placement) -> dict[str, None]:
        """Returns the names of the nodes that suit. Most workloads ask the same, and share one pass over the nodes."""
        key = repr(placement)
        if key not in self._suitable:
            candidates = (self._nodes[name] for name in self._candidates(placement))
            allowed = (node for node in candidates if labels.fits(placement, node.name, node.labels))
            self._suitable[key] = {node.name: None for node in allowed if labels.tolerates(placement, node.taints)}
        return self._suitable[key]

    def _candidates(self, placement: Placement) -> Iterator[str]:
        """Returns the names of the nodes that may fit. Where a label is named, that takes no pass over all nodes."""
        if placement.selector:
            first_label = next(iter(placement.selector.items()))
            return iter(self._by_label.get(first_label, ()))
        if len(placement.terms) == 1:
            for rule in placement.terms[0].get("matchExpressions") or ():
                if rule["operator"] == "In":
                    return (node for value in rule["values"] for node in self._by_label.get((rule["key"], value), ()))
        return iter(self._nodes)

    def _free_on(self, name: str) -> dict[str, Decimal]:
        if name not in self._free:
            free = dict(self._nodes[name].allocatable)
            for pod in self._active_on(name):
                for resource, size in _requests(pod).items():
                    free[resource] = free.get(resource, Decimal(0)) - size
            self._free[name] = free
        return self._free[name]

    def _lacking(self, pod: Pod, node: SchedulableNode, added: _Placed) -> str | None:
        """Returns a resource of which the node has too little left for the pod."""
        if not node.allocatable:
            return None
        free = self._free_on(node.name)
        for resource, size in _requests(pod).items():
            if size and size + added.requests.get(resource, 0) > free.get(resource, 0):
                return resource
        return None

    def _meets_affinity(self, rule: PodAffinity, pod: Pod, node: SchedulableNode, placed: dict[str, _Placed]) -> bool:
        def is_selected(other: Pod) -> bool:
            return other.uid != pod.uid and other.namespace == pod.namespace and rule.selector.matches(other.labels)

        topology_label = (rule.topology_key, node.labels.get(rule.topology_key, ""))
        domain = self._by_label.get(topology_label, ())
        neighbours = (other for name in domain for other in (*self._active_on(name), *placed[name].pods))
        has_selected_neighbour = any(map(is_selected, neighbours))
        if not rule.attracts:
            return not has_selected_neighbour
        # The scheduler lets the first of a group that keeps together go anywhere.
        return has_selected_neighbour or rule.selector.matches(pod.labels)

    def _active_on(self, node: str) -> Iterator[Pod]:
        return (pod for pod in self._pods_on(node) if pod.active)


def _is_lasting_bar(taint: Mapping[str, str]) -> bool:
    """Whether the taint keeps pods away, also once the node is back in service."""
    return taint["effect"] != "PreferNoSchedule" and taint["key"] not in TRANSIENT_TAINTS


def _cpu_and_memory(pod: Pod) -> tuple[Decimal, Decimal]:
    return pod.needs.requests.get("cpu", Decimal(0)), pod.needs.requests.get("memory", Decimal(0))


def _requests(pod: Pod) -> dict[str, Decimal]:
    return {**pod.needs.requests, "pods": Decimal(1)}


def needs_a_place(pod: Pod) -> bool:
    """Whether evicting the pod makes its controller create another. A surged pod has had its replacement."""
    return pod.owner is not None and pod.active and not pod.surge
