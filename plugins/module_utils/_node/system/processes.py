"""A node's processes, read from /proc."""

from __future__ import annotations

import contextlib
import ipaddress
import math
import os
import re
import signal
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple
from urllib.parse import urlsplit

from .commands import wait

_GRACE_SECONDS = 30  # As the kubelet gives a static pod.
_LAST_REQUESTS_SECONDS = 3
_LISTENING = "0A"  # The state of a TCP socket.


@dataclass(frozen=True)
class Process:
    pid: int
    argv: list[str]
    started: float
    """Epoch seconds, rounded up to the kernel's tick, so that a file written just before the start is not newer."""

    @property
    def exe(self) -> str:
        return f"/proc/{self.pid}/exe"

    def runs(self, binary: str) -> bool:
        """Whether that file is the one being executed. A running binary can be replaced, but not written to."""
        try:
            return os.path.samefile(self.exe, binary)
        except OSError:
            return False

    def predates(self, path: str) -> bool:
        """Whether the file has changed since the process started.

        It goes by the inode's change time: `mv`, `rsync -a` and package managers leave a new file with an old mtime.
        """
        try:
            # A symbolic link may have been pointed at another file, however old.
            return max(os.stat(path).st_ctime, os.lstat(path).st_ctime) > self.started
        except OSError:
            return False


def process(pid: int) -> Process | None:
    try:
        argv = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")[:-1]
        ticks = _start_ticks(Path(f"/proc/{pid}/stat").read_text(errors="replace"))
    except (OSError, IndexError):
        return None
    if not argv:
        return None
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return Process(pid, argv, booted + (ticks + 1) / os.sysconf("SC_CLK_TCK"))


def _start_ticks(stat: str) -> int:
    """Returns the ticks from the boot to a process's start, given the text of its /proc/PID/stat."""
    after_name = stat.rpartition(")")[2]
    return int(after_name.split()[19])


def host_processes(*names: str) -> dict[str, Process]:
    """The oldest process of each name in a static pod on the host's network. A tenant's pod may be on it too."""
    oldest: dict[str, Process] = {}
    for pid in _on_host_network():
        for name in names:
            if name in oldest or not is_static_pod(pid, name):
                continue
            if candidate := process(pid):
                oldest[name] = candidate
    return oldest


def is_static_pod(pid: int, program: str) -> bool:
    """Whether the process is that program, in a static pod."""
    return _is_program(pid, program) and static_pod_uid(pid) is not None


def static_pod_uid(pid: int) -> str | None:
    # The kubelet mounts these from the pod's directory. Only a static pod's UID is a hash, with no dashes.
    own_mount = r"(?m)^\S+ \S+ \S+ \S*/([0-9a-f]{32})/(?:etc-hosts /etc/hosts|containers/\S+ /dev/termination-log) "
    match = re.search(own_mount, _proc(pid, "mountinfo"))
    return match[1] if match else None


def listeners(port: int) -> Iterator[Process]:
    """The processes on the host's network that listen on that TCP port, at any address. Oldest first."""
    sockets = {listening.link for listening in _listening_sockets() if listening.port == port}
    if not sockets:
        return
    for pid in _on_host_network():
        if sockets.isdisjoint(_open_files(pid)):
            continue
        if listener := process(pid):
            yield listener


def listening_addresses(pid: int) -> list[tuple[str, int]]:
    """The addresses and TCP ports at which this host reaches a process on its network."""
    open_files = set(_open_files(pid))
    sockets = [listening for listening in _listening_sockets() if listening.link in open_files]
    return [(_reachable(listening.address), listening.port) for listening in sockets]


def named(program: str) -> list[int]:
    """The PIDs of that program on the host's network, in a pod of any kind or in none. Oldest first."""
    return [pid for pid in _on_host_network() if _is_program(pid, program)]


def open_file(pid: int, ending: str) -> str | None:
    """A path by which this host reaches the file with that ending which the process has open, in a container too."""
    return next((f"/proc/{pid}/root{path}" for path in _open_files(pid) if path.endswith(ending)), None)


def _is_program(pid: int, program: str) -> bool:
    return _proc(pid, "comm").strip() == program[:15]


class _Socket(NamedTuple):
    link: str  # What a file descriptor for it points to.
    address: str  # In the kernel's hexadecimal.
    port: int


def _listening_sockets() -> Iterator[_Socket]:
    for table in ("tcp", "tcp6"):
        for row in map(str.split, _proc(os.getpid(), f"net/{table}").splitlines()):
            if row[3] == _LISTENING:
                address, _colon, port = row[1].partition(":")
                yield _Socket(f"socket:[{row[9]}]", address, int(port, 16))


def _reachable(hexadecimal: str) -> str:
    words = [int(hexadecimal[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(hexadecimal), 8)]
    address = ipaddress.ip_address(b"".join(words))
    # Go listens on both families when it is told to listen on every address of either.
    return "127.0.0.1" if address.is_unspecified else str(address)


def _on_host_network() -> list[int]:
    """Returns the PIDs on the host's network, oldest first.

    The PID decides between a server and the workers that it forked within the same tick.
    """
    starts = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, IndexError):
            if os.path.samefile(f"/proc/{pid}/ns/net", "/proc/self/ns/net"):
                starts.append((_start_ticks(_proc(pid, "stat")), pid))
    return [pid for _ticks, pid in sorted(starts)]


def _open_files(pid: int) -> Iterator[str]:
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                yield os.readlink(f"/proc/{pid}/fd/{descriptor}")


def _proc(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def stop_server(name: str, url: str) -> Process | None:
    old = host_processes(name).get(name)
    if old:
        end_server(old, url)
    return old


def end_server(server: Process, url: str, *, by_kubelet: bool = False) -> None:
    """Let a static pod's process finish its requests. An API server would then wait a minute more for its watches.

    `by_kubelet` says that the kubelet is about to signal it. A second signal would end it at once.
    """
    address = urlsplit(url)
    deadline = time.monotonic() + _GRACE_SECONDS
    listens = True

    def obstacle() -> str | None:
        nonlocal deadline, listens
        if not process(server.pid):
            return None
        try:
            socket.create_connection((address.hostname, address.port or 443), 1).close()
        except OSError:
            deadline = min(deadline, time.monotonic() + _LAST_REQUESTS_SECONDS)
            listens = False
        if time.monotonic() < deadline:
            return "it is finishing its requests"
        if not (by_kubelet and listens):
            os.kill(server.pid, signal.SIGKILL)
        return None

    with contextlib.suppress(ProcessLookupError):
        if not by_kubelet:
            os.kill(server.pid, signal.SIGTERM)
        # The deadline moves, so `obstacle` keeps it.
        wait(obstacle, math.inf, interval=0.2)


def changed_since_start(running: Process | None, binary: str, inputs: Iterable[str]) -> list[str]:
    if running is None:
        return []
    newer = [path for path in inputs if running.predates(path)]
    return newer if running.runs(binary) else [binary, *newer]
