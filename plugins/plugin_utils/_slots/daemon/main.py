"""The slot daemon: the process that runs admission for one play.

It is a process of its own so that a stalled or killed controller neither misses a renewal nor frees a slot whose task
still runs. Every worker inherits the write end of the lifeline, so that pipe ends only when the last of them has gone.
"""

import os
import queue
import random
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from ..._common import SlotwiseError
from ..._common.collector import never_collected
from ..admission import Admission
from ..checks.local import LocalChecks
from ..held_claims import Emit
from ..model import Candidate, now
from ..play_spec import PlaySpec
from ..scheduler import longest_first
from ..stores.store import Store
from .client import Channel

HEARTBEAT = 5.0
RELEASE_PATIENCE = 30.0  # How long to keep trying to release, at the end, when the API server is away.

Inbox = queue.SimpleQueue[Sequence[Any]]  # Commands: a name, and then its arguments.
Outbox = queue.SimpleQueue[dict[str, Any] | None]  # Events, and None after the last.


class SlotDaemon:
    def __init__(self, spec: PlaySpec, emit: Emit) -> None:
        self._spec = spec
        self._tell_controller = emit
        with never_collected():
            store, self._checks = _store_and_checks(spec, emit)
        self._admission = Admission(spec.config, store, self._checks, now, self._on_admission_event, random.Random())
        if spec.running is not None:
            self._admission.adopt(spec.running)
            self._admission.tick()

        self._candidates: Sequence[Candidate] = ()
        self._attempt(self._prepare)

    def _attempt(self, preparation: Callable[[], None]) -> None:
        try:
            preparation()
        except SlotwiseError as error:
            self._admission.give_up(str(error))

    def _prepare(self) -> None:
        self._checks.prepare()
        self._admission.set_groups(self._checks.spec.config.groups_of)
        self._candidates = self._in_order()

    def _prepare_further(self) -> None:
        if now() >= self._checks.prepare_further_at and self._checks.prepare_further():
            self._candidates = self._in_order()
            self._admission.reorder(self._candidates)

    def _in_order(self) -> Sequence[Candidate]:
        """Return the hosts that can have a turn, in the order of their turns."""
        candidates = self._checks.candidates()
        chains: Mapping[str, float] = {}
        if self._spec.settings.longest_first:
            chains = self._checks.chains(candidates)
            candidates = longest_first(candidates, self._spec.config.limits, chains)
        return self._checks.in_order(candidates, chains)

    def run(self, inbox: Inbox, controller_alive: Callable[[], bool]) -> None:
        """Obey commands, admit hosts and renew their slots, until the command `close`."""
        handlers: dict[str, Callable[..., None]] = {
            "offer": self._offer,
            "allow": self._admission.allow,
            "prove": self._admission.prove,
            "step": self._admission.step,
            "release": self._release,
            "stop": self._admission.stop,
        }
        pause = 0.0
        heartbeat_at = now()
        while True:
            with suppress(queue.Empty):
                name, *arguments = inbox.get(timeout=min(pause, 1.0))
                while name != "close":
                    handlers[name](*arguments)
                    name, *arguments = inbox.get_nowait()
                return

            if not controller_alive():
                self._admission.stop()
            pause = self._admission.tick()
            if not self._admission.has_stopped:
                self._attempt(self._prepare_further)
                pause = min(pause, max(0.0, self._checks.prepare_further_at - now()))
            if now() >= heartbeat_at:
                heartbeat_at = now() + HEARTBEAT
                self._tell_controller({"event": "heartbeat"})

    def close(self) -> None:
        self._admission.close()
        deadline = now() + min(RELEASE_PATIENCE, self._spec.config.lease_seconds)
        pause = 0.0
        while not self._admission.settled:
            if now() >= deadline:
                self._tell_controller(
                    {"event": "warning", "text": "Some slots could not be released. They will expire."}
                )
                break
            time.sleep(min(pause, 1.0))
            pause = self._admission.tick()
        self._checks.close()

    def _offer(self, hosts: list[str]) -> None:
        offered = set(hosts)
        self._admission.offer(candidate for candidate in self._candidates if candidate.host in offered)

    def _release(self, host: str, outcome: str) -> None:
        self._admission.release(host)
        self._checks.released(host, outcome)

    def _on_admission_event(self, event: dict[str, Any]) -> None:
        self._tell_controller(event)
        if event["event"] == "admitted":
            self._checks.admitted(event["host"])


def _store_and_checks(spec: PlaySpec, emit: Emit) -> tuple[Store, LocalChecks]:
    if spec.store == "lease":
        # Imported here, so that a play with no cluster starts sooner.
        from ..._kube import logins
        from ..checks.cluster import ClusterChecks

        logins.speak_through(lambda line: emit({"event": "note", "text": line}))
        cluster = ClusterChecks(spec, emit)
        return cluster.store, cluster
    return spec.local_store, LocalChecks(spec)


def _start_thread(target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


def _receive_commands(channel: Channel, inbox: Inbox) -> None:
    with suppress(EOFError, OSError):
        while True:
            inbox.put(channel.recv())


def _send_events(channel: Channel, outbox: Outbox) -> None:
    # In a thread, because a stopped controller reads nothing and must not hold up a renewal.
    with suppress(OSError):
        while event := outbox.get():
            channel.send(event)


def _close_after_last_worker(lifeline: int, inbox: Inbox) -> None:
    os.read(lifeline, 1)
    inbox.put(("close",))


def _discard_orphaned_results(results_pipe: int, controller_alive: Callable[[], bool]) -> None:
    # With the controller dead, a worker with a large result would block for ever, and we would wait for it.
    while controller_alive():
        time.sleep(1)
    while os.read(results_pipe, 1 << 16):
        pass


def main(channel: Channel, lifeline: int, controller_pid: int, results_pipe: int | None = None) -> None:
    """Run the daemon for one play. `results_pipe` is the pipe on which workers report to the controller."""
    # A service manager or CI runner signals every process of a job. We go when the workers have gone.
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, lambda _signum, _frame: None)
    inbox: Inbox = queue.SimpleQueue()
    outbox: Outbox = queue.SimpleQueue()

    def controller_alive() -> bool:
        return os.getppid() == controller_pid

    spec = channel.recv()
    sender = _start_thread(_send_events, channel, outbox)
    _start_thread(_receive_commands, channel, inbox)
    _start_thread(_close_after_last_worker, lifeline, inbox)
    if results_pipe is not None:
        _start_thread(_discard_orphaned_results, results_pipe, controller_alive)

    try:
        daemon = SlotDaemon(spec, outbox.put)
    except SlotwiseError as error:
        outbox.put({"event": "stopped", "why": str(error)})
    else:
        daemon.run(inbox, controller_alive)
        daemon.close()

    if not controller_alive():
        # The run's directory may hold borrowed credentials, and a controller that was killed could not remove it.
        shutil.rmtree(spec.run_dir, ignore_errors=True)
    outbox.put(None)
    sender.join(HEARTBEAT)


if __name__ == "__main__":
    main(Channel(Connection(int(sys.argv[1]))), *map(int, sys.argv[2:]))
