"""A few lines at the foot of a terminal, redrawn as a rollout goes: each slot, what waits, and the time left."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any

from ansible.utils.display import Display

from .._common import span
from .._slots.model import now
from .._slots.rollout import Rollout
from .console import Console

_ERASE_BELOW, _ONE_UP = "\x1b[J", "\x1b[A"
_SECONDS = 0.5


def lines(rollout: Rollout, most: int) -> list[str]:
    slots = list(rollout.active.items())
    width = max((len(host) for host, _state in slots), default=0)
    rows = [f"  {host:<{width}}  {span(now() - state.since):>6}  {state.step or 'starting'}" for host, state in slots]
    if len(rows) > most:
        rows[most - 1 :] = [f"  and {len(rows) - most + 1} more"]
    waits = [f"  {Console.waits}"] * bool(Console.waits and rollout.waiting)
    return [f"{rollout.spec.config.play}: {rollout.counts()}", *rows, *waits]


class LiveView:
    """The cursor rests where the view begins, so that whatever is printed next only has to erase it."""

    def __init__(self) -> None:
        self._lock, self._controller, self._drawn = threading.RLock(), os.getpid(), False
        display = Display()
        display.display = self._erasing_first(display.display)
        threading.Thread(target=self._keep_drawing, daemon=True).start()

    def _erasing_first(self, show: Callable[..., None]) -> Callable[..., None]:
        def display(*arguments: Any, **options: Any) -> None:
            # A worker hands its lines to the controller, and may have inherited the lock while it was held.
            if os.getpid() != self._controller:
                return show(*arguments, **options)
            with self._lock:
                self._draw([])
                return show(*arguments, **options)

        return display

    def _keep_drawing(self) -> None:
        while True:
            time.sleep(_SECONDS)
            rollout, view = Console.rollout, []
            if rollout:
                with rollout.lock:
                    view = lines(rollout, max(1, (os.get_terminal_size(1).lines or 24) - 6))
            with self._lock:
                self._draw(view if Console.rollout else [])

    def _draw(self, view: list[str]) -> None:
        if view or self._drawn:
            width = (os.get_terminal_size(1).columns or 80) - 1
            text = "".join(f"{' '.join(line.splitlines())[:width]}\n" for line in view)
            # Not through sys.stdout, whose lock a fork could inherit.
            os.write(1, (_ERASE_BELOW + text + _ONE_UP * len(view)).encode())
        self._drawn = bool(view)
