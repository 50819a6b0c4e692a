"""The plan for a host that leaves the cluster."""

from __future__ import annotations

import os
from collections.abc import Sequence
from urllib.parse import urlsplit

from ...module_utils._node import orders, paths
from ...module_utils._node.pki import CONSUMERS
from . import balancer, groups, layouts, quorum
from .model import Cluster, Host, HostPlan, Level, Node, Refusal, Transient


def decide(host: Host, leaving: set[str], members: Sequence[Host], cluster: Cluster, plan: HostPlan) -> None:
    """`leaving` are the names of all the Nodes that this run removes; `members` are hosts that stay."""
    node, facts, wanted = cluster.nodes.get(host.node_name), host.facts, host.wanted
    joined = facts is not None and (facts.membership is not None or paths.JOIN in facts.records)
    if cluster.external_etcd and groups.ETCD in host.groups:
        raise Refusal(
            "It is a member of the etcd that runs on hosts, and slotwise.kube does not change that etcd's members. "
            "Remove the member with the tool that built etcd, take the host out of the group etcd, then run again."
        )
    if node is None and not (joined and wanted.reset):
        plan.notes.append(f"the cluster has no Node {host.node_name}, so there is nothing to remove")
        return
    if facts and joined:
        layouts.detect(facts)
    if node:
        _check_node(host, node, joined, plan)
        plan.orders["delete_node"] = None
    plan.control_plane = node in cluster.control_planes or bool(facts and facts.control_plane)
    if plan.control_plane:
        _check_control_plane(node, leaving, members, cluster, plan)
    what = "it is" if host.node_name == host.name else f"it is the Node {host.node_name}, and is"
    plan.change("remove", Level.DRAIN, f"{what} removed from the cluster{', and reset' * (joined and wanted.reset)}")
    if plan.control_plane and not cluster.external_etcd:
        addresses = node.addresses if node else facts.vacancy.addresses if facts else ()
        plan.orders["check_quorum"] = plan.orders["leave_etcd"] = orders.Leave(
            host.node_name, list(addresses), wanted.timeout
        )
    if facts and facts.kubelet and joined and wanted.reset:
        kubeadm = f"{os.path.dirname(facts.kubelet.binary)}/kubeadm"
        others = quorum.other_servers(host, cluster) if plan.control_plane else []
        spare = orders.Spare([], wanted.timeout, needs_etcd=False, other_servers=others) if others else None
        plan.orders["reset"] = orders.Reset(kubeadm, _remains(host, cluster, plan.control_plane), spare)


def undo(host: Host, addresses: list[str], kubeadm: str, cluster: Cluster, plan: HostPlan) -> None:
    """A control plane's join cannot be resumed, since it may have left a member in etcd. It starts over."""
    if not cluster.external_etcd:
        plan.orders["leave_etcd"] = orders.Leave(host.node_name, addresses, host.wanted.timeout)
    plan.orders |= {"delete_node": None, "reset": orders.Reset(kubeadm, _etcd_data(cluster), None)}


def _check_node(host: Host, node: Node, joined: bool, plan: HostPlan) -> None:
    if joined and node.ready:
        plan.orders["drain"] = None
    elif host.facts and not joined and node.cordon == "ours":
        plan.notes.append("an earlier run has drained and reset it")
    elif host.wanted.ungraceful:
        plan.notes.append("it is not drained (allow_ungraceful_removal); make sure that the machine stays off")
    else:
        state = (
            "It does not answer" if host.facts is None else "Its Node is not Ready" if joined else "It has not joined"
        )
        raise Refusal(
            f"{state}, so the pods of the Node {node.name} cannot be ended in order. If that machine is off for good, "
            "run again with -e allow_ungraceful_removal=true."
        )


def _check_control_plane(
    node: Node | None, leaving: set[str], members: Sequence[Host], cluster: Cluster, plan: HostPlan
) -> None:
    if not any(other.ready and other.name not in leaving for other in cluster.control_planes):
        raise Transient("It is the last working control plane. Fix another, or add one with scale, first.")
    staying = next((host for host in members if host.facts and host.facts.control_plane), None)
    if staying is None:
        raise Refusal("No other control plane answered. Check SSH to them.")
    plan.delegates["control_plane"] = staying.name
    balanced_locally = isinstance(layouts.detect(staying.seen), layouts.Kubespray)
    if balanced_locally:
        plan.notes.append(balancer.FOLLOW)
    if node and urlsplit(cluster.endpoint).hostname in node.addresses:
        if not balanced_locally:
            raise Refusal(
                f"The nodes reach the API at {cluster.endpoint}, which is this host. Move that endpoint first."
            )
        plan.notes.append(
            "kube-public/cluster-info and kubeadm-config name this host; change both before the next join"
        )


def _etcd_data(cluster: Cluster) -> list[str]:
    local = (cluster.config.get("etcd") or {}).get("local") or {}
    return [] if cluster.external_etcd else [local.get("dataDir") or "/var/lib/etcd"]


def _remains(host: Host, cluster: Cluster, control_plane: bool) -> list[str]:
    """What `kubeadm reset` leaves: our drop-in, etcd's data, and the keys that would still open etcd."""
    pair = host.seen.etcd_clients["node"]
    keys = [f"{path}{suffix}" for path in (pair.certificate_path, pair.key_path) for suffix in ("", ".previous")]
    drop_ins = [path for path in host.kubelet.files if os.path.basename(path) == layouts.DROP_IN]
    return [*drop_ins, *keys, *CONSUMERS.values(), *(_etcd_data(cluster) if control_plane else [])]
