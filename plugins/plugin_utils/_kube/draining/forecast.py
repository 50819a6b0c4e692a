"""What the plan says of the drains to come."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from ..._common import names
from ..client import Client, Forbidden
from ..health import poll
from ..informer import ANY_VERSION
from ..objects.pods import Pod
from ..objects.volumes import Volumes
from ..records import NODES
from . import consent, pod_reading, workloads
from .capacity import Capacity, SchedulableNode, needs_a_place
from .disruption_budgets import Workloads
from .drain_options import DrainOptions
from .surge import Surges

_MOST_READ_IN_TURN = 50


class Forecast:
    def __init__(
        self,
        client: Client,
        nodes: Mapping[str, DrainOptions],
        removes: bool = False,
        known: Mapping[str, Sequence[Pod]] | None = None,
    ) -> None:
        """`removes` says that the nodes do not come back after their drains. `known` are pods just read, by node."""
        self.nodes = nodes
        self._client = client
        self._removes = removes
        every_node = [SchedulableNode.parse(node) for node in client.list(NODES)]
        pods = pod_reading.for_drains(client, nodes, [node.name for node in every_node], known or {})
        self._unread = {node.name for node in every_node} - pods.keys()
        self._nodes_searched = 0

        orphans = workloads.OrphanFinder(client)
        for node in nodes:
            pods[node] = orphans.resolved(pods[node])
        self._snapshot = Workloads(chain.from_iterable(pods.values()), workloads.read_budgets(client))
        volumes = Volumes(client)
        self._capacity = Capacity(every_node, self.pods_on, volumes.of, known_pods_on=self._snapshot.pods_on)
        self._surges = Surges(client, volumes=volumes)
        self._surged: set[str] = set()
        self._snapshot.surges = lambda pod, _options: pod.uid in self._surged

        self.obstacles: dict[str, list[str]] = {}  # By node, why it can never be drained.
        self.notes = [(node, note) for node in nodes for note in self._notes(node)]
        if any(self.obstacles.values()):
            poll(self._look_again, workloads.SECOND_LOOK, interval=0.5)

    def _look_again(self) -> str | None:
        """Another run's drain makes a budget look shut for a moment, while its pods are replaced."""
        self._snapshot.set_budgets(workloads.read_budgets(self._client))
        for node, obstacles in self.obstacles.items():
            if obstacles:
                self.obstacles[node] = self._snapshot.never(node, self.nodes[node])
        return next(chain.from_iterable(self.obstacles.values()), None)

    def pods_on(self, node: str) -> list[Pod]:
        if node in self._unread:
            # A search for room that has come this far may well go through all nodes.
            is_long_search = self._nodes_searched >= _MOST_READ_IN_TURN
            self._read(list(self._unread) if is_long_search else [node])
        return self._snapshot.pods_on(node)

    def _read(self, nodes: Sequence[str]) -> None:
        for node, pods in pod_reading.by_node(self._client, nodes, ANY_VERSION).items():
            self._snapshot.set_pods(node, pods)
        self._unread.difference_update(nodes)
        self._nodes_searched += len(nodes)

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
        for pod in self._snapshot.pods():
            if pod.ready and pod.active:
                replicas[pod.application].append(pod)
        on_one_node = [pods[0] for pods in replicas.values() if self.takes_all(pods)]
        if self._unread:
            on_one_node = pod_reading.without_replica_elsewhere(self._client, on_one_node)
        return sorted(pod.application for pod in on_one_node)

    def budget_seconds(self) -> float:
        """Returns the least time in which the tightest PodDisruptionBudget lets all its pods move."""
        first_options = next(iter(self.nodes.values()))
        seconds_by_node = self._snapshot.chain_seconds(self.nodes, first_options, lambda pod: pod.probe_delay)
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
        self.obstacles[node] = obstacles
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
