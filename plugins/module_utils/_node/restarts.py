"""The restarts that subjects share: the kubelet's with its rollback, containerd's, and the control plane's."""

from __future__ import annotations

import math
import time

from . import paths
from .protocol import NodeError, NodeTask, Recovery, Result, empty
from .subjects import control_plane
from .subjects.containerd_change import ContainerdChange
from .subjects.control_plane import CheckQuorum
from .subjects.version import install_release, unstage
from .system import etcd, files
from .system.commands import answers, run, wait
from .system.processes import host_processes, stop_server
from .system.systemd import journal, units
from .undo_log import UndoLog

_LAST_MANAGER = "/var/lib/kubelet/device-plugins/kubelet.sock"
"""healthz answers before the managers start, and it is they that reject a bad reservation or policy. The device manager
starts last, and makes this socket again, whatever the kubelet's root directory."""
_START_SECONDS = 25
_LONGEST_BACK_OFF = 300
_SETTLE_SECONDS = 5.0  # For a kubelet that makes no such socket.


class RestartKubelet(NodeTask):
    """All that changes on a host while its kubelet is stopped."""

    version: str | None
    bin_dir: str
    package: str | None
    binaries: list[str]
    files: list[list[str | None]]  # Paths with their contents, in the order of writing. No content removes the file.
    state_files: list[str]
    restart_kubelet: bool
    containerd: ContainerdChange | None  # If it restarts.
    reboot: bool
    health_url: str | None
    previous_health_url: str | None
    stop_first: dict[str, str]
    """Static pods to stop in this order while the kubelet is stopped, each with a URL that it listens at."""
    quorum: CheckQuorum | None  # If an API server or an etcd member goes down with the kubelet or the host.
    timeout: float
    proxies: dict[str, str] = empty(dict)
    reports_new_version: bool = False
    """Then the version tells the new kubelet's heartbeats from the old one's, and it need not wait for a new second."""

    def run(self) -> Result:
        control_plane.prepare_to_stop(self.quorum)
        previous = UndoLog(paths.PREVIOUS)
        binaries = [f"{self.bin_dir}/{name}" for name in self.binaries]
        of_containerd = self.containerd.replaced_files() if self.containerd else []
        previous.keep([*binaries, *(str(path) for path, _content in self.files), *of_containerd])
        if self.containerd and not self.restart_kubelet:
            try:
                self.containerd.install()
                self.containerd.start()
            except (NodeError, OSError) as error:
                raise (_roll_back(self, [str(error)]) if of_containerd else error) from None
            previous.close()
            return Result(values={"since": None})
        try:
            run("systemctl", "stop", "kubelet")
            stopped = time.time()
            for name, url in self.stop_first.items():
                stop_server(name, url)
            files.remove(*self.state_files)
            for path, content in self.files:
                if content is None:
                    files.remove(str(path))
                else:
                    files.write(str(path), content)
            if self.version:
                install_release(self.binaries, self.version, self.bin_dir, self.package, self.proxies)
            if self.containerd:
                self.containerd.install()
            run("systemctl", "daemon-reload")
            if self.reboot:
                return Result()
            if self.containerd:
                self.containerd.start()
            since = _start(stopped - 1 if self.reports_new_version else stopped)
        except (NodeError, OSError) as error:
            raise _roll_back(self, [str(error)]) from None
        return _confirm(self, since)


class WaitForKubelet(NodeTask):
    """The second half of a restart that goes by a reboot."""

    restart: RestartKubelet

    def run(self) -> Result:
        run("systemctl", "start", "kubelet")
        running = units("kubelet")["kubelet"].process
        return _confirm(self.restart, int(running.started if running else time.time()))


class RollBackKubelet(NodeTask):
    """For a kubelet that looks well from here, but not from the API."""

    restart: RestartKubelet

    def run(self) -> Result:
        complaints = _complaints(time.time() - self.restart.timeout - 5)
        raise _roll_back(self.restart, ["The kubelet failed its verification.", *complaints])


class RestartComponents(NodeTask):
    components: dict[str, str]  # Of the control plane, each with the URL that tells that it is back.
    may_restart_kubelet: bool
    quorum: CheckQuorum | None
    timeout: float

    def run(self) -> None:
        for component, url in self.components.items():
            control_plane.prepare_to_stop(self.quorum if component == "kube-apiserver" else None)
            _restart_component(component, url, self)
        etcd.await_health(self.timeout)


