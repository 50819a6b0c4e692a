"""What the plan says of the drains to come."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ..._common import names
from ..client import Client, Forbidden
from ..objects.pods import Pod
from ..objects.volumes import Volumes
from ..records import NODES
from . import workloads
from .capacity import Capacity, SchedulableNode, needs_a_place
from .drain_options import DrainOptions
from .surge import Surges


class Forecast:
    def __init__(self, client: Client, nodes: Mapping[str, DrainOptions]) -> None:
        self._nodes, self._snapshot, volumes = nodes, workloads.load(client), Volumes(client)
        self._capacity = Capacity(map(SchedulableNode.parse, client.list(NODES)), self._snapshot.pods_on, volumes.of)
        self._surges, self._surged = Surges(client, volumes=volumes), set[str]()
        self._snapshot.surges = lambda pod, _options: pod.uid in self._surged
        self.notes = [(node, note) for node in nodes for note in self._notes(node)]  # Each with its node.
        if volumes.forbidden:
            self.notes += [
                (min(nodes), "not compared: where volumes can be used, as PersistentVolumes may not be listed")
            ]
        self.ready: dict[str, list[Pod]] = defaultdict(list)  # The pods that serve, by namespace.
        for pod in (pod for pod in self._snapshot.pods() if pod.ready and pod.active):
            self.ready[pod.namespace].append(pod)

    def evicted(self, node: str) -> list[Pod]:
        pods, options = self._snapshot.pods_on(node), self._nodes[node]
        return [pod for pod in pods if options.moves(pod) and pod.active]

    def takes_all(self, pods: Sequence[Pod]) -> str | None:
        """The node whose drain would have all of these gone at once, with no replacement Ready."""
        node = pods[0].node if pods else ""
        if node not in self._nodes or any(pod.node != node or not self._nodes[node].moves(pod) for pod in pods):
            return None
        budgets = (budget for pod in pods for budget in self._snapshot.covering(pod))
        # A budget with more pods than these is content while the others are healthy.
        held = not self._nodes[node].fallback and any(each.healthy - len(pods) < each.desired for each in budgets)
        return None if held or any(pod.uid in self._surged for pod in pods) else node

    def without_replica(self) -> list[str]:
        """The workloads that will have a moment with no Ready pod."""
        replicas = defaultdict(list)
        for pod in (pod for pods in self.ready.values() for pod in pods):
            replicas[pod.application].append(pod)
        return sorted(name for name, pods in replicas.items() if self.takes_all(pods))

    def budget_seconds(self) -> float:
        """The least time in which the tightest PodDisruptionBudget lets all its pods move."""
        return max(self._snapshot.chain_seconds(self._nodes, next(iter(self._nodes.values()))).values())

    def _notes(self, node: str) -> Iterator[str]:
        options, surges, pods = self._nodes[node], self._surges, self._snapshot.pods_on(node)
        surges.declined.clear()
        moving = [pod for pod in pods if needs_a_place(pod) and options.moves(pod)]
        unplaced = self._capacity.unplaced(moving, back=self._nodes)
        try:
            surged = {pod.uid: pod for pod in pods if surges.applies(pod, options)}
        except Forbidden:
            surged = {}
            yield "slotwise_drain_surge needs the permissions in rbac/surge.yml"
        for pod in (pod for pod in moving if pod.key in unplaced and pod.uid in surged):
            del surged[pod.uid]
            surges.declined[pod.application] = "there is no room for one more pod"
        self._surged.update(surged)
        never = self._snapshot.never(node, options)
        yield from (f"it cannot be drained as things are: {why}" for why in never)
        if surged:
            yield f"replacements start first for {names(sorted(pod.key for pod in surged.values()), 20)}"
        yield from surges.declines()
        for why in () if never else dict.fromkeys(unplaced.values()):
            yield f"{names([key for key in unplaced if unplaced[key] == why])} may stay Pending until it is back: {why}"
