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
from ..._kube import controls, events, identity, permissions, records
from ..._kube.client import Access, Client, Unavailable
from ..._kube.draining import consent, pod_reading, surge, waiting_taint
from ..._kube.draining.capacity import SchedulableNode
from ..._kube.draining.workloads import LiveWorkloads
from ..._kube.health import poll
from ..._kube.informer import Informer
from ..admission import CheckResults
from ..held_claims import Emit
from ..model import Candidate, Claim, Outcome, Wait, now
from ..play_spec import PlaySpec
from ..scheduler import BrokenNode
from ..stores.lease_store import LeaseStore, outages
from ..stores.store import StoreUnavailable
from . import kured, node_matching, rbac
from .broken_nodes import NOT_READY, BrokenNodes
from .drain_survey import FIRST_NODES, DrainSurvey
from .local import LocalChecks
from .node_labels import LabelCache
from .owed_soaks import OwedSoaks
from .relocation import Relocation
from .steering import Steering

T = TypeVar("T")

_PATIENCE = 30.0  # At the start and the end of a play, for an API server that is restarting.
_NO_KURED_FOR = 30.0  # How long to take it that kured is not installed, before looking again.
_NODES_PER_SECOND = 200
_LONGEST_STALE = 10.0


class ClusterChecks(LocalChecks):
    def __init__(self, spec: PlaySpec, emit: Emit) -> None:
        super().__init__(spec)
        settings = spec.settings
        access = Access(settings.kubeconfig or "", settings.context, settings.api_servers, str(spec.run_dir))
        # A server that hangs must leave time to renew through another.
        timeout = min(10.0, max(2.0, settings.lease_seconds / 6))
        self._client = Client(access, timeout=timeout)
        self.store = LeaseStore(self._client, settings.namespace)
        self._emit = emit
        self._index_hosts()

        self._informers: list[Informer[Any]] = []
        self._workloads: LiveWorkloads | None = None
        self._relocation: Relocation | None = None
        self._survey: DrainSurvey | None = None
        self._draining: set[str] = set()  # The hosts of this run that have a slot, and drain.

        self._results = CheckResults()
        self._stale_at = -math.inf
        self._claimed_and_down: set[str] = set()
        self._any_paused = False
        self._no_kured_until = -math.inf
        self._reported_broken: set[BrokenNode] = set()

        # Events and taints are written on the side, where they delay no renewal.
        self._background: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._background_thread = threading.Thread(target=self._run_background, daemon=True)
        self._background_thread.start()
        self._steering = Steering(self._client, spec.config.holder, self._background.put)

    def prepare(self) -> None:
        drains = any(candidate.drains for candidate in self.spec.candidates)
        surges = any(options.surge for options in self.spec.drain_options.values())
        needed = rbac.needed(self.spec.settings, drains, surges, gates=bool(self.spec.gated))
        self._retry(lambda: permissions.require(self._client, needed))
        # The first read notes a stop that was given before this run began.
        self._retry(self._controls)

        if self.spec.inventory:
            self._match_hosts_to_nodes()
        node_informer = self._watch_nodes()
        self._owed_soaks = self._retry(lambda: OwedSoaks(self.spec, self._labels.current))
        if self._owed_soaks.seconds:
            self._emit({"event": "owed_soaks", "seconds": self._owed_soaks.seconds})
        if drains:
            self._prepare_drains(node_informer)

    @property
    def prepare_further_at(self) -> float:
        return self._survey.due_at if self._survey else math.inf

    def prepare_further(self) -> bool:
        return self._survey is not None and self._survey.go_on(is_draining=bool(self._draining))

    def candidates(self) -> Sequence[Candidate]:
        never_drain = self._survey.never_drain if self._survey else ()
        return [host for host in self.spec.candidates if not (host.drains and host.node in never_drain)]

    def _match_hosts_to_nodes(self) -> None:
        nodes = self._retry(lambda: identity.read_nodes(self._client))
        self.spec = node_matching.match(self.spec, nodes)
        self._index_hosts()
        self._emit({"event": "matched", "spec": self.spec})

    def _watch_nodes(self) -> Informer[SchedulableNode]:
        """Start following the Nodes' labels and health, and check the labels that the limits go by."""
        nodes = [candidate.node for candidate in self.spec.candidates]
        informer = self._retry(lambda: Informer(self._client, records.NODES, SchedulableNode.parse))
        self._watch(informer)
        self._labels = LabelCache(self._client, informer)
        repairable = set(nodes) - self.spec.exempt
        self._broken_nodes = self._retry(lambda: BrokenNodes(self._client, informer, repairable))

        for text in self._retry(lambda: list(self._labels.notes(self.spec.config.limits, nodes))):
            self._emit({"event": "note", "text": text})
        return informer

    def _prepare_drains(self, node_informer: Informer[SchedulableNode]) -> None:
        """Start following pods and budgets, and judge the drains of the first nodes."""
        steers = self.spec.settings.steering
        relocation = Relocation(self._client, self._drain_options, self.spec.config.holder, steers, self._emit)
        by_node = len(node_informer.objects()) > pod_reading.SMALL_CLUSTER
        workloads = self._retry(lambda: LiveWorkloads(self._client, surges=relocation.surges.applies, by_node=by_node))
        self._watch(workloads.pods)
        self._watch(workloads.budgets)
        relocation.begin(workloads, node_informer)
        self._workloads = workloads
        self._relocation = relocation

        draining = [candidate.node for candidate in self.spec.candidates if candidate.drains]
        if len(draining) > FIRST_NODES:
            # Broken nodes are admitted first, and so must not wait to be judged.
            broken = self._retry(lambda: self._broken_nodes.read(set(), exact=True))
            draining.sort(key=lambda node: node not in broken)
        options = {node: self._drain_options[node] for node in draining}
        # A daemon that replaces a dead one goes on with the run, and leaves the question to each drain.
        asks_consent = self.spec.running is None
        self._survey = DrainSurvey(self._client, workloads, options, self._set_aside, asks_consent)
        self._retry(self._survey.begin)

        if steers:
            waiting = [node for node in draining if node not in self._survey.never_drain]
            live_runs = [claim.holder for claim in self._retry(self.store.claims)]
            self._retry(lambda: self._steering.begin(waiting, live_runs))

    def chains(self, candidates: Sequence[Candidate]) -> Mapping[str, float]:
        nodes = [candidate.node for candidate in candidates if candidate.drains]
        if self._workloads and nodes:
            # The order only saves time, and is not worth holding up renewals for.
            with suppress(Unavailable):
                return self._workloads.chain_seconds(nodes, self._drain_options[nodes[0]])
        return {}

    def in_order(self, candidates: Sequence[Candidate], chains: Mapping[str, float]) -> Sequence[Candidate]:
        if self._relocation:
            judged = [candidate for candidate in candidates if self._is_judged(candidate)]
            later = [candidate for candidate in candidates if not self._is_judged(candidate)]
            with suppress(Unavailable):
                return [*self._relocation.in_order(judged, chains), *later]
        return candidates

    def _is_judged(self, candidate: Candidate) -> bool:
        return not (candidate.drains and self._survey and self._survey.blocker(candidate.node))

    def check(self, claimed: set[str], exact: bool) -> CheckResults:
        self._broken_nodes.claimed(claimed)
        # Also while the window is full: hours of changes at once would hold up a renewal.
        for informer in self._informers:
            informer.sync()

        with outages():
            if exact or now() >= self._stale_at:
                down = self._read_broken(claimed, exact)
                locks = self._kured_locks()
                self._results = self._with_controls(down, locks)
            elif self._any_paused:
                # A remembered pause would let the hosts behind a resumed one overtake it.
                self._results = self._with_controls(self._results.down, self._results.locks)

        # A node that was down while it was being worked on is probably up again once its slot is free.
        freed = self._claimed_and_down - claimed
        if freed:
            self._claimed_and_down -= freed
            still_down = {node: why for node, why in self._results.down.items() if node not in freed}
            self._results = replace(self._results, down=still_down)
        return self._results

    def node_labels(self) -> Mapping[str, Mapping[str, str]]:
        with outages():
            return self._labels.current()

    def joined_chains(self) -> Mapping[str, set[str]]:
        if not (self._workloads and self._relocation and self.spec.settings.longest_first):
            return {}
        with outages():
            return self._relocation.joined_chains()

    def look_ahead(self, waiting: Iterable[Candidate], draining: set[str]) -> None:
        if self._relocation:
            with outages():
                self._relocation.look_ahead(filter(self._is_judged, waiting), draining)

    def soak_blocker(self, node: str) -> Wait | None:
        with outages():
            return self._owed_soaks.blocker(node)

    def drain_blocker(self, node: str, draining: set[str]) -> Wait | None:
        if not (self._workloads and self._relocation and self._survey):
            return None
        if wait := self._survey.blocker(node):
            return wait
        with outages():
            why = self._workloads.blocker(node, draining, self._drain_options[node])
            return Wait("budget", why) if why else self._relocation.blocker(node, draining)

    def admitted(self, host: str) -> None:
        node = self._hosts[host].node
        config = self.spec.config
        if self._hosts[host].drains:
            self._draining.add(host)
        if self._relocation:
            self._relocation.admitted(node)
        self._broken_nodes.claimed([node])
        self._steering.stops_waiting(node)
        self._event(node, "SlotTaken", f"{config.holder} took a slot for the play {config.play}")

    def released(self, host: str, outcome: str) -> None:
        self._draining.discard(host)
        message = f"{self.spec.config.holder} freed the slot: {outcome}"
        self._event(self._hosts[host].node, "SlotFreed", message, warning=outcome != Outcome.OK)

    def close(self) -> None:
        for informer in self._informers:
            informer.close()
        self._steering.stop()
        self._background.put(None)
        self._background_thread.join(5)

        taints_removed = self._steering.unmark(self._client.patient(_PATIENCE / 2))
        if not taints_removed:
            text = f"Some nodes keep the taint {waiting_taint.TAINT}, which only steers pods."
            advice = "The next play that drains with rolling_slots_steering removes it, as does slotwise_steer=release."
            self._emit({"event": "warning", "text": f"{text} {advice}"})
        if self._relocation:
            self._give_back_surged_pods()

    def _give_back_surged_pods(self) -> None:
        """Give back to their Deployments the pods that this run, or a dead one, has surged and not evicted."""
        client = self._client.patient(_PATIENCE / 2)
        try:
            if pods := surge.surged(client):
                others = [claim for claim in self.store.claims() if claim.holder != self.spec.config.holder]
                live_runs = {claim.holder for claim in others}
                claimed_nodes = {claim.node for claim in others}
                surge.give_back(client, surge.abandoned(pods, live_runs, claimed_nodes))
        except SlotwiseError as error:
            text = f"Surged pods could not be given back to their Deployments ({error}). The next drain does that."
            self._emit({"event": "warning", "text": text})

    def _index_hosts(self) -> None:
        spec = self.spec
        running = spec.running or ()
        self._hosts = {candidate.host: candidate for candidate in (*spec.candidates, *running)}
        self._drain_options = {
            self._hosts[host].node: consent.under_approval(options, spec.run_dir)
            for host, options in spec.drain_options.items()
            if host in self._hosts
        }

    def _watch(self, informer: Informer[Any]) -> None:
        self._informers.append(informer)
        informer.watch()

    def _read_broken(self, claimed: set[str], exact: bool) -> Mapping[str, str]:
        """Return the broken nodes that are not exempt, and set for how long that answer may be used again."""
        began = now()
        broken = self._broken_nodes.read(claimed, exact)
        down = {node: why for node, why in broken.items() if node not in self.spec.exempt}

        # Runs that wait must not make a slow API server slower.
        pause_for_size = self._broken_nodes.listed / _NODES_PER_SECOND
        pause_for_latency = min(10 * (now() - began), _LONGEST_STALE)
        self._stale_at = now() + max(1.0, pause_for_size, pause_for_latency)

        self._claimed_and_down = claimed & down.keys()
        self._report_broken([BrokenNode(node, why) for node, why in down.items() if node not in claimed])
        return down

    def _with_controls(self, down: Mapping[str, str], locks: Sequence[Claim]) -> CheckResults:
        """Complete the results with the operator's pauses and stop, which go before what the schedule says."""
        orders, baseline = self._controls()
        self._any_paused = bool(orders.pauses)
        by_schedule = super().check(set(), exact=True)

        def hold(groups: frozenset[str]) -> Wait | None:
            paused = orders.paused(groups)
            return Wait("paused", paused) if paused else by_schedule.hold(groups)

        return CheckResults(down, locks, hold, stop=orders.stops(baseline) or by_schedule.stop)

    def _controls(self) -> tuple[controls.Controls, str]:
        """Return the operator's orders, and the id of the stop that was there before this run first asked."""
        orders = controls.read(self._client, self.spec.settings.namespace)
        return orders, controls.baseline(orders, self.spec.run_dir)

    def _report_broken(self, broken: list[BrokenNode]) -> None:
        """Tell the operator of each broken node once, with the ways out."""
        unreported = [entry for entry in broken if entry not in self._reported_broken]
        self._reported_broken.update(broken)
        if not unreported:
            return

        described = [f"{node} {why}" for node, why in unreported]
        text = f"Broken nodes keep their slots: {names(described, 20)}."
        if any(entry.why != NOT_READY for entry in unreported):
            text += (
                " To finish one, run the playbook that left it so, with that host included. To accept it as it is,"
                " run slotwise.kube.steer with slotwise_steer=release and slotwise_steer_node."
            )
        if any(entry.why == NOT_READY for entry in unreported):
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

    def _set_aside(self, node: str, reasons: Sequence[str]) -> None:
        """Tell the controller that the node can never drain."""
        self._steering.stops_waiting(node)
        if self._relocation:
            reasons = [*reasons, *self._relocation.surges.declines()[-3:]]
        why = f"it can never drain: {'; '.join(reason.rstrip('.') for reason in reasons)}"
        for candidate in self.spec.candidates:
            if candidate.drains and candidate.node == node:
                self._emit({"event": "set_aside", "host": candidate.host, "why": why})

    def _event(self, node: str, reason: str, message: str, warning: bool = False) -> None:
        self._background.put(lambda: events.emit(self._client, node, reason, message, warning))

    def _run_background(self) -> None:
        while write := self._background.get():
            with suppress(SlotwiseError):
                write()

    def _retry(self, attempt: Callable[[], T]) -> T:
        """Return what `attempt` returns, trying again for a while if the API server is away."""
        results: list[T] = []
        announced = False

        def obstacle() -> str | None:
            nonlocal announced
            try:
                results.append(attempt())
            except (Unavailable, StoreUnavailable) as error:
                if not announced:
                    announced = True
                    self._emit({"event": "note", "text": f"Waiting for the API server: {error}"})
                return str(error)
            return None

        outage = poll(obstacle, min(_PATIENCE, self.spec.config.wait_timeout), interval=0.3)
        if outage is not None:
            raise SlotwiseError(f"the cluster of rolling_slots_kubeconfig is out of reach: {outage}")
        return results[0]
