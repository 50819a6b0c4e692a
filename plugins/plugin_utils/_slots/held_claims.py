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

# Fractions of a claim's duration.
RENEW_AFTER = 1 / 4
VALID_FOR = 2 / 3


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
        if self.changed:
            return self.written_at
        return self.written_at + self.claim.seconds * RENEW_AFTER


class HeldClaims:
    def __init__(self, store: Store, holder: str, clock: Clock, emit: Emit) -> None:
        self.held: dict[str, HeldClaim] = {}
        self._store = store
        self._holder = holder
        self._clock = clock
        self._emit = emit
        self._first_seen: dict[tuple[str, str], float] = {}  # By a claim's name and revision.
        self._dropped: list[Claim] = []
        self.strays = False  # Whether the store may have claims of ours that we do not hold.

    def take(self, claim: Claim) -> bool:
        """Create the claim in the store, and return False if it is there already."""
        sent_at = self._clock()
        self.strays = True  # The write may take effect though its reply is lost.
        try:
            self.held[claim.name] = HeldClaim(self._store.create(claim), sent_at)
        except ClaimConflict:
            return False
        return True

    def amend(self, name: str, **changes: Any) -> None:
        """Change a held claim. The change is stored with the next renewal, which is then due at once."""
        held = self.held.get(name)
        if not held:
            return
        amended = replace(held.claim, **changes)
        if amended != held.claim:
            held.claim = amended
            held.changed = True

    def drop(self, name: str) -> None:
        """Stop holding the claim. The next look deletes it from the store."""
        if held := self.held.pop(name, None):
            self._dropped.append(held.claim)
            self.strays = True

    def renew(self) -> bool:
        """Write the claims that are due. Return False if one was not as we left it, which only a look can explain."""
        intact = True
        for held in sorted(self.held.values(), key=lambda held: held.written_at):
            sent_at = self._clock()
            if sent_at < held.renew_at:
                continue
            if not held.claim.uid:  # It was adopted from an earlier daemon, and no look has found it yet.
                intact = False
                continue
            try:
                held.claim = self._store.update(held.claim)
            except ClaimConflict:
                intact = False
                continue
            held.written_at = sent_at
            held.changed = False
            if held.claim.subject:
                self._emit({"event": "renewed", "host": held.claim.subject.host, "until": held.valid_until})
        return intact

    def look(self) -> list[Claim]:
        """Return the live claims of other runs. On the way, delete our strays and whatever has expired."""
        while self._dropped:
            self._delete(self._dropped.pop())
        claims = self._store.claims()
        self._reconcile({claim.name: claim for claim in claims})

        moment = self._clock()
        revisions = [(claim.name, claim.revision) for claim in claims]
        self._first_seen = {revision: self._first_seen.get(revision, moment) for revision in revisions}

        live = []
        strays_left = False
        for claim in claims:
            if claim.holder != self._holder:
                reclaimed = self._expired(claim, moment) and self._reclaim(claim)
                if not reclaimed:
                    live.append(claim)
            elif claim.name not in self.held:
                # A write whose reply was lost has taken effect after all.
                deleted = self._delete(claim)
                if not deleted:
                    strays_left = True
        self.strays = strays_left
        return live

    def observed(self, revisions: Mapping[str, str], moment: float) -> None:
        """Count expiry from `moment`, when the claims were seen earlier. `revisions` is by the claim's name."""
        self._first_seen = dict.fromkeys(revisions.items(), moment)

    def forget_observations(self) -> None:
        """Start counting expiry afresh: while we could not reach the store, others probably could not either."""
        self._first_seen.clear()

    def _expired(self, claim: Claim, moment: float) -> bool:
        # Stored times come from other machines' clocks, so only our own observation counts.
        unchanged_for = moment - self._first_seen[claim.name, claim.revision]
        if claim.newer:
            return False
        return not claim.holder or unchanged_for > claim.seconds

    def _reclaim(self, claim: Claim) -> bool:
        if not self._delete(claim):
            return False
        if claim.turn is None:
            if claim.holder:
                cause = f"{claim.holder} has not renewed it for {span(claim.seconds)}"
            else:
                cause = "it has no holder"
            self._emit({"event": "note", "text": f"Reclaimed the slot of {claim.node}: {cause}."})
        return True

    def _delete(self, claim: Claim) -> bool:
        with suppress(ClaimConflict):
            self._store.delete(claim)
            return True
        return False

    def _reconcile(self, stored_claims: dict[str, Claim]) -> None:
        """Take each held claim's revision from the store, and give up the claims that are no longer ours there."""
        for name, held in list(self.held.items()):
            stored = stored_claims.get(name)
            if stored and stored.holder == self._holder and held.claim.uid in ("", stored.uid):
                held.claim = replace(held.claim, uid=stored.uid, revision=stored.revision)
                continue

            # Taking it again would not do: another run may have had the host in between.
            del self.held[name]
            if held.claim.subject:
                why = f"was taken over by {stored.holder or 'nobody'}" if stored else "was deleted"
                self._emit({"event": "lost", "host": held.claim.subject.host, "why": f"its Lease {name} {why}"})
