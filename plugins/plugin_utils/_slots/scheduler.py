"""Who may start now, in what order, and when a run must stop. Pure: no clock, no I/O, no Ansible, no Kubernetes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from statistics import median
from typing import NamedTuple

from .._common import names
from .failure_domains import FailureDomains, LimitInForce, NodeLabels
from .model import Candidate, Claim, Limits, Wait, slot_name

THIS_RUN = "this run"  # In place of a holder's name.

_WINDOW = None
_Scope = str | None  # A group, a value of a label, or the window, which every host is in.


class BrokenNode(NamedTuple):
    node: str
    why: str


class _Occupant(NamedTuple):
    node: str
    holder: str


class SlotUsage:
    """What takes a slot at one moment, and the limits in force.

    `claims` are the live Leases of all runs. `down` maps each broken node to the reason why it counts as broken.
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
        self._groups_of = groups_of or {}
        self.domains = FailureDomains(labels)
        self._limits: dict[_Scope, LimitInForce] = {}
        self._obey(limits, "")
        for claim in claims:
            if claim.limits:
                self._obey(claim.limits, f", as {claim.holder} asks")

        self.draining: set[str] = set()
        self.trials: set[str] = set()
        self.down = {slot_name(node): BrokenNode(node, why) for node, why in (down or {}).items()}
        self._occupants: dict[str, _Occupant] = {}  # By slot.
        self._in_use: dict[_Scope, set[str]] = defaultdict(set)  # The slots of hosts in progress and of broken nodes.
        self._in_progress: dict[_Scope, set[str]] = defaultdict(set)

        for slot, (node, why) in self.down.items():
            self.domains.add_broken(node, why)
            for scope in self._limits_of(node, groups=()):
                self._in_use[scope].add(slot)
        for claim in claims:
            if claim.turn is None:
                subject = claim.subject or Candidate(claim.node, claim.node)
                self.add(subject, claim.holder, claim.name)
            elif claim.limits and claim.zone is not None:
                self.domains.add_begun(claim.limits.zone_label, claim.zone, claim.holder)

    def add(self, candidate: Candidate, holder: str = THIS_RUN, slot: str = "") -> None:
        """Count the host as in progress."""
        slot = slot or candidate.slot
        if slot not in self._occupants:
            self.domains.add_in_flight(candidate.node)
        self._occupants[slot] = _Occupant(candidate.node, holder)
        for scope in self._limits_of(candidate.node, candidate.groups):
            self._in_use[scope].add(slot)
            self._in_progress[scope].add(slot)
        self.trials |= candidate.trials
        if candidate.drains:
            self.draining.add(candidate.node)

    def obstacle(self, candidate: Candidate) -> Wait | None:
        """Return the holder, zone or limit that keeps the host from starting, if any does."""
        if candidate.slot in self._occupants:
            return Wait("holder", f"it is held by {self._occupants[candidate.slot].holder}")

        broken = candidate.slot in self.down
        if wait := self.domains.obstacle(candidate.node, broken):
            return wait

        # A broken host has its slot already. It waits only for the hosts that are being worked on, so that two
        # broken control planes are still repaired one at a time.
        taken = self._in_progress if broken else self._in_use
        for scope, limit in self._limits_of(candidate.node, candidate.groups).items():
            if len(taken[scope]) >= limit.hosts:
                if scope is _WINDOW:
                    return Wait("window", f"the window of {limit.hosts} is full{limit.source}")
                return Wait("group", f"group {scope} is at its limit of {limit.hosts}{limit.source}", detail=scope)
        return None

    def full(self) -> bool:
        """Whether no healthy host can start, whatever its groups."""
        return len(self._in_use[_WINDOW]) >= self._limits[_WINDOW].hosts

    def explain(self, wait: Wait, own_holder: str) -> Wait:
        """Return `wait` with the nodes that fill its limit as the detail. Other kinds of wait are unchanged."""
        if wait.kind not in ("window", "group"):
            return wait
        scope = wait.detail or _WINDOW
        users = [self._describe_user(slot, own_holder) for slot in sorted(self._in_use[scope])]
        return Wait(wait.kind, wait.why, names(users))

    def _describe_user(self, slot: str, own_holder: str) -> str:
        if slot not in self._occupants:
            node, why = self.down[slot]
            return f"{node} {why}"
        node, holder = self._occupants[slot]
        return node if holder in (own_holder, THIS_RUN) else f"{node} held by {holder}"

    def _obey(self, limits: Limits, source: str) -> None:
        """Take on one run's limits, wherever they are stricter than those so far."""
        self.domains.obey(limits, source)
        scopes: list[tuple[_Scope, int]] = [(_WINDOW, limits.window), *limits.groups.items()]
        for scope, hosts in scopes:
            if scope not in self._limits or hosts < self._limits[scope].hosts:
                self._limits[scope] = LimitInForce(hosts, source)

    def _limits_of(self, node: str, groups: Collection[str]) -> dict[_Scope, LimitInForce]:
        """Return the limit of each scope that the node is in: its groups, then its domains, then the window."""
        inventory_groups = self._groups_of.get(node, ())
        limits = {scope: limit for scope, limit in self._limits.items() if scope in groups or scope in inventory_groups}
        limits.update(self.domains.limits_of(node))
        limits[_WINDOW] = self._limits[_WINDOW]
        return limits


