"""One run's claims: taking, renewing and losing them, and judging when those of others have expired.

Hosts are not fenced. A holder stops starting tasks well before anyone may take over, but a task that is already
running when its controller is disconnected runs on; `deadlines` stops its next step, and its writes to the API.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from .._common import span
from .model import Claim
from .stores.store import ClaimConflict, Store

Clock = Callable[[], float]
Emit = Callable[[dict[str, Any]], None]

RENEW_AFTER = 1 / 4
VALID_FOR = 2 / 3  # Both are fractions of a claim's duration.


@dataclass
class HeldClaim:
    claim: Claim
    written_at: float  # When the last successful write was sent. Others cannot have seen it any earlier.
    changed: bool = False

    @property
    def valid_until(self) -> float:
        return self.written_at + self.claim.seconds * VALID_FOR

    @property
    def renew_at(self) -> float:
        return self.written_at + (0 if self.changed else self.claim.seconds * RENEW_AFTER)


class HeldClaims:
    def __init__(self, store: Store, holder: str, clock: Clock, emit: Emit) -> None:
        self.held: dict[str, HeldClaim] = {}
        self._store, self._holder, self._clock, self._emit = store, holder, clock, emit
        self._seen: dict[tuple[str, str], float] = {}
        self._dropped: list[Claim] = []
        self.strays = False  # Whether the store may have claims of ours that we do not hold.

    def take(self, claim: Claim) -> bool:
        sent, self.strays = self._clock(), True
        try:
            self.held[claim.name] = HeldClaim(self._store.create(claim), sent)
        except ClaimConflict:
            return False
        return True

    def amend(self, name: str, **changes: Any) -> None:
        """The change is stored with the next renewal, which is then due at once."""
        if (held := self.held.get(name)) and (claim := replace(held.claim, **changes)) != held.claim:
            held.claim, held.changed = claim, True

    def drop(self, name: str) -> None:
        """The claim is deleted by the next look."""
        if held := self.held.pop(name, None):
            self._dropped.append(held.claim)
            self.strays = True

    def renew(self) -> bool:
        """Write what is due. False if a claim was not as we left it, which only a look can explain."""
        in_step = True
        for held in sorted(self.held.values(), key=lambda held: held.written_at):
            if (sent := self._clock()) < held.renew_at:
                continue
            if not held.claim.uid:
                in_step = False
                continue
            try:
                held.claim = self._store.update(held.claim)
            except ClaimConflict:
                in_step = False
                continue
            held.written_at, held.changed = sent, False
            if held.claim.subject:
                self._emit({"event": "renewed", "host": held.claim.subject.host, "until": held.valid_until})
        return in_step

    def look(self) -> list[Claim]:
        """The live claims of other runs. On the way, delete our strays and whatever has expired."""
        while self._dropped:
            self._delete(self._dropped.pop())
        claims = self._store.claims()
        self._reconcile({claim.name: claim for claim in claims})
        moment = self._clock()
        self._seen = {(c.name, c.revision): self._seen.get((c.name, c.revision), moment) for c in claims}
        live, strays = [], False
        for claim in claims:
            if claim.holder == self._holder:
                # A write whose reply was lost has taken effect after all.
                strays |= claim.name not in self.held and not self._delete(claim)
            elif not (self._expired(claim, moment) and self._reclaim(claim)):
                live.append(claim)
        self.strays = strays
        return live

    def observed(self, revisions: Mapping[str, str], moment: float) -> None:
        """These claims, by name, had been seen at that time."""
        self._seen = dict.fromkeys(revisions.items(), moment)

    def forget_observations(self) -> None:
        """While we could not reach the store, others probably could not either: that time does not count."""
        self._seen.clear()

    def _expired(self, claim: Claim, moment: float) -> bool:
        # Stored times come from other machines' clocks, so only our own observation counts.
        unchanged_for = moment - self._seen[claim.name, claim.revision]
        return not claim.newer and (not claim.holder or unchanged_for > claim.seconds)

    def _reclaim(self, claim: Claim) -> bool:
        if not self._delete(claim):
            return False
        if claim.turn is None:
            cause = (
                f"{claim.holder} has not renewed it for {span(claim.seconds)}" if claim.holder else "it has no holder"
            )
            self._emit({"event": "note", "text": f"Reclaimed the slot of {claim.node}: {cause}."})
        return True

    def _delete(self, claim: Claim) -> bool:
        with suppress(ClaimConflict):
            self._store.delete(claim)
            return True
        return False

    def _reconcile(self, stored: dict[str, Claim]) -> None:
        for name, held in list(self.held.items()):
            found = stored.get(name)
            if found and found.holder == self._holder and held.claim.uid in ("", found.uid):
                held.claim = replace(held.claim, uid=found.uid, revision=found.revision)
                continue
            # Taking it again would not do: another run may have had the host in between.
            del self.held[name]
            if held.claim.subject:
                why = f"was taken over by {found.holder or 'nobody'}" if found else "was deleted"
                self._emit({"event": "lost", "host": held.claim.subject.host, "why": f"its Lease {name} {why}"})
