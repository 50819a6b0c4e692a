"""One batch of one play, in the controller: the hosts in progress, the results so far, and what the operator is told.

The strategy and the acquire and release actions both drive this class, and it drives the slot daemon.
"""

import os
import queue
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from .._common import SlotwiseError, names, span
from .daemon.client import DaemonClient
from .deadlines import LOST, NO_SLOT, SlotDeadlines
from .journal import Durations, Journal
from .model import Outcome, now
from .play_spec import PlaySpec
from .progress import Progress
from .scheduler import PlayResults

_MOST_RESTARTS = 3
_LONGEST_SILENCE = 120.0  # A daemon that has said nothing for this long, while hosts run, is replaced.
_SHUTDOWN_SECONDS = 90.0
_LONG_WAIT = 600.0
_INTERRUPTED = "interrupted"


class Output(Protocol):
    def say(self, line: str) -> None: ...

    def admitted(self, line: str) -> None: ...

    def waiting(self, line: str, kind: str, standstill: bool) -> None: ...

    def warn(self, line: str) -> None: ...

    def waited_long(self, line: str) -> None: ...


@dataclass
class PlaybookState:
    """What one ansible-playbook process carries from play to play."""

    started: float = field(default_factory=time.time)
    results_by_play: dict[str, PlayResults] = field(default_factory=dict)
    stopped: str = ""
    under_strategy: bool = False
    """Whether the current play uses rolling_slots, which leaves acquire and release nothing to do."""
    _batched: dict[str, set[str]] = field(default_factory=dict)

    def later(self, play: str, selected: Iterable[str], batch: Iterable[str]) -> list[str]:
        """Note `batch` as begun, and return the `selected` hosts of the play that are in no batch so far."""
        batched = self._batched.setdefault(play, set())
        batched.update(batch)
        return [host for host in selected if host not in batched]


@dataclass
class ActiveHost:
    since: float
    lost: str = ""  # Why the host has lost its slot, if it has.
    failed: bool = False
    step: str = ""
    soak_seconds: float = 0.0
    owes_soak: bool = False  # Whether its soak, or its gates after the uncordon, did not pass in an earlier run.


