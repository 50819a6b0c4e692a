"""Keeps Python's garbage collector from walking what cannot be garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Parsed JSON has no cycles, but would set off pass after pass of the collector over all that is kept so far."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


@contextmanager
def never_collected() -> Iterator[None]:
    """For imports. The collector would walk them as they load, at the exit, and in each fork, which copies them."""
    with collector_paused():
        yield
        gc.freeze()
