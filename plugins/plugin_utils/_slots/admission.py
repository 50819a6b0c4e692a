"""The admission protocol: claim a host's slot, list all claims, and keep it only if every limit still holds.

Of two contenders the later always sees the earlier, so no limit is passed. It does no I/O of its own and never
sleeps: it is given a store, its checks and a clock, and `tick` says when to call it again.
"""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from .._common import SlotwiseError, span
from .held_claims import Clock, Emit, HeldClaim, HeldClaims
from .model import ADMITTED, CLAIMING, Candidate, Claim, Limits, Wait
from .queueing import Queue, ZoneMark, sample
from .scheduler import SlotUsage, choose
from .stores.store import Store, StoreUnavailable

POLL = 0.25  # How often to look while another run may free a slot.
SLOW_POLL = 1.0
_HOSTS_PER_SECOND = 1000
_RECHECKS = 3
_DELIBERATE = ("paused", "hours")


@dataclass(frozen=True)
class CheckResults:
    """What bears on admission, apart from the claims."""

    down: Mapping[str, str] = field(default_factory=dict)
    locks: Sequence[Claim] = ()  # Nodes that another tool is working on.
    hold: Callable[[frozenset[str]], Wait | None] = lambda _groups: None
    """Whether hosts in these groups are being held back on purpose."""
    stop: str = ""


