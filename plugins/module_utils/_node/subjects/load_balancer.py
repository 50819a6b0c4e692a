"""Kubespray's local load balancer: finding it, and restarting it with another list of API servers."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from .. import paths
from ..protocol import Probe
from ..system import files
from ..system.commands import answers, wait
from ..system.files import Write
from ..system.processes import Process, is_static_pod, listeners
from ..transaction import Transaction, Values
from ..undo_log import UndoLog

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
            config = files.read(config_path)
            manifest = files.read(manifest_path)
            if config is not None and manifest is not None:
                process = running(program, port(config))
                newer = process is not None and UndoLog(paths.PREVIOUS_BALANCER).has_changed_under(process, config_path)
                return LoadBalancer(program, config_path, config, manifest_path, manifest, newer)
        return None


def port(config: str) -> int:
    match = _LISTEN.search(config)
    return int(match[1]) if match else 6443


def running(program: str, on_port: int) -> Process | None:
    """Returns the load balancer's process, by its name and its port.

    Neither is enough alone: an ingress has the same name, and another server may have the port at its address.
    """
    return next((listener for listener in listeners(on_port) if is_static_pod(listener.pid, program)), None)


class RestartLoadBalancer(Transaction):
    directory = paths.PREVIOUS_BALANCER
    service = "The local load balancer"

    program: str
    writes: list[Write]
    port: int
    timeout: float

    def replaced_files(self) -> list[str]:
        return [write.path for write in self.writes]

    def apply(self) -> Values:
        with self._restarting(running(self.program, self.port)):
            files.apply(self.writes)
        return {}

    def await_service(self) -> Values:
        self._await_start(stale=set())
        return {}

    def is_in_effect(self) -> bool:
        balancer = FindLoadBalancer().observe()
        return bool(balancer and not balancer.newer and running(self.program, self.port))

    @contextlib.contextmanager
    def reverting(self, log: UndoLog) -> Iterator[Values]:
        current = running(self.program, self.port)
        # One that was never replaced still has the previous configuration.
        is_untouched = current is not None and current.started < log.began
        with self._restarting(None if is_untouched else current):
            yield {}

    def after_commit(self) -> None:
        silence = f"no API server answers through {self.program}. Check that this host reaches the control planes"
        wait(lambda: None if answers(f"https://127.0.0.1:{self.port}/livez") else silence, self.timeout)

    @contextlib.contextmanager
    def _restarting(self, old: Process | None) -> Iterator[None]:
        """Restarts the load balancer on leaving this context, inside which its files are written."""
        pod = self._pod()
        # Its workers may outlive it for a moment, and hold the same socket.
        stale = {listener.pid for listener in listeners(self.port)} if old else set()
        yield
        # The manifest holds a checksum of the configuration, and the kubelet replaces a pod whose manifest changes.
        if old and self._pod() == pod:
            with contextlib.suppress(ProcessLookupError):
                os.kill(old.pid, signal.SIGTERM)
        self._await_start(stale)

    def _pod(self) -> bytes:
        """Returns the manifest without carriage returns and quotes, since a change in those makes no other pod."""
        _config_path, manifest_path = _PROGRAMS[self.program]
        return Path(manifest_path).read_bytes().translate(None, b"\r\"'")

    def _await_start(self, stale: set[int]) -> None:
        def obstacle() -> str | None:
            new = running(self.program, self.port)
            if new and new.pid not in stale:
                return None
            return f"{self.program} has not started again on port {self.port}. See its pod's log in /var/log/pods"

        wait(obstacle, self.timeout)
