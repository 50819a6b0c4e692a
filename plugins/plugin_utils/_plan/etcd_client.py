"""Client certificates for the hosts that talk to etcd themselves.

etcd checks a client's chain and nothing else. So any subject and any names will do, and no other host is concerned.
"""

from __future__ import annotations

from collections.abc import Iterable

from ...module_utils._node import orders
from ...module_utils._node.facts import Facts, Pair, Signer
from ...module_utils._node.pki import CONSUMERS
from . import groups, x509
from .layouts import Layout
from .model import Cluster, Host, HostPlan, Level, Refusal


def consumers(host: Host, cluster: Cluster) -> list[str]:
    """From the inventory and from the cluster: either may be silent."""
    wanted = host.wanted
    named = {
        "calico": wanted.calico_datastore == "etcd" and wanted.network_plugin in ("", "calico"),
        "cilium": wanted.cilium_identities == "kvstore" and wanted.network_plugin in ("", "cilium"),
    }
    return [name for name in CONSUMERS if named[name] or name in cluster.etcd_consumers]


def needed(host: Host, cluster: Cluster, etcd_in_inventory: bool) -> bool:
    if host.wanted.etcd_client is not None:
        return host.wanted.etcd_client
    api_server = groups.CONTROL_PLANE in host.groups and bool(cluster.external_etcd) and etcd_in_inventory
    return api_server or bool(consumers(host, cluster))


def signer(hosts: Iterable[Host], cluster: Cluster) -> tuple[str, Signer] | None:
    place, group = ("hosts", groups.ETCD) if cluster.external_etcd else ("stacked", groups.CONTROL_PLANE)
    found = [(host.name, host.facts.etcd_signers[place]) for host in hosts if host.facts and group in host.groups]
    usable = [(name, ca) for name, ca in found if ca.has_key and x509.load(ca.certificate)]
    return next(iter(usable or found), None)


def decide(
    host: Host, facts: Facts, layout: Layout, cluster: Cluster, authority: tuple[str, Signer] | None, plan: HostPlan
) -> None:
    if authority is None:
        group = groups.ETCD if cluster.external_etcd else groups.CONTROL_PLANE
        raise Refusal(
            f"It needs an etcd client certificate, and no host of the group {group} answered to check or sign one."
        )
    signer_host, ca = authority
    authorities = x509.load(ca.certificate)
    if not authorities:
        raise Refusal(
            f"The etcd CA {ca.certificate_path} on {signer_host} is missing or damaged. Restore it from a backup."
        )
    pair = place(facts, layout, cluster)
    by_kubeadm = facts.control_plane is not None and pair is facts.etcd_clients["shared"]
    reason = None if by_kubeadm else _flaw(pair, authorities, facts.now, host.wanted.renewal_window)
    if reason is None and host.wanted.refresh_etcd_client and not by_kubeadm:
        reason = "is to be refreshed (force_etcd_cert_refresh)"
    directories = [CONSUMERS[name] for name in consumers(host, cluster)]
    unlinked = [directory for directory in directories if directory not in pair.linked]
    if reason:
        if not ca.has_key:
            raise Refusal(
                f"Its etcd client certificate {reason}, and {signer_host} lacks {ca.key_path} to sign another."
            )
        plan.change("etcd_certificate", Level.FILES, f"etcd client certificate {pair.certificate_path} {reason}")
        if pair.linked:
            plan.notes.append("the network plugin's pod here may use the old etcd certificate until it is restarted")
        plan.delegates["signer"] = signer_host
        subject = f"etcd-node-{host.name.partition('.')[0]}"
        plan.orders["request_certificate"] = orders.Request(pair.key_path, subject, host.wanted.key_bits)
        plan.orders["sign_certificate"] = orders.Sign(ca.certificate_path, ca.key_path, host.wanted.certificate_days)
    elif not x509.same_authority(pair.ca, ca.certificate):
        plan.change("etcd_certificate", Level.FILES, f"{pair.ca_path} is not the etcd CA")
    elif unlinked:
        plan.change("etcd_certificate", Level.FILES, f"{', '.join(unlinked)} does not hold the etcd client certificate")
    else:
        return
    linked = sorted({*directories, *pair.linked})
    plan.orders["install_certificate"] = orders.Install(
        pair.certificate_path, pair.key_path, pair.ca_path, str(ca.certificate), linked
    )


def place(facts: Facts, layout: Layout, cluster: Cluster) -> Pair:
    if "apiserver" in facts.etcd_clients:
        return facts.etcd_clients["apiserver"]
    # With kubeadm's etcd, Kubespray gives every client the API server's file names.
    return facts.etcd_clients["shared" if layout.name == "kubespray" and not cluster.external_etcd else "node"]


def _flaw(pair: Pair, authorities: list[x509.Certificate], now: float, window: float) -> str | None:
    if pair.certificate is None:
        return "is missing"
    certificate = next(iter(x509.load(pair.certificate)), None)
    if certificate is None:
        return "is damaged"
    if not certificate.signed_by(authorities):
        return "is signed by another CA"
    if certificate.public_key != pair.public_key:
        return "does not match its key"
    return certificate.life(now) if certificate.expires - now < window else None
