"""The system calls that Python 3.11 lacks."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NEW_MOUNT, NEW_CGROUP, NEW_UTS, NEW_IPC, NEW_PID, NEW_NET = (1 << bit for bit in (17, 25, 26, 27, 29, 30))
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE, SHARED = (1 << bit for bit in (0, 5, 12, 14, 18, 20))
_DETACH = 2

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: str | Path | int) -> None:
    encoded = (ctypes.c_ulong(value) if isinstance(value, int) else os.fsencode(value) for value in arguments)
    if getattr(_libc, function)(*encoded):
        raise OSError(ctypes.get_errno(), f"{function}{arguments}: {os.strerror(ctypes.get_errno())}")


def unshare(namespaces: int) -> None:
    _call("unshare", namespaces)


def mount(kind: str, target: str | Path, options: str = "", flags: int = 0) -> None:
    Path(target).mkdir(parents=True, exist_ok=True)
    _call("mount", kind, target, kind, flags, options)


def bind(source: str | Path, target: str | Path) -> None:
    _call("mount", source, target, "", BIND, "")


def change_mount(target: str | Path, flags: int) -> None:
    _call("mount", "", target, "", flags, "")


def pivot_to_current_directory() -> None:
    _call("pivot_root", ".", ".")
    _call("umount2", ".", _DETACH)
    os.chdir("/")


@contextmanager
def network(namespace: Path) -> Iterator[None]:
    """Put the calling thread, and the threads and processes that it starts, in a network namespace."""
    with open("/proc/thread-self/ns/net") as own, namespace.open() as other:
        _call("setns", other.fileno(), NEW_NET)
        try:
            yield
        finally:
            _call("setns", own.fileno(), NEW_NET)