def _restart_component(component: str, url: str, task: RestartComponents) -> None:
    """The kubelet restarts a container that exits. Moving the manifest away would lose it if we were interrupted."""
    old = stop_server(component, url)

    def absent() -> str | None:
        new = host_processes(component).get(component)
        return f"{component} has not started again" if new is None or (old and new.pid == old.pid) else None

    try:
        wait(absent, _START_SECONDS if task.may_restart_kubelet else _LONGEST_BACK_OFF)
    except NodeError:
        # The kubelet takes the exit for a crash, and after earlier ones waits up to five minutes. A new one forgets.
        if task.may_restart_kubelet:
            restart_kubelet()
    wait(lambda: absent() or (None if answers(url) else f"{component} does not answer at {url}"), task.timeout)


def restart_kubelet() -> int:
    run("systemctl", "stop", "kubelet")
    return _start(time.time())


def _start(stopped: float) -> int:
    """Returns the first second whose heartbeats can only be the new process's."""
    since = math.floor(stopped) + 1
    time.sleep(max(0.0, since - time.time()))
    run("systemctl", "reset-failed", "kubelet", check=False)
    run("systemctl", "start", "kubelet")
    return since


def _confirm(task: RestartKubelet, since: int) -> Result:
    try:
        _await_health(task.health_url, task.timeout, 3 if task.reboot else 1)
    except NodeError as error:
        raise _roll_back(task, [str(error), *_complaints(since)]) from None
    UndoLog(paths.PREVIOUS).close()
    files.remove(paths.SAVED_NODE)
    if task.version:
        unstage(task.bin_dir, task.version)
    return Result(values={"since": since})


def _await_health(url: str | None, timeout: float, attempts: int) -> None:
    """After a boot it may well need more than one attempt, if it is up before the container runtime."""
    seen: set[int] = set()
    well_since: float | None = None

    def obstacle() -> str | None:
        nonlocal well_since
        unit = units("kubelet")["kubelet"]
        if unit.process and unit.process.pid not in seen:
            seen.add(unit.process.pid)
            well_since = None
        if not unit.process and unit.restarts >= attempts - 1:
            raise NodeError("The kubelet exits as soon as it starts.")
        if not unit.process or (url and not answers(url)):
            well_since = None
            return "the kubelet is not healthy"
        well_since = well_since or time.monotonic()
        settled = unit.process.predates(_LAST_MANAGER) or time.monotonic() - well_since >= _SETTLE_SECONDS
        return None if settled else "the kubelet's managers have not started"

    wait(obstacle, timeout)


def _complaints(since: float) -> list[str]:
    return ["From its journal:", *(f"  {line}" for line in journal("kubelet", since))]


def _roll_back(task: RestartKubelet, lines: list[str]) -> NodeError:
    """Whether the node is well again can be told only from the API, so the controller asks there."""
    previous = UndoLog(paths.PREVIOUS)
    try:
        # The previous release replaces the static pods once more.
        control_plane.prepare_to_stop(task.quorum if task.version and units("kubelet")["kubelet"].process else None)
    except NodeError as error:
        return NodeError("\n".join([*lines, f"It was not rolled back. {error}"]))
    since, containerd = None, task.containerd
    try:
        if task.restart_kubelet:
            run("systemctl", "stop", "kubelet")
        stopped = time.time()
        files.remove(*(task.state_files if task.restart_kubelet else ()))
        previous.restore()
        restored = previous.paths
        run("systemctl", "daemon-reload")
        if containerd and (containerd.writes or containerd.releases):
            containerd.restart()
        if task.restart_kubelet:
            since = _start(stopped)
        previous.close()
        if task.restart_kubelet:
            _await_health(task.previous_health_url, task.timeout, 1)
    except (NodeError, OSError) as error:
        return NodeError("\n".join([*lines, f"A rollback to the files kept in {paths.PREVIOUS} did not help. {error}"]))
    packaged = [task.version] if task.package and task.version else []
    packaged += [f"{one.name} {one.version}" for one in (containerd.releases if containerd else ()) if one.package]
    stale = [f"The package database may still list {each}; the next upgrade installs it again." for each in packaged]
    service = "The kubelet" if task.restart_kubelet else "containerd"
    message = "\n".join([*lines, *stale])
    return NodeError(message, Recovery.CHECK_ROLLBACK, service=service, since=since, previous_files=restored)
