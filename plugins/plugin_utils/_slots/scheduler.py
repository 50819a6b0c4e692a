"""Who may start now, in what order, and when a run must stop. Pure: no clock, no I/O, no Ansible, no Kubernetes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from statistics import median

from .._common import names
from .failure_domains import FailureDomains, NodeLabels
from .model import Candidate, Claim, Limits, Wait, slot_name

_WINDOW = None
_Scope = str | None  # A group, a value of a label, or the window, which every host is in.


class SlotUsage:
    """What takes a slot at one moment, and the limits in force.

    `claims` are the live Leases of all runs. `down` are the nodes that are broken, each with the reason.
    """

    def __init__(
        self,
        limits: Limits,
        claims: Iterable[Claim] = (),
        down: Mapping[str, str] | None = None,
        groups_of: Mapping[str, frozenset[str]] | None = None,
        labels: NodeLabels = dict,
    ) -> None:
        claims = list(claims)
        self._groups_of, self.domains = groups_of or {}, FailureDomains(labels)
        self._limits: dict[_Scope, tuple[int, str]] = {}
        self._obey(limits, "")
        for claim in claims:
            if claim.limits:
                self._obey(claim.limits, f", as {claim.holder} asks")

        self.draining: set[str] = set()
        self.trials: set[str] = set()
        self.down = {slot_name(node): (node, why) for node, why in (down or {}).items()}
        self._holders: dict[str, tuple[str, str]] = {}
        self._in_use: dict[_Scope, set[str]] = defaultdict(set)
        self._in_work: dict[_Scope, set[str]] = defaultdict(set)
        for slot, (node, why) in self.down.items():
            self.domains.add_broken(node, why)
            for scope in self._scopes(node, ()):
                self._in_use[scope].add(slot)
        for claim in claims:
            if claim.turn is None:
                self.add(claim.subject or Candidate(claim.node, claim.node), claim.holder, claim.name)
            elif claim.limits and claim.zone is not None:
                self.domains.add_begun(claim.limits.zone_label, claim.zone, claim.holder)

    def add(self, candidate: Candidate, holder: str = "this run", slot: str = "") -> None:
        slot = slot or candidate.slot
        if slot not in self._holders:
            self.domains.add_in_flight(candidate.node)
        self._holders[slot] = (candidate.node, holder)
        for scope in self._scopes(candidate.node, candidate.groups):
            self._in_use[scope].add(slot)
            self._in_work[scope].add(slot)
        self.trials |= candidate.trials
        if candidate.drains:
            self.draining.add(candidate.node)

    def obstacle(self, candidate: Candidate) -> Wait | None:
        if candidate.slot in self._holders:
            return Wait("holder", f"it is held by {self._holders[candidate.slot][1]}")
        # A broken host has its slot already. It waits only for the hosts that are being worked on, so that two
        # broken control planes are still repaired one at a time.
        taken = self._in_work if candidate.slot in self.down else self._in_use
        if wait := self.domains.obstacle(candidate.node, candidate.slot in self.down):
            return wait
        for scope, (most, source) in self._scopes(candidate.node, candidate.groups).items():
            if len(taken[scope]) >= most:
                if scope is _WINDOW:
                    return Wait("window", f"the window of {most} is full{source}")
                return Wait("group", f"group {scope} is at its limit of {most}{source}", scope)
        return None

    def full(self) -> bool:
        """Whether no healthy host can start, whatever its groups."""
        return len(self._in_use[_WINDOW]) >= self._limits[_WINDOW][0]

    def explain(self, wait: Wait, own_holder: str) -> Wait:
        """`wait`, naming what fills the limit."""
        if wait.kind not in ("window", "group"):
            return wait
        users = []
        for slot in sorted(self._in_use[wait.detail or _WINDOW]):
            if slot in self._holders:
                node, holder = self._holders[slot]
                users.append(node if holder in (own_holder, "this run") else f"{node} held by {holder}")
            else:
                users.append(" ".join(self.down[slot]))
        return Wait(wait.kind, wait.why, names(users))

    def _obey(self, limits: Limits, source: str) -> None:
        self.domains.obey(limits, source)
        scopes: list[tuple[_Scope, int]] = [(_WINDOW, limits.window), *limits.groups.items()]
        for scope, most in scopes:
            if scope not in self._limits or most < self._limits[scope][0]:
                self._limits[scope] = (most, source)

    def _scopes(self, node: str, groups: Collection[str]) -> dict[_Scope, tuple[int, str]]:
        """Those that it is in, each with its limit and who asks for that."""
        known = self._groups_of.get(node, ())
        found = {name: limit for name, limit in self._limits.items() if name in groups or name in known}
        found |= {domain: (most, source) for domain, most, source in self.domains.limits_of(node)}
        return found | {_WINDOW: self._limits[_WINDOW]}


Blocker = Callable[[Candidate, SlotUsage], Wait | None]
"""Whatever else may hold a host back: a pause, a PodDisruptionBudget."""


def choose(waiting: Collection[Candidate], usage: SlotUsage, room: int, blocker: Blocker) -> list[Candidate]:
    """The hosts to start, at most `room`; they are added to `usage`. One that must wait holds up none behind it."""
    chosen: list[Candidate] = []
    broken = [candidate for candidate in waiting if candidate.slot in usage.down] if usage.down else []
    for position, candidate in enumerate(chain(broken, waiting)):
        if len(chosen) >= room or (position >= len(broken) and usage.full()):
            break
        if not usage.obstacle(candidate) and not blocker(candidate, usage):
            usage.add(candidate)
            chosen.append(candidate)
    return chosen


def give_way(usage: SlotUsage, queue: Iterable[Claim]) -> list[Claim]:
    """Set one slot aside for each run in `queue` that could use one now, in turn. Returns those runs."""
    served = []
    for ticket in sorted(queue, key=place):
        if wanted := next((want for want in ticket.wants if not usage.obstacle(want)), None):
            usage.add(wanted, f"{ticket.holder}, whose turn it is")
            served.append(ticket)
    return served


def place(ticket: Claim) -> tuple[int, str]:
    return (ticket.turn or 0, ticket.name)


def with_shared_trials(candidates: Sequence[Candidate]) -> list[Candidate]:
    """A change that only one host gets is a trial for nobody."""
    counts = Counter(trial for candidate in candidates for trial in candidate.trials)
    shared = {trial for trial, count in counts.items() if count > 1}
    return [replace(candidate, trials=candidate.trials & shared) for candidate in candidates]


def longest_first(candidates: Sequence[Candidate], limits: Limits, chains: Mapping[str, float]) -> list[Candidate]:
    """Longest chain first, then longest host. `chains` is, by node, the work that a budget forces into single file."""
    known = [candidate.seconds for candidate in candidates if candidate.seconds is not None]
    usual = median(known) if known else 1.0
    seconds = {candidate.host: usual if candidate.seconds is None else candidate.seconds for candidate in candidates}
    whole_run = sum(seconds.values()) / limits.window
    # A limited group is a chain too, but one that matters only if it would outlast the rest.
    slow_groups = {
        group: length
        for group, most in limits.groups.items()
        if (length := sum(seconds[member.host] for member in candidates if group in member.groups) / most) > whole_run
    }

    def rank(candidate: Candidate) -> tuple[float, float]:
        groups = (slow_groups[group] for group in candidate.groups & slow_groups.keys())
        return (-max(0, chains.get(candidate.node, 0), *groups), -seconds[candidate.host])

    return sorted(candidates, key=rank)


@dataclass
class PlayResults:
    """The results of one play so far, over all its batches."""

    canary: int = 0
    max_failures: int = 0
    rule: str = "rolling_slots_max_failures is 0"  # Where `max_failures` comes from.
    succeeded: int = 0
    failed: list[str] = field(default_factory=list)
    proven: set[str] = field(default_factory=set)  # The trials that a host has come through.

    def room(self, forks: int) -> tuple[int, Wait]:
        """How many hosts this run may have in progress, and what to tell the rest."""
        if 0 < self.canary - self.succeeded <= forks:
            return self.canary - self.succeeded, Wait("canary", "the canary must succeed first")
        return forks, Wait("forks", f"all {forks} forks are busy")

    def fail(self, host: str, trials: frozenset[str] = frozenset()) -> str:
        """Count a failure. Returns the reason to stop, if there is one."""
        self.failed.append(host)
        if self.succeeded < self.canary:
            return f"the canary {host} failed"
        if trials - self.proven:
            return f"{host} failed, and was the first host to get its change"
        if len(self.failed) > self.max_failures:
            return f"{names(self.failed)} failed, and {self.rule}"
        return ""
