"""Which hosts outside the play have to be observed. As few as will do: a dead one must not hold up the others."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

from ...module_utils._node.subjects.etcd.etcd_client import EtcdCertificates
from .._kube.identity import Ambiguous, Identity, Nodes
from .._operations.join import join, peer
from .._plan import Cluster, Goal, Host, Refusal, peer_choice
from .._plan.components import certificate_dates, etcd_hosts
from .._plan.inventory import groups
from .._plan.inventory.groups import Groups
from .._planner import planner
from .._subjects.etcd import etcd_client

CONTROL_PLANE = "control plane"
SIGNER = "signer"
_PEERS_TRIED = 3


def meets(host: Host, need: str) -> bool:
    if host.facts is None:
        return False
    if need == SIGNER:
        service = etcd_hosts.service(host)
        is_no_member = service and not service.member_id
        return host.fact(EtcdCertificates).authorities["hosts"].has_key and not is_no_member

    if host.facts.kubelet_conf is None or not join.is_complete(host):
        return False
    if need == CONTROL_PLANE:
        return host.facts.control_plane is not None and not certificate_dates.expired(host)
    return True


def to_observe(
    goal: Goal, inventory: Groups, hosts: Sequence[Host], seen: Sequence[Host], cluster: Cluster
) -> dict[str, list[str]]:
    """Returns the hosts that may have to be observed, each with the needs that it could meet.

    They are the holders of etcd's CA, the peers of a new control plane, and a model for a new worker that needs one.
    """
    observed = {host.name for host in seen}
    members = planner.members(seen, cluster)
    new = _new_nodes(goal, hosts, members)

    needs: dict[str, list[str]] = {}
    if _needs_signer(goal, hosts, new, cluster) and not _has_signer(goal, hosts, seen):
        needs |= {host: [SIGNER] for host in groups.members(inventory, groups.ETCD) if host not in observed}

    unobserved = set(inventory["all"]) - observed
    for model in {peer_choice.named(host) for host in new} & unobserved:
        needs.setdefault(model, []).append(f"the model {model}")

    if any(groups.CONTROL_PLANE in host.groups for host in new):
        # A new control plane gets the hand edits that all of them share.
        for plane in groups.members(inventory, groups.CONTROL_PLANE):
            if plane not in observed:
                needs.setdefault(plane, []).append(f"the control plane {plane}")

    without_model = [host for host in new if not peer_choice.named(host)]
    if without_model and any(map(_has_own_settings, members)):
        workers = _likely_ready_workers(inventory, observed, cluster)
        for host, need in _possible_peers(without_model, members, workers, inventory):
            needs.setdefault(host, []).append(need)
    return needs


def _new_nodes(goal: Goal, hosts: Sequence[Host], members: Sequence[Host]) -> list[Host]:
    if goal not in (Goal.PLAN, Goal.SCALE):
        return []
    member_names = {host.name for host in members}
    nodes = [host for host in hosts if not groups.runs_only_etcd(host.groups)]
    return [host for host in nodes if host.facts and host.name not in member_names]


def _needs_signer(goal: Goal, hosts: Sequence[Host], new: Sequence[Host], cluster: Cluster) -> bool:
    """Whether the run may need a certificate from the CA of an etcd that runs on hosts."""
    if not cluster.external_etcd:
        return False
    if goal is not Goal.UPDATE_ENDPOINTS and any(groups.ETCD in host.groups for host in hosts):
        return True
    if goal is Goal.SCALE:
        return any(etcd_client.needed(host, cluster) for host in new)
    if goal in (Goal.PLAN, Goal.UPGRADE):
        return any(etcd_client.needed(host, cluster) for host in hosts)
    return False


def _has_signer(goal: Goal, hosts: Sequence[Host], seen: Sequence[Host]) -> bool:
    leaving = {host.name for host in hosts} if goal is Goal.REMOVE else set()
    staying = [host for host in seen if host.name not in leaving]
    return any(groups.ETCD in host.groups and meets(host, SIGNER) for host in staying)


def _likely_ready_workers(inventory: Groups, observed: Collection[str], cluster: Cluster) -> list[str]:
    """Returns the unobserved workers whose Node is Ready, or else those whose Node cannot be told by their name."""
    planes = set(groups.members(inventory, groups.CONTROL_PLANE))
    workers = [host for host in groups.members(inventory, groups.NODE) if host not in planes and host not in observed]
    nodes = Nodes(dict.fromkeys(cluster.nodes, ()))
    node_by_host = {host: _node_of(host, nodes) for host in workers}
    ready = [host for host, node in node_by_host.items() if node and cluster.nodes[node].ready]
    if ready:
        return ready
    # A host whose Node has another name may be ready too.
    return [host for host, node in node_by_host.items() if not node]


def _possible_peers(
    new: Sequence[Host], members: Sequence[Host], workers: Sequence[str], inventory: Groups
) -> Iterator[tuple[str, str]]:
    """Yields the workers most like each new one that no observed member matches, each with the need it could meet."""
    hosts_by_group = {group: set(hosts) for group, hosts in inventory.items() if group != "all"}

    def differing_groups(worker: str, wanted: Collection[str]) -> int:
        return sum((worker in hosts) != (group in wanted) for group, hosts in hosts_by_group.items())

    for wanted in {host.groups for host in new if groups.CONTROL_PLANE not in host.groups}:
        if any(member.groups == wanted for member in members):
            continue
        ranked = sorted(workers, key=partial(differing_groups, wanted=wanted))
        for worker in ranked[:_PEERS_TRIED]:
            yield worker, f"peer of {sorted(wanted)}"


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
