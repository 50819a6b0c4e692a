"""Holds a node back while its pods would have a better way out a little later, and starts replacements ahead.

It holds one back only for a node that is draining, or for a replacement that has a deadline. So a wrong estimate
costs time, and cannot stop a run.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..._common import names
from ..._kube.client import Client
from ..._kube.draining import consent, surge
from ..._kube.draining.capacity import Capacity, SchedulableNode, needs_a_place
from ..._kube.draining.drain_options import DrainOptions
from ..._kube.draining.surge import Surges
from ..._kube.draining.workloads import LiveWorkloads, StillReading
from ..._kube.informer import Informer
from ..._kube.objects.pods import Pod, pods_on
from ..._kube.objects.volumes import Volumes
from ..held_claims import Emit
from ..model import Candidate, Wait, now

_LOOK_AHEAD_PAUSE = 0.5  # The least number of seconds between two looks ahead.
_LOOK_AHEAD_SECONDS = 1.0  # After this long, a look ahead takes on no further node.
_QUICK_ESTIMATE_SECONDS = 0.1
_SLOW_ESTIMATE_SHARE = 0.1  # How much of the slot daemon's time slow estimates may take.
_READING_SECONDS = 0.5  # For how long one estimate may read the pods of further nodes.
_ORDERING_SECONDS = 2.0  # For all the estimates that decide the order of the hosts.
_SEARCHING = Wait("room", "other nodes are being searched for room for its pods")
_UNSCHEDULED = ""  # The node of a pod that has none yet.


class _Rank(NamedTuple):
    """The reasons for a node to drain later, the strongest first."""

    awaits_job: bool = False
    strands_pods: bool = False
    asks_surge: bool = False


class Relocation:
    def __init__(
        self, client: Client, options: Mapping[str, DrainOptions], holder: str, steers: bool, emit: Emit
    ) -> None:
        self._client = client
        self._options = options  # By node.
        self._steers = steers
        self._emit = emit
        self._volumes = Volumes(client)
        self.surges = Surges(client, holder, self._volumes)

        self._waiting = set(options)
        self._surged: list[Pod] = []
        self._reported_declines: set[str] = set()
        any_surge = any(node_options.surge for node_options in options.values())
        self._look_ahead_at = -math.inf if any_surge else math.inf
        self._estimate_at = -math.inf
        self._estimated_node = ""
        self._last_estimate: Wait | None = None

    def begin(self, workloads: LiveWorkloads, nodes: Informer[SchedulableNode]) -> None:
        self._workloads = workloads
        self._nodes = nodes
        self._pods_on = workloads.pods_on
        self._capacity = Capacity(nodes.objects(), workloads.pods_on, self._volumes.of, workloads.known_pods_on)
        nodes.subscribe(self._capacity.set_node)
        workloads.subscribe(self._capacity.pods_changed)

    def admitted(self, node: str) -> None:
        self._waiting.discard(node)

    def in_order(self, candidates: Sequence[Candidate], chains: Mapping[str, float]) -> list[Candidate]:
        """Return the hosts with those that had better drain later moved to the back.

        Nodes with pods to surge follow the others, which can then take the replacements. Next come nodes with pods
        that fit nowhere, unless they are in a chain, which would then only end later. Last come the nodes whose drain
        waits for a Job, which may have finished by then.
        """
        if len(candidates) < 2:
            return list(candidates)
        read_until = now() + _ORDERING_SECONDS

        def strands_pods(node: str) -> bool:
            if now() > read_until:
                return False
            try:
                with self._workloads.reading_for(read_until - now()):
                    return bool(self._capacity.unplaced(self._moving_pods(node)))
            except StillReading:
                return False

        def rank(candidate: Candidate) -> _Rank:
            node = candidate.node
            if node not in self._options:
                return _Rank()
            options = self._options[node]
            pods = self._workloads.known_pods_on(node)
            asks_surge = any(options.asks_surge(pod) for pod in pods)
            awaits_job = any(consent.is_awaited(pod, options) for pod in pods)
            return _Rank(awaits_job, not chains.get(node) and strands_pods(node), asks_surge)

        return sorted(candidates, key=rank)

    def joined_chains(self) -> dict[str, set[str]]:
        """Return the waiting nodes that have joined a chain, but for those that had better drain later all the same."""
        # Without steering the pod might land on one waiting node after another, and never have time to start.
        if not (self._steers and self._waiting):
            return {}
        joined = self._workloads.joined_chains(self._waiting, next(iter(self._options.values())))
        return {node: chain for node, chain in joined.items() if not self._awaits_job_or_surge(node)}

    def _awaits_job_or_surge(self, node: str) -> bool:
        options = self._options[node]
        return any(consent.is_awaited(pod, options) or options.asks_surge(pod) for pod in self._pods_on(node))

    def look_ahead(self, waiting: Iterable[Candidate], draining: Collection[str]) -> None:
        """Start replacements for pods on the waiting nodes.

        It does so only where a replacement can go to a node that has had its turn. Elsewhere it would move again.
        """
        if now() < self._look_ahead_at:
            return
        self._sync_informers()
        self._surged = surge.surged(self._client)
        for pod in self._surged:
            if pod.node in self._waiting:
                # Asking gives the pod back if its replacement will not come.
                self.surges.is_pending(pod, self._options[pod.node])

        began = now()
        started = self._start_replacements(waiting, draining, began)
        if started:
            self._surged = surge.surged(self._client)
            seconds = max(pod.startup_seconds for pod in started)
            self._emit({"event": "surging", "pods": [pod.key for pod in started], "seconds": seconds})

        for decline in sorted(set(self.surges.declines()) - self._reported_declines):
            self._reported_declines.add(decline)
            self._emit({"event": "note", "text": f"There is {decline}."})
        self._look_ahead_at = now() + max(_LOOK_AHEAD_PAUSE, now() - began)

    def _start_replacements(self, waiting: Iterable[Candidate], draining: Collection[str], began: float) -> list[Pod]:
        """Surge pods node by node, for as long as a look ahead may take, and return those pods."""
        started: list[Pod] = []
        for candidate in waiting:
            if candidate.node not in self._options or not self._steers:
                continue
            if now() - began > _LOOK_AHEAD_SECONDS:
                break
            started += self._surge_from(candidate.node, draining, started)
        return started

    def _surge_from(self, node: str, draining: Collection[str], started: list[Pod]) -> list[Pod]:
        """Surge as many of the node's pods as its options allow, if they all fit elsewhere, and return them."""
        options = self._options[node]
        room = options.surge_ahead - len(self._surged) - len(started)
        if room <= 0:
            return []
        watched_pods = self._pods_to_surge(node)
        if not watched_pods:
            return []
        try:
            with self._workloads.reading_for(_READING_SECONDS):
                placed_first = [*self._pods_on(_UNSCHEDULED), *started]
                if self._capacity.unplaced(watched_pods, out={*self._waiting, *draining}, before=placed_first):
                    return []
        except StillReading:
            return []

        current_pods = [pod for pod in pods_on(self._client, node) if self._may_surge(pod, options)]
        chosen = current_pods[:room]
        for pod in chosen:
            self.surges.start(pod)
        return chosen

    def blocker(self, node: str, draining: Collection[str]) -> Wait | None:
        """Return why the node had better not drain yet, if there is a reason."""
        options = self._options[node]
        pending = [pod.key for pod in self._surged if pod.node == node and self.surges.is_pending(pod, options)]
        if pending:
            return Wait("surge", "replacements of pods are starting", names(pending))
        others_draining = set(draining) - {node}
        if not others_draining:
            return None

        # In a large cluster an estimate for every node would hold up renewals, so a slow one is followed by a pause.
        if now() >= self._estimate_at:
            self._sync_informers()
            began = now()
            self._estimated_node = node
            self._last_estimate = self._estimate(node, others_draining)
            took = now() - began
            self._estimate_at = now() + took / _SLOW_ESTIMATE_SHARE if took > _QUICK_ESTIMATE_SECONDS else -math.inf
        return self._last_estimate if node == self._estimated_node else _SEARCHING

    def _estimate(self, node: str, draining: set[str]) -> Wait | None:
        try:
            with self._workloads.reading_for(_READING_SECONDS):
                return self._wait_for_room(node, draining) or self._wait_for_destination(node, draining)
        except StillReading:
            return _SEARCHING

    def _wait_for_room(self, node: str, draining: set[str]) -> Wait | None:
        """Return a wait if more of the node's pods will fit elsewhere once the `draining` nodes are back."""
        moving = self._moving_pods(node)
        placed_first: list[Pod] = []
        if moving:
            placed_first += self._pods_on(_UNSCHEDULED)
            for other in draining:
                placed_first += self._moving_pods(other)

        unplaced = self._capacity.unplaced(moving, out={node, *draining}, before=placed_first)
        if not unplaced:
            return None
        hopeless = self._capacity.unplaced(moving, back=draining)
        if len(unplaced) <= len(hopeless):
            return None
        pod = min(unplaced.keys() - hopeless.keys())
        return Wait("room", f"its pods would not fit while {names(sorted(draining))} is out", f"{pod}: {unplaced[pod]}")

    def _wait_for_destination(self, node: str, draining: set[str]) -> Wait | None:
        """Return a wait if the node's pods can be surged to nodes that have had their turn, once those are back."""
        may_surge_ahead = self._steers and len(self._surged) < self._options[node].surge_ahead
        if not may_surge_ahead:
            return None
        pods = self._pods_to_surge(node)
        if pods and not self._capacity.unplaced(pods, out=self._waiting - draining, back=draining):
            return Wait("surge", "replacements of pods are to start on a node that has had its turn")
        return None

    def _pods_to_surge(self, node: str) -> list[Pod]:
        surged_uids = {pod.uid for pod in self._surged}
        not_surged = (pod for pod in self._pods_on(node) if pod.uid not in surged_uids)
        return [pod for pod in not_surged if self._may_surge(pod, self._options[node])]

    def _may_surge(self, pod: Pod, options: DrainOptions) -> bool:
        # A ReplicaSet that gets a surged pod back may delete that very pod, so a surge needs the drain's consent.
        return not pod.surge and self.surges.applies(pod, options) and consent.may_evict(pod, options)

    def _moving_pods(self, node: str) -> list[Pod]:
        """Return the pods that will need a place on another node when this one drains."""
        options = self._options.get(node, DrainOptions())
        return [pod for pod in self._pods_on(node) if needs_a_place(pod) and options.moves(pod)]

    def _sync_informers(self) -> None:
        self._workloads.sync_pods()
        self._nodes.sync()
