"""What the controller asks of a node, and what it gets back. The plan makes the tasks; a node decides nothing."""

from __future__ import annotations

import enum
import os
import traceback
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Mapping, Sequence, TypeVar

if TYPE_CHECKING:
    from typing import dataclass_transform
else:

    def dataclass_transform(**_options):  # Python has it from 3.11 on.
        return lambda cls: cls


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


def as_node_error(error: Exception) -> NodeError:
    """Turns any exception into a NodeError, since whatever goes wrong on a node has to fail the host with words."""
    if isinstance(error, NodeError):
        return error
    if isinstance(error, OSError) and str(error):
        return NodeError(str(error))
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{os.path.basename(place.filename)}, line {place.lineno}"
    return NodeError(f"{type(error).__name__} in {where}: {error}. This is a bug in slotwise.kube.")


def from_earlier_step() -> Any:
    """A task's field that is filled from an earlier result's `values`, by its name."""
    return field(default=None, metadata={"from_earlier_step": True})  # pylint: disable=invalid-field-call


def empty(kind: type) -> Any:
    return field(default_factory=kind)  # pylint: disable=invalid-field-call


@dataclass_transform(frozen_default=True)
@dataclass(frozen=True)
class Task:
    """Each subclass is a frozen dataclass, which is what the codec can carry."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)

    def with_values(self: T, values: Mapping[str, Any]) -> T:
        """Returns the task with its unset `from_earlier_step` fields filled from `values`."""
        fillable = [task_field.name for task_field in fields(self) if "from_earlier_step" in task_field.metadata]
        filled = {name: values[name] for name in fillable if name in values and getattr(self, name) is None}
        return replace(self, **filled)


class NodeTask(Task):
    """A task that runs on a host, as root."""

    def needs_lock(self) -> bool:
        return True

    def admin_rights(self) -> tuple[str, ...]:
        """What the host's admin.conf must be allowed for this task to work. The plan checks that."""
        return ()

    def run(self) -> Result | None:
        """Does the task. Returning None says that it has changed something, and has no more to report."""
        raise NotImplementedError


class Probe(Task):
    """Observes what one subject needs to know of a host, and writes nothing."""

    def observe(self) -> object:
        """The subject's facts, as a dataclass; None if the host has no such thing."""
        raise NotImplementedError
