"""What may hold a host back in a cluster: broken nodes, kured, PodDisruptionBudgets, a pause. And the Events."""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from ..._common import SlotwiseError, names
from ..._kube import controls, events, identity, records
from ..._kube.client import Access, Client, Unavailable
from ..._kube.draining import consent, surge, waiting_taint
from ..._kube.draining.capacity import SchedulableNode
from ..._kube.draining.workloads import LiveWorkloads, OrphanFinder
from ..._kube.informer import Informer
from ..admission import CheckResults
from ..held_claims import Emit
from ..model import Candidate, Claim, Outcome, Wait, now
from ..play_spec import PlaySpec
from ..stores.lease_store import LeaseStore, outages
from ..stores.store import StoreUnavailable
from . import kured, node_matching, rbac
from .broken_nodes import NOT_READY, BrokenNodes
from .local import LocalChecks
from .node_labels import LabelCache
from .relocation import Relocation
from .steering import Steering

T = TypeVar("T")

_PATIENCE = 30.0  # At the start and the end of a play, for an API server that is restarting.
_NO_KURED_FOR = 30.0
_NODES_PER_SECOND = 200
_LONGEST_STALE = 10.0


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
        self._informers: list[Informer[Any]] = []
        self._workloads: LiveWorkloads | None = None
        self._relocation: Relocation | None = None
        self._found, self._stale_at, self._claimed_and_down = CheckResults(), -math.inf, set[str]()
        self._any_paused = False
        self._no_kured_until = -math.inf
        self._named: set[tuple[str, str]] = set()
        # Events and taints are written on the side, where they delay no renewal.
        self._background: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._background_thread = threading.Thread(target=self._run_background, daemon=True)
        self._background_thread.start()
        self._steering = Steering(self._client, spec.config.holder, self._background.put)

    def prepare(self) -> Sequence[Candidate]:
        drains = any(candidate.drains for candidate in self.spec.candidates)
        surges = any(options.surge for options in self.spec.drain_options.values())
        self._retry(lambda: rbac.require(self._client, rbac.needed(self.spec.settings, drains, surges)))
        self._retry(self._controls)
        if self.spec.inventory:
            self.spec = node_matching.match(self.spec, self._retry(lambda: identity.read_nodes(self._client)))
            self._index_hosts()
            self._emit({"event": "matched", "spec": self.spec})
        candidates = self.spec.candidates
        nodes = [candidate.node for candidate in candidates]
        known = self._retry(lambda: Informer(self._client, records.NODES, SchedulableNode.parse))
        self._watch(known)
        self._labels = LabelCache(self._client, known)
        repairable = set(nodes) - self.spec.exempt
        self._broken_nodes = self._retry(lambda: BrokenNodes(self._client, known, repairable))
        for text in self._retry(lambda: list(self._labels.notes(self.spec.config.limits, nodes))):
            self._emit({"event": "note", "text": text})
        if drains:
            holder, steers = self.spec.config.holder, self.spec.settings.steering
            relocation = Relocation(self._client, self._options, holder, steers, self._emit)
            workloads = self._retry(lambda: LiveWorkloads(self._client, surges=relocation.surges.applies))
            self._watch(workloads.pods)
            self._watch(workloads.budgets)
            relocation.begin(workloads, known)
            self._workloads, self._relocation = workloads, relocation
            # A daemon that replaces a dead one goes on with the run, and leaves the question to each drain.
            if self.spec.running is None:
                self._retry(lambda: self._require_consent(workloads, candidates))
            candidates = [candidate for candidate in candidates if self._can_drain(candidate)]
            if self.spec.settings.steering:
                waiting = [candidate.node for candidate in candidates if candidate.drains]
                live_runs = [claim.holder for claim in self._retry(self.store.claims)]
                self._retry(lambda: self._steering.begin(waiting, live_runs))
        return candidates

    def chains(self, candidates: Sequence[Candidate]) -> Mapping[str, float]:
        nodes = [candidate.node for candidate in candidates if candidate.drains]
        return self._workloads.chain_seconds(nodes, self._options[nodes[0]]) if self._workloads and nodes else {}

    def in_order(self, candidates: Sequence[Candidate], chains: Mapping[str, float]) -> Sequence[Candidate]:
        relocation = self._relocation
        return self._retry(lambda: relocation.in_order(candidates, chains)) if relocation else candidates

    def check(self, claimed: set[str], exact: bool) -> CheckResults:
        self._broken_nodes.claimed(claimed)
        # Also while the window is full: hours of changes at once would hold up a renewal.
        for informer in self._informers:
            informer.sync()
        with outages():
            if exact or now() >= self._stale_at:
                self._found = self._with_controls(self._broken(claimed, exact), self._kured_locks())
            elif self._any_paused:
                # A remembered pause would let the hosts behind a resumed one overtake it.
                self._found = self._with_controls(self._found.down, self._found.locks)
        # A node that was down while it was being worked on is probably up again once its slot is free.
        if freed := self._claimed_and_down - claimed:
            self._claimed_and_down -= freed
            self._found = replace(self._found, down={n: why for n, why in self._found.down.items() if n not in freed})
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
        self._broken_nodes.claimed([node])
        self._steering.admitted(node)
        self._event(node, "SlotTaken", f"{config.holder} took a slot for the play {config.play}")

    def released(self, host: str, outcome: str) -> None:
        message = f"{self.spec.config.holder} freed the slot: {outcome}"
        self._event(self._hosts[host].node, "SlotFreed", message, warning=outcome != Outcome.OK)

    def close(self) -> None:
        for informer in self._informers:
            informer.close()
        self._steering.stop()
        self._background.put(None)
        self._background_thread.join(5)
        if not self._steering.unmark(self._client.patient(_PATIENCE / 2)):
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
        self._options = {
            self._hosts[host].node: consent.under_approval(options, spec.run_dir)
            for host, options in spec.drain_options.items()
            if host in self._hosts
        }

    def _watch(self, informer: Informer[Any]) -> None:
        self._informers.append(informer)
        informer.watch()

    def _broken(self, claimed: set[str], exact: bool) -> Mapping[str, str]:
        began = now()
        found, listed = self._broken_nodes.read(claimed, exact), self._broken_nodes.listed
        down = {node: why for node, why in found.items() if node not in self.spec.exempt}
        # Runs that wait must not make a slow API server slower.
        self._stale_at = now() + max(1.0, listed / _NODES_PER_SECOND, min(10 * (now() - began), _LONGEST_STALE))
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

    def _name(self, broken: list[tuple[str, str]]) -> None:
        news = [entry for entry in broken if entry not in self._named]
        self._named.update(broken)
        if not news:
            return
        text = f"Broken nodes keep their slots: {names([' '.join(entry) for entry in news], 20)}."
        if any(why != NOT_READY for _node, why in news):
            text += (
                " To finish one, run the playbook that left it so, with that host included. To accept it as it is,"
                " run slotwise.kube.steer with slotwise_steer=release and slotwise_steer_node."
            )
        if any(why == NOT_READY for _node, why in news):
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

    def _require_consent(self, workloads: LiveWorkloads, candidates: Sequence[Candidate]) -> None:
        orphans = OrphanFinder(self._client)
        drains = {candidate.node: self._options[candidate.node] for candidate in candidates if candidate.drains}
        losses = {}
        for node, options in drains.items():
            moving = filter(options.moves, orphans.resolved(workloads.pods_on(node)))
            losses[node] = consent.losses(moving, options)
        consent.require_of_all(losses, list(drains.values()), "these drains are refused, and none of them was begun:")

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
