"""Commands, processes and systemd units on a node."""

from __future__ import annotations

import contextlib
import fcntl
import http.client
import os
import re
import signal
import socket
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator, Sequence
from urllib.parse import urlsplit

# sudo's secure_path lacks /usr/local/bin on some distributions, and kubeadm looks the kubelet up by name.
SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin"
_LOCK = "/run/lock"
_GRACE_SECONDS = 30
"""As the kubelet gives a static pod."""
_LAST_REQUESTS_SECONDS = 3
_PROPERTIES = (
    "Id,LoadState,MainPID,NRestarts,ExecStart,Environment,EnvironmentFiles,FragmentPath,DropInPaths,NeedDaemonReload"
)


class NodeError(Exception):
    """The message names the object, the cause and the way out. `verdict` tells the role what to do next."""

    def __init__(self, message: str, **verdict: object) -> None:
        super().__init__(message)
        self.verdict = verdict


def run(*command: str, stdin: str = "", timeout: float = 120, check: bool = True) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "LC_ALL": "C", "DEBIAN_FRONTEND": "noninteractive"}
    environment["PATH"] = f"{os.environ.get('PATH', '')}:{SEARCH_PATH}".lstrip(":")
    name = " ".join([os.path.basename(command[0]), *command[1:4]])
    try:
        # AnsibleModule.run_command has no time-out.
        done = subprocess.run(  # pylint: disable=ansible-bad-function
            command, input=stdin, capture_output=True, errors="replace", timeout=timeout, env=environment, check=False
        )
    except subprocess.TimeoutExpired:
        raise NodeError(f"`{name}` did not end within {timeout:g}s.") from None
    except OSError as error:
        raise NodeError(f"Cannot run {command[0]}: {error.strerror}.") from None
    if check and done.returncode:
        lines = (done.stderr.strip() or done.stdout.strip()).splitlines()
        raise NodeError("\n".join([f"`{name}` failed with status {done.returncode}:", *lines[-25:]]))
    return done


def wait(obstacle: Callable[[], str | None], timeout: float, interval: float = 0.1) -> None:
    deadline = time.monotonic() + timeout
    while (reason := obstacle()) is not None:
        if time.monotonic() >= deadline:
            raise NodeError(f"After {timeout:g}s, {reason}.")
        time.sleep(interval)


def answers(url: str) -> bool:
    """Whether a server on this host says that it is well, or will not say so to a stranger."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    try:
        opener.open(url, timeout=3).close()
    except urllib.error.HTTPError as error:
        return error.code in (401, 403)
    except (OSError, http.client.HTTPException):
        return False
    return True


@contextlib.contextmanager
def exclusive(timeout: float = 900) -> Iterator[None]:
    """Run a step to its end even if SSH goes away, and after any step that an earlier, killed run left going."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # Locking a directory that exists anyway leaves no file behind.
    handle = os.open(_LOCK, os.O_RDONLY)

    def obstacle() -> str | None:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return "a step of another run is still at work on this host"
        return None

    try:
        wait(obstacle, timeout)
        yield
    finally:
        os.close(handle)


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
        """By the inode's change time: `mv`, `rsync -a` and package managers put a file in place with an old mtime."""
        try:
            return os.stat(path).st_ctime > self.started
        except OSError:
            return False


def process(pid: int) -> Process | None:
    try:
        argv = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")[:-1]
        ticks = int(Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()[19])
    except (OSError, IndexError):
        return None
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return Process(pid, argv, booted + (ticks + 1) / os.sysconf("SC_CLK_TCK")) if argv else None


def host_processes(*names: str) -> dict[str, Process]:
    """The oldest process of each name in a static pod on the host's network. A tenant's pod may be on it too."""
    found: dict[str, Process] = {}
    for pid in _on_host_network():
        for name in names:
            if name not in found and is_static_pod(pid, name) and (candidate := process(pid)):
                found[name] = candidate
    return found


