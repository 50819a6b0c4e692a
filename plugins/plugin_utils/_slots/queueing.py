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
    def __init__(self, held: HeldClaims, template: Claim, clock: Clock) -> None:
        self._claims = held
        self._clock = clock
        self._name = _ticket_name(template)
        self._template = replace(template, name=self._name)
        self._offered_at: dict[tuple[int, str], float] = {}  # By place in the queue, since when a slot is kept for it.
        self._absent: set[tuple[str, str]] = set()  # The revisions of tickets whose runs did not come for their slot.

    def give_way(self, usage: SlotUsage, others: list[Claim]) -> None:
        """Add to `usage` the slots that runs ahead of us are about to take."""
        our_ticket = self._claims.held.get(self._name)
        moment = self._clock()
        tickets = [claim for claim in others if claim.turn is not None]

        def offered_at(ticket: Claim) -> float:
            return self._offered_at.get(place(ticket), moment)

        # A run counts as absent until it writes its ticket again.
        still_absent = self._absent & {_revision(ticket) for ticket in tickets}
        newly_absent = {_revision(ticket) for ticket in tickets if moment - offered_at(ticket) > GRACE}
        self._absent = still_absent | newly_absent

        ahead = [ticket for ticket in tickets if _revision(ticket) not in self._absent]
        if our_ticket:
            ahead = [ticket for ticket in ahead if place(ticket) < place(our_ticket.claim)]
        served = give_way(usage, ahead)
        self._offered_at = {place(ticket): offered_at(ticket) for ticket in served}

    def wait(self, candidates: list[Candidate], others: list[Claim]) -> None:
        """Hold a ticket for `candidates`, or none if there are none."""
        wants = tuple(Candidate(wanted.node, wanted.node, wanted.groups) for wanted in candidates[:_MOST_WANTS])
        if not wants:
            if self.leave():
                self._claims.look()
        elif self._name in self._claims.held:
            self._claims.amend(self._name, wants=wants)
        else:
            self._claims.take(replace(self._template, turn=_last_turn(others) + 1, wants=wants))

    def served(self, others: list[Claim]) -> None:
        """Move our ticket, if we have one, to the back of the queue."""
        if our_ticket := self._claims.held.get(self._name):
            self._claims.amend(self._name, turn=_last_turn([*others, our_ticket.claim]) + 1)

    def leave(self) -> bool:
        """Give up our ticket, and return whether there was one."""
        had_ticket = self._name in self._claims.held
        self._claims.drop(self._name)
        return had_ticket


class ZoneMark:
    """A claim that tells other runs, between two hosts, that this run has yet to finish a zone."""

    def __init__(self, held: HeldClaims, template: Claim) -> None:
        self._claims = held
        self._template = replace(template, name=f"{_ticket_name(template)}-zone", turn=0)

    def set(self, zone: str | None) -> bool:
        """Mark `zone`, or remove the mark if that is None. Return whether there was a mark before."""
        name = self._template.name
        had_mark = name in self._claims.held
        if zone is None:
            self._claims.drop(name)
        elif had_mark:
            self._claims.amend(name, zone=zone)
        else:
            self._claims.take(replace(self._template, zone=zone))
        return had_mark


def _ticket_name(template: Claim) -> str:
    digest = hashlib.sha256(template.holder.encode()).hexdigest()[:12]
    return f"slotwise.queue-{digest}"


def _revision(ticket: Claim) -> tuple[str, str]:
    return (ticket.name, ticket.revision)


def _last_turn(claims: list[Claim]) -> int:
    return max((claim.turn or 0 for claim in claims), default=0)


def sample(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Return two hosts of each set of groups, since the first may be the very host that another run holds."""
    by_groups: dict[frozenset[str], list[Candidate]] = {}
    for candidate in candidates:
        alike = by_groups.setdefault(candidate.groups, [])
        if len(alike) < 2:
            alike.append(candidate)
    return [candidate for alike in by_groups.values() for candidate in alike]
