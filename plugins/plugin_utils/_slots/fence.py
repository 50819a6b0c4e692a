"""Keeps a task that is already running from writing to the API once its host's slot may be another run's.

A drain can wait for minutes. If its controller was frozen or cut off meanwhile, it would wake to cordon a node that
another run has finished. Workers are forks, so they learn of renewals through shared memory.
"""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Collection
from typing import ClassVar

from .._cluster.client import ApiError, Unavailable
from .model import now

NO_SLOT, LOST = 0.0, -math.inf


class Fence:
    current: ClassVar[Fence | None] = None

    def __init__(self, hosts: Collection[str]) -> None:
        self._controller = os.getpid()
        self._places = {host: place for place, host in enumerate(hosts)}
        self._until = memoryview(mmap.mmap(-1, 8 * max(len(hosts), 1))).cast("d")

    def set(self, host: str, until: float) -> None:
        self._until[self._places[host]] = until

    @classmethod
    def check(cls, host: str) -> None:
        """In a worker, before each write. Raises Unavailable while a renewal may yet succeed."""
        fence = cls.current
        if fence is None or host not in fence._places:
            return
        until = fence._until[fence._places[host]]
        if until == NO_SLOT or now() < until:
            return
        if until == LOST or os.getppid() != fence._controller:
            raise ApiError(0, f"{host} has lost its slot, so this run writes no more for it")
        raise Unavailable(0, f"the Lease of {host} has yet to be renewed")
