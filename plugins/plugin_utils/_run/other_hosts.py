"""Which hosts outside the play have to be observed. As few as will do: a dead one must not hold up the others."""

from collections.abc import Sequence

from ...module_utils._node.subjects.etcd_client import EtcdCertificates
from .._kube.identity import Ambiguous, Identity, Nodes
from .._plan import Cluster, Goal, Host, Refusal, planner
from .._plan.etcd import etcd_hosts
from .._plan.inventory import groups
from .._plan.inventory.groups import Groups
from .._plan.membership import join, peer
from .._plan.subjects import certificates, etcd_client

CONTROL_PLANE, SIGNER = "control plane", "signer"
_PEERS_TRIED = 3


def meets(host: Host, need: str) -> bool:
    if host.facts is None:
        return False
    if need == SIGNER:
        service = etcd_hosts.service(host)
        return host.fact(EtcdCertificates).authorities["hosts"].has_key and not (service and not service.member_id)
    return (
        host.facts.kubelet_conf is not None
        and join.is_complete(host)
        and (need != CONTROL_PLANE or (host.facts.control_plane is not None and not certificates.expired(host)))
    )


def to_observe(
    goal: Goal, inventory: Groups, hosts: Sequence[Host], seen: Sequence[Host], cluster: Cluster
) -> dict[str, list[str]]:
    """The holders of etcd's CA, the peers of a new control plane, and a model for a new worker that needs one."""
    needs: dict[str, list[str]] = {}
    known, members = {host.name for host in seen}, planner.members(seen, cluster)
    nodes_to_be = [host for host in hosts if not groups.runs_only_etcd(host.groups) and goal in (Goal.PLAN, Goal.SCALE)]
    sound, chosen = {host.name for host in members}, {host.name for host in hosts}
    new = [host for host in nodes_to_be if host.facts and host.name not in sound]
    etcd = groups.members(inventory, groups.ETCD)
    served = new if goal is Goal.SCALE else hosts if goal in (Goal.PLAN, Goal.UPGRADE) else []
    changes_etcd = goal is not Goal.BALANCE and any(groups.ETCD in host.groups for host in hosts)
    needed = cluster.external_etcd and (changes_etcd or any(etcd_client.needed(host, cluster) for host in served))
    staying = [host for host in seen if not (goal is Goal.REMOVE and host.name in chosen)]
    if needed and not any(groups.ETCD in host.groups and meets(host, SIGNER) for host in staying):
        needs |= {host: [SIGNER] for host in etcd if host not in known}
    for model in {peer.named(host) for host in new} & set(inventory["all"]) - known:
        needs.setdefault(model, []).append(f"the model {model}")
    if any(groups.CONTROL_PLANE in host.groups for host in new):
        # A new control plane gets the hand edits that all of them share.
        for plane in groups.members(inventory, groups.CONTROL_PLANE):
            if plane not in known:
                needs.setdefault(plane, []).append(f"the control plane {plane}")
    new = [host for host in new if not peer.named(host)]
    if not new or not any(map(_has_own_settings, members)):
        return needs

    planes = set(groups.members(inventory, groups.CONTROL_PLANE))
    workers = [host for host in groups.members(inventory, groups.NODE) if host not in planes and host not in known]
    nodes = Nodes(dict.fromkeys(cluster.nodes, ()))
    # A host whose Node has another name may be ready too, so it comes after those known to be, and before no others.
    found = {host: _node_of(host, nodes) for host in workers}
    workers = [host for host, node in found.items() if node and cluster.nodes[node].ready] or [
        host for host, node in found.items() if not node
    ]
    sets = {name: set(hosts_in) for name, hosts_in in inventory.items() if name != "all"}
    for wanted in {host.groups for host in new if groups.CONTROL_PLANE not in host.groups}:
        if not any(member.groups == wanted for member in members):
            ranked = sorted(
                workers, key=lambda host: sum((host in inside) != (name in wanted) for name, inside in sets.items())
            )
            for host in ranked[:_PEERS_TRIED]:
                needs.setdefault(host, []).append(f"peer of {sorted(wanted)}")
    return needs


def _node_of(host: str, nodes: Nodes) -> str | None:
    try:
        return nodes.find(Identity(host))
    except Ambiguous:
        return None


def _has_own_settings(host: Host) -> bool:
    try:
        return bool(peer.own_settings(host))
    except Refusal:
        return False
