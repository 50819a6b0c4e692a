"""The plan for a host that leaves the cluster."""

import os
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

from ....module_utils._node import paths
from ....module_utils._node.operations.removal import RemoveEtcdMember, ResetNode
from ....module_utils._node.subjects.control_plane.control_plane import CheckQuorum
from ....module_utils._node.subjects.etcd.etcd_client import CONSUMER_FILES, CONSUMERS, EtcdCertificates
from ..._kube import records
from ..._kube.client import NotFound
from ..._kube.objects.nodes import Node
from ..._plan import Api, ApiTask, Cluster, Draft, Host, Level, Phase, Refusal, TransientRefusal, node_state, proposes
from ..._plan.components import kubeadm, layouts, quorum
from ..._plan.components.etcd_health import Trouble
from ..._subjects import load_balancer
from ..._subjects.control_plane import component_settings, manifests
from .. import foreign_files, member_checks
from ..join import static_pods

COPIES_ARE_DELETED = f"the reset deletes what is in {' and '.join(paths.COPIES_OF_SECRETS)}; copy what you need first"


def has_work(host: Host, cluster: Cluster) -> bool:
    return host.node_name in cluster.nodes or (_has_joined(host) and host.wanted.reset)


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    node = cluster.nodes.get(host.node_name)
    facts = host.facts
    wanted = host.wanted
    joined = _has_joined(host)
    if not has_work(host, cluster):
        draft.note(f"the cluster has no Node {host.node_name}, so there is nothing to remove")
        return
    member_checks.require_none_of(cluster, "be removed", Trouble.NO_QUORUM)
    if not host.is_control_plane:
        member_checks.require_none_of(cluster, "be removed", Trouble.TWO_CLUSTERS)
    if facts and joined:
        layouts.detect(facts)
    if node:
        _check_node(host, node, joined, draft)
    staying = _staying_control_plane(node, cluster, draft) if host.is_control_plane else None
    if staying and facts and facts.kubelet:
        _check_address(host, staying, cluster, draft)
    what = "it is" if host.node_name == host.name else f"it is the Node {host.node_name}, and is"
    and_reset = ", and reset" if joined and wanted.reset else ""
    draft.change("remove", Level.DRAIN, f"{what} removed from the cluster{and_reset}", outcome="no Node")
    if staying and not cluster.external_etcd:
        member_checks.check_removal(host, cluster)
        leave = RemoveEtcdMember(host.node_name, _addresses(host, node), wanted.timeout)
        draft.step(Phase.CHECK, replace(leave, only_check=True), on=staying.name)
        draft.step(Phase.LEAVE, leave, on=staying.name)
    if facts and facts.kubelet and joined and wanted.reset:
        others = quorum.other_servers(host, cluster) if staying else []
        check = CheckQuorum([], wanted.timeout, needs_etcd=False, other_servers=others) if others else None
        draft.step(Phase.LEAVE, _reset(host, cluster, check, draft))
    if node:
        draft.step(Phase.LEAVE, DeleteNode())


def undo(host: Host, program: str, socket: str, draft: Draft) -> None:
    """A control plane's join cannot be resumed. It starts over, once its etcd member is gone. `program` is kubeadm."""
    draft.step(Phase.LEAVE, _reset_of_join(host, program, socket, draft), DeleteNode())


def erases_etcd_data(data_dir: str) -> str:
    """Returns the plan's note that a reset deletes this data."""
    return f"the reset deletes etcd's data in {data_dir}: member, and any member.DATE that a restore has kept"


class DeleteNode(ApiTask):
    def run(self, api: Api) -> None:
        with suppress(NotFound):
            api.client.delete(records.node_path(api.node))


def _has_joined(host: Host) -> bool:
    return host.facts is not None and (host.facts.kubelet_conf is not None or paths.JOIN in host.facts.records)


def _addresses(host: Host, node: Node | None) -> list[str]:
    if node:
        return list(node.addresses)
    return list(host.facts.system.addresses) if host.facts else []


