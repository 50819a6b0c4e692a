"""Keeps a snapshot of pods and budgets fresh enough to admit by, at a cost that does not grow with the cluster.

Everything is read once, and then kept by watches; a "yes" also re-reads the pods of that node. While a watch lags,
the budgets are polled, and a "no" re-reads the pods of the budget that said it. In a large cluster the pods are not
listed: they are read by node, when first asked for.
"""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

from ..._common.collector import collector_paused
from ..client import Client, segment
from ..informer import ChangeFeed, Informer
from ..objects.pods import PODS, Pod, pods_on
from ..probes import list_once_probed
from . import pod_reading
from .disruption_budgets import Block, DisruptionBudget, Workloads
from .drain_options import DEFAULTS, DrainOptions

BUDGETS = "/apis/policy/v1/poddisruptionbudgets"
FRESH_SECONDS = 0.5
# A budget looks shut for a moment while a StatefulSet replaces a pod, or while its pods are being created.
SECOND_LOOK = 2.0
# Polls slow down as they grow, to keep to about this many a second.
_OBJECTS_PER_SECOND = 250
_LISTS_PER_SECOND = 5
_FEW_BUDGETS = 100  # So many cost little to read again before a "yes", whatever the watch says.


class StillReading(Exception):
    """An answer needs the pods of more nodes than there was time to read. Asking again goes on from there."""


def load_node(client: Client, node: str) -> Workloads:
    """Reads enough to say whether one node can ever drain: its pods, and the budgets of their namespaces."""
    pods = [Pod.parse(item) for item in list_once_probed(client, node)]
    first_page = client.get(BUDGETS, limit=_FEW_BUDGETS)
    if not first_page["metadata"].get("continue"):
        return Workloads(pods, map(DisruptionBudget.parse, first_page.get("items") or ()))

    namespaces = sorted({pod.namespace for pod in pods})
    return Workloads(pods, [budget for namespace in namespaces for budget in budgets_in(client, namespace)])


def budgets_in(client: Client, namespace: str) -> list[DisruptionBudget]:
    path = f"/apis/policy/v1/namespaces/{segment(namespace)}/poddisruptionbudgets"
    return [DisruptionBudget.parse(item) for item in client.list(path, limit=0)]


def read_budgets(client: Client) -> list[DisruptionBudget]:
    return [DisruptionBudget.parse(budget) for budget in client.list(BUDGETS, limit=0)]


