"""The store of the protocol's tests."""

from dataclasses import replace
from itertools import count

from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.model import Claim
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.stores.store import ClaimConflict


class MemoryStore:
    def __init__(self) -> None:
        self._claims: dict[str, Claim] = {}
        self._revisions = map(str, count())

    def claims(self) -> list[Claim]:
        return list(self._claims.values())

    def create(self, claim: Claim) -> Claim:
        if claim.name in self._claims:
            raise ClaimConflict(claim.name)
        revision = next(self._revisions)
        self._claims[claim.name] = replace(claim, uid=revision, revision=revision)
        return self._claims[claim.name]

    def update(self, claim: Claim) -> Claim:
        self.delete(claim)
        self._claims[claim.name] = replace(claim, revision=next(self._revisions))
        return self._claims[claim.name]

    def delete(self, claim: Claim) -> None:
        stored = self._claims.get(claim.name)
        if stored is None or stored.revision != claim.revision:
            raise ClaimConflict(claim.name)
        del self._claims[claim.name]
