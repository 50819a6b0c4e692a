"""The smoke checks for kube-proxy and CoreDNS, which are made from a node."""

from __future__ import annotations

import contextlib
import http.client
import os
import re
import socket
import struct
from dataclasses import dataclass

from ..protocol import NodeError, Probe
from ..smoke import Smoke, SmokeCheck
from ..system import processes
from ..system.commands import wait

_TIMEOUT = 2
_DNS_HEADER = struct.Struct("!2sHHHHH")
_RECURSION_DESIRED = 0x0100
_RECORD_TYPES = {"A": 1, "AAAA": 28}
_DNS_ERRORS = {2: "SERVFAIL", 3: "NXDOMAIN", 5: "REFUSED"}
_FIRST_SYNC_SECONDS = 300  # Only for a kube-proxy that is seen to be at work. Ten thousand Services take minutes.


class ReachService(SmokeCheck):
    name = Smoke.SERVICE

    address: str
    port: int

    @property
    def claim(self) -> str:
        return f"the Service address {self.address} answered on port {self.port}"

    def problem(self) -> str | None:
        try:
            socket.create_connection((self.address, self.port), _TIMEOUT).close()
        except OSError as error:
            return f"it does not ({error})"
        return None


class ResolveName(SmokeCheck):
    """It passes if any of the servers has an address for the name."""

    name = Smoke.DNS

    domain_name: str
    through: str  # What the servers are. A pod's address changes, and the claim must not.
    servers: list[str]
    port: int = 53

    @property
    def claim(self) -> str:
        return f"{self.through} resolved {self.domain_name}"

    def problem(self) -> str | None:
        problem: str | None = "there is no server to ask"
        for server in self.servers:
            problem = self._problem_of(server)
            if problem is None:
                break
        return problem

    def _problem_of(self, server: str) -> str | None:
        for record_type in _RECORD_TYPES.values():
            try:
                error_code, answers = self._query(server, record_type)
            except (OSError, struct.error) as error:
                return f"{server} does not answer ({error})"
            if error_code:
                error_name = _DNS_ERRORS.get(error_code, f"with the error {error_code}")
                return f"{server} answers {error_name}"
            if answers:
                return None
        return f"{server} has no address for that name"

    def _query(self, server: str, record_type: int) -> tuple[int, int]:
        """Returns the response's code, and its number of answers."""
        labels = [label.encode() for label in self.domain_name.strip(".").split(".")]
        question = b"".join(bytes([len(label)]) + label for label in labels) + struct.pack("!xHH", record_type, 1)
        header = _DNS_HEADER.pack(os.urandom(2), _RECURSION_DESIRED, 1, 0, 0, 0)
        with socket.socket(socket.AF_INET6 if ":" in server else socket.AF_INET, socket.SOCK_DGRAM) as connection:
            connection.settimeout(_TIMEOUT)
            connection.connect((server, self.port))
            connection.send(header + question)
            _id, flags, _questions, answers, _authorities, _more = _DNS_HEADER.unpack_from(connection.recv(512))
        return flags & 0xF, answers


class KubeProxyHasSynced(SmokeCheck):
    """The rules of the last kube-proxy go on answering after one that programs nothing.

    Its /healthz is no proof, as that reports a sync from the start. So its metrics are read.
    """

    name = Smoke.SERVICE

    ip_family: str  # IPv4 or IPv6; empty for either.

    @property
    def claim(self) -> str:
        return "kube-proxy had programmed the Services"

    def problem(self) -> str | None:
        def obstacle() -> str | None:
            return "its first sync goes on" if self._is_syncing(_metrics()) else None

        wait(obstacle, _FIRST_SYNC_SECONDS, interval=0.5)
        metrics = _metrics()
        if self._total(metrics, "last_timestamp_seconds"):
            return None
        if self._total(metrics, r"\w+_failures_total"):
            return "it runs, and the kernel does not take its rules"
        return "it runs, and has programmed nothing, as it has not got the Services and their endpoints from the API"

    def _is_syncing(self, metrics: str) -> bool:
        has_begun = self._total(metrics, "service_changes_total") and self._total(metrics, "endpoint_changes_total")
        has_ended = self._total(metrics, "last_timestamp_seconds") or self._total(metrics, r"\w+_failures_total")
        return bool(has_begun and not has_ended)

    def _total(self, metrics: str, pattern: str) -> float:
        samples = re.findall(rf"(?m)^kubeproxy_sync_proxy_rules_{pattern}(\{{.*\}})? (\S+)$", metrics)
        return sum(float(value) for labels, value in samples if "ip_family" not in labels or self.ip_family in labels)


class KubeProxyServesHealth(SmokeCheck):
    """Load balancers ask it whether to use the node. kube-proxy goes on running if it cannot bind that address."""

    name = Smoke.SERVICE

    @property
    def claim(self) -> str:
        return "kube-proxy served its health check"

    def problem(self) -> str | None:
        return None if _page("/healthz", "lastUpdated") else "it runs, and does not"


@dataclass(frozen=True)
class RunningKubeProxy:
    """The host runs kube-proxy, so a change of kube-proxy can be proven there."""


class FindKubeProxy(Probe):
    def observe(self) -> RunningKubeProxy | None:
        return RunningKubeProxy() if processes.named("kube-proxy") else None


def _metrics() -> str:
    text = _page("/metrics", "\nkubeproxy_")
    if text is None:
        raise NodeError("it runs, and serves no metrics that would show a sync")
    return text


def _page(path: str, marker: str) -> str | None:
    """kube-proxy's page that has the marker. Its sockets say where that is, as the address may be what changes."""
    running = processes.named("kube-proxy")
    if not running:
        raise NodeError("no kube-proxy runs")
    for address, port in processes.listening_addresses(running[0]):
        connection = http.client.HTTPConnection(address, port, timeout=_TIMEOUT)
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            connection.request("GET", path)
            text = connection.getresponse().read().decode(errors="replace")
            if marker in text:
                return text
    return None
