"""Which kubelets serve with a certificate of the cluster's CA. The API servers can verify them only once all do."""

from collections.abc import Sequence
from dataclasses import replace

from ....module_utils._node import paths
from ....module_utils._node.subjects.kubelet.serving_certificate import ServingCertificate
from ....module_utils._node.system.commands import flag
from ..._common import x509
from .. import Cluster, Host
from ..model import Serving
from . import kubeadm, layouts
from .owned_settings import Owned

FLAG = "kubelet-certificate-authority"
SETTING = ("serverTLSBootstrap",)


def is_wanted(host: Host) -> bool:
    return host.wanted.settings.get(SETTING) is True


def is_on(host: Host) -> bool:
    """Whether the kubelet's files have it ask the cluster for its serving certificate."""
    kubelet = host.facts.kubelet if host.facts else None
    return kubelet is not None and str(layouts.settings_on_disk(kubelet).get(SETTING)).lower() == "true"


def valid_certificate(host: Host, cluster: Cluster) -> x509.Certificate | None:
    found = host.seen.find(ServingCertificate)
    chain = x509.load(found.pem) if found else []
    if chain and chain[0].expires > host.seen.now and chain[0].signed_by(x509.load(cluster.ca)):
        return chain[0]
    return None


def is_leaving(host: Host) -> bool:
    """Whether the inventory would have the kubelet go back to a certificate that it signs itself."""
    if is_wanted(host) or not (host.facts and host.facts.find(ServingCertificate) and is_on(host)):
        return False
    if SETTING in host.wanted.settings:
        return True
    entry = Owned.of(host.record(paths.OWNED)).settings.get(SETTING)
    return entry is not None and entry.before is not True


def surveyed(cluster: Cluster, hosts: Sequence[Host]) -> Cluster:
    """Returns the cluster with the state of each of the run's kubelets. A host in its slot sees no other worker."""
    states = {}
    for host in hosts:
        if not (host.facts and host.facts.kubelet and host.node_name in cluster.nodes):
            continue
        if is_leaving(host):
            states[host.node_name] = Serving.LEAVING
        elif (certificate := certificate_in_use(host, cluster)) is None:
            if is_wanted(host):
                states[host.node_name] = Serving.COMING
        elif set(map(x509.canonical, cluster.node_of(host).addresses)) <= set(certificate.names):
            states[host.node_name] = Serving.HAS
    return replace(cluster, serving_certificates=states)


def is_asking(host: Host) -> bool:
    """Whether the kubelet that runs now asks the cluster for its serving certificate."""
    return is_on(host) and host.kubelet_runs and not host.kubelet.newer


def certificate_in_use(host: Host, cluster: Cluster) -> x509.Certificate | None:
    return valid_certificate(host, cluster) if is_asking(host) else None


def is_verified(cluster: Cluster) -> bool:
    servers = (kubeadm.api_server(plane.seen.control_plane) for plane in cluster.observed_planes)
    return any(server and flag(server.argv, FLAG) for server in servers)


def held_back(host: Host, cluster: Cluster) -> Host:
    """Returns the host with its kubelet keeping its certificate, for as long as an API server would turn it away."""
    if cluster.serving_certificates.get(host.node_name) is not Serving.LEAVING or not is_verified(cluster):
        return host
    return replace(host, wanted=replace(host.wanted, settings=host.wanted.settings | {SETTING: True}))
