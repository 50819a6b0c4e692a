"""What may hold a host back in a cluster: broken nodes, kured, PodDisruptionBudgets, a pause. And the Events."""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from ..._common import SlotwiseError, names
from ..._kube import controls, events, identity, records, unfinished
from ..._kube.client import Access, Client, Unavailable
from ..._kube.draining import surge, waiting_taint
from ..._kube.draining.workloads import LiveWorkloads
from ..admission import CheckResults
from ..held_claims import Emit
from ..model import Candidate, Claim, Outcome, Wait, now
from ..play_spec import PlaySpec
from ..stores.lease_store import LeaseStore, outages
from ..stores.store import StoreUnavailable
from . import kured, node_matching, rbac
from .local import LocalChecks
from .node_labels import LabelCache
from .relocation import Relocation

T = TypeVar("T")

_NOT_READY, _CORDONED, _UNFINISHED = "is NotReady", "was left cordoned", "is unfinished"
_PATIENCE = 30.0  # At the start and the end of a play, for an API server that is restarting.
_NO_KURED_FOR = 30.0
_NODES_PER_SECOND = 200


class ClusterChecks(LocalChecks):
    def __init__(self, spec: PlaySpec, emit: Emit) -> None:
        super().__init__(spec)
        settings = spec.settings
        access = Access(settings.kubeconfig or "", settings.context, settings.api_servers, str(spec.run_dir))
        # A server that hangs must leave time to renew through another.
        self._client = Client(access, timeout=min(10.0, max(2.0, settings.lease_seconds / 6)))
        self.store = LeaseStore(self._client, settings.namespace)
        self._emit = emit
        self._index_hosts()
        self._unfinished: unfinished.Tracker | None = None
        self._workloads: LiveWorkloads | None = None
        self._relocation: Relocation | None = None
        self._labels = LabelCache(self._client)
        self._found, self._stale_at, self._claimed_and_down = CheckResults(), -math.inf, set[str]()
        self._any_paused = False
        self._no_kured_until = -math.inf
        self._named: set[tuple[str, str]] = set()
        self._marked: set[str] = set()
        # Events and taints are written on the side, where they delay no renewal.
        self._background: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._background_thread = threading.Thread(target=self._run_background, daemon=True)
        self._background_thread.start()

    def prepare(self) -> Sequence[Candidate]:
        drains = any(candidate.drains for candidate in self.spec.candidates)
        surges = any(options.surge for options in self.spec.drain_options.values())
        self._retry(lambda: rbac.require(self._client, rbac.needed(self.spec.settings, drains, surges)))
        self._retry(self._controls)
        if self.spec.inventory:
            self.spec = node_matching.match(self.spec, self._retry(lambda: identity.read_nodes(self._client)))
            self._index_hosts()
            self._emit({"event": "matched", "spec": self.spec})
        self._unfinished = self._retry(lambda: unfinished.Tracker(self._client))
        candidates = self.spec.candidates
        nodes = [candidate.node for candidate in candidates]
        for text in self._retry(lambda: list(self._labels.notes(self.spec.config.limits, nodes))):
            self._emit({"event": "note", "text": text})
        if drains:
            holder, steers = self.spec.config.holder, self.spec.settings.steering
            relocation = Relocation(self._client, self._options, holder, steers, self._emit)
            workloads = self._retry(lambda: LiveWorkloads(self._client, surges=relocation.surges.applies))
            self._retry(lambda: relocation.begin(workloads.pods_on))
            self._workloads, self._relocation = workloads, relocation
            candidates = [candidate for candidate in candidates if self._can_drain(candidate)]
            if self.spec.settings.steering:
                self._retry(lambda: self._steer({candidate.node for candidate in candidates if candidate.drains}))
        return candidates

    def chains(self, candidates: Sequence[Candidate]) -> Mapping[str, float]:
        nodes = [candidate.node for candidate in candidates if candidate.drains]
        return self._workloads.chain_seconds(nodes, self._options[nodes[0]]) if self._workloads and nodes else {}

    def in_order(self, candidates: Sequence[Candidate], chains: Mapping[str, float]) -> Sequence[Candidate]:
        relocation = self._relocation
        return self._retry(lambda: relocation.in_order(candidates, chains)) if relocation else candidates

    def check(self, claimed: set[str], exact: bool) -> CheckResults:
        with outages():
            # A node that was down while it was being worked on is probably up again once its slot is free.
            if exact or now() >= self._stale_at or not self._claimed_and_down <= claimed:
                self._found = self._with_controls(self._broken(claimed), self._kured_locks())
            elif self._any_paused:
                # A remembered pause would let the hosts behind a resumed one overtake it.
                self._found = self._with_controls(self._found.down, self._found.locks)
        return self._found

    def node_labels(self) -> Mapping[str, Mapping[str, str]]:
        with outages():
            return self._labels.current()

    def look_ahead(self, waiting: Iterable[Candidate], draining: set[str]) -> None:
        if self._relocation:
            with outages():
                self._relocation.look_ahead(waiting, draining)

    def drain_blocker(self, node: str, draining: set[str]) -> Wait | None:
        if not (self._workloads and self._relocation):
            return None
        with outages():
            why = self._workloads.blocker(node, draining, self._options[node])
            return Wait("budget", why) if why else self._relocation.blocker(node, draining)

    def admitted(self, host: str) -> None:
        node, config = self._hosts[host].node, self.spec.config
        if self._relocation:
            self._relocation.admitted(node)
        if node in self._marked:
            self._background.put(lambda: self._unmark({node}, self._client))
        self._event(node, "SlotTaken", f"{config.holder} took a slot for the play {config.play}")

    def released(self, host: str, outcome: str) -> None:
        message = f"{self.spec.config.holder} freed the slot: {outcome}"
        self._event(self._hosts[host].node, "SlotFreed", message, warning=outcome != Outcome.OK)

    def close(self) -> None:
        self._background.put(None)
        self._background_thread.join(5)
        if not self._unmark(set(self._marked), self._client.patient(_PATIENCE / 2)):
            text = f"Some nodes keep the taint {waiting_taint.TAINT}, which only steers pods."
            advice = "The next play that drains with rolling_slots_steering removes it, as does slotwise_steer=release."
            self._emit({"event": "warning", "text": f"{text} {advice}"})
        if self._relocation:
            self._give_back()

    def _give_back(self) -> None:
        """The pods that this run has surged and not evicted, and those that a dead one left."""
        client = self._client.patient(_PATIENCE / 2)
        try:
            if pods := surge.surged(client):
                others = [claim for claim in self.store.claims() if claim.holder != self.spec.config.holder]
                surge.give_back(client, surge.abandoned(pods, {c.holder for c in others}, {c.node for c in others}))
        except SlotwiseError as error:
            text = f"Surged pods could not be given back to their Deployments ({error}). The next drain does that."
            self._emit({"event": "warning", "text": text})

    def _index_hosts(self) -> None:
        spec = self.spec
        self._hosts = {candidate.host: candidate for candidate in (*spec.candidates, *(spec.running or ()))}
        self._options = {self._hosts[host].node: o for host, o in spec.drain_options.items() if host in self._hosts}

    def _broken(self, claimed: set[str]) -> Mapping[str, str]:
        down, size = self._down()
        self._stale_at = now() + max(1.0, size / _NODES_PER_SECOND)
        self._claimed_and_down = claimed & down.keys()
        self._name([(node, why) for node, why in down.items() if node not in claimed])
        return down

    def _with_controls(self, down: Mapping[str, str], locks: Sequence[Claim]) -> CheckResults:
        given, baseline = self._controls()
        self._any_paused = bool(given.pauses)
        by_the_clock = super().check(set(), exact=True)

        def hold(groups: frozenset[str]) -> Wait | None:
            paused = given.paused(groups)
            return Wait("paused", paused) if paused else by_the_clock.hold(groups)

        return CheckResults(down, locks, hold, given.stops(baseline) or by_the_clock.stop)

    def _controls(self) -> tuple[controls.Controls, str]:
        given = controls.read(self._client, self.spec.settings.namespace)
        return given, controls.baseline(given, self.spec.run_dir)

    def _down(self) -> tuple[dict[str, str], int]:
        """The broken nodes, and the size of the cluster."""
        rows = identity.read_table(self._client).get("rows") or []
        states = {row["cells"][0]: row["cells"][1].split(",") for row in rows}
        down = {node: _NOT_READY for node, state in states.items() if "Ready" not in state}
        if any("SchedulingDisabled" in state for state in states.values()):
            for node in self._client.list(records.NODES, fieldSelector="spec.unschedulable=true", limit=0):
                if records.cordoned_by_us(node):
                    down.setdefault(node["metadata"]["name"], _CORDONED)
        for name in sorted(self._unfinished.current()) if self._unfinished else ():
            down.setdefault(name, _UNFINISHED)
        return {node: why for node, why in down.items() if node not in self.spec.exempt}, len(states)

    def _name(self, broken: list[tuple[str, str]]) -> None:
        news = [entry for entry in broken if entry not in self._named]
        self._named.update(broken)
        if not news:
            return
        text = f"Broken nodes keep their slots: {names([' '.join(entry) for entry in news], 20)}."
        if any(why != _NOT_READY for _node, why in news):
            text += (
                " To finish one, run the playbook that left it so, with that host included. To accept it as it is,"
                " run slotwise.kube.steer with slotwise_steer=release and slotwise_steer_node."
            )
        if any(why == _NOT_READY for _node, why in news):
            text += " If one is known to be dead, list it in rolling_slots_exempt_nodes and leave it out with --limit."
        self._emit({"event": "note", "text": text})

    def _kured_locks(self) -> list[Claim]:
        if not self.spec.settings.kured or now() < self._no_kured_until:
            return []
        namespace, name = self.spec.settings.kured.split("/")
        daemon_set = self._client.find(f"/apis/apps/v1/namespaces/{namespace}/daemonsets/{name}")
        if daemon_set is None:
            self._no_kured_until = now() + _NO_KURED_FOR
            return []
        return [lock for lock in kured.locks(daemon_set, time.time()) if lock.node not in self.spec.exempt]

    def _can_drain(self, candidate: Candidate) -> bool:
        workloads, node = self._workloads, candidate.node
        if not (workloads and candidate.drains):
            return True
        reasons = self._retry(lambda: workloads.never(node, self._options[node]))
        if reasons and self._relocation:
            reasons += self._relocation.surges.declines()[-3:]
            why = f"it can never drain: {'; '.join(reason.rstrip('.') for reason in reasons)}"
            self._emit({"event": "set_aside", "host": candidate.host, "why": why})
        return not reasons

    def _steer(self, nodes: set[str]) -> None:
        live_runs = [claim.holder for claim in self.store.claims()]
        waiting_taint.clear_stale(self._client, live_runs, lambda node: node not in nodes)
        self._marked |= nodes
        waiting_taint.mark(self._client, nodes, self.spec.config.holder)

    def _unmark(self, nodes: set[str], client: Client) -> bool:
        try:
            waiting_taint.clear(client, nodes)
        except SlotwiseError:
            return False
        self._marked -= nodes
        return True

    def _event(self, node: str, reason: str, message: str, warning: bool = False) -> None:
        self._background.put(lambda: events.emit(self._client, node, reason, message, warning))

    def _run_background(self) -> None:
        while write := self._background.get():
            with suppress(SlotwiseError):
                write()

    def _retry(self, attempt: Callable[[], T]) -> T:
        deadline, told = now() + min(_PATIENCE, self.spec.config.wait_timeout), False
        while True:
            try:
                return attempt()
            except (Unavailable, StoreUnavailable) as error:
                if now() >= deadline:
                    raise SlotwiseError(f"the cluster of rolling_slots_kubeconfig is out of reach: {error}") from None
                if not told:
                    told = True
                    self._emit({"event": "note", "text": f"Waiting for the API server: {error}"})
            time.sleep(0.3)
