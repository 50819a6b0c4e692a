"""What the protocol needs from a place that keeps claims."""

from typing import Protocol

from ..._common import SlotwiseError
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
