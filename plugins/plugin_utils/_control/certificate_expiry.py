"""When the certificates on the observed hosts expire."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime

from ...module_utils._node.facts import Facts
from ...module_utils._node.subjects.etcd_client import EtcdCertificates
from .._common import x509
from .._kube.records import timestamp
from .._plan.model import Host
from .status import Expiry


def of(hosts: Iterable[Host]) -> list[Expiry]:
    """The soonest first."""
    found = []
    for host, facts in ((host.name, host.facts) for host in hosts if host.facts):
        for name, pem in _certificates(facts).items():
            if chain := x509.load(pem):
                moment = timestamp(datetime.fromtimestamp(chain[0].expires, UTC))
                found.append(Expiry(host, name, moment, int((chain[0].expires - facts.now) // x509.DAY)))
    return sorted(found, key=lambda each: (each.expires, each.host, each.name))


def _certificates(facts: Facts) -> dict[str, str | None]:
    pems: dict[str, str | None] = {
        "kubelet client": facts.kubelet_kubeconfig.certificate if facts.kubelet_kubeconfig else None
    }
    etcd = facts.find(EtcdCertificates)
    pems |= {files.certificate_path: files.certificate for files in (etcd.clients.values() if etcd else ())}
    if facts.control_plane:
        pems |= facts.control_plane.certificates | facts.control_plane.authorities
    return pems
