"""What the plan says of the drains to come."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ..._common import names
from ..client import Client, Forbidden
from ..objects.pods import Pod
from ..objects.volumes import Volumes
from ..records import NODES
from . import consent, workloads
from .capacity import Capacity, SchedulableNode, needs_a_place
from .drain_options import DrainOptions
from .surge import Surges


class Forecast:
    def __init__(self, client: Client, nodes: Mapping[str, DrainOptions], removes: bool = False) -> None:
        """With `removes`, the nodes do not come back."""
        self.nodes = nodes
        self._removes = removes
        self._snapshot = workloads.load(client)
        volumes = Volumes(client)
        orphans = workloads.OrphanFinder(client)
        for node in nodes:
            self._snapshot.set_pods(node, orphans.resolved(self._snapshot.pods_on(node)))
        self._capacity = Capacity(map(SchedulableNode.parse, client.list(NODES)), self._snapshot.pods_on, volumes.of)
        self._surges = Surges(client, volumes=volumes)
        self._surged: set[str] = set()
        self._snapshot.surges = lambda pod, _options: pod.uid in self._surged
        self.notes = [(node, note) for node in nodes for note in self._notes(node)]  # Each with its node.
        self.ready: dict[str, list[Pod]] = defaultdict(list)  # The pods that serve, by namespace.
        for pod in (pod for pod in self._snapshot.pods() if pod.ready and pod.active):
            self.ready[pod.namespace].append(pod)

    def pods_on(self, node: str) -> list[Pod]:
        return self._snapshot.pods_on(node)

    def evicted(self, node: str) -> list[Pod]:
        return [pod for pod in self.pods_on(node) if self.nodes[node].moves(pod) and pod.active]

    def takes_all(self, pods: Sequence[Pod]) -> str | None:
        """The node whose drain would have all of these gone at once, with no replacement Ready."""
        node = pods[0].node if pods else ""
        if node in self.nodes and self._snapshot.takes_all(node, pods, self.nodes[node]):
            return node
        return None

    def without_replica(self) -> list[str]:
        """The workloads that will have a moment with no Ready pod."""
        replicas = defaultdict(list)
        for pod in (pod for pods in self.ready.values() for pod in pods):
            replicas[pod.application].append(pod)
        return sorted(name for name, pods in replicas.items() if self.takes_all(pods))

    def budget_seconds(self) -> float:
        """The least time in which the tightest PodDisruptionBudget lets all its pods move."""
        return max(self._snapshot.chain_seconds(self.nodes, next(iter(self.nodes.values()))).values())

    def _notes(self, node: str) -> Iterator[str]:
        options = self.nodes[node]
        surges = self._surges
        pods = self.pods_on(node)
        surges.declined.clear()
        moving = [pod for pod in pods if needs_a_place(pod) and options.moves(pod)]
        if self._removes:
            unplaced = self._capacity.unplaced(moving, out=self.nodes)
        else:
            unplaced = self._capacity.unplaced(moving, back=self.nodes)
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
        for pod in pods:
            if consent.is_awaited(pod, options):
                yield f"it comes last, and its drain waits for the Job's pod {pod.key} to finish ({pod.protection})"
        if surged:
            yield f"replacements start first for {names(sorted(pod.key for pod in surged.values()), 20)}"
        yield from surges.declines()
        how_long = "for good" if self._removes else "until it is back"
        for why in () if never else dict.fromkeys(unplaced.values()):
            yield f"{names([key for key in unplaced if unplaced[key] == why])} may stay Pending {how_long}: {why}"
