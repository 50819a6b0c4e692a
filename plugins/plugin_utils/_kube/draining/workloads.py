"""Keeps a snapshot of pods and budgets fresh enough to admit by, at a cost that does not grow with the cluster.

Everything is listed once, and then kept by watches; a "yes" also re-reads the pods of that node. While a watch lags,
the budgets are polled, and a "no" re-reads the pods of the budget that said it.
"""

import math
import time
from collections.abc import Callable, Collection, Iterable

from ..client import Client
from ..informer import Informer
from ..objects.pods import PODS, Pod, pods_on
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


def load(client: Client) -> Workloads:
    """Reads every pod and budget in the cluster, as of now."""
    return Workloads(Informer(client, PODS, Pod.parse).objects(), read_budgets(client))


def load_node(client: Client, node: str) -> Workloads:
    """Reads enough to say whether one node can ever drain: its pods, and all budgets."""
    return Workloads(pods_on(client, node), read_budgets(client))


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
    ) -> None:
        self._client = client
        self._clock = clock
        self.pods = Informer(client, PODS, Pod.parse)
        self.budgets = Informer(client, BUDGETS, DisruptionBudget.parse)
        self._snapshot = Workloads(self.pods.objects(), self.budgets.objects())
        self.pods.subscribe(self._snapshot.set_pod)
        self.budgets.subscribe(self._snapshot.set_budget)
        self._snapshot.surges = surges
        self._loaded = clock()
        self._budgets_read = self._loaded
        self._nodes_read: dict[str, float] = {}
        self._members_due: dict[str, float] = {}
        self._admitted: set[str] = set()

    def blocker(self, node: str, admitted: Collection[str], options: DrainOptions = DEFAULTS) -> str | None:
        snapshot = self._snapshot
        pods_are_current = self.pods.sync()
        budgets_are_current = self.budgets.sync()
        if pods_are_current and budgets_are_current:
            block = snapshot.block(node, admitted, options)
        else:
            block = self._polled_block(node, admitted, options)
        if block:
            return block.reason

        if len(snapshot.budgets) <= _FEW_BUDGETS:
            self._poll_budgets()
        if snapshot.budgets:
            self._read_node(node)
        return snapshot.blocker(node, admitted, options)

    def never(self, node: str, options: DrainOptions = DEFAULTS) -> list[str]:
        if self._snapshot.never(node, options):
            time.sleep(max(0.0, self._loaded + SECOND_LOOK - self._clock()))
            self._read_node(node)
            self._poll_budgets()
        return self._snapshot.never(node, options)

    def chain_seconds(self, nodes: Collection[str], options: DrainOptions = DEFAULTS) -> dict[str, float]:
        return self._snapshot.chain_seconds(nodes, options)

    def joined_chains(self, waiting: Collection[str], options: DrainOptions = DEFAULTS) -> dict[str, set[str]]:
        return self._snapshot.joined_chains(waiting, options)

    def pods_on(self, node: str) -> list[Pod]:
        """Returns the node's pods as they were last read, with no request."""
        return self._snapshot.pods_on(node)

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
