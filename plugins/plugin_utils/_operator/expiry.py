"""When the certificates on the observed hosts expire."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime

from ...module_utils._node.facts import Facts
from .._cluster.records import timestamp
from .._plan import x509
from .._plan.model import Host
from .overview import Expiry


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
    pems: dict[str, str | None] = {"kubelet client": facts.membership.certificate if facts.membership else None}
    pems |= {pair.certificate_path: pair.certificate for pair in facts.etcd_clients.values()}
    if facts.control_plane:
        pems |= facts.control_plane.certificates | facts.control_plane.authorities
    return pems
