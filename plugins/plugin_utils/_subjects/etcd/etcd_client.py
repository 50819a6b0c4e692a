"""Client certificates for the hosts that talk to etcd themselves.

etcd checks a client's chain and nothing else. So any subject and any names will do, and no other host is concerned.
"""

from dataclasses import dataclass

from ....module_utils._node import paths
from ....module_utils._node.subjects.etcd import etcd_client as on_node
from ....module_utils._node.subjects.etcd.etcd_client import CONSUMERS, EtcdCA, EtcdCertificates, EtcdClientFiles
from ....module_utils._node.system.etcd_gateway import Gateway
from ..._common import boolean, bracketed, integer, text, variable, x509
from ..._kube.client import Client
from ..._kube.system_objects import DAEMON_SETS, config_map
from ..._plan import (
    Cluster,
    Draft,
    Goal,
    Host,
    Level,
    Phase,
    Refusal,
    Subject,
    open_transactions,
    peer_choice,
    proposes,
)
from ..._plan.components import layouts
from ..._plan.inventory import groups
from ..._plan.inventory.wanted import directory

_OUTCOME = "sound etcd client files"


@dataclass(frozen=True)
class Variables:
    etcd_client: bool | None = variable("slotwise_etcd_client", boolean)
    calico_datastore: str = variable("calico_datastore", text, "")
    cilium_identities: str = variable("cilium_identity_allocation_mode", text, "")
    network_plugin: str = variable("kube_network_plugin", text, "")
    etcd_cert_dir: str = variable("etcd_cert_dir", directory, "/etc/ssl/etcd/ssl")
    key_bits: int = variable("certificates_key_size", lambda value: integer(value, 2048), 2048)
    certificate_days: int = variable("certificates_duration", lambda value: integer(value, 1), 36500)
    refresh_etcd_client: bool = variable("force_etcd_cert_refresh", boolean, default=False)


@dataclass(frozen=True)
class EtcdConsumers:
    """The network plugins that keep their state in etcd, and take their certificate from the host and not a Secret."""

    plugins: tuple[str, ...] = ()


def read_cluster(client: Client) -> EtcdConsumers:
    cilium = config_map(client, "cilium-config")
    uses = {
        "calico": "calico-node" if config_map(client, "calico-config").get("etcd_endpoints") else None,
        "cilium": "cilium" if cilium.get("identity-allocation-mode") == "kvstore" else None,
    }

    def from_secret(daemon_set: str) -> bool:
        workload = client.find(f"{DAEMON_SETS}/{daemon_set}")
        if not workload:
            return False
        volumes = workload["spec"]["template"]["spec"].get("volumes") or ()
        return any("secret" in volume and "etcd" in volume["name"] for volume in volumes)

    return EtcdConsumers(tuple(plugin for plugin, name in uses.items() if name and not from_secret(name)))


def consumers(host: Host, cluster: Cluster) -> list[str]:
    """Returns the network plugins that use etcd. Both the inventory and the cluster count, as either may be silent."""
    wanted = host.wanted.of(Variables)
    named = {
        "calico": wanted.calico_datastore == "etcd" and wanted.network_plugin in ("", "calico"),
        "cilium": wanted.cilium_identities == "kvstore" and wanted.network_plugin in ("", "cilium"),
    }
    return [name for name in CONSUMERS if named[name] or name in cluster.of(EtcdConsumers).plugins]


def needed(host: Host, cluster: Cluster) -> bool:
    stated = host.wanted.of(Variables).etcd_client
    if stated is not None:
        return stated
    api_server = groups.CONTROL_PLANE in host.groups and bool(cluster.external_etcd) and cluster.etcd_in_inventory
    return api_server or bool(consumers(host, cluster))


def signer(cluster: Cluster) -> tuple[str, EtcdCA] | None:
    """Returns a host that has etcd's CA, and that CA. A host that also has the CA's key is preferred."""
    place, group = ("hosts", groups.ETCD) if cluster.external_etcd else ("stacked", groups.CONTROL_PLANE)
    hosts = [host for host in cluster.observed if group in host.groups and host.facts]
    holders = [(host.name, host.fact(EtcdCertificates).authorities[place]) for host in hosts]
    usable = [(name, ca) for name, ca in holders if ca.has_key and x509.load(ca.certificate)]
    return next(iter(usable or holders), None)


