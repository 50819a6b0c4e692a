"""Turns the journal of a run into what each host did when, how full the window was, and what held it up. Pure."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from . import outside_slots
from .outside_slots import CLUSTER, INTERRUPTED, NOT_REACHED, OK, OutsideSlots

VERSION = 1
WAITING = "waiting"
WORKING = "working"


@dataclass(slots=True)
class Span:
    """A period in which one host did one thing. Times are seconds since the run's first play began."""

    step: str
    start: float
    end: float
    kind: str = ""
    why: str = ""

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass
class Row:
    host: str
    outcome: str = NOT_REACHED
    admitted: float | None = None
    seconds: float = 0.0  # How long the host had its slot.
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
        """`why` as people read it. The JSON keeps the shorter form, which scripts know."""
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
        """Return the hosts of each outcome: `ok` first, and then the others by the alphabet."""
        hosts: dict[str, list[str]] = {}
        for row in sorted(self.hosts, key=lambda row: (row.outcome != OK, row.outcome)):
            hosts.setdefault(row.outcome, []).append(row.host)
        return hosts

    @property
    def peak_slots(self) -> int:
        return max((running for _moment, running in self.slot_use), default=0)

    @property
    def utilisation(self) -> float:
        """The share of the available slot time in which hosts were in progress."""
        available = (self.end - self.start) * min(self.window, len(self.hosts))
        used = sum(row.seconds for row in self.hosts)
        return used / available if available else 0.0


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
        """The length of the run, counted from the first play that has slots, or else from the plan."""
        origin = self.started.timestamp() if self.started else 0.0
        end_outside_slots = max(self.outside.times, default=0.0) - origin
        end_of_plays = self.plays[-1].end if self.plays else 0.0
        return round(max(end_of_plays, end_outside_slots), 3)

    @property
    def complete(self) -> bool:
        """Whether all that was planned is done, and nothing failed."""
        in_slots = all(row.outcome == OK for play in self.plays for row in play.hosts)
        return in_slots and not self.pending and self.outside.complete

    @property
    def outcomes(self) -> dict[str, str]:
        """The outcome of each host that had work. Success in a later play does not hide an earlier failure."""
        outcomes = dict.fromkeys(self.pending, NOT_REACHED)
        outcomes |= {name: work.outcome for name, work in self.outside.work.items() if name != CLUSTER}
        for play in self.plays:
            for row in play.hosts:
                if outcomes.get(row.host, OK) == OK or row.outcome != OK:
                    outcomes[row.host] = row.outcome
        for failure in self.outside.failures:
            if outcomes.get(failure.host) == NOT_REACHED:
                outcomes[failure.host] = failure.outcome
        return outcomes

    @property
    def cluster_outcome(self) -> str | None:
        """The outcome of the cluster's own changes, or None if it had none."""
        if work := self.outside.work.get(CLUSTER):
            return work.outcome
        if not self.cluster_actions:
            return None
        # What the first control plane changes for the cluster has no step of its own.
        return OK if self.complete else "incomplete"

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
    """Return the report of a run. `entries` are the slots' journal, and `events` what happened outside the slots."""
    journal = list(entries)
    outside = outside_slots.build(events)
    origin = journal[0]["t"] if journal else min(outside.times, default=None)
    return Report(
        started=None if origin is None else datetime.fromtimestamp(origin, UTC),
        plays=_plays(journal),
        plan={host: _planned_changes(host_plan) for host, host_plan in plan.items()},
        needing_slots=[host for host, host_plan in plan.items() if host_plan["slot"]],
        outside=outside,
        cluster_actions=[{"kind": kind, "reason": reason} for kind, reason in cluster_actions],
    )


def _plays(journal: list[Mapping[str, Any]]) -> list[Play]:
    moment = 0.0
    readers: list[_PlayReader] = []
    for entry in journal:
        # The journal has wall-clock times, and that clock can be set back.
        moment = max(moment, round(entry["t"] - journal[0]["t"], 3))
        if entry["event"] == "play" and not (readers and readers[-1].continues(entry)):
            readers.append(_PlayReader(_new_play(entry, moment)))
        if readers:
            readers[-1].read(entry, moment)
    return [reader.close() for reader in readers]


def _new_play(entry: Mapping[str, Any], moment: float) -> Play:
    return Play(
        name=entry["play"],
        start=moment,
        end=moment,
        window=entry["window"],
        limits=entry["limits"],
        check_mode=entry["store"] == "check",
        holder=entry["holder"],
    )


def _planned_changes(host_plan: Mapping[str, Any]) -> dict[str, Any]:
    actions = [{"kind": action["kind"], "reason": action["reason"]} for action in host_plan["actions"]]
    return {"level": host_plan["level"], "actions": actions}


class _Cause(NamedTuple):
    kind: str
    why: str


