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
        binding = (taint for taint in node["spec"].get("taints") or () if taint["effect"] != "PreferNoSchedule")
        taints = (taint for taint in binding if taint["key"] not in TRANSIENT_TAINTS)
        return cls(
            node["metadata"]["name"],
            node["metadata"].get("labels") or {},
            labels.taints_of(taints),
            {resource: amount(size) for resource, size in (node["status"].get("allocatable") or {}).items()},
            is_ready(node),
            bool(node["spec"].get("unschedulable")),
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
    ) -> None:
        self._pods_on, self._volumes_of = pods_on, volumes_of
        # The emptiest first, where a search ends soonest.
        self._nodes = {node.name: node for node in sorted(nodes, key=lambda node: len(pods_on(node.name)))}
        self._free: dict[str, dict[str, Decimal]] = {}
        self._suitable: dict[str, dict[str, None]] = {}  # By what a pod asks, the names of the nodes, in order.

    def set_node(self, node: SchedulableNode, exists: bool) -> None:
        before = self._nodes.get(node.name)
        self._nodes[node.name] = node
        if not exists:
            del self._nodes[node.name]
        if not (exists and before and (before.labels, before.taints) == (node.labels, node.taints)):
            self._suitable.clear()
            vars(self).pop("_by_label", None)
        self.pods_changed(node.name)

    def pods_changed(self, node: str) -> None:
        self._free.pop(node, None)

    @cached_property
    def _by_label(self) -> dict[tuple[str, str], list[str]]:
        found = defaultdict(list)
        for node in self._nodes.values():
            for label in node.labels.items():
                found[label].append(node.name)
        return found

    def unplaced(
        self, pods: Iterable[Pod], out: Collection[str] = (), before: Iterable[Pod] = (), back: Collection[str] = ()
    ) -> dict[str, str]:
        """By pod, why those of `pods` that fit on no other node do not.

        Nodes that are `out` take none, the pods `before` are placed first, and nodes that are `back` count as open.
        """
        placed: dict[str, _Placed] = defaultdict(_Placed)
        for pod in before:
            self._place(pod, placed, out, back)
        largest_first = sorted(pods, key=lambda pod: [-pod.needs.requests.get(name, 0) for name in ("cpu", "memory")])
        return {pod.key: why for pod in largest_first if (why := self._place(pod, placed, out, back))}

    def _place(self, pod: Pod, placed: dict[str, _Placed], out: Collection[str], back: Collection[str]) -> str | None:
        volumes = [volume.placement for volume in self._volumes_of(pod) if volume.placement.terms]
        suitable = self._suitable_nodes(pod.needs.placement)
        why = (
            "no other node has its volume" if volumes else "no other node suits its selector, affinity and tolerations"
        )
        for node in map(self._nodes.__getitem__, self._candidates(volumes[0]) if volumes else suitable):
            if node.name == pod.node or node.name not in suitable:
                continue
            if not all(labels.fits(volume, node.name, node.labels) for volume in volumes):
                continue
            if node.name in out or not ((node.ready and not node.cordoned) or node.name in back):
                why = why if why.startswith("no node that") else "every node that suits it is out of service"
            elif lacking := self._lacking(pod, node, placed[node.name]):
                why = f"no node that suits it has enough {lacking} left"
            elif not all(self._meets_affinity(rule, pod, node, placed) for rule in pod.needs.affinities):
                why = "no node that suits it meets its affinity to other pods"
            else:
                placed[node.name].add(pod)
                return None
        return why

    def _suitable_nodes(self, placement: Placement) -> dict[str, None]:
        """Most workloads ask the same of a node, and share one pass over the nodes."""
        if (key := repr(placement)) not in self._suitable:
            candidates = (self._nodes[name] for name in self._candidates(placement))
            allowed = (node for node in candidates if labels.fits(placement, node.name, node.labels))
            self._suitable[key] = {node.name: None for node in allowed if labels.tolerates(placement, node.taints)}
        return self._suitable[key]

    def _candidates(self, placement: Placement) -> Iterator[str]:
        """Those that may fit, found without a pass over all where a label is named."""
        for label in placement.selector.items():
            return iter(self._by_label.get(label, ()))
        for rule in placement.terms[0].get("matchExpressions") or () if len(placement.terms) == 1 else ():
            if rule["operator"] == "In":
                return (node for value in rule["values"] for node in self._by_label.get((rule["key"], value), ()))
        return iter(self._nodes)

    def _free_on(self, name: str) -> dict[str, Decimal]:
        if name not in self._free:
            free = self._free[name] = dict(self._nodes[name].allocatable)
            for pod in self._active_on(name):
                for resource, size in _requests(pod).items():
                    free[resource] = free.get(resource, Decimal(0)) - size
        return self._free[name]

    def _lacking(self, pod: Pod, node: SchedulableNode, added: _Placed) -> str | None:
        for resource, size in _requests(pod).items() if node.allocatable else ():
            if size and size + added.requests.get(resource, 0) > self._free_on(node.name).get(resource, 0):
                return resource
        return None

    def _meets_affinity(self, rule: PodAffinity, pod: Pod, node: SchedulableNode, placed: dict[str, _Placed]) -> bool:
        domain = self._by_label.get((rule.topology_key, node.labels.get(rule.topology_key, "")), ())
        others = (other for each in domain for other in (*self._active_on(each), *placed[each].pods))
        near = any(
            o.uid != pod.uid and o.namespace == pod.namespace and rule.selector.matches(o.labels) for o in others
        )
        # The scheduler lets the first of a group that keeps together go anywhere.
        return (near or rule.selector.matches(pod.labels)) if rule.attracts else not near

    def _active_on(self, node: str) -> Iterator[Pod]:
        return (pod for pod in self._pods_on(node) if pod.active)


def _requests(pod: Pod) -> dict[str, Decimal]:
    return {**pod.needs.requests, "pods": Decimal(1)}


def needs_a_place(pod: Pod) -> bool:
    """Whether its eviction has another pod made. A surged one has had its replacement."""
    return pod.owner is not None and pod.active and not pod.surge
