"""Until when each host's slot is certainly ours, in memory that the controller shares with its workers.

A drain can wait for minutes. If its controller was frozen or disconnected meanwhile, it would wake to cordon a node
that another run has finished. So a running task looks here before each write to the API, and before each step.
"""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Collection
from typing import ClassVar

from .._kube.client import ApiError, Unavailable
from .._kube.health import poll
from .model import now

NO_SLOT = 0.0
LOST = -math.inf
_DOUBLE_BYTES = 8


class SlotDeadlines:
    current: ClassVar[SlotDeadlines | None] = None

    def __init__(self, hosts: Collection[str], patience: float) -> None:
        self._patience = patience
        self._controller_pid = os.getpid()
        self._index_of = {host: index for index, host in enumerate(hosts)}
        shared_memory = mmap.mmap(-1, _DOUBLE_BYTES * max(len(hosts), 1))
        self._until = memoryview(shared_memory).cast("d")

    def get(self, host: str) -> float:
        """Return the moment after which no task may start on the host, unless its slot is renewed first."""
        return self._until[self._index_of[host]]

    def set(self, host: str, until: float) -> None:
        self._until[self._index_of[host]] = until

    @classmethod
    def check(cls, host: str) -> None:
        """Raise if the host's slot is past its deadline. A worker calls this before each write.

        The error is Unavailable while a renewal may yet succeed, and a plain ApiError once the slot is lost.
        """
        deadlines = cls.current
        if deadlines is None or host not in deadlines._index_of:
            return
        until = deadlines.get(host)
        if until == NO_SLOT or now() < until:
            return
        if until == LOST or os.getppid() != deadlines._controller_pid:
            raise ApiError(0, f"{host} has lost its slot, so this run writes no more for it")
        raise Unavailable(0, f"the Lease of {host} has yet to be renewed")

    @classmethod
    def wait(cls, host: str) -> None:
        """Like `check`, but wait for a renewal, as the strategy does between tasks. A worker calls it before a step."""
        patience = cls.current._patience if cls.current else 0

        def obstacle() -> str | None:
            try:
                cls.check(host)
            except Unavailable as error:
                return str(error)
            return None

        if poll(obstacle, patience, interval=0.2):
            cls.check(host)