Blocker = Callable[[Candidate, SlotUsage], Wait | None]
"""Whatever else may hold a host back: a pause, a PodDisruptionBudget."""


def choose(waiting: Collection[Candidate], usage: SlotUsage, room: int, blocker: Blocker) -> list[Candidate]:
    """Return at most `room` hosts to start, broken ones first, and add them to `usage`.

    A host that must wait holds up none behind it.
    """
    broken = []
    if usage.down:
        broken = [candidate for candidate in waiting if candidate.slot in usage.down]

    chosen: list[Candidate] = []
    for position, candidate in enumerate(chain(broken, waiting)):
        needs_free_slot = position >= len(broken)
        if len(chosen) >= room or (needs_free_slot and usage.full()):
            break
        if not usage.obstacle(candidate) and not blocker(candidate, usage):
            usage.add(candidate)
            chosen.append(candidate)
    return chosen


def give_way(usage: SlotUsage, queue: Iterable[Claim]) -> list[Claim]:
    """Set one slot aside for each run in `queue` that could use one now, in turn, and return their tickets."""
    served = []
    for ticket in sorted(queue, key=place):
        wanted = next((want for want in ticket.wants if not usage.obstacle(want)), None)
        if wanted:
            usage.add(wanted, f"{ticket.holder}, whose turn it is")
            served.append(ticket)
    return served


def place(ticket: Claim) -> tuple[int, str]:
    """Return the ticket's place in the queue. The name decides between equal turns."""
    return (ticket.turn or 0, ticket.name)


def with_shared_trials(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the candidates with only the trials that several share: one host's change is a trial for nobody."""
    counts = Counter(trial for candidate in candidates for trial in candidate.trials)
    shared = {trial for trial, count in counts.items() if count > 1}
    return [replace(candidate, trials=candidate.trials & shared) for candidate in candidates]


def longest_first(candidates: Sequence[Candidate], limits: Limits, chains: Mapping[str, float]) -> list[Candidate]:
    """Sort the hosts by the longest chain that each is in, and then by their own length.

    `chains` has, by node, the seconds of work that a PodDisruptionBudget forces into single file.
    """
    known = [candidate.seconds for candidate in candidates if candidate.seconds is not None]
    usual = median(known) if known else 1.0
    seconds = {candidate.host: usual if candidate.seconds is None else candidate.seconds for candidate in candidates}
    whole_run = sum(seconds.values()) / limits.window

    # A limited group is a chain too, but one that matters only if it would outlast the rest.
    slow_groups = {}
    for group, limit in limits.groups.items():
        length = sum(seconds[member.host] for member in candidates if group in member.groups) / limit
        if length > whole_run:
            slow_groups[group] = length

    def rank(candidate: Candidate) -> tuple[float, float]:
        group_chains = (slow_groups[group] for group in candidate.groups & slow_groups.keys())
        longest_chain = max(0, chains.get(candidate.node, 0), *group_chains)
        return (-longest_chain, -seconds[candidate.host])

    return sorted(candidates, key=rank)


def move_up(waiting: Collection[Candidate], joined: Mapping[str, Collection[str]]) -> list[Candidate]:
    """Return the hosts with each node of `joined` just ahead of its chain. The rest keep their order.

    A node joins a chain when an evicted pod's replacement lands on it, and that pod must then move again. Moved while
    it is starting, it loses only its head start. Once it is Ready, the chain is longer by a whole start.
    """
    position = {candidate.node: number for number, candidate in enumerate(waiting)}

    def rank(candidate: Candidate) -> tuple[int, bool]:
        chain_nodes = (candidate.node, *joined.get(candidate.node, ()))
        head = min(position[node] for node in chain_nodes if node in position)
        return (head, candidate.node not in joined)

    return sorted(waiting, key=rank)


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
        """Return how many hosts this run may have in progress, and what to tell the rest."""
        canaries_left = self.canary - self.succeeded
        if 0 < canaries_left <= forks:
            return canaries_left, Wait("canary", "the canary must succeed first")
        return forks, Wait("forks", f"all {forks} forks are busy")

    def goes_first(self, trials: frozenset[str]) -> bool:
        """Whether a host that starts now is a canary, or the first to get one of its changes."""
        return self.succeeded < self.canary or bool(trials - self.proven)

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