class Checks:
    """Those of a play with no cluster, where nothing else bears on admission. Any may raise StoreUnavailable."""

    def check(self, claimed: set[str], exact: bool) -> CheckResults:
        """`claimed` are the nodes that some run is working on. Unless `exact`, it may be a little out of date."""
        return CheckResults()

    def node_labels(self) -> Mapping[str, Mapping[str, str]]:
        return {}

    def look_ahead(self, waiting: Iterable[Candidate], draining: set[str]) -> None:
        """Begin what these hosts' drains will need, and that disrupts nothing."""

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
        self._config, self._checks = config, checks
        self._clock, self._emit, self._chance = clock, emit, chance
        self._claims = HeldClaims(store, config.holder, clock, emit)
        self._blank = Claim("", config.holder, config.lease_seconds, limits=config.limits, play=config.play)
        self._queue = Queue(self._claims, self._blank, clock)
        self._zone_mark = ZoneMark(self._claims, self._blank)
        self._zone: str | None = None  # That it has begun, for as long as hosts of it wait.
        self._zones: dict[str, str] = {}  # By host, as last seen.
        self._waiting: dict[str, Candidate] = {}
        self._sample: list[Candidate] | None = None
        self._running: dict[str, Candidate] = {}
        self._room, self._no_room = 0, Wait("forks", "")
        self._proven: frozenset[str] = frozenset()
        self._stopped = False
        self._found = CheckResults()
        self._look_at, self._retry_at, self._explain_at = math.inf, -math.inf, -math.inf
        self._waits: dict[str, Wait] = {}
        self._progress_at = clock()
        self._others: frozenset[tuple[str, str]] = frozenset()

    @property
    def settled(self) -> bool:
        """Whether the store holds nothing of ours, as far as we can know."""
        return not self._claims.held and not self._claims.strays

    def offer(self, candidates: Iterable[Candidate]) -> None:
        if not self._stopped:
            self._waiting.update((candidate.host, candidate) for candidate in candidates)
            self._sample = None
        if self._waiting:
            self._look_soon()

    def set_groups(self, groups_of: Mapping[str, frozenset[str]]) -> None:
        self._config = replace(self._config, groups_of=groups_of)

    def adopt(self, running: Iterable[Candidate]) -> None:
        """Carry on from an earlier daemon with the same holder, which had admitted `running`."""
        for candidate in running:
            self._running[candidate.host] = candidate
            claim = replace(self._blank, name=candidate.slot, subject=candidate, step=ADMITTED)
            self._claims.held[claim.name] = HeldClaim(claim, -math.inf)
        self._claims.strays = True
        self._look_soon()

    def allow(self, room: int, no_room: Wait) -> None:
        """Have at most `room` hosts in progress."""
        self._room, self._no_room = room, no_room
        if self._waiting:
            self._look_soon()

    def prove(self, trials: Iterable[str]) -> None:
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
        if self._queue.leave() | self._zone_mark.set(None):
            self._look_soon()

    def close(self) -> None:
        self.stop()
        for host in list(self._running):
            self.release(host)

    def tick(self) -> float:
        """Do what is due. Returns the seconds until more will be."""
        if self._clock() >= self._retry_at:
            try:
                if not self._claims.renew() or self._clock() >= self._look_at:
                    self._look()
            except SlotwiseError as error:
                self._recover(error)
        due = min([self._look_at, *(held.renew_at for held in self._claims.held.values())])
        return max(0.0, max(due, self._retry_at) - self._clock())

    def _recover(self, error: SlotwiseError) -> None:
        self._claims.forget_observations()
        self._look_soon()
        self._retry_at = self._clock() + self._chance.uniform(1, 2) * POLL
        if isinstance(error, StoreUnavailable):
            self._explain(lambda _candidate: Wait("api", "the API server is not available", str(error).rstrip(".")))
        elif not self._stopped:
            self._give_up(str(error).rstrip("."))

    def _look_soon(self) -> None:
        self._look_at = -math.inf

    def _look(self) -> None:
        if not self._waiting:
            self._queue.leave()
        if self._zone is not None and all(self._zones.get(host) != self._zone for host in self._waiting):
            self._zone = None
        # Before the look, which deletes the Lease of what may be the zone's only host in flight.
        self._zone_mark.set(self._zone)
        others = self._claims.look()
        if not self._waiting:
            self._look_at = self._clock() + POLL if self._claims.strays else math.inf
            return
        self._found = self._checks.check(self._claimed(others), exact=False)
        if self._halted(others):
            return
        usage = self._usage(others)
        self._checks.look_ahead((c for c in self._waiting.values() if not self._found.hold(c.groups)), usage.draining)
        self._queue.give_way(usage, others)
        if chosen := choose(self._waiting.values(), usage, self._room - len(self._running), self._blocker):
            if self._admit(chosen):
                self._queue.served(others)
                self._look_soon()
            else:
                self._claims.look()
                # Two contenders may both have backed off; without chance they would meet again.
                self._look_at = self._clock() + self._chance.uniform(0.05, 1) * POLL
            return
        has_room = len(self._running) < self._room
        self._queue.wait(self._wants(usage) if others and has_room else [], others)
        if has_room and not usage.full():
            # That took a pass over all waiting hosts.
            pause = max(POLL, len(self._waiting) / _HOSTS_PER_SECOND)
        else:
            pause = POLL if has_room and others else SLOW_POLL
        self._look_at = self._clock() + pause
        self._note_progress(others)
        self._explain(lambda candidate: self._wait_of(candidate, usage), usage)

    def _admit(self, chosen: list[Candidate]) -> bool:
        """Whether all of `chosen` were admitted."""
        kept: list[Candidate] = []
        try:
            for candidate in chosen:
                self._claims.take(replace(self._blank, name=candidate.slot, subject=candidate, step=CLAIMING))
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
            self._waits.pop(candidate.host, None)
            self._sample = None
            self._claims.amend(candidate.slot, step=ADMITTED)
            until = self._claims.held[candidate.slot].valid_until
            self._emit({"event": "admitted", "host": candidate.host, "until": until})
        return len(kept) == len(chosen)

    def _confirm(self, chosen: list[Candidate]) -> tuple[list[Candidate], list[Claim]]:
        """Those whose claims may stand; and the claims of other runs that have yet to be confirmed."""
        others = self._claims.look()
        self._found = self._checks.check(self._claimed(others), exact=True)
        # Leases are read on both sides of all reads of Nodes. A run that breaks a node, or marks it unfinished,
        # does so before it lets go of the Lease, and one that fixes or finishes a node has taken the Lease first:
        # either way, one of the reads shows it.
        others = [*others, *self._claims.look()]
        if self._halted(others):
            return [], []
        claimed, usage = [candidate for candidate in chosen if candidate.slot in self._claims.held], self._usage(others)
        kept = choose(claimed, usage, len(claimed), self._blocker)
        self._begin_zone([candidate for candidate in kept if candidate.slot not in usage.down], usage)
        return kept, [claim for claim in others if claim.step == CLAIMING]

    def _goes_first(self, chosen: list[Candidate], rivals: list[Claim]) -> bool:
        """Contenders that see each other would all withdraw, and meet again. The lowest UID waits for the rest to."""
        ours = [self._claims.held[each.slot].claim.uid for each in chosen if each.slot in self._claims.held]
        return bool(ours and rivals) and min(ours) < min(rival.uid for rival in rivals)

    def _begin_zone(self, admitted: list[Candidate], usage: SlotUsage) -> None:
        if admitted and (key := self._config.limits.zone_label):
            self._zones = {host: usage.domains.value(key, each.node) for host, each in self._waiting.items()}
            self._zone = self._zones[admitted[0].host]

    def _claimed(self, others: list[Claim]) -> set[str]:
        return {claim.node for claim in others} | {candidate.node for candidate in self._running.values()}

    def _usage(self, others: list[Claim]) -> SlotUsage:
        config, claims = self._config, [*others, *self._found.locks]
        usage = SlotUsage(config.limits, claims, self._found.down, config.groups_of, self._checks.node_labels)
        key = config.limits.zone_label
        # A Node may have been given another zone meanwhile.
        zones = (usage.domains.value(key, candidate.node) for candidate in self._waiting.values())
        if self._zone is not None and self._zone in zones:
            usage.domains.add_begun(key, self._zone, "this run")
        # Not taken from the store: a host whose Lease was lost may still be running its last task.
        for candidate in self._running.values():
            usage.add(candidate)
        return usage

    def _blocker(self, candidate: Candidate, usage: SlotUsage) -> Wait | None:
        if wait := self._found.hold(candidate.groups):
            return wait
        if (candidate.trials & usage.trials) - self._proven:
            return Wait("canary", "another host must come through the same change first")
        return self._checks.drain_blocker(candidate.node, usage.draining) if candidate.drains else None

    def _wants(self, usage: SlotUsage) -> list[Candidate]:
        if self._sample is None:
            self._sample = sample(self._waiting.values())
        return [c for c in self._sample if usage.obstacle(c) and not self._found.hold(c.groups)]

    def _halted(self, others: list[Claim]) -> bool:
        if newer := next((claim for claim in others if claim.newer), None):
            self._give_up(f"a newer slotwise.kube wrote the Lease {newer.name}; upgrade the collection here")
        elif self._found.stop:
            self._give_up(self._found.stop)
        return self._stopped

    def _give_up(self, why: str) -> None:
        self.stop()
        self._emit({"event": "stopped", "why": why})

    def _note_progress(self, others: list[Claim]) -> None:
        claims = [*others, *self._found.locks]
        working = frozenset((c.uid or c.name, c.step) for c in claims if c.turn is None and c.step != CLAIMING)
        if working != self._others:
            self._others, self._progress_at = working, self._clock()

    def _wait_of(self, candidate: Candidate, usage: SlotUsage) -> Wait:
        if wait := self._found.hold(candidate.groups) or usage.obstacle(candidate):
            return wait
        if len(self._running) >= self._room:
            return self._no_room
        return self._blocker(candidate, usage) or Wait("budget", "a PodDisruptionBudget has just made room")

    def _explain(self, wait_of: Callable[[Candidate], Wait], usage: SlotUsage | None = None) -> None:
        """Say who waits for what, and give up if that has lasted too long. It costs a pass over all waiting hosts."""
        moment = self._clock()
        if self._running:
            self._progress_at = moment
        if not self._waiting or moment < self._explain_at:
            return
        self._explain_at = moment + max(POLL, len(self._waiting) / _HOSTS_PER_SECOND)
        hosts: dict[Wait, list[str]] = defaultdict(list)
        changed: dict[Wait, list[str]] = defaultdict(list)
        for host, candidate in self._waiting.items():
            wait = wait_of(candidate)
            hosts[wait].append(host)
            if self._waits.get(host) != wait:
                changed[wait].append(host)
            self._waits[host] = wait
        if any(wait.kind in _DELIBERATE for wait in hosts):
            self._progress_at = moment
        waits = [usage.explain(wait, self._config.holder) if usage else wait for wait in hosts]
        patience = self._config.wait_timeout - (moment - self._progress_at)
        reasons = [
            vars(wait) | {"changed": changed[wait], "first": hosts[wait][:6], "count": len(hosts[wait])}
            for wait in waits
        ]
        stuck = self._progress_at < moment
        self._emit({"event": "waiting", "reasons": reasons, "patience": patience if stuck else None})
        if patience < 0:
            causes = "; ".join(f"{wait.why} ({wait.detail})" if wait.detail else wait.why for wait in waits[:3])
            waited = span(self._config.wait_timeout)
            self._give_up(f"nothing has moved for {waited} (rolling_slots_wait_timeout): {causes}")
