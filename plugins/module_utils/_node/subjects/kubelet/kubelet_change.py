"""The transaction of the kubelet and containerd: all that changes on a host while they are stopped."""

from __future__ import annotations

import contextlib
import math
import os
import time
from dataclasses import replace
from typing import Iterator

from ... import paths
from ...protocol import NodeError, empty, from_earlier_step
from ...smoke import Smoke, SmokeCheck
from ...system import files, kubeconfig
from ...system.commands import answers, run, status_of, wait
from ...system.files import Write
from ...system.processes import stop_server
from ...system.systemd import as_on_disk, journal, units
from ...transaction import Transaction, Values
from ...undo_log import UndoLog
from ..add_ons import ResolveName
from ..containerd import containerd_change
from ..containerd.containerd_change import ContainerdChange
from ..control_plane import control_plane
from ..control_plane.control_plane import CheckQuorum
from ..os_packages import REBOOTS, OsUpdate
from ..version import install_release, unstage
from . import kubelet

_LAST_MANAGER = "/var/lib/kubelet/device-plugins/kubelet.sock"
"""healthz answers before the managers start, and it is they that reject a bad reservation or policy. The device manager
starts last, and makes this socket again, whatever the kubelet's root directory."""
_SETTLE_SECONDS = 5.0  # For a kubelet that makes no such socket.
_STARTS_AFTER_BOOT = 3  # The kubelet may be up before the container runtime, and exit.


class KubeletServes(SmokeCheck):
    """As much of `kubectl logs` as a worker can try by itself. The controller tries the rest, through the API."""

    name = Smoke.KUBELET_LOGS
    advice = "`kubectl logs` and `exec` would fail."

    urls: list[str]  # One of them must answer. There are several, since the change may be one of the port.
    logs_in: bool  # Whether to show a certificate of the cluster's CA, as an API server does.

    @property
    def claim(self) -> str:
        return "the kubelet let in a client of the cluster's CA" if self.logs_in else "the kubelet's API answered"

    def problem(self) -> str | None:
        problem = None
        login = kubeconfig.login(paths.KUBELET_KUBECONFIG) if self.logs_in else None
        for url in self.urls:
            try:
                status = status_of(f"{url}/healthz", context=login)
            except NodeError as error:
                problem = str(error)
                continue
            # Any other refusal is the API's word on this client, or says that the API is away.
            if not (self.logs_in and status == 401):
                return None
            problem = f"{url} answers 401"
        return problem


class KubeletKeepsStrangersOut(SmokeCheck):
    name = Smoke.ANONYMOUS_ACCESS
    claim = "the kubelet refused anonymous requests"
    advice = "Anyone who reaches this node could run commands in its pods."

    urls: list[str]

    def problem(self) -> str | None:
        for url in self.urls:
            with contextlib.suppress(NodeError):
                if status_of(f"{url}/pods") == 200:
                    return f"{url}/pods answers anyone"
        return None


class ResolvConfExists(SmokeCheck):
    """The kubelet starts without that file, and then starts no pod."""

    name = Smoke.DNS
    claim = "the file that the kubelet makes each pod's resolv.conf from was there"
    advice = "No new pod would start. Correct resolvConf."

    path: str
    previous_path: str

    def before_change(self) -> SmokeCheck:
        return replace(self, path=self.previous_path)

    def problem(self) -> str | None:
        return f"{self.path} does not exist" if self.path and not os.path.exists(self.path) else None


class PodsResolveNames(ResolveName):
    """Resolves a name with the servers and the domain that the kubelet gives to new pods."""

    previous_name: str = ""
    previous_servers: list[str] = empty(list)

    @property
    def claim(self) -> str:
        return f"{self.through} resolved the API's Service"

    def before_change(self) -> SmokeCheck:
        return replace(self, domain_name=self.previous_name, servers=self.previous_servers)


