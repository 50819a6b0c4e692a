"""Kubespray's local load balancer: finding it, and restarting it with another list of API servers."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping

from .. import paths
from ..protocol import NodeError, NodeTask, Probe
from ..system import files
from ..system.commands import answers, wait
from ..system.processes import Process, is_static_pod, listeners

_LISTEN = re.compile(r"(?m)^[^#\n]*\b(?:listen|bind)\s+127\.0\.0\.1:(\d+)")
_PROGRAMS = {
    "nginx": ("/etc/nginx/nginx.conf", f"{paths.MANIFESTS}/nginx-proxy.yml"),
    "haproxy": ("/etc/haproxy/haproxy.cfg", f"{paths.MANIFESTS}/haproxy.yml"),
}


@dataclass(frozen=True)
class LoadBalancer:
    """Kubespray's static pod between a worker and the API servers."""

    program: str
    config_path: str
    config: str
    manifest_path: str
    manifest: str
    newer: bool = False


class FindLoadBalancer(Probe):
    def observe(self) -> LoadBalancer | None:
        for program, (config_path, manifest_path) in _PROGRAMS.items():
            config, manifest = files.read(config_path), files.read(manifest_path)
            if config is not None and manifest is not None:
                process = running(program, port(config))
                newer = process is not None and os.stat(config_path).st_mtime > process.started
                return LoadBalancer(program, config_path, config, manifest_path, manifest, newer)
        return None


def port(config: str) -> int:
    match = _LISTEN.search(config)
    return int(match[1]) if match else 6443


def running(program: str, on_port: int) -> Process | None:
    """Neither is enough alone: an ingress has the same name, and another server may have the port at its address."""
    return next((found for found in listeners(on_port) if is_static_pod(found.pid, program)), None)


class RestartLoadBalancer(NodeTask):
    program: str
    files: dict[str, str]
    port: int
    timeout: float

    def run(self) -> None:
        wanted = {path: text.encode() for path, text in self.files.items()}
        previous = {path: Path(path).read_bytes() for path in wanted}
        old = running(self.program, self.port)
        try:
            _restart(self, wanted, old)
        except (NodeError, OSError) as error:
            outcome = (
                "No file was changed, so none was put back." if previous == wanted else _roll_back(self, previous, old)
            )
            advice = (
                f"Check {' and '.join(wanted)}, the pod's log in /var/log/pods, and that this host reaches the servers."
            )
            raise NodeError(f"The local load balancer did not come up. {error} {outcome} {advice}") from None


def _roll_back(task: RestartLoadBalancer, previous: Mapping[str, bytes], old: Process | None) -> str:
    current = running(task.program, task.port)
    # One that was never replaced still has the previous configuration.
    untouched = current and old and current.pid == old.pid
    try:
        _restart(task, previous, None if untouched else current)
    except OSError as error:
        return f"The previous files could not be put back: {error}."
    except NodeError as error:
        return f"The previous files are back, but it does NOT work with them either. {error}"
    return "The previous files are back, and it works again."


def _restart(task: RestartLoadBalancer, contents: Mapping[str, bytes], old: Process | None) -> None:
    # The manifest holds a checksum of the configuration, and the kubelet replaces a pod whose manifest changes.
    replaced = any("/manifests/" in path and _differs(path, data) for path, data in contents.items())
    # Its workers may outlive it for a moment, and hold the same socket.
    stale = {found.pid for found in listeners(task.port)} if old else set()
    for path, data in contents.items():
        files.write(path, data)
    if old and not replaced:
        with contextlib.suppress(ProcessLookupError):
            os.kill(old.pid, signal.SIGTERM)

    def obstacle() -> str | None:
        new = running(task.program, task.port)
        if new is None or new.pid in stale:
            return f"{task.program} has not started again on port {task.port}"
        reached = answers(f"https://127.0.0.1:{task.port}/livez")
        return None if reached else f"no API server answers through {task.program}"

    wait(obstacle, task.timeout)


def _differs(path: str, data: bytes) -> bool:
    """Other line ends, or quotes around the same checksum, make no other pod."""
    old, new = (text.translate(None, b"\r\"'") for text in (Path(path).read_bytes(), data))
    return old != new
