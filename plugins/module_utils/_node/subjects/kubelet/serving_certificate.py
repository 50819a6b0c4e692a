"""The serving certificate that a kubelet has asked the cluster for."""

from __future__ import annotations

from dataclasses import dataclass

from ... import paths
from ...protocol import NodeTask, Probe, Result
from ...system import files, pki
from ...system.commands import flag
from ...system.processes import host_processes


@dataclass(frozen=True)
class ServingCertificate:
    pem: str


class FindServingCertificate(Probe):
    def observe(self) -> ServingCertificate | None:
        text = _read(f"{paths.KUBELET_ROOT}/pki")
        if text is None:
            kubelet = host_processes("kubelet").get("kubelet")
            directory = flag(kubelet.argv, "cert-dir") if kubelet else None
            text = _read(directory) if directory else None
        pem = pki.certificates_in(text)
        return ServingCertificate(pem) if pem else None


class ReadServingCertificate(NodeTask):
    """Its value is `pem`, which is empty if the kubelet has none."""

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        found = FindServingCertificate().observe()
        return Result(changed=False, values={"pem": found.pem if found else ""})


def _read(directory: str) -> str | None:
    return files.read(f"{directory}/kubelet-server-current.pem")
