"""`run_once` where each host goes through the play alone: the first to reach the task runs it, for all.

A later host gets the variables when it reaches the task, and not before: it may still need what they replace.
"""

import enum
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ansible.playbook.task_include import TaskInclude

_SETTERS = ("set_host_facts", "set_nonpersistent_facts", "set_host_variable")


class Verdict(enum.Enum):
    RUN = enum.auto()
    WAIT = enum.auto()
    DONE = enum.auto()
    FAILED = enum.auto()


class _Key(NamedTuple):
    place: str  # The task's file and line, with those of the includes around it and the items of their loops.
    passes: int  # How often the host has gone past that place before.


class _SetterCall(NamedTuple):
    """A call of the variable manager, without its host."""

    setter: str
    arguments: tuple[Any, ...]


@dataclass
class Execution:
    """The one run of a `run_once` task, in one pass of the includes around it."""

    host: str
    task: Any
    verdict: Verdict = Verdict.WAIT
    counts: dict[str, int] | None = None  # The host's part of the recap, from when the task was queued.
    variables: list[_SetterCall] = field(default_factory=list)


class RunOnce:
    def __init__(self, variable_manager: Any, stats: Any) -> None:
        self._manager = variable_manager
        self._stats = stats
        self._executions: dict[_Key, Execution] = {}
        self._open: dict[str, list[_Key]] = {}  # By host. An include may have others inside it.
        self._passes: Counter[tuple[str, str]] = Counter()
        self._met: set[tuple[str, str]] = set()
        self._behind: dict[str, set[str]] = {}  # The play's own tasks that each host has come to.

    def meet(self, host: str, task: Any) -> tuple[Verdict, str]:
        """Returns what the host is to do at the task, and the name of the host that runs it."""
        key = self._key(host, task)
        if key not in self._executions:
            self._executions[key] = Execution(host, task)
            self._open.setdefault(host, []).append(key)
        execution = self._executions[key]
        if key in self._open.get(host, ()):
            return Verdict.RUN, execution.host
        return execution.verdict, execution.host

    def go_past(self, host: str, task: Any) -> None:
        """Notes that the host starts the task. If another host ran the task, this one gets its variables."""
        key = self._key(host, task)
        self._passes[host, key.place] += 1
        self._met.add((host, task.get_path()))
        if key in self._open.get(host, ()):
            self._executions[key].counts = self._stats.summarize(host)
        else:
            self._give(host, self._executions[key])

    def settle(self, host: str, upcoming: Any) -> list[Execution]:
        """Closes the executions that the host has finished, and returns those that failed without a rescue.

        Call it between two tasks of the host. `upcoming` is its next task, or None at its end.
        """
        open_includes = {include._uuid for include in _includes(upcoming)}
        failed = []
        for key in list(self._open.get(host, ())):
            execution = self._executions[key]
            counts_now = self._stats.summarize(host)
            is_unfinished = execution.counts is None or execution.task._uuid in open_includes
            if upcoming and is_unfinished:
                continue

            self._open[host].remove(key)
            counts_before = execution.counts or counts_now
            grown = {name for name, count in counts_before.items() if counts_now[name] > count}
            was_rescued = "rescued" in grown
            if grown & {"failures", "unreachable"} or (was_rescued and "ok" not in grown):
                execution.verdict = Verdict.FAILED
                if not was_rescued:
                    failed.append(execution)
            elif "ok" in grown:
                execution.verdict = Verdict.DONE
            else:
                # Its `when` was false here. It may be true for the next host.
                del self._executions[key]
        return failed

    def catch_up(self, host: str, upcoming: Any) -> None:
        """Gives the host the variables of `run_once` tasks in the includes that it has gone by without entering."""
        behind = self._behind.setdefault(host, set())
        current = _outermost(upcoming) if upcoming else None
        for execution in self._executions.values():
            meeting = (host, execution.task.get_path())
            outermost = _outermost(execution.task)
            has_gone_by = outermost in behind and outermost != current
            if execution.verdict is Verdict.DONE and has_gone_by and meeting not in self._met:
                self._met.add(meeting)
                self._give(host, execution)
        if current:
            behind.add(current)

    def recipient(self, host: str, task: Any) -> str:
        """Returns the host name under which Ansible is to store the task's variables."""
        for key in self._open.get(host, ()):
            execution = self._executions[key]
            if execution.task._uuid == task._uuid:
                return _Recipient.of(execution)
        return host

    def recorder(self) -> Any:
        """Returns a stand-in for the variable manager while results are taken in."""
        return _Recorder(self._manager)

    def _key(self, host: str, task: Any) -> _Key:
        """Each host loads an include for itself, so a task is known by its place and by the items of their loops."""
        around = [(include.get_path(), include.vars) for include in _includes(task)]
        place = json.dumps([task.get_path(), around], default=repr, skipkeys=True)
        return _Key(place, self._passes[host, place])

    def _give(self, host: str, execution: Execution) -> None:
        for setter, arguments in execution.variables:
            getattr(self._manager, setter)(host, *_copies(arguments))


class _Recipient(str):
    """A host's name that tells `_Recorder` which execution the variables belong to."""

    execution: Execution

    @classmethod
    def of(cls, execution: Execution) -> "_Recipient":
        name = cls(execution.host)
        name.execution = execution
        return name


class _Recorder:
    """Wraps the variable manager, and records the variables that a `run_once` task sets.

    Which variables a result sets differs between releases of Ansible, but the methods that set them do not.
    """

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._manager, name)

        def record(host: str, *arguments: Any) -> None:
            if isinstance(host, _Recipient):
                host.execution.variables.append(_SetterCall(name, _copies(arguments)))
                host = host.execution.host
            method(host, *arguments)

        return record if name in _SETTERS else method


def _copies(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Copies a setter's mapping, since Ansible keeps the first one that it is given for a host, and adds to it."""
    if len(arguments) == 1:
        return (dict(arguments[0]),)
    return arguments


def _includes(task: Any) -> Iterator[Any]:
    """Yields the dynamic includes around the task, from the inside out."""
    while task := getattr(task, "_parent", None):
        if isinstance(task, TaskInclude) and not task.statically_loaded:
            yield task


def _outermost(task: Any) -> str:
    """Returns the UUID of the outermost dynamic include around the task, or the task's own if there is none."""
    includes = list(_includes(task))
    outermost = includes[-1] if includes else task
    return str(outermost._uuid)
