"""What has to hold before a host's API server or etcd member is stopped, and the outage where nothing can stand in."""

from ....module_utils._node.subjects.control_plane.control_plane import CheckQuorum
from .. import Cluster, Draft, Host
from ..inventory import groups

LEASE_NOTE = "a scheduler or controller manager that leads may lose its Lease meanwhile, and restart itself"


def has_member(host: Host, cluster: Cluster) -> bool:
    """Whether a member of the cluster's etcd runs on it, stacked or as a service."""
    if cluster.external_etcd:
        return groups.ETCD in host.groups
    return host.seen.control_plane is not None and "etcd" in host.seen.control_plane.manifests


def addresses(host: Host, cluster: Cluster) -> list[str]:
    node = cluster.nodes.get(host.node_name)
    return list(dict.fromkeys([*(node.addresses if node else ()), *host.seen.system.addresses, host.name]))


def other_servers(host: Host, cluster: Cluster) -> list[str]:
    """Returns the addresses of the API servers that can serve while this host's is stopped."""
    others = (node.name for node in cluster.control_planes if node.ready and node.name != host.node_name)
    return [cluster.api_addresses[name] for name in others if name in cluster.api_addresses]


def check(host: Host, cluster: Cluster, draft: Draft, *, stops_etcd: bool) -> CheckQuorum:
    serves = host.seen.control_plane is not None
    others = other_servers(host, cluster) if serves else []
    members = len(cluster.external_etcd or cluster.control_planes)
    if stops_etcd and members < 3:
        count = "one member" if members == 1 else "two members"
        draft.interrupts(f"API outage: etcd has {count}, and so no quorum while this one is stopped; pods keep running")
    if serves and not any(node.ready and node.name != host.node_name for node in cluster.control_planes):
        draft.interrupts("API outage: no other API server can serve while this one restarts; pods keep running")
    if serves:
        draft.note(LEASE_NOTE)
    return CheckQuorum(addresses(host, cluster), host.wanted.timeout, stops_etcd=stops_etcd, other_servers=others)
