"""What the slots' journal does not tell: failures and their causes, joins, the cluster's changes. Pure."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

CLUSTER = ""  # In place of a host's name.

OK = "ok"
FAILED = "failed"
INTERRUPTED = "interrupted"
NOT_REACHED = "not reached"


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
    outside = OutsideSlots()
    for event in events:
        moment = event["t"]
        outside.times.append(moment)
        match event:
            case {"event": "planned", "work": work, "joins": joins}:
                outside.work |= {name: Work() for name in work}
                outside.joins += joins
            case {"event": "began", "work": name} if name in outside.work:
                outside.work[name] = Work(INTERRUPTED, outside.work[name].began or moment)
            case {"event": "ended", "work": name, "outcome": outcome} if name in outside.work:
                began = outside.work[name].began or moment
                seconds = round(max(0, moment - began), 3)
                outside.work[name] = Work(outcome, began, seconds)
            case {"event": "failed", "failure": failure}:
                outside.failures.append(Failure(**failure))
            case {"event": "rescued", "hosts": hosts}:
                outside.failures = [failure for failure in outside.failures if failure.host not in hosts]

    for failure in outside.failures:
        work = outside.work.get(failure.host)
        if work and work.outcome != OK:
            work.outcome = failure.outcome
    return outside
