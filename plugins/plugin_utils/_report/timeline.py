"""Turns the journal of a run into what each host did when, how full the window was, and what held it up. Pure."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from . import outside_slots
from .outside_slots import CLUSTER, INTERRUPTED, NOT_REACHED, OK, OutsideSlots

VERSION = 1
WAITING = "waiting"
WORKING = "working"


@dataclass(slots=True)
class Span:
    """Times are seconds since the run's first play began."""

    step: str
    start: float
    end: float
    kind: str = ""
    why: str = ""


@dataclass
class Row:
    host: str
    outcome: str = NOT_REACHED
    admitted: float | None = None
    seconds: float = 0.0  # In its slot.
    spans: list[Span] = field(default_factory=list)


@dataclass
class Holdup:
    kind: str
    why: str
    seconds: float = 0.0  # For how long at least one host waited for this.
    idle_slot_seconds: float = 0.0  # How much of the window those hosts could have used meanwhile.
    hosts: list[str] = field(default_factory=list)

    @property
    def cause(self) -> str:
        """For people. Scripts know `why` in its shorter form."""
        return re.sub("^budget ", "PodDisruptionBudget ", self.why)


@dataclass
class Play:
    name: str
    start: float
    end: float
    window: int
    limits: dict[str, int]
    check_mode: bool
    holder: str
    stopped: str = ""
    hosts: list[Row] = field(default_factory=list)
    slot_use: list[tuple[float, int]] = field(default_factory=list)
    """The number of hosts in progress, from each moment on."""
    holdups: list[Holdup] = field(default_factory=list)

    def by_outcome(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for row in sorted(self.hosts, key=lambda row: (row.outcome != OK, row.outcome)):
            found.setdefault(row.outcome, []).append(row.host)
        return found

    @property
    def utilisation(self) -> float:
        room = (self.end - self.start) * min(self.window, len(self.hosts))
        return sum(row.seconds for row in self.hosts) / room if room else 0.0


@dataclass
class Report:
    started: datetime | None
    plays: list[Play]
    plan: dict[str, Any]
    needing_slots: list[str]
    outside: OutsideSlots
    cluster_actions: list[dict[str, str]]

    @property
    def seconds(self) -> float:
        """From the first play that has slots, or else from the plan."""
        outside = max(self.outside.times, default=0.0) - (self.started.timestamp() if self.started else 0.0)
        return round(max(self.plays[-1].end if self.plays else 0.0, outside), 3)

    @property
    def complete(self) -> bool:
        """Whether all that was planned is done, and nothing failed."""
        in_slots = all(row.outcome == OK for play in self.plays for row in play.hosts)
        return in_slots and not self.pending and self.outside.complete

    @property
    def outcomes(self) -> dict[str, str]:
        """Of each host that had work."""
        found = dict.fromkeys(self.pending, NOT_REACHED)
        found |= {name: work.outcome for name, work in self.outside.work.items() if name != CLUSTER}
        for row in (row for play in self.plays for row in play.hosts):
            if found.get(row.host, OK) == OK or row.outcome != OK:
                found[row.host] = row.outcome
        for failure in self.outside.failures:
            if found.get(failure.host) == NOT_REACHED:
                found[failure.host] = failure.outcome
        return found

    @property
    def cluster_outcome(self) -> str | None:
        """None if nothing was to change. What the first control plane changes has no step of its own."""
        if work := self.outside.work.get(CLUSTER):
            return work.outcome
        return (OK if self.complete else "incomplete") if self.cluster_actions else None

    @property
    def pending(self) -> list[str]:
        """Hosts that the plan gives a slot, in a play that has not begun."""
        seen = {row.host for play in self.plays for row in play.hosts}
        return [host for host in self.needing_slots if host not in seen]

    def document(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "started": self.started.isoformat(timespec="seconds") if self.started else None,
            "seconds": self.seconds,
            "complete": self.complete,
            "plays": [asdict(play) for play in self.plays],
            "plan": self.plan,
            "outcomes": self.outcomes,
            "joins": [
                {"host": host, "outcome": self.outside.work[host].outcome, "seconds": self.outside.work[host].seconds}
                for host in self.outside.joins
            ],
            "cluster": {"actions": self.cluster_actions, "outcome": self.cluster_outcome},
            "failures": [asdict(failure) for failure in self.outside.failures],
        }


def build(
    entries: Iterable[Mapping[str, Any]],
    plan: Mapping[str, Any],
    events: Iterable[Mapping[str, Any]] = (),
    cluster_actions: Iterable[tuple[str, str]] = (),
) -> Report:
    """`entries` are the slots' journal, and `events` what happened outside the slots."""
    origin, moment = None, 0.0
    readers: list[_PlayReader] = []
    for entry in entries:
        origin = entry["t"] if origin is None else origin
        # The journal has wall-clock times, and that clock can be set back.
        moment = max(moment, round(entry["t"] - origin, 3))
        if entry["event"] == "play" and not (readers and readers[-1].continues(entry)):
            check_mode = entry["store"] == "check"
            play = Play(entry["play"], moment, moment, entry["window"], entry["limits"], check_mode, entry["holder"])
            readers.append(_PlayReader(play))
        if readers:
            readers[-1].read(entry, moment)
    changes = {
        host: {
            "level": wanted["level"],
            "actions": [{key: a[key] for key in ("kind", "reason")} for a in wanted["actions"]],
        }
        for host, wanted in plan.items()
    }
    outside, plays = outside_slots.build(events), [reader.close() for reader in readers]
    origin = min(outside.times, default=None) if origin is None else origin
    started = None if origin is None else datetime.fromtimestamp(origin, UTC)
    actions = [{"kind": kind, "reason": reason} for kind, reason in cluster_actions]
    return Report(started, plays, changes, [host for host in plan if plan[host]["slot"]], outside, actions)


class _PlayReader:
    """Follows one play, through all its `serial` batches."""

    def __init__(self, play: Play) -> None:
        self._play = play
        self._rows: dict[str, Row] = {}
        self._open: dict[str, Span] = {}
        self._running = 0
        self._holdups: dict[tuple[str, str], Holdup] = {}
        self._waiting_for: dict[str, tuple[str, str]] = {}
        self._waiters: Counter[tuple[str, str]] = Counter()

    def continues(self, entry: Mapping[str, Any]) -> bool:
        return entry["play"] == self._play.name and self._rows.keys().isdisjoint(entry["hosts"])

    def read(self, entry: Mapping[str, Any], moment: float) -> None:
        self._advance(moment)
        match entry:
            case {"event": "play", "hosts": hosts}:
                for host in hosts:
                    self._begin(host, Span(WAITING, moment, moment))
            case {"event": "waiting", "hosts": hosts, "kind": kind, "why": why}:
                for host in hosts:
                    self._wait(host, kind, why)
            case {"event": "admitted", "host": host}:
                self._begin(host, Span(WORKING, moment, moment))
                self._rows[host].admitted, self._rows[host].outcome = moment, INTERRUPTED
                self._count(+1)
            case {"event": "step", "host": host, "step": step}:
                self._begin(host, Span(step, moment, moment))
            case {"event": "released", "host": host, "outcome": outcome} if host in self._open:
                self._end(host)
                self._rows[host].outcome = outcome
                self._count(-1)
            case {"event": "stopped", "why": why}:
                self._play.stopped = why
                for host in [host for host in self._open if self._rows[host].admitted is None]:
                    self._end(host)
            case {"event": "end", "not_reached": hosts}:
                for host in list(self._open):
                    self._end(host)
                for host in hosts:
                    self._rows.setdefault(host, Row(host))

    def close(self) -> Play:
        play = self._play
        for host in list(self._open):
            self._end(host)
        for row in self._rows.values():
            if row.admitted is not None:
                row.seconds = round(row.spans[-1].end - row.admitted, 3)
        for holdup in self._holdups.values():
            holdup.hosts = list(dict.fromkeys(holdup.hosts))
            holdup.seconds, holdup.idle_slot_seconds = round(holdup.seconds, 3), round(holdup.idle_slot_seconds, 3)
        play.hosts = sorted(self._rows.values(), key=lambda row: (row.admitted is None, row.admitted))
        play.holdups = sorted(self._holdups.values(), key=lambda holdup: -holdup.seconds)
        return play

    def _advance(self, moment: float) -> None:
        elapsed, self._play.end = moment - self._play.end, moment
        for cause, waiters in self._waiters.items():
            self._holdups[cause].seconds += elapsed
            self._holdups[cause].idle_slot_seconds += elapsed * min(waiters, max(self._play.window - self._running, 0))

    def _wait(self, host: str, kind: str, why: str) -> None:
        # A budget words its refusal differently as its pods come and go, and is still the same cause.
        budget = re.search(r"\bPodDisruptionBudget (\S+/\S+)", why) if kind == "budget" else None
        cause, moment = (kind, f"budget {budget[1]}" if budget else why), self._play.end
        if self._waiting_for.get(host) != cause:
            self._begin(host, Span(WAITING, moment, moment, kind, why))
            self._waiting_for[host] = cause
            self._waiters[cause] += 1
            self._holdups.setdefault(cause, Holdup(*cause)).hosts.append(host)

    def _begin(self, host: str, span: Span) -> None:
        self._end(host)
        spans = self._rows.setdefault(host, Row(host)).spans
        if spans and spans[-1].start == spans[-1].end:
            spans.pop()
        spans.append(span)
        self._open[host] = span

    def _end(self, host: str) -> None:
        if span := self._open.pop(host, None):
            span.end = self._play.end
        if cause := self._waiting_for.pop(host, None):
            self._waiters -= Counter([cause])

    def _count(self, change: int) -> None:
        self._running += change
        self._play.slot_use.append((self._play.end, self._running))
