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

_ERASE_BELOW = "\x1b[J"
_ONE_UP = "\x1b[A"
_REDRAW_SECONDS = 0.5


def lines(rollout: Rollout, most: int) -> list[str]:
    slots = list(rollout.active.items())
    width = max((len(host) for host, _state in slots), default=0)
    rows = [f"  {host:<{width}}  {span(now() - state.since):>6}  {state.step or 'starting'}" for host, state in slots]
    if len(rows) > most:
        rows[most - 1 :] = [f"  and {len(rows) - most + 1} more"]
    if Console.waits and rollout.waiting:
        rows.append(f"  {Console.waits}")
    return [f"{rollout.spec.config.play}: {rollout.counts()}", *rows]


class LiveView:
    """The cursor rests where the view begins, so that whatever is printed next only has to erase it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._controller_pid = os.getpid()
        self._drawn = False

        display = Display()
        display.display = self._erasing_first(display.display)
        threading.Thread(target=self._keep_drawing, daemon=True).start()

    def _erasing_first(self, show: Callable[..., None]) -> Callable[..., None]:
        def display(*arguments: Any, **options: Any) -> None:
            # A worker hands its lines to the controller, and may have inherited the lock while it was held.
            if os.getpid() != self._controller_pid:
                return show(*arguments, **options)
            with self._lock:
                self._draw([])
                return show(*arguments, **options)

        return display

    def _keep_drawing(self) -> None:
        while True:
            time.sleep(_REDRAW_SECONDS)
            rollout = Console.rollout
            view = []
            if rollout:
                with rollout.lock:
                    height = os.get_terminal_size(1).lines or 24
                    view = lines(rollout, most=max(1, height - 6))
            with self._lock:
                self._draw(view if Console.rollout else [])

    def _draw(self, view: list[str]) -> None:
        if view or self._drawn:
            width = (os.get_terminal_size(1).columns or 80) - 1
            single_lines = [" ".join(line.splitlines()) for line in view]
            text = "".join(f"{line[:width]}\n" for line in single_lines)
            # Not through sys.stdout, whose lock a fork could inherit.
            os.write(1, (_ERASE_BELOW + text + _ONE_UP * len(view)).encode())
        self._drawn = bool(view)