def is_static_pod(pid: int, program: str) -> bool:
    """Whether the process is that program, in a static pod."""
    # The kubelet mounts these from the pod's directory. Only a static pod's UID is a hash, with no dashes.
    own_mount = r"(?m)^\S+ \S+ \S+ \S*/[0-9a-f]{32}/(?:etc-hosts /etc/hosts|containers/\S+ /dev/termination-log) "
    return _proc(pid, "comm").strip() == program[:15] and re.search(own_mount, _proc(pid, "mountinfo")) is not None


def listeners(port: int) -> Iterator[Process]:
    """The processes on the host's network that listen on that TCP port, at any address. Oldest first."""
    rows = [line.split() for table in ("tcp", "tcp6") for line in _proc(os.getpid(), f"net/{table}").splitlines()]
    listening = "0A"
    sockets = {f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{port:04X}") and row[3] == listening}
    for pid in _on_host_network() if sockets else ():
        if not sockets.isdisjoint(_open_files(pid)) and (found := process(pid)):
            yield found


def _on_host_network() -> list[int]:
    """Oldest first. The PID decides between a server and the workers that it forked within the same tick."""
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, IndexError):
            if os.path.samefile(f"/proc/{pid}/ns/net", "/proc/self/ns/net"):
                found.append((int(_proc(pid, "stat").rpartition(")")[2].split()[19]), pid))
    return [pid for _ticks, pid in sorted(found)]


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


def end_server(name: str, url: str) -> Process | None:
    """Let a static pod's process finish its requests. An API server would then wait a minute more for its watches."""
    old, address, deadline = host_processes(name).get(name), urlsplit(url), time.monotonic() + _GRACE_SECONDS
    if old is None:
        return None
    with contextlib.suppress(ProcessLookupError):
        os.kill(old.pid, signal.SIGTERM)
        while process(old.pid):
            try:
                socket.create_connection((address.hostname, address.port or 443), 1).close()
            except OSError:
                deadline = min(deadline, time.monotonic() + _LAST_REQUESTS_SECONDS)
            if time.monotonic() >= deadline:
                os.kill(old.pid, signal.SIGKILL)
                break
            time.sleep(0.2)
    return old


@dataclass(frozen=True)
class Unit:
    process: Process | None
    restarts: int
    command: list[str]
    """ExecStart, with its variables not expanded."""
    environment: str
    environment_files: list[str]
    files: list[str]
    """The unit file, then its drop-ins."""
    outdated: bool = False
    """Whether its files have changed since systemd read them."""


def units(*names: str) -> dict[str, Unit]:
    """Those of the services that are installed."""
    found = {}
    shown = run("systemctl", "show", f"--property={_PROPERTIES}", *(f"{name}.service" for name in names)).stdout
    for name, block in zip(names, shown.split("\n\n")):
        pairs = [line.partition("=")[::2] for line in block.splitlines()]
        values = dict(pairs)
        command = re.search(r"argv\[\]=(.*?) ; ignore_errors", values.get("ExecStart", ""))
        if values.get("LoadState") == "loaded" and command:
            found[name] = Unit(
                process=process(int(values["MainPID"])),
                restarts=int(values.get("NRestarts") or 0),
                command=command.group(1).split(),
                environment=values.get("Environment", ""),
                environment_files=[value.rpartition(" (")[0] for key, value in pairs if key == "EnvironmentFiles"],
                files=[values["FragmentPath"], *values.get("DropInPaths", "").split()],
                outdated=values.get("NeedDaemonReload") == "yes",
            )
    return found


def journal(unit: str, since: float, most: int = 12) -> list[str]:
    """What the unit has logged since then: its complaints if it has any, else its last lines."""
    logged = run("journalctl", "-u", unit, f"--since=@{int(since)}", "-n", "2000", "-o", "cat", "-q", check=False)
    lines = logged.stdout.splitlines()
    complaints = [line for line in lines if re.match(r"[EF]\d{4} |[Ee]rror|panic|containerd: ", line)]
    return [line[:400] for line in (complaints or lines)[-most:]]


def flag(argv: Sequence[str], name: str) -> str | None:
    """The value of `--name=value` or `--name value`. The last one counts."""
    value = None
    for word, following in zip(argv, [*argv[1:], ""]):
        if word.startswith(f"--{name}="):
            value = word.partition("=")[2]
        elif word == f"--{name}":
            value = following
    return value
