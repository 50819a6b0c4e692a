"""Watches etcd's processes from outside the hosts, to tell who took the quorum."""

import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from tools.lab import Lab
from tools.lab.shape import Kind

GRACE_SECONDS = 3.0
"""No run can know of a member that is lost between its last check and its stop."""


class Change(NamedTuple):
    moment: float
    host: str
    up: bool


def lost_by_a_run(changes: Sequence[Change], struck: Collection[str]) -> list[str]:
    """Of three members, which are all up at first. `struck` are the hosts where a fault stopped it."""
    down: dict[str, float] = {}
    found = []
    for moment, host, up in changes:
        if up:
            down.pop(host, None)
            continue
        for other, since in down.items() if host not in struck else ():
            if other not in struck or moment - since > GRACE_SECONDS:
                found.append(f"etcd on {host} was stopped when that on {other} had been down for {moment - since:.1f}s")
        down[host] = moment
    return found


class Members:
    def __init__(self, lab: Lab) -> None:
        self._lab, self._ended = lab, threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self.changes: list[Change] = []

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def _watch(self) -> None:
        pids = {host.name: self._find(host.name) for host in self._lab.shape.hosts(Kind.CONTROL_PLANE)}
        while not self._ended.wait(0.05):
            for host, pid in pids.items():
                pids[host] = (pid if _serves(pid) else None) if pid else self._find(host)
                if bool(pid) != bool(pids[host]):
                    self.changes.append(Change(time.monotonic(), host, not pid))

    def _find(self, host: str) -> int | None:
        with suppress(OSError):
            # A run may ask another etcd for its version. Only a member has a database open.
            members = (pid for pid in self._lab.processes(host) if _serves(pid))
            return next((pid for pid in members if b"snap/db" in Path(f"/proc/{pid}/maps").read_bytes()), None)
        return None


def _serves(pid: int) -> bool:
    with suppress(OSError):
        name, _bracket, rest = Path(f"/proc/{pid}/stat").read_text().partition("(")[2].rpartition(") ")
        return name == "etcd" and rest[0] not in "TZ"
    return False
