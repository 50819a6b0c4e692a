"""Slots under the stock host_pinned strategy.

A worker lives for one task, and an unreachable host runs no `always`, so neither can be trusted to renew or release.
That falls to the `slots` callback, which lives in the controller and sees every result. It owns the rollout; the
acquire action only asks it for a slot, through pipes that the action's worker has inherited.
"""

from __future__ import annotations

import atexit
import multiprocessing
import os
import threading
from multiprocessing.connection import Connection, Pipe
from typing import Any, ClassVar, NamedTuple, NoReturn

from ansible import context

from .._common import Problems, SlotwiseError
from .._slots.model import Outcome, now
from .._slots.rollout import Rollout
from .._slots.settings import STEP
from . import announcing, console, internals, task_kinds
from .console import RUN
from .interrupts import Interrupts
from .known_secrets import redacted
from .play_reader import PlayReader

FAILED = 2  # Ansible's exit status for a failed host.
_POLL_SECONDS = 0.2
_PINNED = ("host_pinned", "ansible.builtin.host_pinned", "ansible.legacy.host_pinned")


class _AnswerPipe(NamedTuple):
    """Carries the controller's answer to a worker: a refusal, or the empty text once the host has a slot."""

    reader: Connection[Any, Any]
    writer: Connection[Any, Any]


