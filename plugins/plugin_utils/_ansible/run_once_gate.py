"""Steers each host at a `run_once` task: it runs the task, waits for it, skips it, or fails with it."""

from typing import Any, NamedTuple

from ansible.module_utils.parsing.convert_bool import boolean
from ansible.playbook.handler import Handler

from .._slots.rollout import Rollout
from . import console, task_kinds
from .play_reader import PlayReader
from .run_once import RunOnce, Verdict


class NextTask(NamedTuple):
    state: Any  # The host's state in the play once the task has started.
    task: Any  # None at the host's end.


class _OnceAnswer(NamedTuple):
    """Whether a host's next task runs once for all hosts."""

    task_uuid: str
    is_once: bool


class RunOnceGate:
    def __init__(
        self, once: RunOnce, rollout: Rollout, iterator: Any, variable_manager: Any, reader: PlayReader
    ) -> None:
        self._once = once
        self._rollout = rollout
        self._iterator = iterator
        self._variable_manager = variable_manager
        self._reader = reader

        # These are by the host's name.
        self._answers: dict[str, _OnceAnswer] = {}
        self._reasons_to_fail: dict[str, str] = {}
        self._maybe_changed: set[str] = set()

    def next_task(self, host: Any) -> NextTask | None:
        """Moves the host past the tasks that others have run for it, and returns its next task without starting it.

        Returns None while the host waits for another's `run_once` task.
        """
        name = host.name
        state, task = self._peek(host)
        while task and self._is_once(host, task):
            verdict, runner = self._once.meet(name, task)
            if verdict is Verdict.WAIT:
                return None
            if verdict is Verdict.RUN:
                break
            if verdict is Verdict.FAILED and self._shares_failure(name, runner, state, task):
                break

            # Another host has run the task, so this one skips it.
            self._once.go_past(name, task)
            self._answers.pop(name, None)
            self._iterator.set_state_for_host(name, state)
            if isinstance(task, Handler):
                task.remove_host(host)
            state, task = self._peek(host)
        return NextTask(state, task)

    def start(self, host: Any, task: Any) -> str:
        """Notes that the host starts the task. Returns the reason why the host must fail instead, if there is one."""
        name = host.name
        if self._is_once(host, task):
            self._once.go_past(name, task)
        self._answers.pop(name, None)
        if task_kinds.may_change_the_host(task):
            self._maybe_changed.add(name)
        return self._reasons_to_fail.pop(name, "")

    def settle(self, name: str, upcoming: Any) -> None:
        """Closes the `run_once` tasks that the host has finished, and stops the run if one has failed."""
        for execution in self._once.settle(name, upcoming):
            self._rollout.stop(f"the run_once task {execution.task.get_name()!r} failed on {name}")
        self._once.catch_up(name, upcoming)

    def _peek(self, host: Any) -> NextTask:
        state, task = self._iterator.get_next_task_for_host(host, peek=True)
        self.settle(host.name, task)
        return NextTask(state, task)

    def _is_once(self, host: Any, task: Any) -> bool:
        cached = self._answers.get(host.name)
        if cached and cached.task_uuid == task._uuid:
            return cached.is_once

        run_once = task.run_once
        if run_once and not isinstance(run_once, bool):
            variables = self._variable_manager.get_vars(play=self._iterator._play, host=host, task=task)
            run_once = boolean(self._reader.text(run_once, variables), strict=False)
        is_meta = task_kinds.action(task) == "meta"
        is_once = not is_meta and (bool(run_once) or task_kinds.is_once_by_nature(task))
        self._answers[host.name] = _OnceAnswer(task._uuid, is_once)
        return is_once

    def _shares_failure(self, name: str, runner: str, state: Any, task: Any) -> bool:
        """Decides whether the host fails too, at a `run_once` task that has failed on the host `runner`.

        It does not if that would leave it half done, and perhaps cordoned, with nothing in the play to clean up.
        """
        why = f"the run_once task {task.get_name()!r} failed on {runner}"
        if name in self._maybe_changed and not task_kinds.is_cleaned_up_after(state):
            self._rollout.stop(why)
            console.Console().warn(f"{name} goes on to the end of its slot, though {why}.")
            return False
        self._reasons_to_fail[name] = why
        return True
