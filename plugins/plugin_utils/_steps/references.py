"""Which hosts outside the play have to be observed. As few as will do: a dead one must not hold up the others."""

from __future__ import annotations

from collections.abc import Sequence

from .._plan import decide, etcd_client, groups, join, layouts
from .._plan.groups import Groups
from .._plan.model import Cluster, Goal, Host, Refusal

CONTROL_PLANE, SIGNER = "control plane", "signer"
_PEERS_TRIED = 3


def meets(host: Host, need: str) -> bool:
    if host.facts is None:
        return False
    if need == SIGNER:
        return host.facts.etcd_signers["hosts"].has_key
    return (
        host.facts.membership is not None
        and join.went_through(host)
        and (need != CONTROL_PLANE or host.facts.control_plane is not None)
    )


def others(
    goal: Goal, inventory: Groups, hosts: Sequence[Host], seen: Sequence[Host], cluster: Cluster
) -> dict[str, list[str]]:
    """The holders of etcd's CA, and for a Kubespray worker a peer: only another worker has the files that it needs."""
    calls: dict[str, list[str]] = {}
    known, members = {host.name for host in seen}, decide.members(seen, cluster)
    new = [host for host in hosts if host.facts and host not in members] if goal in (Goal.PLAN, Goal.SCALE) else []
    etcd = groups.members(inventory, groups.ETCD)
    served = new if goal is Goal.SCALE else hosts if goal in (Goal.PLAN, Goal.UPGRADE) else []
    needed = cluster.external_etcd and any(etcd_client.needed(host, cluster, bool(etcd)) for host in served)
    if needed and not any(groups.ETCD in host.groups and meets(host, SIGNER) for host in seen):
        calls |= {host: [SIGNER] for host in etcd if host not in known}
    if not new or not any(map(_is_kubespray, members)):
        return calls

    planes = set(groups.members(inventory, groups.CONTROL_PLANE))
    workers = [host for host in groups.members(inventory, groups.NODE) if host not in planes and host not in known]
    ready = {node.name for node in cluster.nodes.values() if node.ready}
    # A host whose Node has another name may be ready too, so it comes after those known to be, and before no others.
    workers = [host for host in workers if host.lower() in ready] or [
        host for host in workers if host.lower() not in cluster.nodes
    ]
    sets = {name: set(hosts_in) for name, hosts_in in inventory.items() if name != "all"}
    for wanted in {host.groups for host in new if groups.CONTROL_PLANE not in host.groups}:
        if not any(member.groups == wanted for member in members):
            ranked = sorted(
                workers, key=lambda host: sum((host in inside) != (name in wanted) for name, inside in sets.items())
            )
            for host in ranked[:_PEERS_TRIED]:
                calls.setdefault(host, []).append(f"peer of {sorted(wanted)}")
    return calls


def _is_kubespray(host: Host) -> bool:
    try:
        return host.facts is not None and not layouts.detect(host.facts).kubeadm_writes_config
    except Refusal:
        return False
