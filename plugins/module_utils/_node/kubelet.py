"""Changes a kubelet, and puts the previous one back if the new one does not come up."""

from __future__ import annotations

import glob
import math
import os
import time
from typing import Any, Sequence

from . import control_plane, files, kubeconfig, packages, paths
from .orders import Apply, Repair, Tidy
from .system import NodeError, answers, end_server, journal, run, units, wait

_LAST_MANAGER = "/var/lib/kubelet/device-plugins/kubelet.sock"
"""healthz answers before the managers start, and it is they that reject a bad reservation or policy. The device manager
starts last, and makes this socket anew, whatever the kubelet's root directory."""
_SETTLE_SECONDS = 5.0
"""For a kubelet that makes no such socket."""


def repair(order: Repair) -> dict[str, Any]:
    for path, content in order.files.items():
        files.write(path, content)
    text = str(files.read(paths.KUBELET_KUBECONFIG))
    files.write(paths.KUBELET_KUBECONFIG, kubeconfig.repointed(text, order.server, order.certificate))
    return {}


def apply(order: Apply) -> dict[str, Any]:
    control_plane.prepare_to_stop(order.spare)
    began = time.time()
    previous = files.Previous()
    binaries = [f"{order.bin_dir}/{name}" for name in order.binaries]
    previous.keep([*binaries, *(str(path) for path, _content in order.files)])
    if not order.restart_kubelet:
        _restart_containerd(began)
        previous.close()
        return {"since": None}
    try:
        run("systemctl", "stop", "kubelet")
        stopped = time.time()
        for name, url in order.end_first.items():
            end_server(name, url)
        files.remove(*order.state_files)
        for path, content in order.files:
            if content is None:
                files.remove(str(path))
            else:
                files.write(str(path), content)
        if order.version:
            install(order.binaries, order.version, order.bin_dir, order.package)
        run("systemctl", "daemon-reload")
        if order.reboot:
            return {}
        if order.restart_containerd:
            _restart_containerd(began)
        since = _start(stopped)
    except (NodeError, OSError) as error:
        raise _put_back(order, [str(error)]) from None
    return _confirm(order, since)


def settle(order: Apply) -> dict[str, Any]:
    """The second half of `apply`, after a reboot."""
    run("systemctl", "start", "kubelet")
    running = units("kubelet")["kubelet"].process
    return _confirm(order, int(running.started if running else time.time()))


def roll_back(order: Apply) -> dict[str, Any]:
    """For a kubelet that looks well from here, but not from the API."""
    raise _put_back(order, ["The kubelet failed its verification.", *_complaints(time.time() - order.timeout - 5)])


def tidy(order: Tidy) -> dict[str, Any]:
    files.remove(*order.remove)
    return {}


def install(names: Sequence[str], version: str, bin_dir: str, package: str | None) -> None:
    if package:
        packages.MANAGERS[package].install(names, version)
        return
    for name in names:
        files.link(paths.staged(bin_dir, name, version), os.path.realpath(f"{bin_dir}/{name}"))


def unstage(bin_dir: str, version: str) -> None:
    files.remove(*glob.glob(paths.staged(glob.escape(bin_dir), "*", version)))


def restart() -> int:
    run("systemctl", "stop", "kubelet")
    return _start(time.time())


def _start(stopped: float) -> int:
    """Returns the first second whose heartbeats can only be the new process's."""
    since = math.floor(stopped) + 1
    time.sleep(max(0.0, since - time.time()))
    run("systemctl", "reset-failed", "kubelet", check=False)
    run("systemctl", "start", "kubelet")
    return since


def _confirm(order: Apply, since: int) -> dict[str, Any]:
    try:
        _await_health(order.health_url, order.timeout, 3 if order.reboot else 1)
    except NodeError as error:
        raise _put_back(order, [str(error), *_complaints(since)]) from None
    files.Previous().close()
    files.remove(paths.SAVED_NODE)
    if order.version:
        unstage(order.bin_dir, order.version)
    return {"since": since}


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


def _put_back(order: Apply, story: list[str]) -> NodeError:
    """Whether the node is well again can be told only from the API, so the role asks there."""
    previous = files.Previous()
    try:
        # The previous release replaces the static pods once more.
        control_plane.prepare_to_stop(order.spare if order.version and units("kubelet")["kubelet"].process else None)
    except NodeError as error:
        return NodeError("\n".join([*story, f"It was not rolled back. {error}"]))
    try:
        run("systemctl", "stop", "kubelet")
        stopped = time.time()
        files.remove(*order.state_files)
        restored = [path for path in previous.restore() if not path.startswith(paths.HOME)]
        run("systemctl", "daemon-reload")
        since = _start(stopped)
        previous.close()
        _await_health(order.previous_health_url, order.timeout, 1)
    except (NodeError, OSError) as error:
        return NodeError("\n".join([*story, f"Going back to the files kept in {paths.PREVIOUS} did not help. {error}"]))
    if order.package and order.version:
        story = [*story, f"The package database may still list {order.version}; the next upgrade installs it again."]
    return NodeError("\n".join(story), rolled_back=True, since=since, previous_files=restored)


def _restart_containerd(began: float) -> None:
    """Containers live on: their shims are separate processes."""
    checked = run("containerd", "config", "dump", check=False)
    if checked.returncode:
        raise NodeError(f"containerd was not restarted, as it rejects its configuration: {checked.stderr.strip()}")
    run("systemctl", "daemon-reload")
    if run("systemctl", "restart", "containerd", check=False).returncode:
        raise NodeError("\n  ".join(["containerd does not start. From its journal:", *journal("containerd", began)]))
