"""The first Ctrl-C or SIGTERM stops a rollout gently; the second does what it would have done without us."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, ClassVar

from .._slots.model import now

_ECHO_SECONDS = 0.2  # Wrappers such as timeout(1) pass one signal on twice: to the process, and to its group.


class Interrupts:
    _installed: ClassVar[Interrupts | None] = None

    def __init__(self, on_first: Callable[[str], None], detach_workers: bool) -> None:
        """`on_first` runs in a signal handler. `detach_workers` moves the workers out of our process group."""
        self._on_first = on_first
        self._detach_workers = detach_workers
        self._first_at: float | None = None
        self._previous_handlers: dict[int, Any] = {}
        self._pid = os.getpid()
        if threading.current_thread() is threading.main_thread():
            self._previous_handlers = {
                signal.SIGINT: signal.signal(signal.SIGINT, self._handle),
                signal.SIGTERM: signal.signal(signal.SIGTERM, self._handle),
            }
            Interrupts._installed = self

    def restore(self) -> None:
        Interrupts._installed = None
        while self._previous_handlers:
            signum, handler = self._previous_handlers.popitem()
            signal.signal(signum, handler)

    def _handle(self, signum: int, _frame: FrameType | None) -> None:
        if os.getpid() != self._pid:
            return
        if self._first_at is None:
            self._first_at = now()
            self._on_first(signal.Signals(signum).name)
        elif now() - self._first_at > _ECHO_SECONDS:
            self._stop_at_once(signum)

    def _stop_at_once(self, signum: int) -> None:
        self.restore()
        for worker in multiprocessing.active_children():
            if pid := worker.pid:
                with suppress(ProcessLookupError):
                    os.killpg(pid, signal.SIGTERM)

        if signal.getsignal(signum) == signal.SIG_IGN:
            # A script's background job ignores it. But we have promised to stop, and have ended the tasks already.
            signal.signal(signum, signal.default_int_handler)
        signal.raise_signal(signum)

    @classmethod
    def _in_new_worker(cls) -> None:
        if installed := cls._installed:
            # A terminal sends Ctrl-C to the whole group, which would end the very tasks that we mean to let finish.
            if installed._detach_workers:
                os.setsid()
            installed.restore()


os.register_at_fork(after_in_child=Interrupts._in_new_worker)