class HostPinnedSlots:
    """Hands out the slots of one batch of one play."""

    current: ClassVar[HostPinnedSlots | None] = None

    def __init__(self, play: Any, task: Any) -> None:
        HostPinnedSlots.current = self
        self._play = play
        self._controller_pid = os.getpid()
        self._refusal = f"The rollout stopped: {RUN.stopped}." if RUN.stopped else ""
        self._rollout: Rollout | None = None
        self._answers: dict[str, _AnswerPipe] = {}
        self._asked: set[str] = set()
        self._in_task: set[str] = set()
        self._open = True
        if not self._refusal:
            try:
                self._start(task)
            except SlotwiseError as error:
                self._refusal = str(error)
                RUN.stopped = "an earlier play could not start"

    def ask(self, host: str) -> None:
        """Returns once the host has a slot. It runs in the worker."""
        if self._refusal:
            raise SlotwiseError(self._refusal)
        if self._rollout and host in self._rollout.active:
            return

        answer = self._answers[host].reader
        self._requests.send_bytes(host.encode())
        while not answer.poll(1):
            if os.getppid() != self._controller_pid:
                raise SlotwiseError("The controller has gone.")
        if refusal := answer.recv_bytes().decode():
            raise SlotwiseError(refusal)

    def before_task(self, host: str, task: Any, acquires: bool) -> None:
        """Holds a task back until its slot is certain. It runs in the controller, just before the worker is forked."""
        rollout = self._rollout
        if not rollout:
            return

        with rollout.lock:
            self._in_task.add(host)
            if acquires:
                self._answers[host] = _AnswerPipe(*Pipe(duplex=False))
            if host not in rollout.active:
                return
            rollout.step(host, self._step(host, task))

        while True:
            with rollout.lock:
                if rollout.may_proceed(host):
                    return
                if lost := rollout.active[host].lost:
                    rollout.stop(f"{host} has lost its slot: {lost}")
                    rollout.release(host, Outcome.LOST)
                    break
                rollout.note_overdue(host)
            self._pump_thread.join(_POLL_SECONDS)
        self.abort()

    def task_ended(self, host: str) -> None:
        if self._rollout:
            with self._rollout.lock:
                self._in_task.discard(host)
                for end in self._answers.pop(host, ()):
                    end.close()

    def failed(self, host: str, task: Any) -> None:
        rollout = self._rollout
        # A failure that is rescued has been taken off this list again by now.
        if not rollout or host not in self._play._removed_hosts:
            return
        with rollout.lock:
            if host in rollout.active:
                if task.any_errors_fatal is True:
                    rollout.stop(f"{host} failed, and any_errors_fatal is set")
                rollout.fail(host)

    def release(self, host: str, outcome: Outcome = Outcome.OK) -> None:
        rollout = self._rollout
        if not rollout:
            return
        with rollout.lock:
            if state := rollout.active.get(host):
                if state.failed and outcome is Outcome.OK:
                    outcome = Outcome.FAILED
                rollout.release(host, outcome)

    def abort(self) -> NoReturn:
        """Ends the run. A callback cannot fail one host, so nothing less keeps the host's next task from starting."""
        if rollout := self._rollout:
            with rollout.lock:
                rollout.stop("a host was about to go on without a slot")
            rollout.wake()
            deadline = now() + rollout.spec.config.wait_timeout
            for worker in multiprocessing.active_children():
                worker.join(max(0.0, deadline - now()))
        self.close(workers_gone=not multiprocessing.active_children(), finished=False)
        raise SystemExit(FAILED)

    def close(self, workers_gone: bool = True, finished: bool = True) -> None:
        """If the play has `finished`, hosts that never came to a release are released here."""
        HostPinnedSlots.current = None
        rollout = self._rollout
        if not rollout:
            return

        self._rollout = None
        self._open = False
        atexit.unregister(self.close)
        rollout.wake()
        self._pump_thread.join()
        self._interrupts.restore()

        if finished:
            for host, state in list(rollout.active.items()):
                rollout.release(host, Outcome.FAILED if state.failed else Outcome.OK)
        console.end(rollout, self._later, workers_gone)

    def _start(self, task: Any) -> None:
        play = self._play
        internals.require(play=play, variable_manager=play.get_variable_manager())
        self._reader = PlayReader(play, play.get_variable_manager(), task)
        batch = self._reader.batch()
        self._later = RUN.later(play._uuid, self._reader.selected(), (host.name for host in batch))

        problems = Problems(task_kinds.refused_under_host_pinned([*play.compile(), *play.handlers]))
        if play.strategy not in _PINNED:
            problems.add(
                f"slotwise.kube.acquire cannot work under the {play.strategy} strategy, where hosts that wait hold up "
                "those that have a slot. Set strategy: host_pinned."
            )

        hosts = [host for host in batch if host.name not in play._removed_hosts]
        announcing.introduce_play(play, self._reader.lookup_of(hosts[0]))
        rollout = console.begin(self._reader, play, hosts, context.CLIARGS["forks"], problems)
        rollout.start(internals.results_pipe())
        self._rollout = rollout
        announcing.ANNOUNCER.start()
        self._interrupts = Interrupts(rollout.interrupt, detach_workers=not internals.workers_detach())

        requests, self._requests = Pipe(duplex=False)
        self._pump_thread = threading.Thread(target=self._pump, args=(rollout,), daemon=True)
        self._pump_thread.start()
        threading.Thread(target=self._take_requests, args=(rollout, requests), daemon=True).start()
        atexit.register(self.close, workers_gone=False, finished=False)

    def _take_requests(self, rollout: Rollout, requests: Connection[Any, Any]) -> None:
        while self._open:
            if requests.poll(1):
                host = requests.recv_bytes().decode()
                with rollout.lock:
                    self._asked.add(host)
                    rollout.offer([host])
                rollout.wake()

    def _pump(self, rollout: Rollout) -> None:
        while self._open:
            rollout.pump(_POLL_SECONDS)
            with rollout.lock:
                self._answer_requests(rollout)
                self._release_ended(rollout)

    def _answer_requests(self, rollout: Rollout) -> None:
        for host in list(self._asked):
            verdict = self._verdict(rollout, host)
            if verdict is None:
                continue
            self._asked.remove(host)
            if host in self._answers:
                self._answers[host].writer.send_bytes(verdict.encode())

    def _release_ended(self, rollout: Rollout) -> None:
        """Frees the slots of hosts that came to `meta: end_host`.

        No callback reports that task: the host is removed from the play between tasks, without a failure.
        """
        for host, state in list(rollout.active.items()):
            if host not in self._in_task and not state.failed and host in self._play._removed_hosts:
                self.release(host)

    def _verdict(self, rollout: Rollout, host: str) -> str | None:
        """Returns why the host is refused, the empty text if it has a slot, or None if it must go on waiting."""
        if host in rollout.active:
            return ""
        if host not in rollout.candidates:
            return f"{host} had failed when the play's first host asked for a slot. Give it a play of its own."
        if host in rollout.set_aside:
            return f"{host} is left out: {rollout.set_aside[host]}."
        if RUN.stopped:
            return f"{host} was not reached. The rollout stopped: {RUN.stopped}."
        return None

    def _step(self, host: str, task: Any) -> str:
        step = (task.get_vars() | task.get_include_params()).get(STEP)
        if step is None:
            return ""
        manager = self._play.get_variable_manager()
        variables = manager.get_vars(play=self._play, host=manager._inventory.get_host(host), task=task)
        return redacted(self._reader.text(step, variables))
