"""The admission protocol: claim a host's slot, list all claims, and keep it only if every limit still holds.

Of two contenders the later always sees the earlier, so no limit is passed. It does no I/O of its own and never
sleeps: it is given a store, its checks and a clock, and `tick` says when to call it again.
"""

import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from .._common import SlotwiseError
from .held_claims import Clock, Emit, HeldClaim, HeldClaims
from .model import ADMITTED, CLAIMING, Candidate, Claim, Limits, Wait
from .queueing import Queue, ZoneMark, sample
from .scheduler import THIS_RUN, SlotUsage, choose, move_up
from .stores.store import Store, StoreUnavailable
from .waits import WaitReporter

POLL = 0.25  # How often to look while another run may free a slot.
SLOW_POLL = 1.0
_HOSTS_PER_SECOND = 1000
_RECHECKS = 3


@dataclass(frozen=True)
class CheckResults:
    """What bears on admission, apart from the claims."""

    down: Mapping[str, str] = field(default_factory=dict)  # By node, why it counts as broken.
    locks: Sequence[Claim] = ()  # Nodes that another tool is working on.
    hold: Callable[[frozenset[str]], Wait | None] = lambda _groups: None
    """Given a host's groups, says why the host is being held back on purpose, if it is."""
    stop: str = ""  # Why the run must admit no more hosts.


class Checks:
    """What admission asks besides the store. These defaults hold no host back. Any may raise StoreUnavailable."""

    def check(self, claimed: set[str], exact: bool) -> CheckResults:
        """Find what bears on admission now. Unless `exact`, the answer may be a little out of date.

        `claimed` are the nodes that some run is working on.
        """
        return CheckResults()

    def node_labels(self) -> Mapping[str, Mapping[str, str]]:
        return {}

    def joined_chains(self) -> Mapping[str, set[str]]:
        """Return the waiting nodes that have joined a chain since the last call, each with the nodes of that chain."""
        return {}

    def look_ahead(self, waiting: Iterable[Candidate], draining: set[str]) -> None:
        """Begin whatever the drains of the `waiting` hosts will need, as far as that disrupts nothing."""

    def soak_blocker(self, node: str) -> Wait | None:
        return None

    def drain_blocker(self, node: str, draining: set[str]) -> Wait | None:
        return None


@dataclass(frozen=True)
class AdmissionConfig:
    holder: str
    play: str
    limits: Limits
    lease_seconds: int
    wait_timeout: float
    groups_of: Mapping[str, frozenset[str]] = field(default_factory=dict)  # By node, also for hosts outside the play.


