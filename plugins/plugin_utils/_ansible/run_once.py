"""`run_once` where each host goes through the play alone: the first to reach the task runs it, for all.

A later host gets the variables when it reaches the task, and not before: it may still need what they replace.
"""

import enum
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ansible.playbook.task_include import TaskInclude

_SETTERS = ("set_host_facts", "set_nonpersistent_facts", "set_host_variable")


class Verdict(enum.Enum):
    RUN = enum.auto()
    WAIT = enum.auto()
    DONE = enum.auto()
    FAILED = enum.auto()


@dataclass
class Execution:
    """Of one task, in one pass of the includes around it."""

    host: str
    task: Any
    verdict: Verdict = Verdict.WAIT
    counts: dict[str, int] | None = None  # The host's part of the recap, from when the task was queued.
    variables: list[tuple[str, tuple[Any, ...]]] = field(default_factory=list)  # As calls of the variable manager.


class RunOnce:
    def __init__(self, variable_manager: Any, stats: Any) -> None:
        self._manager, self._stats = variable_manager, stats
        self._executions: dict[tuple[str, int], Execution] = {}
        self._open: dict[str, list[tuple[str, int]]] = {}  # By host. An include may have others inside it.
        self._passes: Counter[tuple[str, str]] = Counter()
        self._met: set[tuple[str, str]] = set()
        self._behind: dict[str, dict[str, None]] = {}  # The play's own tasks that each host has come to.

    def meet(self, host: str, task: Any) -> tuple[Verdict, str]:
        """What the host is to do at that task, and whose it is."""
        key = self._key(host, task)
        if key not in self._executions:
            self._executions[key] = Execution(host, task)
            self._open.setdefault(host, []).append(key)
        execution = self._executions[key]
        return Verdict.RUN if key in self._open.get(host, ()) else execution.verdict, execution.host

    def go_past(self, host: str, task: Any) -> None:
        """The host starts the task, or else gets what it left."""
        key = self._key(host, task)
        self._passes[host, key[0]] += 1
        self._met.add((host, task.get_path()))
        if key in self._open.get(host, ()):
            self._executions[key].counts = self._stats.summarize(host)
        else:
            self._give(host, self._executions[key])

    def settle(self, host: str, upcoming: Any) -> list[Execution]:
        """Between two tasks of the host; `upcoming` is None at its end. Returns those that it has failed."""
        inside, failed = {include._uuid for include in _includes(upcoming)}, []
        for key in list(self._open.get(host, ())):
            execution, now = self._executions[key], self._stats.summarize(host)
            if upcoming and (execution.counts is None or execution.task._uuid in inside):
                continue
            self._open[host].remove(key)
            more = {name for name, count in (execution.counts or now).items() if now[name] > count}
            if more & {"failures", "unreachable"} or ("rescued" in more and "ok" not in more):
                execution.verdict = Verdict.FAILED
                failed += [execution] if "rescued" not in more else []
            elif "ok" in more:
                execution.verdict = Verdict.DONE
            else:
                # Its `when` was false here. It may be true for the next host.
                del self._executions[key]
        return failed

    def catch_up(self, host: str, upcoming: Any) -> None:
        """A host that has gone by an include without entering it gets the variables all the same."""
        behind = self._behind.setdefault(host, {})
        current = _outermost(upcoming) if upcoming else None
        for execution in self._executions.values():
            place, top = (host, execution.task.get_path()), _outermost(execution.task)
            if execution.verdict is Verdict.DONE and place not in self._met and top in behind and top != current:
                self._met.add(place)
                self._give(host, execution)
        if current:
            behind[current] = None

    def recipient(self, host: str, task: Any) -> str:
        """The name under which Ansible is to store that task's variables."""
        executions = (self._executions[key] for key in self._open.get(host, ()))
        found = next((execution for execution in executions if execution.task._uuid == task._uuid), None)
        return _Recipient.of(found) if found else host

    def recorder(self) -> Any:
        """To stand in for the variable manager while results are taken in."""
        return _Recorder(self._manager)

    def _key(self, host: str, task: Any) -> tuple[str, int]:
        """Each host loads an include for itself, so a task is known by its place and by the items of their loops."""
        around = [(include.get_path(), include.vars) for include in _includes(task)]
        place = json.dumps([task.get_path(), around], default=repr, skipkeys=True)
        return place, self._passes[host, place]

    def _give(self, host: str, execution: Execution) -> None:
        for setter, arguments in execution.variables:
            getattr(self._manager, setter)(host, *_copies(arguments))


class _Recipient(str):
    execution: Execution

    @classmethod
    def of(cls, execution: Execution) -> "_Recipient":
        name = cls(execution.host)
        name.execution = execution
        return name


class _Recorder:
    """What a result sets differs between releases of Ansible, and how it sets it does not."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._manager, name)

        def record(host: str, *arguments: Any) -> None:
            if isinstance(host, _Recipient):
                host.execution.variables.append((name, _copies(arguments)))
                host = host.execution.host
            method(host, *arguments)

        return record if name in _SETTERS else method


def _copies(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Ansible keeps the first mapping that it is given for a host, and adds to it."""
    return (dict(arguments[0]),) if len(arguments) == 1 else arguments


def _includes(task: Any) -> Iterator[Any]:
    """The dynamic ones around it, from the inside out."""
    while task := getattr(task, "_parent", None):
        if isinstance(task, TaskInclude) and not task.statically_loaded:
            yield task


def _outermost(task: Any) -> str:
    return str([task, *_includes(task)][-1]._uuid)