def _check_node(host: Host, node: Node, joined: bool, draft: Draft) -> None:
    if joined and node.ready:
        draft.add(drain=True)
    elif joined and host.wanted.ungraceful and node_state.may_recover(host, node):
        draft.add(drain=True)
        draft.note("its Node has only just turned NotReady, so it is drained in spite of allow_ungraceful_removal")
    elif host.facts and not joined and node.cordon == "ours":
        draft.note("an earlier run has drained and reset it")
    elif host.wanted.ungraceful:
        draft.interrupts("it is not drained (allow_ungraceful_removal); make sure that the machine stays off")
    else:
        state = "Its Node is not Ready" if joined else "It has not joined"
        if host.facts is None:
            state = "It does not answer"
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


def _reset(host: Host, cluster: Cluster, check: CheckQuorum | None, draft: Draft) -> ResetNode:
    program = f"{os.path.dirname(host.kubelet.binary)}/kubeadm"
    socket = layouts.runtime_endpoint(host.kubelet)
    pair = host.fact(EtcdCertificates).clients["node"]
    if pair.certificate:
        draft.interrupts(f"the reset deletes {pair.key_path}, which opens etcd, and its certificate")
    if foreign_files.was_interrupted(host):
        undone = _reset_of_join(host, program, socket, draft)
        if not foreign_files.has_recorded_files(host):
            # Among these are the node's credentials, which must not stay in place.
            foreign_files.announce(undone.spared, draft)
            undone = replace(undone, set_aside=undone.spared, spared=[])
        return replace(undone, remove=[*undone.remove, *_left_by_reset(host)], quorum=check)
    remove = _left_by_reset(host)
    data_dir = None
    if host.is_control_plane:
        draft.interrupts(COPIES_ARE_DELETED)
        remove += paths.COPIES_OF_SECRETS
    if host.is_control_plane and not cluster.external_etcd:
        data_dir = _etcd_data_dir(host, cluster)
        draft.interrupts(erases_etcd_data(data_dir))
    foreign = foreign_files.within_reach_of_reset(host, draft, only_recorded=False)
    foreign_files.announce(foreign, draft)
    if foreign and host.is_control_plane:
        draft.note(f"those may hold keys, such as the Secrets'; delete {paths.DISPLACED} before you give the host away")
    return ResetNode(program, remove, check, socket, data_dir, set_aside=foreign)


def _reset_of_join(host: Host, program: str, socket: str, draft: Draft) -> ResetNode:
    """It removes what that join had kubeadm and etcd write. All else is in its place afterwards."""
    foreign = foreign_files.within_reach_of_reset(host, draft, only_recorded=True)
    generated = [path for path, content in foreign_files.recorded(host).items() if content is None]
    programs = os.path.dirname(program)
    return ResetNode(
        program, [path for path in generated if os.path.dirname(path) != programs], None, socket, spared=foreign
    )


def _etcd_data_dir(host: Host, cluster: Cluster) -> str:
    """By the manifest, since a hand edit may have moved the data, and left something else in its old place."""
    text = host.seen.control_plane.manifests.get("etcd") if host.seen.control_plane else None
    with suppress(Refusal):
        values = component_settings.of_manifest(manifests.parse("etcd", text)) if text else {}
        if data_dir := component_settings.on_host(values, "data-dir"):
            return data_dir
    return kubeadm.etcd_data_dir(cluster.config)


def _left_by_reset(host: Host) -> list[str]:
    """What `kubeadm reset` leaves: our drop-in, and the keys that still open etcd."""
    pair = host.fact(EtcdCertificates).clients["node"]
    keys = [f"{path}{suffix}" for path in (pair.certificate_path, pair.key_path) for suffix in ("", ".previous")]
    drop_ins = [path for path in host.kubelet.files if os.path.basename(path) == layouts.DROP_IN]
    links = [f"{directory}/{name}" for directory in CONSUMERS.values() for name in CONSUMER_FILES]
    return [*drop_ins, *keys, *links]
