"""A play's surroundings when it names a cluster: broken nodes, kured, budgets, the operator's orders, Events."""

from __future__ import annotations

import math
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from .._cluster import controls, events, identity, records, steering, unfinished
from .._cluster.client import Access, Client, Unavailable
from .._cluster.workloads import LiveWorkloads
from .._errors import SlotwiseError
from .._wording import names
from . import kured, matching, rights
from .engine import Survey
from .job import Job
from .lease_store import LeaseStore, outages
from .model import Candidate, Claim, Outcome, Wait, now
from .site import Site
from .store import Outage
from .tenure import Emit

T = TypeVar("T")

_NOT_READY, _CORDONED, _UNFINISHED = "is NotReady", "was left cordoned", "is unfinished"
_PATIENCE = 30.0
"""At the start and the end of a play, for an API server that is restarting."""
_NO_KURED_FOR = 30.0
_NODES_PER_SECOND = 200


class Cluster(Site):
    def __init__(self, job: Job, emit: Emit) -> None:
        super().__init__(job)
        settings = job.settings
        access = Access(settings.kubeconfig or "", settings.context, settings.api_servers)
        # A server that hangs must leave time to renew through another.
        self._client = Client(access, timeout=min(10.0, max(2.0, settings.lease_seconds / 6)))
        self.store = LeaseStore(self._client, settings.namespace)
        self._emit = emit
        self._index_hosts()
        self._unfinished: unfinished.Tracker | None = None
        self._workloads: LiveWorkloads | None = None
        self._survey, self._stale_at, self._claimed_and_down = Survey(), -math.inf, set[str]()
        self._any_paused = False
        self._no_kured_until = -math.inf
        self._named: set[tuple[str, str]] = set()
        self._marked: set[str] = set()
        # Events and taints are written on the side, where they delay no renewal.
        self._chores: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._chore_thread = threading.Thread(target=self._do_chores, daemon=True)
        self._chore_thread.start()

    def prepare(self) -> Sequence[Candidate]:
        drains = any(candidate.drains for candidate in self.job.candidates)
        self._insist(lambda: rights.require(self._client, rights.needed(self.job.settings, drains)))
        self._insist(self._orders)
        if self.job.inventory:
            self.job = matching.match(self.job, self._insist(lambda: identity.read_nodes(self._client)))
            self._index_hosts()
            self._emit({"event": "matched", "job": self.job})
        self._unfinished = self._insist(lambda: unfinished.Tracker(self._client))
        candidates = self.job.candidates
        if drains:
            self._workloads = self._insist(lambda: LiveWorkloads(self._client))
            candidates = [candidate for candidate in candidates if self._can_drain(candidate)]
            if self.job.settings.steering:
                self._insist(lambda: self._steer({candidate.node for candidate in candidates if candidate.drains}))
        return candidates

    def chains(self, candidates: Sequence[Candidate]) -> Mapping[str, float]:
        nodes = [candidate.node for candidate in candidates if candidate.drains]
        return self._workloads.chain_seconds(nodes, self._options[nodes[0]]) if self._workloads and nodes else {}

    def survey(self, claimed: set[str], exact: bool) -> Survey:
        with outages():
            # A node that was down while it was being worked on is probably up again once its slot is free.
            if exact or now() >= self._stale_at or not self._claimed_and_down <= claimed:
                self._survey = self._under_orders(self._broken(claimed), self._kured_locks())
            elif self._any_paused:
                # A remembered pause would let the hosts behind a resumed one overtake it.
                self._survey = self._under_orders(self._survey.down, self._survey.locks)
        return self._survey

    def budget_blocker(self, node: str, draining: set[str]) -> str | None:
        with outages():
            return self._workloads.blocker(node, draining, self._options[node]) if self._workloads else None

    def admitted(self, host: str) -> None:
        node, terms = self._hosts[host].node, self.job.terms
        if node in self._marked:
            self._chores.put(lambda: self._unmark({node}, self._client))
        self._event(node, "SlotTaken", f"{terms.holder} took a slot for the play {terms.play}")

    def released(self, host: str, outcome: str) -> None:
        message = f"{self.job.terms.holder} freed the slot: {outcome}"
        self._event(self._hosts[host].node, "SlotFreed", message, warning=outcome != Outcome.OK)

    def close(self) -> None:
        self._chores.put(None)
        self._chore_thread.join(5)
        if not self._unmark(set(self._marked), self._client.patient(_PATIENCE / 2)):
            text = f"Some nodes keep the taint {steering.TAINT}, which only steers pods."
            advice = "The next play that drains with rolling_slots_steering removes it, as does slotwise_steer=release."
            self._emit({"event": "warning", "text": f"{text} {advice}"})

    def _index_hosts(self) -> None:
        job = self.job
        self._hosts = {candidate.host: candidate for candidate in (*job.candidates, *(job.running or ()))}
        self._options = {self._hosts[host].node: o for host, o in job.drain_options.items() if host in self._hosts}

    def _broken(self, claimed: set[str]) -> Mapping[str, str]:
        down, size = self._down()
        self._stale_at = now() + max(1.0, size / _NODES_PER_SECOND)
        self._claimed_and_down = claimed & down.keys()
        self._name([(node, why) for node, why in down.items() if node not in claimed])
        return down

    def _under_orders(self, down: Mapping[str, str], locks: Sequence[Claim]) -> Survey:
        orders, baseline = self._orders()
        self._any_paused = bool(orders.pauses)
        by_the_clock = super().survey(set(), exact=True)

        def hold(groups: frozenset[str]) -> Wait | None:
            paused = orders.paused(groups)
            return Wait("paused", paused) if paused else by_the_clock.hold(groups)

        return Survey(down, locks, hold, orders.stops(baseline) or by_the_clock.stop)

    def _orders(self) -> tuple[controls.Controls, str]:
        orders = controls.read(self._client, self.job.settings.namespace)
        return orders, controls.baseline(orders, self.job.run_dir)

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
        return {node: why for node, why in down.items() if node not in self.job.exempt}, len(states)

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
        if not self.job.settings.kured or now() < self._no_kured_until:
            return []
        namespace, name = self.job.settings.kured.split("/")
        daemon_set = self._client.find(f"/apis/apps/v1/namespaces/{namespace}/daemonsets/{name}")
        if daemon_set is None:
            self._no_kured_until = now() + _NO_KURED_FOR
            return []
        return [lock for lock in kured.locks(daemon_set, time.time()) if lock.node not in self.job.exempt]

    def _can_drain(self, candidate: Candidate) -> bool:
        workloads, node = self._workloads, candidate.node
        if not (workloads and candidate.drains):
            return True
        reasons = self._insist(lambda: workloads.never(node, self._options[node]))
        if reasons:
            why = f"it can never drain: {'; '.join(reason.rstrip('.') for reason in reasons)}"
            self._emit({"event": "set_aside", "host": candidate.host, "why": why})
        return not reasons

    def _steer(self, nodes: set[str]) -> None:
        live_runs = [claim.holder for claim in self.store.claims()]
        steering.clear(self._client, set(steering.leftovers(self._client.list(records.NODES), live_runs)) - nodes)
        self._marked |= nodes
        steering.mark(self._client, nodes, self.job.terms.holder)

    def _unmark(self, nodes: set[str], client: Client) -> bool:
        try:
            steering.clear(client, nodes)
        except SlotwiseError:
            return False
        self._marked -= nodes
        return True

    def _event(self, node: str, reason: str, message: str, warning: bool = False) -> None:
        self._chores.put(lambda: events.emit(self._client, node, reason, message, warning))

    def _do_chores(self) -> None:
        while chore := self._chores.get():
            with suppress(SlotwiseError):
                chore()

    def _insist(self, attempt: Callable[[], T]) -> T:
        deadline, told = now() + min(_PATIENCE, self.job.terms.wait_timeout), False
        while True:
            try:
                return attempt()
            except (Unavailable, Outage) as error:
                if now() >= deadline:
                    raise SlotwiseError(f"the cluster of rolling_slots_kubeconfig is out of reach: {error}") from None
                if not told:
                    told = True
                    self._emit({"event": "note", "text": f"Waiting for the API server: {error}"})
            time.sleep(0.3)
