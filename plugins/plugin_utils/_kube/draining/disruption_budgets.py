"""Which node can drain now, which never can, and which take longest: pure, over pods and PodDisruptionBudgets.

This is a forecast. The Eviction API has the last word, so a wrong answer costs time and never breaches a budget.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..._common import counted, names
from ..objects.label_selectors import Selector
from ..objects.pods import Pod
from .drain_options import DEFAULTS, DrainOptions

_ANY_POD = ()  # In the index of budgets, it stands in for a label that every pod has.
_WAYS_OUT = "add a replica or relax it, or have slotwise_drain_surge start a Deployment's replacement first"


@dataclass(frozen=True, slots=True)
class DisruptionBudget:
    namespace: str
    name: str
    selector: Selector | None  # None matches no pod.
    allowed: int
    healthy: int
    desired: int
    expected: int
    current: bool = True  # Its status describes its present spec. Until it does, the API server refuses evictions.
    unhealthy_policy: str = "IfHealthyBudget"
    disrupted: frozenset[str] = frozenset()  # Pods whose eviction `allowed` already accounts for.

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def __str__(self) -> str:
        return f"PodDisruptionBudget {self.key}"

    @property
    def capacity(self) -> int:
        """How many disruptions the budget allows when all its pods are healthy."""
        return self.expected - self.desired

    @property
    def shut(self) -> bool:
        """Whether the budget allows no disruption, even with all its pods healthy."""
        return self.current and self.capacity <= 0 and self.allowed <= 0

    def charges(self, pod: Pod) -> bool:
        """Whether evicting the pod takes one of the allowed disruptions."""
        if not pod.guarded or pod.name in self.disrupted:
            return False
        if pod.ready:
            return True
        if self.unhealthy_policy == "IfHealthyBudget":
            has_enough_healthy = self.healthy >= self.desired > 0
            return not has_enough_healthy
        return self.unhealthy_policy != "AlwaysAllow"

    @classmethod
    def parse(cls, budget: Mapping[str, Any]) -> DisruptionBudget:
        metadata = budget["metadata"]
        spec = budget["spec"]
        status = budget.get("status") or {}
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            selector=None if spec.get("selector") is None else Selector.from_spec(spec["selector"]),
            allowed=status.get("disruptionsAllowed", 0),
            healthy=status.get("currentHealthy", 0),
            desired=status.get("desiredHealthy", 0),
            expected=status.get("expectedPods", 0),
            current=status.get("observedGeneration", 0) >= metadata["generation"],
            unhealthy_policy=spec.get("unhealthyPodEvictionPolicy", "IfHealthyBudget"),
            disrupted=frozenset(status.get("disruptedPods") or ()),
        )


@dataclass(frozen=True)
class Block:
    budget: DisruptionBudget
    reason: str


class Workloads:
    """A snapshot, indexed so that a question about a node costs in proportion to its own pods and budgets."""

    def __init__(self, pods: Iterable[Pod] = (), budgets: Iterable[DisruptionBudget] = ()) -> None:
        self.budgets: dict[str, DisruptionBudget] = {}
        self._pods: dict[str, list[Pod]] = defaultdict(list)
        self._by_label: dict[tuple[str, ...], list[str]] = {}  # The budgets' keys, by namespace and label.
        self._covered: dict[str, dict[str, list[Pod]]] = {}  # The pods under budgets, by node and then by budget.
        self._members: dict[str, dict[str, list[Pod]]] = {}  # The same lists, by budget and then by node.
        self._arrivals: set[tuple[str, str]] = set()  # Where a new pod has begun to start: node, and budget's key.
        self.surges: Callable[[Pod, DrainOptions], bool] = lambda _pod, _options: False
        """Whether a pod's replacement comes first. It then takes nothing from its budget."""
        for pod in pods:
            self._pods[pod.node].append(pod)
        self.set_budgets(budgets)

    def set_budgets(self, budgets: Iterable[DisruptionBudget]) -> None:
        old_selectors = {key: budget.selector for key, budget in self.budgets.items()}
        self.budgets = {budget.key: budget for budget in budgets}
        if old_selectors == {key: budget.selector for key, budget in self.budgets.items()}:
            return

        self._by_label = defaultdict(list)
        self._covered = {}
        self._members = {key: {} for key in self.budgets}
        for key, budget in self.budgets.items():
            for label in _index_labels(budget.selector):
                self._by_label[(budget.namespace, *label)].append(key)
        for node, pods in self._pods.items():
            self.set_pods(node, pods)

    def set_budget(self, budget: DisruptionBudget, exists: bool) -> None:
        known = self.budgets.get(budget.key)
        if exists and known and known.selector == budget.selector:
            self.budgets[budget.key] = budget
            return

        budgets = [other for other in self.budgets.values() if other is not known]
        if exists:
            budgets.append(budget)
        self.set_budgets(budgets)

    def set_pod(self, pod: Pod, exists: bool) -> None:
        # The pod may have been waiting for a node, and is then kept under the empty name.
        for node in dict.fromkeys(("", pod.node)):
            others = [other for other in self.pods_on(node) if other.uid != pod.uid]
            if exists and node == pod.node:
                self.set_pods(node, [*others, pod])
            elif len(others) < len(self.pods_on(node)):
                self.set_pods(node, others)

    def set_pods(self, node: str, pods: list[Pod]) -> None:
        for key in self._covered.get(node, ()):
            del self._members[key][node]

        known_uids = {pod.uid for pod in self.pods_on(node)}
        covered: dict[str, list[Pod]] = {}
        for pod in pods:
            for budget in self.covering(pod):
                covered.setdefault(budget.key, []).append(pod)
                if not pod.ready and pod.uid not in known_uids:
                    self._arrivals.add((node, budget.key))

        self._pods[node] = pods
        self._covered[node] = covered
        for key, members in covered.items():
            self._members[key][node] = members

    def load_pods(self, node: str, pods: list[Pod]) -> None:
        """Set the pods of a node that is read for the first time. None of them counts as having just arrived."""
        arrivals = set(self._arrivals)
        self.set_pods(node, pods)
        self._arrivals = arrivals

    def set_members(self, budget: DisruptionBudget, pods: Iterable[Pod]) -> None:
        """Replace the pods under one budget, wherever they run."""
        old = dict(self._members[budget.key])
        new = defaultdict(list)
        for pod in pods:
            new[pod.node].append(pod)
        for node in old.keys() | new.keys():
            replaced = {pod.uid for pod in (*old.get(node, ()), *new[node])}
            kept = [pod for pod in self.pods_on(node) if pod.uid not in replaced]
            self.set_pods(node, kept + new[node])

    def pods(self) -> Iterator[Pod]:
        return (pod for pods in self._pods.values() for pod in pods)

    def pods_on(self, node: str) -> list[Pod]:
        return self._pods.get(node, [])

    def covering(self, pod: Pod) -> list[DisruptionBudget]:
        """Returns the budgets that select the pod."""
        budgets = []
        for label in (_ANY_POD, *pod.labels.items()):
            for key in self._by_label.get((pod.namespace, *label), ()):
                budget = self.budgets[key]
                if budget.selector and budget.selector.matches(pod.labels):
                    budgets.append(budget)
        return budgets

    def blocker(self, node: str, admitted: Collection[str], options: DrainOptions = DEFAULTS) -> str | None:
        """Returns why draining `node` would only wait, given the nodes that are draining or about to."""
        block = self.block(node, admitted, options)
        return block.reason if block else None

    def block(self, node: str, admitted: Collection[str], options: DrainOptions = DEFAULTS) -> Block | None:
        for budget, pods in self._charged_budgets(node, options):
            if budget.shut and options.insists:
                continue
            if not budget.current:
                return Block(budget, f"{budget} has changed, and its controller has not caught up")
            if budget.allowed <= 0:
                return Block(budget, f"{budget} allows 0 disruptions ({self._shortfall(budget)})")

            claims = self._rival_claims(budget, node, admitted, options)
            # Alone, a node may start with less than it needs, or one with many pods would never have its turn.
            # Two such nodes could each take a part of the budget and wait for the other's capacity to come back.
            if claims and sum(claims.values()) + len(pods) > budget.allowed:
                allowed = counted(budget.allowed, "disruption")
                ahead = names(sorted(claims), 4)
                return Block(budget, f"{budget} allows {allowed}, needed by {ahead} first")
        return None

    def never(self, node: str, options: DrainOptions = DEFAULTS) -> list[str]:
        """Returns why `node` cannot be drained until somebody changes something."""
        reasons = [pod.bad_record for pod in self.pods_on(node) if pod.bad_record and options.moves(pod)]
        if options.insists:
            return reasons

        covered = {key: pods for key, pods in self._covered.get(node, {}).items() if not options.is_dynamic(key)}
        keys_by_pod = defaultdict(list)
        for key, pods in covered.items():
            for pod in pods:
                keys_by_pod[pod.uid].append(key)
        for pod in self.pods_on(node):
            keys = keys_by_pod[pod.uid]
            if len(keys) > 1 and pod.guarded and options.moves(pod):
                reasons.append(
                    f"pod {pod.key} is under the PodDisruptionBudgets {' and '.join(sorted(keys))}, and Kubernetes "
                    "evicts no pod that has more than one; narrow their selectors"
                )

        for key, pods in covered.items():
            budget = self.budgets[key]
            if budget.shut and (charged := self._charged_pods(budget, pods, options)):
                held = names([pod.name for pod in charged], 4)
                reasons.append(f"{budget} never allows evicting {held}: {_why_shut(budget)}")
        return reasons

    def takes_all(self, node: str, pods: Sequence[Pod], options: DrainOptions) -> bool:
        """Whether the drain of `node` would have all of these pods gone at once, with no replacement Ready."""
        if not pods or any(pod.node != node or not options.moves(pod) for pod in pods):
            return False
        budgets = (budget for pod in pods for budget in self.covering(pod))
        # A budget with more pods than these is content while the others are healthy.
        held = not options.fallback and any(budget.healthy - len(pods) < budget.desired for budget in budgets)
        return not held and not any(self.surges(pod, options) for pod in pods)

    def chain_seconds(
        self,
        nodes: Collection[str],
        options: DrainOptions = DEFAULTS,
        seconds_to_start: Callable[[Pod], float] = lambda pod: pod.startup_seconds,
    ) -> dict[str, float]:
        """Returns for each node the least time in which its slowest budget lets the pods on all `nodes` move."""
        by_budget: dict[str, dict[str, list[Pod]]] = defaultdict(dict)
        for node in nodes:
            for budget, pods in self._charged_budgets(node, options):
                by_budget[budget.key][node] = pods

        chains = dict.fromkeys(nodes, 0.0)
        for key, by_node in by_budget.items():
            starts = [max(seconds_to_start(pod), 1.0) for pods in by_node.values() for pod in pods]
            capacity = max(self.budgets[key].capacity, 1)
            seconds = sum(starts) / capacity if len(starts) > capacity else 0.0
            for node in by_node:
                chains[node] = max(chains[node], seconds)
        return chains

    def forget_arrivals(self) -> None:
        """Has `joined_chains` go only by the pods that start from now on."""
        self._arrivals = set()

    def joined_chains(self, waiting: Collection[str], options: DrainOptions = DEFAULTS) -> dict[str, set[str]]:
        """Returns the `waiting` nodes that a new pod has made part of a chain since the last call, with its nodes."""
        arrivals = self._arrivals
        self.forget_arrivals()
        joined: dict[str, set[str]] = {}
        for node, key in sorted(arrivals):
            if node in waiting and key in self.budgets and not options.is_dynamic(key):
                chain = self._chain_nodes(self.budgets[key], waiting, options)
                if node in chain:
                    joined.setdefault(node, set()).update(chain)
        return joined

    def _chain_nodes(self, budget: DisruptionBudget, waiting: Collection[str], options: DrainOptions) -> set[str]:
        """Returns the `waiting` nodes with pods under the budget, if those are more than it lets move at once.

        A pod that is starting counts, since it takes a disruption as soon as it is Ready.
        """
        pods = [pod for node, members in self._members[budget.key].items() if node in waiting for pod in members]
        moving = [pod for pod in pods if pod.active and options.moves(pod) and not self.surges(pod, options)]
        if len(moving) <= max(budget.capacity, 1):
            return set()
        return {pod.node for pod in moving}

    def _charged_budgets(self, node: str, options: DrainOptions) -> Iterator[tuple[DisruptionBudget, list[Pod]]]:
        """Yields each budget that the node's drain takes disruptions from, with the pods that take them."""
        for key, pods in self._covered.get(node, {}).items():
            if options.is_dynamic(key):
                continue
            budget = self.budgets[key]
            if charged := self._charged_pods(budget, pods, options):
                yield budget, charged

    def _charged_pods(self, budget: DisruptionBudget, pods: list[Pod], options: DrainOptions) -> list[Pod]:
        return [pod for pod in pods if budget.charges(pod) and options.moves(pod) and not self.surges(pod, options)]

    def _rival_claims(
        self, budget: DisruptionBudget, node: str, admitted: Collection[str], options: DrainOptions
    ) -> dict[str, int]:
        """Returns how many of the budget's disruptions each other admitted node needs, if it needs any."""
        claims = {}
        for other, pods in self._members[budget.key].items():
            if other == node or other not in admitted:
                continue
            if charged := self._charged_pods(budget, pods, options):
                claims[other] = len(charged)
        return claims

    def _shortfall(self, budget: DisruptionBudget) -> str:
        members = (pod for pods in self._members[budget.key].values() for pod in pods)
        unready = [pod for pod in members if pod.active and not pod.ready]
        if not unready:
            return f"{budget.healthy} of {budget.expected} pods are healthy, and it needs {budget.desired}"

        first = min(unready, key=lambda pod: pod.name)
        state = f"on {first.node} is not Ready" if first.node else "is not scheduled"
        more = f", and {len(unready) - 1} more" if len(unready) > 1 else ""
        return f"{first.name} {state}{more}"


def _why_shut(budget: DisruptionBudget) -> str:
    if not budget.expected:
        return "it cannot count pods that no controller scales; give it a whole number as minAvailable"
    return f"it needs {budget.desired} of {budget.expected} pods healthy; {_WAYS_OUT}"


def _index_labels(selector: Selector | None) -> list[tuple[str, ...]]:
    """Returns labels of which every pod that the selector matches has exactly one."""
    if selector is None:
        return []
    for requirement in selector.requirements:
        if requirement.values and not requirement.negated:
            return [(requirement.key, value) for value in requirement.values]
    return [_ANY_POD]
