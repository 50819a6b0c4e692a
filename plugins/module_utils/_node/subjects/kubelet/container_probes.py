"""Sends containers' HTTP and TCP probes from the node, as its kubelet does.

A probe's headers and path may hold secrets, and errors quote them. So nothing leaves here but which pods have passed.
"""

from __future__ import annotations

import contextlib
import http.client
import socket
import threading
import time
from dataclasses import dataclass, field

from ...protocol import NodeTask, Result
from ...system.commands import run, without_verification

_LONGEST_SECONDS = 2.0  # A slower answer is left to the kubelet.
_BODY_BYTES = 10 * 1024  # As much as the kubelet reads.


@dataclass(frozen=True)
class ContainerProbe:
    scheme: str  # HTTP, HTTPS or TCP.
    address: str
    port: int
    timeout: float
    path: str = field(default="", repr=False)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)


class SendProbes(NodeTask):
    """Sends each probe once. Its value is `passed`, the UIDs of the pods whose probes have all passed."""

    probes: dict[str, list[ContainerProbe]]  # By the pod's UID.
    user_agent: str

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        passed = [] if _kubelet_is_confined() else self._passing()
        return Result(changed=False, values={"passed": passed})

    def _passing(self) -> list[str]:
        attempts = {uid: [_Attempt(probe, self.user_agent) for probe in probes] for uid, probes in self.probes.items()}
        return [uid for uid, of_pod in attempts.items() if all(attempt.passes() for attempt in of_pod)]


class _Attempt:
    """One probe on its way. It has a thread, since a socket's time-out does not end an answer that trickles in."""

    def __init__(self, probe: ContainerProbe, user_agent: str) -> None:
        self._probe = probe
        self._user_agent = user_agent
        self._deadline = time.monotonic() + min(probe.timeout, _LONGEST_SECONDS)
        self._passed = False
        self._thread = threading.Thread(target=self._send, daemon=True)
        self._thread.start()

    def passes(self) -> bool:
        self._thread.join(max(0.0, self._deadline - time.monotonic()))
        return self._passed

    def _send(self) -> None:
        # Whatever escaped a thread would be printed.
        with contextlib.suppress(Exception):
            succeeded = _connects(self._probe) if self._probe.scheme == "TCP" else _gets(self._probe, self._user_agent)
            self._passed = succeeded and time.monotonic() <= self._deadline


def _connects(probe: ContainerProbe) -> bool:
    socket.create_connection((probe.address, probe.port), probe.timeout).close()
    return True


def _gets(probe: ContainerProbe, user_agent: str) -> bool:
    """A redirect does not pass here: the kubelet follows some, and then goes by where they lead."""
    names = {name.lower() for name, _value in probe.headers}
    defaults = (("User-Agent", user_agent), ("Accept", "*/*"), ("Connection", "close"))
    headers = [*probe.headers, *((name, value) for name, value in defaults if name.lower() not in names)]
    with contextlib.closing(_connection(probe)) as connection:
        connection.putrequest("GET", probe.path, skip_host="host" in names, skip_accept_encoding=True)
        for name, value in headers:
            connection.putheader(name, value.encode())
        connection.endheaders()
        with connection.getresponse() as response:
            body = response.read(_BODY_BYTES)
            is_cut_short = bool(response.length) and len(body) < _BODY_BYTES
            return 200 <= response.status < 300 and not is_cut_short


def _connection(probe: ContainerProbe) -> http.client.HTTPConnection:
    if probe.scheme == "HTTP":
        return http.client.HTTPConnection(probe.address, probe.port, timeout=probe.timeout)
    return http.client.HTTPSConnection(probe.address, probe.port, timeout=probe.timeout, context=without_verification())


def _kubelet_is_confined() -> bool:
    """Whether systemd limits what the kubelet can reach, as Kubespray's hardening does. We may then reach more."""
    limits = "IPAddressDeny,IPEgressFilterPath,IPIngressFilterPath,NetworkNamespacePath,RestrictNetworkInterfaces"
    shown = run("systemctl", "show", f"--property={limits}", "kubelet.service").stdout
    return any(line.partition("=")[2].strip("~ ") for line in shown.splitlines())
