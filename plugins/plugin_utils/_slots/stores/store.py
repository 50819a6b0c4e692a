"""What the protocol needs from a place that keeps claims."""

from typing import Protocol

from ..._common import SlotwiseError
from ..model import Claim


class ClaimConflict(SlotwiseError):
    """The claim exists already, or is no longer what the caller last saw. Nothing was written."""


class StoreUnavailable(SlotwiseError):
    """The store gave no usable answer. The request may have taken effect, or may yet."""


class Store(Protocol):
    def claims(self) -> list[Claim]:
        """Return all claims, in a consistent read: it shows every write that had been answered when it began."""

    def create(self, claim: Claim) -> Claim: ...

    def update(self, claim: Claim) -> Claim:
        """Write the claim if its uid and revision are current, and return it with a revision that is always new."""

    def delete(self, claim: Claim) -> None:
        """Delete the claim if its uid and revision are current."""
