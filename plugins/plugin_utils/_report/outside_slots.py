"""What the slots' journal does not tell: failures and their causes, joins, the cluster's changes. Pure."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

CLUSTER = ""  # In place of a host's name.
OK, FAILED, INTERRUPTED, NOT_REACHED = "ok", "failed", "interrupted", "not reached"


@dataclass
class Work:
    outcome: str = NOT_REACHED
    began: float | None = None  # By the wall clock.
    seconds: float = 0.0


@dataclass(frozen=True)
class Failure:
    host: str
    play: str
    task: str
    message: str
    unreachable: bool

    @property
    def outcome(self) -> str:
        return "unreachable" if self.unreachable else FAILED


@dataclass
class OutsideSlots:
    work: dict[str, Work] = field(default_factory=dict)
    joins: list[str] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return not self.failures and all(work.outcome == OK for work in self.work.values())


def build(events: Iterable[Mapping[str, Any]]) -> OutsideSlots:
    found = OutsideSlots()
    for event in events:
        found.times.append(moment := event["t"])
        match event:
            case {"event": "planned", "work": work, "joins": joins}:
                found.work |= {name: Work() for name in work}
                found.joins += joins
            case {"event": "began", "work": name} if name in found.work:
                found.work[name] = Work(INTERRUPTED, found.work[name].began or moment)
            case {"event": "ended", "work": name, "outcome": outcome} if name in found.work:
                began = found.work[name].began or moment
                found.work[name] = Work(outcome, began, round(max(0, moment - began), 3))
            case {"event": "failed", "failure": failure}:
                found.failures.append(Failure(**failure))
            case {"event": "rescued", "hosts": hosts}:
                found.failures = [failure for failure in found.failures if failure.host not in hosts]
    for failure in found.failures:
        if (work := found.work.get(failure.host)) and work.outcome != OK:
            work.outcome = failure.outcome
    return found
