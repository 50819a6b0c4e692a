"""Holds a node back while its pods would have a better way out a little later, and starts replacements ahead.

It holds one back only for a node that is draining, or for a replacement that has a deadline. So a wrong estimate
costs time, and cannot stop a run.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from ..._common import names
from ..._kube.client import Client
from ..._kube.draining import consent, surge
from ..._kube.draining.capacity import Capacity, SchedulableNode, needs_a_place
from ..._kube.draining.drain_options import DrainOptions
from ..._kube.draining.surge import Surges
from ..._kube.draining.workloads import LiveWorkloads
from ..._kube.informer import Informer
from ..._kube.objects.pods import Pod, pods_on
from ..._kube.objects.volumes import Volumes
from ..held_claims import Emit
from ..model import Candidate, Wait, now

_FRESH_SECONDS = 0.5
_SHARE = 0.1  # Of the slot daemon's time, for slow estimates.
_QUICK_SECONDS, _MOST_SECONDS = 0.1, 1.0


class Relocation:
    def __init__(
        self, client: Client, options: Mapping[str, DrainOptions], holder: str, steers: bool, emit: Emit
    ) -> None:
        self._client, self._options, self._steers, self._emit = client, options, steers, emit
        self._volumes = Volumes(client)
        self.surges = Surges(client, holder, self._volumes)
        self._waiting = set(options)
        self._surged: list[Pod] = []
        self._told: set[str] = set()
        self._ahead_at = -math.inf if any(each.surge for each in options.values()) else math.inf
        self._rests_until = -math.inf
        self._last: Wait | None = None

    def begin(self, workloads: LiveWorkloads, nodes: Informer[SchedulableNode]) -> None:
        self._informers, self._pods_on = (workloads.pods, nodes), workloads.pods_on
        self._capacity = capacity = Capacity(nodes.objects(), workloads.pods_on, self._volumes.of)
        nodes.subscribe(capacity.set_node)
        workloads.pods.subscribe(lambda pod, _exists: capacity.pods_changed(pod.node))

    def in_order(self, candidates: Sequence[Candidate], chains: Mapping[str, float]) -> list[Candidate]:
        """Nodes with pods to surge follow the others, which can then take those.

        Last come those with pods that fit nowhere, unless they are in a chain, which that would only make end later.
        After all those come the nodes whose drain waits for a Job, which may have finished by then.
        """

        def rank(candidate: Candidate) -> tuple[bool, bool, bool]:
            node = candidate.node
            if node not in self._options:
                return False, False, False
            asks_surge = any(map(self._options[node].asks_surge, self._pods_on(node)))
            awaits_job = any(consent.is_awaited(pod, self._options[node]) for pod in self._pods_on(node))
            strands_pods = not chains.get(node) and bool(self._capacity.unplaced(self._moving(node)))
            return awaits_job, strands_pods, asks_surge

        return sorted(candidates, key=rank)

    def look_ahead(self, waiting: Iterable[Candidate], draining: Collection[str]) -> None:
        """Only where a replacement can go to a node that has had its turn. Elsewhere it would have to move again."""
        if now() < self._ahead_at:
            return
        self._refresh()
        self._surged = surge.surged(self._client)
        for pod in (pod for pod in self._surged if pod.node in self._waiting):
            self.surges.is_pending(pod, self._options[pod.node])
        began, started = now(), list[Pod]()
        for node in (candidate.node for candidate in waiting if candidate.node in self._options and self._steers):
            if now() - began > _MOST_SECONDS:
                break
            started += self._start_ahead(node, draining, started)
        if started:
            self._surged = surge.surged(self._client)
            seconds = max(pod.startup_seconds for pod in started)
            self._emit({"event": "surging", "pods": [pod.key for pod in started], "seconds": seconds})
        for decline in sorted(set(self.surges.declines()) - self._told):
            self._told.add(decline)
            self._emit({"event": "note", "text": f"There is {decline}."})
        self._ahead_at = now() + max(_FRESH_SECONDS, now() - began)

    def _start_ahead(self, node: str, draining: Collection[str], started: list[Pod]) -> list[Pod]:
        options = self._options[node]
        room = options.surge_ahead - len(self._surged) - len(started)
        pods = self._to_surge(node) if room > 0 else []
        if not pods or self._capacity.unplaced(pods, {*self._waiting, *draining}, [*self._pods_on(""), *started]):
            return []
        pods = [pod for pod in pods_on(self._client, node) if self._may_surge(pod, options)]
        for pod in pods[:room]:
            self.surges.start(pod)
        return pods[:room]

    def blocker(self, node: str, draining: Collection[str]) -> Wait | None:
        options = self._options[node]
        if late := [pod.key for pod in self._surged if pod.node == node and self.surges.is_pending(pod, options)]:
            return Wait("surge", "replacements of pods are starting", names(late))
        if not (out := {*draining} - {node}):
            return None
        # In a large cluster an estimate for every node would hold up renewals, so the last one stands for a while.
        if now() >= self._rests_until:
            self._refresh()
            began = now()
            self._last = self._for_room(node, out) or self._for_a_destination(node, out)
            took = now() - began
            self._rests_until = now() + took / _SHARE if took > _QUICK_SECONDS else -math.inf
        return self._last

    def _for_room(self, node: str, out: set[str]) -> Wait | None:
        moving = self._moving(node)
        before = [*self._pods_on(""), *(pod for other in out for pod in self._moving(other))] if moving else []
        unplaced = self._capacity.unplaced(moving, {node, *out}, before)
        hopeless = self._capacity.unplaced(moving, back=out) if unplaced else {}
        if len(unplaced) <= len(hopeless):
            return None
        pod = min(unplaced.keys() - hopeless.keys())
        return Wait("room", f"its pods would not fit while {names(sorted(out))} is out", f"{pod}: {unplaced[pod]}")

    def _for_a_destination(self, node: str, out: set[str]) -> Wait | None:
        ahead = self._steers and len(self._surged) < self._options[node].surge_ahead
        pods = self._to_surge(node) if ahead else []
        if pods and not self._capacity.unplaced(pods, self._waiting - out, back=out):
            return Wait("surge", "replacements of pods are to start on a node that has had its turn")
        return None

    def admitted(self, node: str) -> None:
        self._waiting.discard(node)

    def _to_surge(self, node: str) -> list[Pod]:
        surged = {pod.uid for pod in self._surged}
        pods = (pod for pod in self._pods_on(node) if pod.uid not in surged)
        return [pod for pod in pods if self._may_surge(pod, self._options[node])]

    def _may_surge(self, pod: Pod, options: DrainOptions) -> bool:
        """A ReplicaSet that gets a surged pod back may delete that very pod, so a surge needs the drain's consent."""
        return not pod.surge and self.surges.applies(pod, options) and consent.may_evict(pod, options)

    def _moving(self, node: str) -> list[Pod]:
        moves = self._options.get(node, DrainOptions()).moves
        return [pod for pod in self._pods_on(node) if needs_a_place(pod) and moves(pod)]

    def _refresh(self) -> None:
        for informer in self._informers:
            informer.sync()
