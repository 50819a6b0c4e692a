"""What the protocol needs from a place that keeps claims."""

from __future__ import annotations

from dataclasses import replace
from itertools import count
from typing import Protocol

from ..._common.errors import SlotwiseError
from ..model import Claim


class ClaimConflict(SlotwiseError):
    """The claim exists already, or is no longer what the caller last saw. Nothing was written."""


class StoreUnavailable(SlotwiseError):
    """No usable answer. The request may have taken effect, or may yet."""


class Store(Protocol):
    def claims(self) -> list[Claim]:
        """A consistent read: it shows every write that had been answered when it began."""

    def create(self, claim: Claim) -> Claim: ...

    def update(self, claim: Claim) -> Claim:
        """Only if its uid and revision are current. The revision always changes."""

    def delete(self, claim: Claim) -> None:
        """Only if its uid and revision are current."""


class MemoryStore:
    """For check mode, which obeys its own limits and must leave no trace."""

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