class Rollout:
    def __init__(
        self, spec: PlaySpec, run: PlaybookState, results: PlayResults, forks: int, journal: Journal, output: Output
    ) -> None:
        self.spec = spec
        self.run = run
        self.results = results
        self.journal = journal
        self._forks = forks
        self._output = output

        self.candidates = {candidate.host: candidate for candidate in spec.candidates}
        self.active: dict[str, ActiveHost] = {}
        self.waiting: dict[str, None] = {}  # An ordered set, as is `_unstarted`.
        self.set_aside: dict[str, str] = {}  # By host, why it will not be admitted.
        self._unstarted = dict.fromkeys(self.candidates)
        self._deadlines = SlotDeadlines(self.candidates, spec.config.wait_timeout)
        self._progress = Progress(spec.candidates, spec.config.limits, forks, now())
        self._durations: dict[str, float] = {}
        self._owed_soaks: dict[str, int] = {}  # By node, the seconds.
        self._busy_at = now()  # When a host was last in progress.

        self.lock = threading.RLock()
        self._inbox: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._resources = ExitStack()
        self._restarts = 0
        self._heard_at = now()
        self._closing = False
        self._daemon_gone = False
        self._ended = False

    def start(self, results_pipe: int | None = None) -> None:
        """Start the daemon. Call this before any worker is forked, for workers inherit the lifeline and deadlines."""
        SlotDeadlines.current = self._deadlines
        spec = self.spec
        self._results_pipe = results_pipe
        self._inherited_fds: list[int] = []
        if spec.store != "lease":
            presence = self._resources.enter_context(spec.local_store.attend(spec.config.holder))
            self._inherited_fds.append(presence.fileno())

        self._lifeline, write_end = os.pipe()
        self._resources.callback(os.close, self._lifeline)
        self._resources.callback(os.close, write_end)
        self._spawn()

        self.journal.write(
            "play",
            hosts=list(self.candidates),
            window=spec.config.limits.window,
            limits=dict(spec.config.limits.groups),
            store=spec.store,
            holder=spec.config.holder,
        )

    def offer(self, hosts: Iterable[str]) -> None:
        offered = [host for host in hosts if host in self.candidates and host not in self.set_aside]
        self.waiting.update(dict.fromkeys(offered))
        self._daemon.send("offer", offered)

    def wake(self) -> None:
        """End a `pump` early. Safe from any thread."""
        self._inbox.put({"event": "wake"})

    def interrupt(self, signal_name: str) -> None:
        """Have the next `pump` stop the run. This is safe to call in a signal handler."""
        self._inbox.put({"event": "interrupted", "why": f"{signal_name} received (a second one stops at once)"})

    def was_interrupted(self) -> bool:
        """A worker can ask this too, though its copy of the rollout is from before the signal."""
        return (self.spec.run_dir / _INTERRUPTED).exists()

    def pump(self, timeout: float = 0.0) -> None:
        """Handle the daemon's events, waiting up to `timeout` for the first. Kill a daemon that has gone silent."""
        with suppress(queue.Empty):
            event = self._inbox.get(timeout=timeout)
            while True:
                with self.lock:
                    self._handle(event)
                event = self._inbox.get_nowait()

        allowed_silence = _LONGEST_SILENCE if self.active else max(_LONGEST_SILENCE, self.spec.config.wait_timeout)
        if now() - self._heard_at > allowed_silence:
            self._heard_at = now()
            self._daemon.kill()

    def may_proceed(self, host: str) -> bool:
        """Whether a task may start on this host now. If not, its slot is either lost or waits for a renewal."""
        if self.active[host].lost:
            return False
        until = self._deadlines.get(host)
        overdue = now() - until
        if overdue > self.spec.config.wait_timeout and self._heard_at > until:
            self._lose(host, f"its Lease could not be renewed for {span(overdue)} (rolling_slots_wait_timeout)")
        return overdue < 0

    def soaks_or_has_gates(self, host: str) -> bool:
        active = self.active[host]
        is_asked_for = active.soak_seconds > 0 or active.owes_soak or host in self.spec.gated
        return is_asked_for and not self.spec.check_mode

    def counts(self) -> str:
        return self._progress.counts(now())

    def note_overdue(self, host: str) -> None:
        if line := self._progress.overdue(host, now()):
            self._output.say(line)

    def step(self, host: str, step: str) -> None:
        if step and step != self.active[host].step:
            self.active[host].step = step
            self._daemon.send("step", host, step)
            self.journal.write("step", host=host, step=step)

    def fail(self, host: str) -> None:
        """Count the host as failed. Call this as soon as that is known, though `always` tasks may still run."""
        if not self.active[host].failed:
            self.active[host].failed = True
            if why := self.results.fail(host, self.candidates[host].trials):
                self.stop(why)
            elif self.active[host].owes_soak:
                self.stop(f"{host} failed, and its soak has not passed")

    def release(self, host: str, outcome: Outcome, *, proves: bool = True) -> None:
        """`proves` is False for a canary that has not soaked. The next host is then the canary."""
        self._busy_at = now()
        if outcome is not Outcome.OK:
            self.fail(host)
        elif proves:
            self.results.succeeded += 1
            self._durations[host] = now() - self.active[host].since
            newly_proven = self.candidates[host].trials - self.results.proven
            if newly_proven:
                self.results.proven |= newly_proven
                self._daemon.send("prove", newly_proven)

        del self.active[host]
        self._deadlines.set(host, NO_SLOT)
        self._daemon.send("release", host, str(outcome))
        if self.results.succeeded <= self.results.canary:
            self._daemon.send("allow", *self.results.room(self._forks))

        self.journal.write("released", host=host, outcome=outcome)
        self._output.say(self._progress.released(host, outcome, now()))

    def stop(self, why: str) -> None:
        """Admit nobody new, in this play or a later one. Running hosts finish."""
        if self.run.stopped:
            return
        why = why.rstrip(".")
        self.run.stopped = why
        self._progress.stopping = True
        self._daemon.send("stop")
        self.journal.write("stopped", why=why)
        if self.active:
            self._output.say(f"Stopping: {why}. No new host starts; those that run will finish.")

    def end(self, why: str) -> None:
        """Admit nobody new, because the play itself wants no more hosts. That is no failure, and later plays run."""
        if self._ended:
            return
        self._ended = True
        self._progress.stopping = True
        self._daemon.send("stop")
        if self.waiting:
            self._output.say(f"{why}, so these do not start: {names(list(self.waiting), 20)}.")
        self.waiting.clear()
        self.set_aside.clear()

    def finish(self, later: Iterable[str] = (), workers_gone: bool = True) -> list[str]:
        """Let go of the daemon, and return the hosts that were not reached.

        `later` are the hosts of batches to come. They count as not reached if the run stops.
        """
        self._closing = True
        for host in self.active:
            self.journal.write("released", host=host, outcome=Outcome.INTERRUPTED)
        if workers_gone:
            self._daemon.send("close")
        self._resources.close()

        deadline = now() + _SHUTDOWN_SECONDS
        while workers_gone and not self._daemon_gone and now() < deadline:
            self.pump(1.0)
        if self.spec.store != "lease":
            with suppress(SlotwiseError):
                if workers_gone and self._daemon_gone:
                    self.spec.local_store.leave(self.spec.config.holder)
                # Listing the claims removes the files of runs that have gone.
                self.spec.local_store.claims()
        self._remember_durations()

        not_reached = [*self._unstarted, *later] if self.run.stopped else [*self.set_aside, *self.waiting]
        self.journal.write("end", not_reached=not_reached)
        return not_reached

    def _remember_durations(self) -> None:
        if not self.spec.settings.longest_first or not self._durations or self.spec.check_mode:
            return
        obstacle = Durations(self.spec.state_dir, self.spec.config.play).remember(self._durations)
        if obstacle:
            self._output.warn(f"This run's durations are not remembered: {obstacle}.")

    def _spawn(self) -> None:
        to_admit = [self.candidates[host] for host in self._unstarted | self.waiting if host not in self.set_aside]
        to_adopt = [self.candidates[host] for host in self.active] if self._restarts else None
        spec = replace(self.spec, candidates=to_admit, running=to_adopt)
        self._daemon = DaemonClient(spec, self._hear, self._lifeline, self._results_pipe, self._inherited_fds)
        self._daemon.send("prove", self.results.proven)
        self._daemon.send("allow", *self.results.room(self._forks))

    def _hear(self, event: dict[str, Any]) -> None:
        self._heard_at = now()
        self._inbox.put(event)

    def _handle(self, event: dict[str, Any]) -> None:
        match event:
            case {"event": "matched", "spec": spec}:
                # A daemon that replaces this one must use the same Leases, whatever the Nodes are by then.
                self.spec = spec
                self.candidates.update((candidate.host, candidate) for candidate in spec.candidates)
            case {"event": "owed_soaks", "seconds": seconds}:
                self._owed_soaks = seconds
            case {"event": "admitted", "host": host, "until": until}:
                self._admitted(host, until)
            case {"event": "renewed", "host": host, "until": until} if host in self.active:
                self._deadlines.set(host, LOST if self.active[host].lost else until)
            case {"event": "lost", "host": host, "why": why} if host in self.active:
                self._lose(host, why)
            case {"event": "set_aside", "host": host, "why": why}:
                self._leave_out(host, why)
            case {"event": "stopped", "why": why}:
                self.stop(why)
            case {"event": "interrupted", "why": why}:
                with suppress(OSError):
                    (self.spec.run_dir / _INTERRUPTED).touch()
                self.stop(why)
            case {"event": "exited", "status": status}:
                self._daemon_exited(status)
            case _:
                self._tell_operator(event)

    def _tell_operator(self, event: dict[str, Any]) -> None:
        """Handle the events that change no host's state."""
        match event:
            case {"event": "waiting", "reasons": reasons, "patience": patience} if not self._progress.stopping:
                for reason in reasons:
                    self._report_wait(reason, patience)
            case {"event": "surging", "pods": pods, "seconds": seconds}:
                self._output.say(self._progress.surging(pods, seconds, now()))
            case {"event": "note", "text": text}:
                self._output.say(text)
            case {"event": "warning", "text": text}:
                self._output.warn(text)

    def _report_wait(self, reason: dict[str, Any], patience: float | None) -> None:
        if reason["changed"]:
            self.journal.write("waiting", hosts=reason["changed"], kind=reason["kind"], why=reason["why"])
        for line in self._progress.waiting([reason], patience, now()):
            self._output.waiting(line, reason["kind"], patience is not None)

        waited = now() - self._busy_at
        if not self.active and waited >= min(_LONG_WAIT, self.spec.config.wait_timeout / 2):
            detail = f" ({reason['detail']})" if reason["detail"] else ""
            self._output.waited_long(f"{span(waited)}: {reason['why']}{detail}")

    def _leave_out(self, host: str, why: str) -> None:
        self.set_aside[host] = why
        self.waiting.pop(host, None)
        self._progress.set_aside()
        self.journal.write("waiting", hosts=[host], kind="budget", why=why)
        self._output.warn(f"{host} is left out: {why}")

    def _admitted(self, host: str, until: float) -> None:
        if self.run.stopped or self._closing or self._ended:
            self._daemon.send("release", host, str(Outcome.INTERRUPTED))
            return
        self.waiting.pop(host, None)
        self._unstarted.pop(host, None)
        self.active[host] = self._new_active(host)
        self._deadlines.set(host, until)
        self.journal.write("admitted", host=host, node=self.candidates[host].node)
        self._output.admitted(self._progress.admitted(host, now()))

    def _new_active(self, host: str) -> ActiveHost:
        candidate = self.candidates[host]
        soak = self.spec.settings.canary_soak
        if candidate.node in self._owed_soaks:
            return ActiveHost(now(), soak_seconds=soak or self._owed_soaks[candidate.node], owes_soak=True)
        return ActiveHost(now(), soak_seconds=soak if self.results.goes_first(candidate.trials) else 0.0)

    def _lose(self, host: str, why: str) -> None:
        self.active[host].lost = why
        self._deadlines.set(host, LOST)

    def _daemon_exited(self, status: int) -> None:
        self._restarts += 1
        if status and not self._closing and self._restarts <= _MOST_RESTARTS:
            self._output.warn(f"The process that renews the slots ended with status {status}. Starting another.")
            self._spawn()
            if not self.run.stopped:
                self._daemon.send("offer", list(self.waiting))
            return

        self._daemon_gone = True
        if not self._closing:
            self.stop("the process that renews the slots keeps ending")
            for host in self.active:
                self._lose(host, "nothing renews its Lease any more")
