"""What the controller asks of a node, and what it gets back. The plan makes the tasks; a node decides nothing."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field, fields, replace
from typing import Any, Mapping, Sequence, TypeVar

FROM_EARLIER_STEP = {"from_earlier_step": True}
"""The metadata of a task's field that is filled from an earlier result's `values`, by its name."""
T = TypeVar("T", bound="Task")


class Recovery(enum.Enum):
    """What has to follow a failure."""

    ROLL_BACK = "roll back"
    CHECK_ROLLBACK = "check the rollback"


@dataclass(frozen=True)
class Result:
    changed: bool = True
    message: str = ""
    warnings: Sequence[str] = ()
    values: Mapping[str, Any] = field(default_factory=dict)
    """For later steps. They are never shown, so they may hold a token or a key."""
    diff: Mapping[str, str] | None = None
    error: str = ""
    recovery: Recovery | None = None


UNCHANGED = Result(changed=False)


class NodeError(Exception):
    """The message names the object, the cause and the way out."""

    def __init__(self, message: str, recovery: Recovery | None = None, **values: object) -> None:
        super().__init__(message)
        self.result = Result(changed=False, values=values, error=message, recovery=recovery)


@dataclass(frozen=True)
class Task:
    def with_values(self: T, values: Mapping[str, Any]) -> T:
        awaited = (each.name for each in fields(self) if each.metadata == FROM_EARLIER_STEP)
        return replace(
            self, **{name: values[name] for name in awaited if getattr(self, name) is None and name in values}
        )


class NodeTask(Task):
    """A task that runs on a host, as root."""

    @property
    def needs_lock(self) -> bool:
        return True

    def run(self) -> Result:
        raise NotImplementedError


class Probe:
    """Observes what one subject needs to know of a host, and writes nothing."""

    def observe(self) -> object:
        """The subject's facts, as a dataclass; None if the host has no such thing."""
        raise NotImplementedError
