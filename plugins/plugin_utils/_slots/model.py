"""The words that the scheduler, the stores and the slot daemon share."""

from __future__ import annotations

import enum
import hashlib
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

VERSION = 1
CLAIMING = "claiming"
ADMITTED = "admitted"

_PREFIX = "slotwise-"
_RESERVED = "controls"  # The Lease slotwise-controls holds the operator's orders.
_DNS_NAME = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*")
_LIMIT = re.compile(r"\d{1,9}(\.\d{1,9})?%?", re.ASCII)
# Linux's CLOCK_MONOTONIC stands still while a laptop sleeps, and a Lease does not.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def now() -> float:
    """Return monotonic seconds, which are the same in every process of this machine."""
    return time.clock_gettime(_CLOCK)


def slot_name(node: str) -> str:
    """Return the name of the node's Lease. A name that must be rewritten gets a hash, to keep `a_b` from `a-b`."""
    if len(node) <= 200 and _DNS_NAME.fullmatch(node) and node != _RESERVED:
        return _PREFIX + node
    readable = re.sub(r"[^a-z0-9]+", "-", node.lower())[:100].strip("-") or "host"
    digest = hashlib.sha256(node.encode()).hexdigest()[:10]
    return f"{_PREFIX}{readable}-{digest}"


class Outcome(enum.StrEnum):
    OK = "ok"
    FAILED = "failed"
    UNREACHABLE = "unreachable"
    LOST = "lost"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Limit:
    amount: Fraction
    percent: bool = False

    @classmethod
    def from_text(cls, text: str) -> Limit:
        return cls(Fraction(text.removesuffix("%")), text.endswith("%"))

    def of(self, hosts: int) -> int:
        """Return how many of that many hosts may be in progress at once: rounded down, but at least one."""
        allowed = self.amount * hosts / 100 if self.percent else self.amount
        return max(1, math.floor(allowed))

    def __str__(self) -> str:
        number = f"{float(self.amount):f}".rstrip("0").rstrip(".")
        return f"{number}%" if self.percent else number


@dataclass(frozen=True)
class Limits:
    window: int
    groups: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)  # For each value of a Node label: `2`, or `25%`.
    zone_label: str = ""


@dataclass(frozen=True)
class Candidate:
    """A host that wants a slot."""

    host: str
    node: str
    groups: frozenset[str] = frozenset()
    drains: bool = False
    seconds: float | None = None  # How long the host is expected to take.
    trials: frozenset[str] = frozenset()
    """The host's changes that other hosts get too. No second host starts on one until a first has come through."""
    is_remembered: bool = False
    """Whether `seconds` is what it once took. That will do for the order, but may have been other work elsewhere."""

    @cached_property
    def slot(self) -> str:
        return slot_name(self.node)


@dataclass(frozen=True)
class Wait:
    """Why a host may not start. `why` stays the same from one moment to the next; `detail` need not."""

    kind: str
    why: str
    detail: str = field(default="", compare=False)

    @classmethod
    def for_the_api(cls, error: Exception) -> Wait:
        return cls("api", "the API server is not available", str(error).rstrip("."))


@dataclass(frozen=True)
class Claim:
    """One Lease: the slot of `subject`, or, if `turn` is set, a run's place in the queue."""

    name: str
    holder: str
    seconds: int
    subject: Candidate | None = None
    limits: Limits | None = None
    step: str = ""
    play: str = ""
    turn: int | None = None
    wants: tuple[Candidate, ...] = ()
    zone: str | None = None  # The zone that the run has begun and has yet to finish.
    uid: str = ""
    revision: str = ""
    newer: bool = False  # Written by a later release, so we cannot tell what it forbids.

    @property
    def node(self) -> str:
        return self.subject.node if self.subject else self.name.removeprefix(_PREFIX)

    def record(self) -> dict[str, Any]:
        """Return what a store keeps of the claim besides its name, holder and duration. This is a stored format."""
        record: dict[str, Any] = {"version": VERSION, "play": self.play}
        if self.limits:
            record["window"] = self.limits.window
            record["limits"] = dict(self.limits.groups)
            if self.limits.labels:
                record["label_limits"] = dict(self.limits.labels)
            if self.limits.zone_label:
                record["zone_label"] = self.limits.zone_label
        if self.zone is not None:
            record["zone"] = self.zone
        if self.subject:
            record["host"] = self.subject.host
            record["node"] = self.subject.node
            record["groups"] = sorted(self.subject.groups)
            record["drains"] = self.subject.drains
            record["step"] = self.step
        if self.turn is not None:
            record["turn"] = self.turn
            record["wants"] = [[want.node, sorted(want.groups)] for want in self.wants]
        return record

    def described_by(self, record: Any) -> Claim:
        """Return the claim filled in from `record`. A damaged record adds nothing, and the claim still takes a slot."""
        try:
            if record["version"] > VERSION:
                return replace(self, newer=True)
            return self._filled_from(record)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            return self

    def _filled_from(self, record: Any) -> Claim:
        subject = None
        turn = None
        wants = []
        if "turn" in record:
            turn = int(record["turn"])
            wants = [Candidate(str(node), str(node), frozenset(groups)) for node, groups in record["wants"]]
        else:
            groups = frozenset(map(str, record["groups"]))
            subject = Candidate(str(record["host"]), str(record["node"]), groups, drains=bool(record["drains"]))

        return replace(
            self,
            subject=subject,
            limits=_recorded_limits(record),
            step=str(record.get("step", "")),
            play=str(record["play"]),
            turn=turn,
            wants=tuple(wants),
            zone=str(record["zone"]) if "zone" in record else None,
        )


def _recorded_limits(record: Any) -> Limits:
    return Limits(
        window=max(1, int(record["window"])),
        groups={group: max(1, int(limit)) for group, limit in record["limits"].items()},
        labels={key: limit for key, limit in record.get("label_limits", {}).items() if _LIMIT.fullmatch(limit)},
        zone_label=str(record.get("zone_label", "")),
    )