class OrphanFinder:
    """Finds the pods whose DaemonSet is gone, so that nothing will put them back. Each DaemonSet is read once."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._exists: dict[str, bool] = {}

    def resolved(self, pods: Iterable[Pod]) -> list[Pod]:
        return [pod.as_orphan() if self._is_orphan(pod) else pod for pod in pods]

    def _is_orphan(self, pod: Pod) -> bool:
        if not pod.daemon:
            return False
        if pod.workload not in self._exists:
            path = f"/apis/apps/v1/namespaces/{pod.namespace}/daemonsets/{pod.owner}"
            self._exists[pod.workload] = self._client.find(path) is not None
        return not self._exists[pod.workload]


class LiveWorkloads:
    """Answers the questions of `Workloads` from fresh data. Any may raise ApiError, and the snapshot stays usable."""

    def __init__(
        self,
        client: Client,
        clock: Callable[[], float] = time.monotonic,
        surges: Callable[[Pod, DrainOptions], bool] = lambda _pod, _options: False,
        by_node: bool = False,
    ) -> None:
        """With `by_node`, no pod is read until its node is asked for."""
        self._client = client
        self._clock = clock
        self._feed = ChangeFeed(client, PODS, Pod.parse) if by_node else None
        self.pods = self._feed or Informer(client, PODS, Pod.parse)
        self.budgets = Informer(client, BUDGETS, DisruptionBudget.parse)
        self._snapshot = Workloads(self.pods.objects(), self.budgets.objects())
        self.pods.subscribe(self._snapshot.set_pod)
        self.budgets.subscribe(self._snapshot.set_budget)
        self._snapshot.surges = surges
        # A pod that was unready before the run began must not make its node the canary.
        self._snapshot.forget_arrivals()
        self._loaded = clock()
        self._budgets_read = self._loaded
        self._nodes_read: dict[str, float] = {}
        self._members_due: dict[str, float] = {}
        self._admitted: set[str] = set()

        # Without a list of all pods: the nodes and budgets whose pods were read since the feed last started.
        self._followed_nodes: set[str] = set()
        self._followed_budgets: set[str] = set()
        self._follow_budget_at = -math.inf
        self._feed_starts = 1
        self._read_until = math.inf
        self._subscribers: list[Callable[[str], None]] = []

    def follow(self, nodes: Collection[str], patience: float = 0.0) -> None:
        """Reads the pods of several nodes side by side, where `pods_on` would read one after another."""
        if not self._feed:
            return
        self.sync_pods()
        unread = [node for node in nodes if node not in self._followed_nodes]
        with collector_paused():
            for node, pods in pod_reading.by_node(self._client.patient(patience), unread, self._feed.version).items():
                self._snapshot.load_pods(node, pods)
        self._followed_nodes.update(unread)

    def subscribe(self, pods_changed: Callable[[str], None]) -> None:
        """The subscriber is given the name of each node whose pods may have changed."""
        self._subscribers.append(pods_changed)
        self.pods.subscribe(lambda pod, _exists: pods_changed(pod.node))

    def sync_pods(self) -> bool:
        """Takes in the changes to pods, and returns whether their watch is current."""
        is_current = self.pods.sync()
        if self._feed and self._feed.starts != self._feed_starts:
            self._feed_starts = self._feed.starts
            for node in self._followed_nodes:
                for pods_changed in self._subscribers:
                    pods_changed(node)
            self._followed_nodes.clear()
            self._followed_budgets.clear()
        return is_current

    @contextmanager
    def reading_for(self, seconds: float) -> Iterator[None]:
        """Within this, `pods_on` raises StillReading rather than begin a request after that many seconds."""
        self._read_until = self._clock() + seconds
        try:
            yield
        finally:
            self._read_until = math.inf

    def blocker(self, node: str, admitted: Collection[str], options: DrainOptions = DEFAULTS) -> str | None:
        snapshot = self._snapshot
        pods_are_current = self.sync_pods()
        budgets_are_current = self.budgets.sync()
        if pods_are_current and budgets_are_current:
            block = self._watched_block(node, admitted, options)
        else:
            block = self._polled_block(node, admitted, options)
        if block:
            return block.reason

        if len(snapshot.budgets) <= _FEW_BUDGETS:
            self._poll_budgets()
        if snapshot.budgets:
            self._read_node(node)
        return snapshot.blocker(node, admitted, options)

    def looks_undrainable(self, node: str, options: DrainOptions = DEFAULTS) -> bool:
        """Goes by the watches alone, where `never` looks twice."""
        return bool(self._snapshot.never(node, options))

    def never(self, node: str, options: DrainOptions = DEFAULTS) -> list[str]:
        if not self.looks_undrainable(node, options):
            return []
        time.sleep(max(0.0, self._loaded + SECOND_LOOK - self._clock()))
        self._read_node(node)
        self._poll_budgets()
        return self._snapshot.never(node, options)

    def chain_seconds(self, nodes: Collection[str], options: DrainOptions = DEFAULTS) -> dict[str, float]:
        return self._snapshot.chain_seconds(nodes, options)

    def joined_chains(self, waiting: Collection[str], options: DrainOptions = DEFAULTS) -> dict[str, set[str]]:
        return self._snapshot.joined_chains(waiting, options)

    def pods_on(self, node: str) -> list[Pod]:
        """Returns the node's pods as they were last read. It makes a request only if they never were."""
        if self._feed and node not in self._followed_nodes:
            if self._clock() > self._read_until:
                raise StillReading
            self._snapshot.load_pods(node, pods_on(self._client, node, self._feed.version))
            self._followed_nodes.add(node)
        return self._snapshot.pods_on(node)

    def known_pods_on(self, node: str) -> list[Pod]:
        """Returns the node's pods as far as they are known, with no request."""
        return self._snapshot.pods_on(node)

    def _watched_block(self, node: str, admitted: Collection[str], options: DrainOptions) -> Block | None:
        snapshot = self._snapshot
        if not (self._feed and snapshot.budgets):
            return snapshot.block(node, admitted, options)

        for other in admitted:
            self.pods_on(other)
        block = snapshot.block(node, admitted, options)
        if not block or block.budget.key in self._followed_budgets or self._clock() < self._follow_budget_at:
            return block

        # The reason names the budget's pods that are not Ready, and those may be on any node.
        if self._read_members(block.budget):
            self._followed_budgets.add(block.budget.key)
            self._follow_budget_at = self._clock() + 1 / _LISTS_PER_SECOND
        return snapshot.block(node, admitted, options)

    def _polled_block(self, node: str, admitted: Collection[str], options: DrainOptions) -> Block | None:
        snapshot = self._snapshot
        self._poll_budgets()
        if not snapshot.budgets:
            return None

        # Once is enough: an admitted node is about to be cordoned, and from then on it only loses pods.
        self._admitted.intersection_update(admitted)
        for other in set(admitted) - self._admitted:
            self._read_node(other)
            self._admitted.add(other)

        block = snapshot.block(node, admitted, options)
        if block and self._read_members(block.budget):
            block = snapshot.block(node, admitted, options)
            if not block:
                # Pods first, then budgets: an eviction in between is counted twice rather than not at all.
                self._poll_budgets(now=True)
        return block

    def _poll_budgets(self, now: bool = False) -> None:
        interval = max(FRESH_SECONDS, len(self._snapshot.budgets) / _OBJECTS_PER_SECOND)
        if now or self._clock() - self._budgets_read >= interval:
            self._snapshot.set_budgets(read_budgets(self._client))
            self._budgets_read = self._clock()

    def _read_node(self, node: str) -> None:
        if self._clock() - self._nodes_read.get(node, -math.inf) >= FRESH_SECONDS:
            self._snapshot.set_pods(node, pods_on(self._client, node))
            self._nodes_read[node] = self._clock()

    def _read_members(self, budget: DisruptionBudget) -> bool:
        """Reads the budget's pods again if that is due, and returns whether it was."""
        now = self._clock()
        if now < self._members_due.get(budget.key, now):
            return False

        path = f"/api/v1/namespaces/{budget.namespace}/pods"
        pods = [Pod.parse(pod) for pod in self._client.list(path, labelSelector=str(budget.selector), limit=0)]
        self._snapshot.set_members(budget, pods)

        self._members_due = {key: due for key, due in self._members_due.items() if due > now}
        pause = max(2 * FRESH_SECONDS, len(self._members_due) / _LISTS_PER_SECOND) + len(pods) / _OBJECTS_PER_SECOND
        self._members_due[budget.key] = now + pause
        return True