class RestartKubelet(Transaction):
    directory = paths.PREVIOUS

    version: str | None
    bin_dir: str
    package: str | None
    binaries: list[str]
    writes: list[Write]
    state_files: list[str]  # They are removed, since the kubelet would not start with them.
    restart_kubelet: bool
    containerd: ContainerdChange | None  # Set if containerd restarts.
    reboot: bool  # Whether it may. With `os_update`, that can depend on what is installed.
    health_url: str | None
    previous_health_url: str | None
    stop_first: dict[str, str]
    """Static pods to stop in this order while the kubelet is stopped, each with a URL that it listens at."""
    quorum: CheckQuorum | None  # If an API server or an etcd member goes down with the kubelet or the host.
    timeout: float
    proxies: dict[str, str] = empty(dict)
    reports_new_version: bool = False
    """Then the version tells the new kubelet's heartbeats from the old one's, and it need not wait for a new second."""
    awaits_certificate: bool = False  # Its API answers only once a later step has approved its serving certificate.
    os_update: OsUpdate | None = None
    replaces_static_pods: bool = False
    unfinished_since: str | None = from_earlier_step()

    @property
    def service(self) -> str:
        return "The kubelet" if self.restart_kubelet else "containerd"

    @property
    def mark(self) -> str:
        return self.unfinished_since or ""

    @property
    def is_confirmed_later(self) -> bool:
        return self.reboot or self.awaits_certificate

    def replaced_files(self) -> list[str]:
        binaries = [f"{self.bin_dir}/{name}" for name in self.binaries]
        of_containerd = self.containerd.replaced_files() if self.containerd else []
        return [*binaries, *(write.path for write in self.writes), *self.state_files, *of_containerd]

    def prepare(self) -> None:
        if not self.os_update:
            control_plane.prepare_to_stop(self.quorum)

    def apply(self) -> Values:
        if self.containerd and not self.restart_kubelet:
            self.containerd.install()
            self.containerd.start()
            return {"since": None}
        reboots = self.reboot
        if self.os_update:
            reboots = self.os_update.install(plans_reboot=self.reboot)
        stops_static_pods = reboots or self.replaces_static_pods
        if self.os_update and stops_static_pods:
            # The updates may have taken minutes.
            control_plane.prepare_to_stop(self.quorum)

        run("systemctl", "stop", "kubelet")
        stopped = time.time()
        if stops_static_pods:
            for name, url in self.stop_first.items():
                stop_server(name, url)
        files.remove(*self.state_files)
        files.apply(self.writes)
        if self.version:
            install_release(self.binaries, self.version, self.bin_dir, self.package, self.proxies)
        if self.containerd:
            self.containerd.install()
        run("systemctl", "daemon-reload")
        if reboots:
            return {REBOOTS: True}
        if self.containerd:
            self.containerd.start()
        since = _start(stopped - 1 if self.reports_new_version else stopped)
        await_health(self.health_url, self.timeout)
        return {"since": since, REBOOTS: False}

    def await_service(self) -> Values:
        run("systemctl", "start", "kubelet")
        running = units("kubelet")["kubelet"].process
        since = int(running.started if running else time.time())
        await_health(self.health_url, self.timeout, _STARTS_AFTER_BOOT)
        return {"since": since}

    def is_in_effect(self) -> bool:
        observed = kubelet.observe(as_on_disk("kubelet", units("kubelet")["kubelet"]))
        return bool(observed.version) and not observed.newer and not containerd_change.needs_restart()

    @contextlib.contextmanager
    def reverting(self, log: UndoLog) -> Iterator[Values]:
        values: Values = {"since": None}
        if self.os_update and self.os_update.installs:
            values["kept"] = "the updates of its operating system cannot be taken back"
        changes_release = os.path.realpath(f"{self.bin_dir}/kubelet") in log.paths
        if changes_release and units("kubelet")["kubelet"].process:
            # The previous release replaces the static pods once more.
            control_plane.prepare_to_stop(self.quorum)
        if self.restart_kubelet:
            run("systemctl", "stop", "kubelet")
        stopped = time.time()
        restored = log.paths
        yield values
        containerd_change.remove_empty_registries(restored)
        run("systemctl", "daemon-reload")
        if self.containerd and containerd_change.needs_restart():
            self.containerd.restart()
        if self.restart_kubelet:
            values["since"] = _start(stopped)
            await_health(self.previous_health_url, self.timeout)

    def complaints(self, since: float) -> list[str]:
        running = units("kubelet")["kubelet"].process if self.os_update else None
        is_untouched = running is not None and running.started < since  # The updates have failed before its turn.
        logged = journal("kubelet", since) if self.restart_kubelet and not is_untouched else []
        return ["From its journal:", *(f"  {line}" for line in logged)] if logged else []

    def not_undone(self) -> list[str]:
        packaged = [self.version] if self.package and self.version else []
        if self.containerd:
            packaged += [f"{release.name} {release.version}" for release in self.containerd.releases if release.package]
        return [f"The package database may still list {name}; the next upgrade installs it again." for name in packaged]

    def after_commit(self) -> None:
        if self.restart_kubelet:
            files.remove(paths.SAVED_NODE)
        if self.version:
            unstage(self.bin_dir, self.version)


def restart_kubelet() -> int:
    run("systemctl", "stop", "kubelet")
    return _start(time.time())


def _start(stopped: float) -> int:
    """Starts the kubelet, and returns the first second whose heartbeats can only be the new process's."""
    since = math.floor(stopped) + 1
    time.sleep(max(0.0, since - time.time()))
    run("systemctl", "reset-failed", "kubelet", check=False)
    run("systemctl", "start", "kubelet")
    return since


def await_health(url: str | None, timeout: float, most_starts: int = 1) -> None:
    seen: set[int] = set()
    well_since: float | None = None

    def obstacle() -> str | None:
        nonlocal well_since
        unit = units("kubelet")["kubelet"]
        if unit.process and unit.process.pid not in seen:
            seen.add(unit.process.pid)
            well_since = None
        if not unit.process and unit.restarts >= most_starts - 1:
            raise NodeError("The kubelet exits as soon as it starts.")
        if not unit.process or (url and not answers(url)):
            well_since = None
            return "the kubelet is not healthy"
        well_since = well_since or time.monotonic()
        settled = unit.process.predates(_LAST_MANAGER) or time.monotonic() - well_since >= _SETTLE_SECONDS
        return None if settled else "the kubelet's managers have not started"

    wait(obstacle, timeout)
