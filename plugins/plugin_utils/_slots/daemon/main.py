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
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from ..._common import SlotwiseError
from ..admission import Admission
from ..checks.local import LocalChecks
from ..held_claims import Emit
from ..model import now
from ..play_spec import PlaySpec
from ..scheduler import longest_first
from ..stores.store import Store
from .client import Channel

HEARTBEAT = 5.0
RELEASE_PATIENCE = 30.0  # How long to keep trying to release, at the end, when the API server is away.


class SlotDaemon:
    def __init__(self, spec: PlaySpec, emit: Emit) -> None:
        self._spec, self._tell = spec, emit
        store, self._checks = _open(spec, emit)
        self._admission = Admission(spec.config, store, self._checks, now, self._emit, random.Random())
        if spec.running is not None:
            self._admission.adopt(spec.running)
            self._admission.tick()
        try:
            candidates = self._checks.prepare()
            self._admission.set_groups(self._checks.spec.config.groups_of)
            chains = self._checks.chains(candidates) if spec.settings.longest_first else {}
            if spec.settings.longest_first:
                candidates = longest_first(candidates, spec.config.limits, chains)
            self._candidates = self._checks.in_order(candidates, chains)
        except SlotwiseError as error:
            self._candidates = ()
            emit({"event": "stopped", "why": str(error)})

    def run(self, inbox: queue.SimpleQueue[Sequence[Any]], controller_alive: Callable[[], bool]) -> None:
        commands: dict[str, Callable[..., None]] = {
            "offer": self._offer,
            "allow": self._admission.allow,
            "prove": self._admission.prove,
            "step": self._admission.step,
            "release": self._release,
            "stop": self._admission.stop,
        }
        pause, beat_at = 0.0, now()
        while True:
            with suppress(queue.Empty):
                command = inbox.get(timeout=min(pause, 1.0))
                while command[0] != "close":
                    commands[command[0]](*command[1:])
                    command = inbox.get_nowait()
                return
            if not controller_alive():
                self._admission.stop()
            pause = self._admission.tick()
            if now() >= beat_at:
                beat_at = now() + HEARTBEAT
                self._tell({"event": "heartbeat"})

    def close(self) -> None:
        self._admission.close()
        deadline = now() + min(RELEASE_PATIENCE, self._spec.config.lease_seconds)
        pause = 0.0
        while not self._admission.settled:
            if now() >= deadline:
                self._tell({"event": "warning", "text": "Some slots could not be released. They will expire."})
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

    def _emit(self, event: dict[str, Any]) -> None:
        self._tell(event)
        if event["event"] == "admitted":
            self._checks.admitted(event["host"])


def _open(spec: PlaySpec, emit: Emit) -> tuple[Store, LocalChecks]:
    if spec.store == "lease":
        # Imported here, so that a play with no cluster starts sooner.
        from ..._kube import logins
        from ..checks.cluster import ClusterChecks

        logins.speak_through(lambda line: emit({"event": "note", "text": line}))
        cluster = ClusterChecks(spec, emit)
        return cluster.store, cluster
    return spec.local_store, LocalChecks(spec)


def main(channel: Channel, lifeline: int, controller: int, results: int | None = None) -> None:
    """`results` is the pipe on which workers report to the controller."""
    # A service manager or CI runner signals every process of a job. We go when the workers have gone.
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, lambda _signum, _frame: None)
    inbox: queue.SimpleQueue[Sequence[Any]] = queue.SimpleQueue()
    outbox: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()

    def controller_alive() -> bool:
        return os.getppid() == controller

    def receive() -> None:
        with suppress(EOFError, OSError):
            while True:
                inbox.put(channel.recv())

    def send() -> None:
        # In a thread, because a stopped controller reads nothing and must not hold up a renewal.
        with suppress(OSError):
            while event := outbox.get():
                channel.send(event)

    def await_last_worker() -> None:
        os.read(lifeline, 1)
        inbox.put(("close",))

    def relieve_orphans(pipe: int) -> None:
        # With the controller dead, a worker with a large result would block for ever, and we would wait for it.
        while controller_alive():
            time.sleep(1)
        while os.read(pipe, 1 << 16):
            pass

    spec = channel.recv()
    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    threading.Thread(target=receive, daemon=True).start()
    threading.Thread(target=await_last_worker, daemon=True).start()
    if results is not None:
        threading.Thread(target=relieve_orphans, args=(results,), daemon=True).start()
    try:
        daemon = SlotDaemon(spec, outbox.put)
    except SlotwiseError as error:
        outbox.put({"event": "stopped", "why": str(error)})
    else:
        daemon.run(inbox, controller_alive)
        daemon.close()
    if not controller_alive():
        # It may hold borrowed credentials, and a controller that was killed could not remove it.
        shutil.rmtree(spec.run_dir, ignore_errors=True)
    outbox.put(None)
    sender.join(HEARTBEAT)


if __name__ == "__main__":
    main(Channel(Connection(int(sys.argv[1]))), *map(int, sys.argv[2:]))
