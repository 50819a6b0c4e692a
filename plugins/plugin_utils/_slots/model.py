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
    """Monotonic seconds, the same in every process of this machine."""
    return time.clock_gettime(_CLOCK)


def slot_name(node: str) -> str:
    """The name of the node's Lease. The hash keeps `a_b` apart from `a-b`."""
    if len(node) <= 200 and _DNS_NAME.fullmatch(node) and node != _RESERVED:
        return _PREFIX + node
    readable = re.sub(r"[^a-z0-9]+", "-", node.lower())[:100].strip("-") or "host"
    return f"{_PREFIX}{readable}-{hashlib.sha256(node.encode()).hexdigest()[:10]}"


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
        return max(1, math.floor(self.amount * hosts / 100 if self.percent else self.amount))

    def __str__(self) -> str:
        return f"{float(self.amount):f}".rstrip("0").rstrip(".") + "%" * self.percent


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
    seconds: float | None = None  # How long it is expected to take.
    trials: frozenset[str] = frozenset()
    """Its changes that other hosts get too. Until one host has come through such a change, no second starts on it."""

    @cached_property
    def slot(self) -> str:
        return slot_name(self.node)


@dataclass(frozen=True)
class Wait:
    """Why a host may not start. `why` stays the same from one moment to the next; `detail` need not."""

    kind: str
    why: str
    detail: str = field(default="", compare=False)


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
    zone: str | None = None  # That the run has begun and has yet to finish.
    uid: str = ""
    revision: str = ""
    newer: bool = False  # Written by a later release, so we cannot tell what it forbids.

    @property
    def node(self) -> str:
        return self.subject.node if self.subject else self.name.removeprefix(_PREFIX)

    def record(self) -> dict[str, Any]:
        record: dict[str, Any] = {"version": VERSION, "play": self.play}
        if self.limits:
            record |= {"window": self.limits.window, "limits": dict(self.limits.groups)}
            record |= {"label_limits": dict(self.limits.labels)} if self.limits.labels else {}
            record |= {"zone_label": self.limits.zone_label} if self.limits.zone_label else {}
        if self.zone is not None:
            record |= {"zone": self.zone}
        if subject := self.subject:
            record |= {"host": subject.host, "node": subject.node, "groups": sorted(subject.groups)}
            record |= {"drains": subject.drains, "step": self.step}
        if self.turn is not None:
            record |= {"turn": self.turn, "wants": [[want.node, sorted(want.groups)] for want in self.wants]}
        return record

    def described_by(self, record: Any) -> Claim:
        """This claim with what `record` says. A damaged record says nothing, and the claim still takes a slot."""
        try:
            if record["version"] > VERSION:
                return replace(self, newer=True)
            limits = Limits(
                max(1, int(record["window"])),
                {name: max(1, int(most)) for name, most in record["limits"].items()},
                {key: most for key, most in record.get("label_limits", {}).items() if _LIMIT.fullmatch(most)},
                str(record.get("zone_label", "")),
            )
            zone = str(record["zone"]) if "zone" in record else None
            subject, turn, wants = None, None, []
            if "turn" in record:
                turn = int(record["turn"])
                wants = [Candidate(str(node), str(node), frozenset(groups)) for node, groups in record["wants"]]
            else:
                groups = frozenset(map(str, record["groups"]))
                subject = Candidate(str(record["host"]), str(record["node"]), groups, bool(record["drains"]))
            step, play = str(record.get("step", "")), str(record["play"])
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            return self
        return replace(
            self, subject=subject, limits=limits, step=step, play=play, turn=turn, wants=tuple(wants), zone=zone
        )
