"""The plan for a host that leaves the cluster."""

import os
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

from ....module_utils._node import paths
from ....module_utils._node.subjects.control_plane import CheckQuorum
from ....module_utils._node.subjects.etcd_client import CONSUMERS, EtcdCertificates
from ....module_utils._node.subjects.removal import RemoveEtcdMember, ResetNode
from ..._kube import records
from ..._kube.client import NotFound
from ..._kube.objects.nodes import Node
from .. import Api, ApiTask, Cluster, Draft, Host, Level, Phase, Refusal, TransientRefusal, node_state, proposes
from ..control_plane import quorum
from ..kubelet import layouts
from ..subjects import load_balancer
from . import static_pods

COPIES_ARE_DELETED = f"the reset deletes what is in {' and '.join(paths.COPIES_OF_SECRETS)}; copy what you need first"


def has_work(host: Host, cluster: Cluster) -> bool:
    return host.node_name in cluster.nodes or (_has_joined(host) and host.wanted.reset)


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    node, facts, wanted, joined = cluster.nodes.get(host.node_name), host.facts, host.wanted, _has_joined(host)
    if not has_work(host, cluster):
        draft.note(f"the cluster has no Node {host.node_name}, so there is nothing to remove")
        return
    if facts and joined:
        layouts.detect(facts)
    if node:
        _check_node(host, node, joined, draft)
    staying = _staying_control_plane(node, cluster, draft) if host.is_control_plane else None
    if staying and facts and facts.kubelet:
        _check_address(host, staying, cluster, draft)
    what = "it is" if host.node_name == host.name else f"it is the Node {host.node_name}, and is"
    draft.change(
        "remove",
        Level.DRAIN,
        f"{what} removed from the cluster{', and reset' * (joined and wanted.reset)}",
        outcome="no Node",
    )
    if staying and not cluster.external_etcd:
        addresses = node.addresses if node else facts.system.addresses if facts else ()
        leave = RemoveEtcdMember(host.node_name, list(addresses), wanted.timeout)
        draft.step(Phase.CHECK, replace(leave, only_check=True), on=staying.name)
        draft.step(Phase.LEAVE, leave, on=staying.name)
    if facts and facts.kubelet and joined and wanted.reset:
        if host.is_control_plane:
            draft.note(COPIES_ARE_DELETED)
        kubeadm = f"{os.path.dirname(facts.kubelet.binary)}/kubeadm"
        others = quorum.other_servers(host, cluster) if staying else []
        check = CheckQuorum([], wanted.timeout, needs_etcd=False, other_servers=others) if others else None
        draft.step(
            Phase.LEAVE,
            ResetNode(kubeadm, _left_by_reset(host, cluster), check, layouts.runtime_endpoint(facts.kubelet)),
        )
    if node:
        draft.step(Phase.LEAVE, DeleteNode())


def undo(
    host: Host, staying: Host, addresses: list[str], kubeadm: str, socket: str, cluster: Cluster, draft: Draft
) -> None:
    """A control plane's join cannot be resumed, since it may have left a member in etcd. It starts over."""
    if not cluster.external_etcd:
        draft.step(Phase.LEAVE, RemoveEtcdMember(host.node_name, addresses, host.wanted.timeout), on=staying.name)
    draft.step(Phase.LEAVE, ResetNode(kubeadm, _etcd_data(cluster), None, socket), DeleteNode())


class DeleteNode(ApiTask):
    def run(self, api: Api) -> None:
        with suppress(NotFound):
            api.client.delete(records.node_path(api.node))


def _has_joined(host: Host) -> bool:
    return host.facts is not None and (host.facts.kubelet_conf is not None or paths.JOIN in host.facts.records)


def _check_node(host: Host, node: Node, joined: bool, draft: Draft) -> None:
    if joined and node.ready:
        draft.add(drain=True)
    elif joined and host.wanted.ungraceful and node_state.may_recover(host, node):
        draft.add(drain=True)
        draft.note("its Node has only just turned NotReady, so it is drained in spite of allow_ungraceful_removal")
    elif host.facts and not joined and node.cordon == "ours":
        draft.note("an earlier run has drained and reset it")
    elif host.wanted.ungraceful:
        draft.note("it is not drained (allow_ungraceful_removal); make sure that the machine stays off")
    else:
        state = (
            "It does not answer" if host.facts is None else "Its Node is not Ready" if joined else "It has not joined"
        )
        raise Refusal(
            f"{state}, so the pods of the Node {node.name} cannot be ended in order. If that machine is off for good, "
            "run again with -e allow_ungraceful_removal=true."
        )


def _staying_control_plane(node: Node | None, cluster: Cluster, draft: Draft) -> Host:
    leaving = cluster.node_counts.keys()
    if not any(other.ready and other.name not in leaving for other in cluster.control_planes):
        raise TransientRefusal("It is the last working control plane. Fix another, or add one with scale, first.")
    staying = next(iter(cluster.member_planes), None)
    if staying is None:
        raise Refusal("No other control plane answered. Check SSH to them.")
    balanced_locally = layouts.is_kubespray(staying.facts)
    if balanced_locally:
        draft.note(load_balancer.FOLLOW)
    if node and urlsplit(cluster.endpoint).hostname in node.addresses:
        if not balanced_locally:
            raise Refusal(
                f"The nodes reach the API at {cluster.endpoint}, which is this host. Move that endpoint first."
            )
        draft.note("kube-public/cluster-info and kubeadm-config name this host; change both before the next join")
    return staying


def _check_address(host: Host, staying: Host, cluster: Cluster, draft: Draft) -> None:
    """Only one of the control planes that stay was observed."""
    holders = static_pods.holding_the_address(host, cluster)
    if not holders or static_pods.holding_the_address(staying, cluster):
        return
    problem = f"static pod {min(holders)} holds the API's address, and {staying.name} has no such pod"
    if sum(node.name not in cluster.node_counts for node in cluster.control_planes) == 1:
        raise Refusal(f"Its {problem}. Put one there first, or the cluster would lose {cluster.endpoint}.")
    draft.note(f"its {problem}; make sure that another control plane has")


def _etcd_data(cluster: Cluster) -> list[str]:
    local = (cluster.config.get("etcd") or {}).get("local") or {}
    return [] if cluster.external_etcd else [local.get("dataDir") or "/var/lib/etcd"]


def _left_by_reset(host: Host, cluster: Cluster) -> list[str]:
    """What `kubeadm reset` leaves: our drop-in, etcd's data and its copies, and the keys that still open etcd."""
    pair = host.fact(EtcdCertificates).clients["node"]
    keys = [f"{path}{suffix}" for path in (pair.certificate_path, pair.key_path) for suffix in ("", ".previous")]
    drop_ins = [path for path in host.kubelet.files if os.path.basename(path) == layouts.DROP_IN]
    data = [*_etcd_data(cluster), *paths.COPIES_OF_SECRETS] if host.is_control_plane else []
    return [*drop_ins, *keys, *CONSUMERS.values(), *data]
