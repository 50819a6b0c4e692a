"""How a run names itself in a lock that it holds for longer than one task, and when another takes it for dead."""

import os
import socket
from contextlib import suppress

from . import events

SILENCE = 120.0
"""A run silent for this long is taken for dead. If it is alive, its next step finds the lock taken, and stops it."""


def this_run() -> str:
    """Names the run. Call it from an Ansible worker, whose parent process is the run."""
    return f"{events.operator()} (process {os.getppid()} on {socket.gethostname()})"


def has_ended(holder: str) -> bool:
    """Whether the holder's process has ended, which can be told only of a run on this controller."""
    pid, _on, controller = holder.rpartition("(process ")[2].rstrip(")").partition(" on ")
    if controller != socket.gethostname() or not pid.isdecimal():
        return False
    try:
        with suppress(PermissionError):
            os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    return False