def _require_signer(cluster: Cluster) -> tuple[str, EtcdCA]:
    authority = signer(cluster)
    if authority is None:
        group = groups.ETCD if cluster.external_etcd else groups.CONTROL_PLANE
        raise Refusal(
            f"It needs an etcd client certificate, and no host of the group {group} answered to check or sign one."
        )
    signer_host, ca = authority
    if not x509.load(ca.certificate):
        raise Refusal(
            f"The etcd CA {ca.certificate_path} on {signer_host} is missing or damaged. Restore it from a backup."
        )
    return authority


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    if not needed(host, cluster):
        return
    facts = host.seen
    signer_host, ca = _require_signer(cluster)
    pair = _client_files(host, cluster)
    by_kubeadm = facts.control_plane is not None and pair is host.fact(EtcdCertificates).clients["shared"]
    reason = None if by_kubeadm else _reason_to_renew(host, pair, ca)
    served = _served_by_other_files(host, pair, ca)
    directories = [CONSUMERS[name] for name in consumers(host, cluster) if CONSUMERS[name] not in served]
    unlinked = [directory for directory in directories if directory not in pair.linked]

    if reason:
        _renew(host, pair, signer_host, ca, reason, draft)
    elif not x509.same_authority(pair.ca, ca.certificate):
        draft.change("etcd_certificate", Level.FILES, f"{pair.ca_path} is not the etcd CA", outcome=_OUTCOME)
    elif unlinked:
        reason = f"{', '.join(unlinked)} does not hold the etcd client certificate"
        draft.change("etcd_certificate", Level.FILES, reason, outcome=_OUTCOME)

    client = Gateway(_endpoints(cluster), pair.ca_path, pair.certificate_path, pair.key_path)
    install = on_node.InstallCertificate(
        checks=host.wanted.unless_waived(on_node.EtcdLetsIn(client)),
        certificate_path=pair.certificate_path,
        key_path=pair.key_path,
        ca_path=pair.ca_path,
        ca=str(ca.certificate),
        consumers=sorted({*directories, *pair.linked}),
    )
    if draft.proposal.changes:
        draft.step(Phase.STAGE, install)
    elif open_transactions.is_open(host, paths.PREVIOUS_ETCD_CLIENT) and not host.in_slot:
        open_transactions.settle(draft, Level.FILES, Phase.PREPARE, install)


def _reason_to_renew(host: Host, pair: EtcdClientFiles, ca: EtcdCA) -> str | None:
    flaw = _flaw(pair, x509.load(ca.certificate), host.seen.now, host.wanted.renewal_window)
    # Once the host is staged, it has been refreshed.
    is_refreshed = host.staged or host.has_had_turn
    if flaw is None and host.wanted.of(Variables).refresh_etcd_client and not is_refreshed:
        return "is to be refreshed (force_etcd_cert_refresh)"
    return flaw


def _served_by_other_files(host: Host, pair: EtcdClientFiles, ca: EtcdCA) -> set[str]:
    """Returns the consumers' directories that hold another sound certificate than `pair`.

    Kubespray gives every API server the first control plane's certificate, and the network plugin the host's own.
    """
    served: set[str] = set()
    for other in host.fact(EtcdCertificates).clients.values():
        if other is pair or not other.linked:
            continue
        flaw = _flaw(other, x509.load(ca.certificate), host.seen.now, host.wanted.renewal_window)
        if not flaw and x509.same_authority(other.ca, ca.certificate):
            served.update(other.linked)
    return served


def _renew(host: Host, pair: EtcdClientFiles, signer_host: str, ca: EtcdCA, reason: str, draft: Draft) -> None:
    if not ca.has_key:
        raise Refusal(f"Its etcd client certificate {reason}, and {signer_host} lacks {ca.key_path} to sign another.")
    description = f"etcd client certificate {pair.certificate_path} {reason}"
    draft.change("etcd_certificate", Level.FILES, description, outcome=_OUTCOME)
    if pair.linked:
        draft.note("the network plugin's pod here may use the old etcd certificate until it is restarted")

    wanted = host.wanted.of(Variables)
    subject = f"etcd-node-{host.name.partition('.')[0]}"
    draft.step(Phase.STAGE, on_node.CreateSigningRequest(pair.key_path, subject, wanted.key_bits))
    sign = on_node.SignCertificate(ca.certificate_path, ca.key_path, wanted.certificate_days)
    draft.step(Phase.STAGE, sign, on=signer_host)


def _endpoints(cluster: Cluster) -> list[str]:
    stacked = [f"https://{bracketed(node.addresses[0])}:2379" for node in cluster.control_planes if node.addresses]
    return cluster.external_etcd or stacked


def linked_with(host: Host, certificate_path: str) -> list[str]:
    """The consumers' directories that hold that certificate too."""
    clients = host.fact(EtcdCertificates).clients.values()
    return sorted({place for files in clients if files.certificate_path == certificate_path for place in files.linked})


def _client_files(host: Host, cluster: Cluster) -> EtcdClientFiles:
    clients = host.fact(EtcdCertificates).clients
    if "apiserver" in clients:
        return clients["apiserver"]
    like = host
    if host.name not in cluster.member_names:
        like = peer_choice.choose(host, cluster.members, host.is_control_plane) or host
    # With kubeadm's etcd, Kubespray gives every client the API server's file names.
    return clients["shared" if layouts.is_kubespray(like.facts) and not cluster.external_etcd else "node"]


def _flaw(pair: EtcdClientFiles, authorities: list[x509.Certificate], now: float, window: float) -> str | None:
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


SUBJECT = Subject(
    propose,
    goals=(Goal.UPGRADE, Goal.SCALE),
    variables=Variables,
    probe=lambda host: on_node.FindEtcdCertificates(host.name, host.wanted.of(Variables).etcd_cert_dir),
    read_cluster=read_cluster,
)
