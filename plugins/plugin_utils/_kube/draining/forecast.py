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
        """`removes` says that the nodes do not come back after their drains."""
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

        self.notes = [(node, note) for node in nodes for note in self._notes(node)]
        self.ready: dict[str, list[Pod]] = defaultdict(list)  # The pods that serve, by namespace.
        for pod in self._snapshot.pods():
            if pod.ready and pod.active:
                self.ready[pod.namespace].append(pod)

    def pods_on(self, node: str) -> list[Pod]:
        return self._snapshot.pods_on(node)

    def evicted(self, node: str) -> list[Pod]:
        return [pod for pod in self.pods_on(node) if self.nodes[node].moves(pod) and pod.active]

    def takes_all(self, pods: Sequence[Pod]) -> str | None:
        """Returns the node whose drain would have all these pods gone at once, with no replacement Ready."""
        node = pods[0].node if pods else ""
        if node in self.nodes and self._snapshot.takes_all(node, pods, self.nodes[node]):
            return node
        return None

    def without_replica(self) -> list[str]:
        """Returns the workloads that will have a moment with no Ready pod."""
        replicas = defaultdict(list)
        for pods in self.ready.values():
            for pod in pods:
                replicas[pod.application].append(pod)
        return sorted(name for name, pods in replicas.items() if self.takes_all(pods))

    def budget_seconds(self) -> float:
        """Returns the least time in which the tightest PodDisruptionBudget lets all its pods move."""
        first_options = next(iter(self.nodes.values()))
        seconds_by_node = self._snapshot.chain_seconds(self.nodes, first_options)
        return max(seconds_by_node.values())

    def _notes(self, node: str) -> Iterator[str]:
        options = self.nodes[node]
        pods = self.pods_on(node)
        moving = [pod for pod in pods if needs_a_place(pod) and options.moves(pod)]
        unplaced = self._unplaced(moving)

        self._surges.declined.clear()
        try:
            surged = {pod.uid: pod for pod in pods if self._surges.applies(pod, options)}
        except Forbidden:
            surged = {}
            yield "slotwise_drain_surge needs the permissions in rbac/surge.yml"
        for pod in moving:
            if pod.key in unplaced and pod.uid in surged:
                del surged[pod.uid]
                self._surges.declined[pod.application] = "there is no room for one more pod"
        self._surged.update(surged)

        obstacles = self._snapshot.never(node, options)
        for obstacle in obstacles:
            yield f"it cannot be drained as things are: {obstacle}"
        for pod in pods:
            if consent.is_awaited(pod, options):
                yield f"it comes last, and its drain waits for the Job's pod {pod.key} to finish ({pod.protection})"
        if surged:
            yield f"replacements start first for {names(sorted(pod.key for pod in surged.values()), 20)}"
        yield from self._surges.declines()
        if not obstacles:
            yield from self._pending_notes(unplaced)

    def _unplaced(self, pods: Sequence[Pod]) -> dict[str, str]:
        if self._removes:
            return self._capacity.unplaced(pods, out=self.nodes)
        return self._capacity.unplaced(pods, back=self.nodes)

    def _pending_notes(self, unplaced: Mapping[str, str]) -> Iterator[str]:
        pods_by_reason = defaultdict(list)
        for pod, reason in unplaced.items():
            pods_by_reason[reason].append(pod)

        how_long = "for good" if self._removes else "until it is back"
        for reason, pods in pods_by_reason.items():
            yield f"{names(pods)} may stay Pending {how_long}: {reason}"
