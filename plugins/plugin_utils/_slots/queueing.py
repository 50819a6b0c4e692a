"""Taking turns between runs. Without it, the run that frees a slot would always be the first to see it free.

A run that waits behind another holds a numbered ticket, and goes to the back each time it is served. Tickets only
decide who goes next; no limit depends on them.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from .held_claims import Clock, HeldClaims
from .model import Candidate, Claim
from .scheduler import SlotUsage, give_way, place

GRACE = 2.0
"""How long a slot is kept for a run that does not come for it: it may be dead, or held back by something unseen."""
_MOST_WANTS = 16


class Queue:
    def __init__(self, held: HeldClaims, blank: Claim, clock: Clock) -> None:
        self._claims, self._clock = held, clock
        self._name = _ticket_name(blank)
        self._blank = replace(blank, name=self._name)
        self._offered: dict[tuple[int, str], float] = {}
        self._absent: set[tuple[str, str]] = set()

    def give_way(self, usage: SlotUsage, others: list[Claim]) -> None:
        """Add to `usage` the slots that runs ahead of us are about to take."""
        ours, moment = self._claims.held.get(self._name), self._clock()
        tickets = [claim for claim in others if claim.turn is not None]
        late = {(t.name, t.revision) for t in tickets if moment - self._offered.get(place(t), moment) > GRACE}
        self._absent = late | (self._absent & {(ticket.name, ticket.revision) for ticket in tickets})
        ahead = [
            ticket
            for ticket in tickets
            if (ticket.name, ticket.revision) not in self._absent and (not ours or place(ticket) < place(ours.claim))
        ]
        self._offered = {place(t): self._offered.get(place(t), moment) for t in give_way(usage, ahead)}

    def wait(self, candidates: list[Candidate], others: list[Claim]) -> None:
        """Hold a ticket for `candidates`, or none if there are none."""
        wants = tuple(Candidate(c.node, c.node, c.groups) for c in candidates[:_MOST_WANTS])
        if not wants:
            if self.leave():
                self._claims.look()
        elif self._name in self._claims.held:
            self._claims.amend(self._name, wants=wants)
        else:
            self._claims.take(replace(self._blank, turn=_last(others) + 1, wants=wants))

    def served(self, others: list[Claim]) -> None:
        if ours := self._claims.held.get(self._name):
            self._claims.amend(self._name, turn=_last([*others, ours.claim]) + 1)

    def leave(self) -> bool:
        """Whether there was a ticket to give up."""
        had_one = self._name in self._claims.held
        self._claims.drop(self._name)
        return had_one


class ZoneMark:
    """Tells other runs, between two hosts, that this one has yet to finish a zone."""

    def __init__(self, held: HeldClaims, blank: Claim) -> None:
        self._claims, self._blank = held, replace(blank, name=f"{_ticket_name(blank)}-zone", turn=0)

    def set(self, zone: str | None) -> bool:
        """Whether it had one before."""
        name = self._blank.name
        had_one = name in self._claims.held
        if zone is None:
            self._claims.drop(name)
        elif had_one:
            self._claims.amend(name, zone=zone)
        else:
            self._claims.take(replace(self._blank, zone=zone))
        return had_one


def _ticket_name(blank: Claim) -> str:
    return f"slotwise.queue-{hashlib.sha256(blank.holder.encode()).hexdigest()[:12]}"


def _last(claims: list[Claim]) -> int:
    return max((claim.turn or 0 for claim in claims), default=0)


def sample(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Two of each set of groups, since the first may be the very host that another run holds."""
    by_groups: dict[frozenset[str], list[Candidate]] = {}
    for candidate in candidates:
        alike = by_groups.setdefault(candidate.groups, [])
        if len(alike) < 2:
            alike.append(candidate)
    return [candidate for alike in by_groups.values() for candidate in alike]