class Admission:
    def __init__(
        self, config: AdmissionConfig, store: Store, checks: Checks, clock: Clock, emit: Emit, chance: random.Random
    ) -> None:
        self._config = config
        self._checks = checks
        self._clock = clock
        self._emit = emit
        self._random = chance

        self._claims = HeldClaims(store, config.holder, clock, emit)
        self._template = Claim("", config.holder, config.lease_seconds, limits=config.limits, play=config.play)
        self._queue = Queue(self._claims, self._template, clock)
        self._zone_mark = ZoneMark(self._claims, self._template)
        self._zone: str | None = None  # The zone that this run has begun, for as long as hosts in it wait.
        self._zone_of_host: dict[str, str] = {}  # The zones of the hosts that waited at the last admission.

        self._waiting: dict[str, Candidate] = {}
        self._sample: list[Candidate] | None = None  # The waiting hosts that the ticket in the queue may name.
        self._running: dict[str, Candidate] = {}
        self._room = 0
        self._no_room = Wait("forks", "")
        self._proven: frozenset[str] = frozenset()
        self._stopped = False
        self._check_results = CheckResults()

        self._look_at = math.inf
        self._retry_at = -math.inf
        self._waits = WaitReporter(config.holder, config.wait_timeout, clock, emit)

    @property
    def settled(self) -> bool:
        """Whether the store holds nothing of ours, as far as we can know."""
        return not self._claims.held and not self._claims.strays

    @property
    def has_stopped(self) -> bool:
        return self._stopped

    def offer(self, candidates: Iterable[Candidate]) -> None:
        if not self._stopped:
            self._waiting.update((candidate.host, candidate) for candidate in candidates)
            self._sample = None
        if self._waiting:
            self._look_soon()

    def reorder(self, candidates: Iterable[Candidate]) -> None:
        """Have the waiting hosts take their turns in this order. One that is not among `candidates` gets none."""
        self._waiting = {candidate.host: candidate for candidate in candidates if candidate.host in self._waiting}
        self._sample = None
        self._look_soon()

    def set_groups(self, groups_of: Mapping[str, frozenset[str]]) -> None:
        self._config = replace(self._config, groups_of=groups_of)

    def adopt(self, running: Iterable[Candidate]) -> None:
        """Carry on from an earlier daemon with the same holder, which had admitted `running`."""
        for candidate in running:
            self._running[candidate.host] = candidate
            claim = replace(self._template, name=candidate.slot, subject=candidate, step=ADMITTED)
            self._claims.held[claim.name] = HeldClaim(claim, -math.inf)
        self._claims.strays = True
        self._look_soon()

    def allow(self, room: int, no_room: Wait) -> None:
        """Have at most `room` hosts in progress. `no_room` is the reason to give the hosts that this keeps waiting."""
        self._room = room
        self._no_room = no_room
        if self._waiting:
            self._look_soon()

    def prove(self, trials: Iterable[str]) -> None:
        """Note that a host has come through these trials, so that any number of hosts may start on them."""
        self._proven |= frozenset(trials)

    def step(self, host: str, step: str) -> None:
        if candidate := self._running.get(host):
            self._claims.amend(candidate.slot, step=step)

    def release(self, host: str) -> None:
        if candidate := self._running.pop(host, None):
            self._claims.drop(candidate.slot)
            self._look_soon()

    def stop(self) -> None:
        """Admit nobody more. Running hosts keep their slots."""
        self._stopped = True
        self._waiting.clear()
        had_ticket = self._queue.leave()
        had_zone_mark = self._zone_mark.set(None)
        if had_ticket or had_zone_mark:
            self._look_soon()

    def close(self) -> None:
        self.stop()
        for host in list(self._running):
            self.release(host)

    def tick(self) -> float:
        """Do what is due, and return the seconds until more will be."""
        if self._clock() >= self._retry_at:
            try:
                claims_intact = self._claims.renew()
                if not claims_intact or self._clock() >= self._look_at:
                    self._look()
            except SlotwiseError as error:
                self._recover(error)

        renewals = [held.renew_at for held in self._claims.held.values()]
        due_at = max(min([self._look_at, *renewals]), self._retry_at)
        return max(0.0, due_at - self._clock())

    def _recover(self, error: SlotwiseError) -> None:
        self._claims.forget_observations()
        self._look_soon()
        self._retry_at = self._clock() + self._random.uniform(1, 2) * POLL
        if isinstance(error, StoreUnavailable):
            outage = Wait.for_the_api(error)
            self._report_waits(lambda _candidate: outage)
        elif not self._stopped:
            self.give_up(str(error).rstrip("."))

    def _look_soon(self) -> None:
        self._look_at = -math.inf

    def _look(self) -> None:
        """Read the claims of all runs, and then admit the hosts that may start, or wait."""
        if not self._waiting:
            self._queue.leave()
        if self._zone is not None and all(self._zone_of_host.get(host) != self._zone for host in self._waiting):
            self._zone = None
        # Before the look, which deletes the Lease of what may be the zone's only host in flight.
        self._zone_mark.set(self._zone)
        others = self._claims.look()
        if not self._waiting:
            self._look_at = self._clock() + POLL if self._claims.strays else math.inf
            return

        self._check_results = self._checks.check(self._claimed_nodes(others), exact=False)
        if self._stop_if_due(others):
            return

        if joined := self._checks.joined_chains():
            self._waiting = {candidate.host: candidate for candidate in move_up(self._waiting.values(), joined)}

        usage = self._usage(others)
        not_held_back = (candidate for candidate in self._waiting.values() if not self._hold(candidate))
        self._checks.look_ahead(not_held_back, usage.draining)
        self._queue.give_way(usage, others)

        chosen = choose(self._waiting.values(), usage, self._room - len(self._running), self._blocker)
        if not chosen:
            self._keep_waiting(usage, others)
        elif self._admit(chosen):
            self._queue.served(others)
            self._look_soon()
        else:
            self._claims.look()
            # Two contenders may both have backed off; without chance they would meet again.
            self._look_at = self._clock() + self._random.uniform(0.05, 1) * POLL

    def _keep_waiting(self, usage: SlotUsage, others: list[Claim]) -> None:
        """Queue behind the other runs, set the time of the next look, and report why no host could start."""
        has_room = len(self._running) < self._room
        waits_for_others = has_room and bool(others)
        wants = self._wants(usage) if waits_for_others else []
        self._queue.wait(wants, others)

        if has_room and not usage.full():
            # Choosing took a pass over all waiting hosts.
            pause = self._pause_after_full_pass()
        elif waits_for_others:
            pause = POLL
        else:
            pause = SLOW_POLL
        self._look_at = self._clock() + pause

        self._waits.note_progress([*others, *self._check_results.locks])
        self._report_waits(lambda candidate: self._wait_of(candidate, usage), usage)

    def _pause_after_full_pass(self) -> float:
        return max(POLL, len(self._waiting) / _HOSTS_PER_SECOND)

    def _admit(self, chosen: list[Candidate]) -> bool:
        """Claim the slots of `chosen`, keep those within the limits, and return whether all were admitted."""
        kept: list[Candidate] = []
        try:
            for candidate in chosen:
                self._claims.take(replace(self._template, name=candidate.slot, subject=candidate, step=CLAIMING))
            kept, rivals = self._confirm(chosen)
            for _again in range(_RECHECKS):
                if kept or not self._goes_first(chosen, rivals):
                    break
                self._claims.renew()
                kept, rivals = self._confirm(chosen)
        finally:
            for candidate in chosen:
                if candidate not in kept:
                    self._claims.drop(candidate.slot)

        for candidate in kept:
            self._running[candidate.host] = self._waiting.pop(candidate.host)
            self._waits.admitted(candidate.host)
            self._sample = None
            self._claims.amend(candidate.slot, step=ADMITTED)
            until = self._claims.held[candidate.slot].valid_until
            self._emit({"event": "admitted", "host": candidate.host, "until": until})
        return len(kept) == len(chosen)

    def _confirm(self, chosen: list[Candidate]) -> tuple[list[Candidate], list[Claim]]:
        """Return the chosen hosts whose claims may stand, and the claims of other runs that are not yet confirmed."""
        others = self._claims.look()
        self._check_results = self._checks.check(self._claimed_nodes(others), exact=True)
        # Leases are read on both sides of all reads of Nodes. A run that breaks a node, or marks it unfinished,
        # does so before it lets go of the Lease, and one that fixes or finishes a node has taken the Lease first:
        # either way, one of the reads shows it.
        others = [*others, *self._claims.look()]
        if self._stop_if_due(others):
            return [], []

        claimed = [candidate for candidate in chosen if candidate.slot in self._claims.held]
        usage = self._usage(others)
        kept = choose(claimed, usage, len(claimed), self._blocker)
        healthy = [candidate for candidate in kept if candidate.slot not in usage.down]
        self._begin_zone(healthy, usage)
        rivals = [claim for claim in others if claim.step == CLAIMING]
        return kept, rivals

    def _goes_first(self, chosen: list[Candidate], rivals: list[Claim]) -> bool:
        """Whether this run has the claim with the lowest UID, and so waits for its rivals to withdraw.

        Otherwise contenders that see each other would all withdraw, and meet again.
        """
        held = self._claims.held
        our_uids = [held[candidate.slot].claim.uid for candidate in chosen if candidate.slot in held]
        if not our_uids or not rivals:
            return False
        return min(our_uids) < min(rival.uid for rival in rivals)

    def _begin_zone(self, admitted: list[Candidate], usage: SlotUsage) -> None:
        zone_label = self._config.limits.zone_label
        if admitted and zone_label:
            self._zone_of_host = {
                host: usage.domains.value(zone_label, candidate.node) for host, candidate in self._waiting.items()
            }
            self._zone = self._zone_of_host[admitted[0].host]

    def _claimed_nodes(self, others: list[Claim]) -> set[str]:
        return {claim.node for claim in others} | {candidate.node for candidate in self._running.values()}

    def _usage(self, others: list[Claim]) -> SlotUsage:
        config = self._config
        claims = [*others, *self._check_results.locks]
        usage = SlotUsage(config.limits, claims, self._check_results.down, config.groups_of, self._checks.node_labels)

        zone_label = config.limits.zone_label
        # A Node may have been given another zone meanwhile.
        waiting_zones = (usage.domains.value(zone_label, candidate.node) for candidate in self._waiting.values())
        if self._zone is not None and self._zone in waiting_zones:
            usage.domains.add_begun(zone_label, self._zone, THIS_RUN)

        # Not taken from the store: a host whose Lease was lost may still be running its last task.
        for candidate in self._running.values():
            usage.add(candidate)
        return usage

    def _hold(self, candidate: Candidate) -> Wait | None:
        """Return the pause or the closed maintenance window that holds the host back, if any does."""
        return self._check_results.hold(candidate.groups)

    def _blocker(self, candidate: Candidate, usage: SlotUsage) -> Wait | None:
        if wait := self._hold(candidate):
            return wait
        # A broken node may hold the very slot that the soak needs.
        if candidate.slot not in usage.down and (wait := self._checks.soak_blocker(candidate.node)):
            return wait
        trials_in_progress = candidate.trials & usage.trials
        if trials_in_progress - self._proven:
            return Wait("canary", "another host must come through the same change first")
        if candidate.drains:
            return self._checks.drain_blocker(candidate.node, usage.draining)
        return None

    def _wants(self, usage: SlotUsage) -> list[Candidate]:
        """Return the hosts to queue for: a sample of those that wait for a slot, and are not held back on purpose."""
        if self._sample is None:
            self._sample = sample(self._waiting.values())
        return [candidate for candidate in self._sample if usage.obstacle(candidate) and not self._hold(candidate)]

    def _stop_if_due(self, others: list[Claim]) -> bool:
        """Stop if a check says so or a later release holds a Lease, and return whether admission has stopped."""
        newer = next((claim for claim in others if claim.newer), None)
        if newer:
            self.give_up(f"a newer slotwise.kube wrote the Lease {newer.name}; upgrade the collection here")
        elif self._check_results.stop:
            self.give_up(self._check_results.stop)
        return self._stopped

    def give_up(self, why: str) -> None:
        self.stop()
        self._emit({"event": "stopped", "why": why})

    def _wait_of(self, candidate: Candidate, usage: SlotUsage) -> Wait:
        if wait := self._hold(candidate):
            return wait
        if wait := usage.obstacle(candidate):
            return wait
        if len(self._running) >= self._room:
            return self._no_room
        if wait := self._blocker(candidate, usage):
            return wait
        return Wait("budget", "a PodDisruptionBudget has just made room")

    def _report_waits(self, wait_of: Callable[[Candidate], Wait], usage: SlotUsage | None = None) -> None:
        pause = self._pause_after_full_pass()
        timed_out = self._waits.report(self._waiting, wait_of, usage, any_running=bool(self._running), pause=pause)
        if timed_out:
            self.give_up(timed_out)