class _PlayReader:
    """Follows one play, through all its `serial` batches."""

    def __init__(self, play: Play) -> None:
        self._play = play
        self._rows: dict[str, Row] = {}
        self._open_spans: dict[str, Span] = {}
        self._running = 0
        self._holdups: dict[_Cause, Holdup] = {}
        self._waiting_for: dict[str, _Cause] = {}
        self._waiters: Counter[_Cause] = Counter()

    def continues(self, entry: Mapping[str, Any]) -> bool:
        """Whether the `play` event in `entry` begins another batch of this play, and not a new play."""
        return entry["play"] == self._play.name and self._rows.keys().isdisjoint(entry["hosts"])

    def read(self, entry: Mapping[str, Any], moment: float) -> None:
        self._advance(moment)
        match entry:
            case {"event": "play", "hosts": hosts}:
                for host in hosts:
                    self._begin_span(host, Span(WAITING, moment, moment))
            case {"event": "waiting", "hosts": hosts, "kind": kind, "why": why}:
                for host in hosts:
                    self._wait(host, kind, why)
            case {"event": "admitted", "host": host}:
                self._admit(host, moment)
            case {"event": "step", "host": host, "step": step}:
                self._begin_span(host, Span(step, moment, moment))
            case {"event": "released", "host": host, "outcome": outcome} if host in self._open_spans:
                self._release(host, outcome)
            case {"event": "stopped", "why": why}:
                self._stop(why)
            case {"event": "end", "not_reached": hosts}:
                self._end_batch(hosts)

    def close(self) -> Play:
        self._end_all_spans()
        for row in self._rows.values():
            if row.admitted is not None:
                row.seconds = round(row.spans[-1].end - row.admitted, 3)
        for holdup in self._holdups.values():
            holdup.hosts = list(dict.fromkeys(holdup.hosts))
            holdup.seconds = round(holdup.seconds, 3)
            holdup.idle_slot_seconds = round(holdup.idle_slot_seconds, 3)

        play = self._play
        play.hosts = sorted(self._rows.values(), key=lambda row: (row.admitted is None, row.admitted))
        play.holdups = sorted(self._holdups.values(), key=lambda holdup: -holdup.seconds)
        return play

    def _admit(self, host: str, moment: float) -> None:
        self._begin_span(host, Span(WORKING, moment, moment))
        self._rows[host].admitted = moment
        self._rows[host].outcome = INTERRUPTED  # That stands if the journal ends before the host is released.
        self._count_running(+1)

    def _release(self, host: str, outcome: str) -> None:
        self._end_span(host)
        self._rows[host].outcome = outcome
        self._count_running(-1)

    def _stop(self, why: str) -> None:
        self._play.stopped = why
        still_waiting = [host for host in self._open_spans if self._rows[host].admitted is None]
        for host in still_waiting:
            self._end_span(host)

    def _end_batch(self, not_reached: list[str]) -> None:
        self._end_all_spans()
        for host in not_reached:
            self._rows.setdefault(host, Row(host))

    def _end_all_spans(self) -> None:
        for host in list(self._open_spans):
            self._end_span(host)

    def _advance(self, moment: float) -> None:
        """Move the end of the play to `moment`, and charge the time since then to whatever hosts wait for."""
        elapsed = moment - self._play.end
        self._play.end = moment
        for cause, waiters in self._waiters.items():
            free_slots = max(self._play.window - self._running, 0)
            self._holdups[cause].seconds += elapsed
            self._holdups[cause].idle_slot_seconds += elapsed * min(waiters, free_slots)

    def _wait(self, host: str, kind: str, why: str) -> None:
        # A budget words its refusal differently as its pods come and go, and is still the same cause.
        budget = re.search(r"\bPodDisruptionBudget (\S+/\S+)", why) if kind == "budget" else None
        cause = _Cause(kind, f"budget {budget[1]}" if budget else why)
        if self._waiting_for.get(host) == cause:
            return
        moment = self._play.end
        self._begin_span(host, Span(WAITING, moment, moment, kind, why))
        self._waiting_for[host] = cause
        self._waiters[cause] += 1
        self._holdups.setdefault(cause, Holdup(cause.kind, cause.why)).hosts.append(host)

    def _begin_span(self, host: str, span: Span) -> None:
        """End the host's open span, and open `span`. A span that took no time is dropped."""
        self._end_span(host)
        spans = self._rows.setdefault(host, Row(host)).spans
        if spans and spans[-1].start == spans[-1].end:
            spans.pop()
        spans.append(span)
        self._open_spans[host] = span

    def _end_span(self, host: str) -> None:
        if span := self._open_spans.pop(host, None):
            span.end = self._play.end
        if cause := self._waiting_for.pop(host, None):
            self._waiters -= Counter([cause])

    def _count_running(self, change: int) -> None:
        self._running += change
        self._play.slot_use.append((self._play.end, self._running))
