"""Until when each host's slot is certainly ours, in memory that the controller shares with its workers.

A drain can wait for minutes. If its controller was frozen or disconnected meanwhile, it would wake to cordon a node
that another run has finished. So a running task looks here before each write to the API, and before each step.
"""

from __future__ import annotations

import math
import mmap
import os
import time
from collections.abc import Collection
from contextlib import suppress
from typing import ClassVar

from .._kube.client import ApiError, Unavailable
from .model import now

NO_SLOT, LOST = 0.0, -math.inf


class SlotDeadlines:
    current: ClassVar[SlotDeadlines | None] = None

    def __init__(self, hosts: Collection[str], patience: float) -> None:
        self._patience = patience
        self._controller = os.getpid()
        self._places = {host: place for place, host in enumerate(hosts)}
        self._until = memoryview(mmap.mmap(-1, 8 * max(len(hosts), 1))).cast("d")

    def get(self, host: str) -> float:
        """After this moment no task may start on the host, unless its slot is renewed first."""
        return self._until[self._places[host]]

    def set(self, host: str, until: float) -> None:
        self._until[self._places[host]] = until

    @classmethod
    def check(cls, host: str) -> None:
        """In a worker, before each write. Raises Unavailable while a renewal may yet succeed."""
        deadlines = cls.current
        until = deadlines.get(host) if deadlines and host in deadlines._places else NO_SLOT
        if deadlines is None or until == NO_SLOT or now() < until:
            return
        if until == LOST or os.getppid() != deadlines._controller:
            raise ApiError(0, f"{host} has lost its slot, so this run writes no more for it")
        raise Unavailable(0, f"the Lease of {host} has yet to be renewed")

    @classmethod
    def wait(cls, host: str) -> None:
        """In a worker, before each step: as `check`, but it waits for a renewal, as the strategy does between tasks."""
        give_up = now() + (cls.current._patience if cls.current else 0)
        while now() < give_up:
            with suppress(Unavailable):
                return cls.check(host)
            time.sleep(0.2)
        return cls.check(host)
