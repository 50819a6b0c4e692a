"""A change to a Node's labels or taints: what it does to the pods there, and whether they must be drained first."""

from contextlib import suppress
from dataclasses import dataclass

from ....module_utils._node import paths
from ....module_utils._node.protocol import Result, from_earlier_step
from ....module_utils._node.subjects.node_labels import SaveNode
from ..._common import choice, names, variable
from ..._kube import health, records
from ..._kube.client import Conflict, Json, NotFound
from ..._kube.draining.capacity import TRANSIENT_TAINTS
from ..._kube.objects import labels
from ..._kube.objects.labels import Metadata
from ..._kube.objects.node_pods import NodePod
from ..._kube.objects.nodes import Node, set_labels
from ..._plan import (
    KUBELET,
    Api,
    ApiTask,
    Cause,
    Check,
    Cluster,
    Draft,
    Host,
    Level,
    Phase,
    Refusal,
    Subject,
    Trait,
    proposes,
)

_MOST_PODS = 12


@dataclass(frozen=True)
class Variables:
    relabel: str = variable("slotwise_label_change", choice("patch", "drain", "reregister"), "patch")


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    node = cluster.node_of(host)
    wanted = host.wanted.metadata
    policy = host.wanted.of(Variables).relabel
    after, _ours = labels.converge(node.metadata, node.ours, wanted)
    differences = list(labels.differences(node.metadata, after))
    evicted = _evicted(host, node, after)
    drains = policy != "patch" or bool(evicted)
    for kind, subject, running, value in differences:
        draft.differs(kind, Level.DRAIN if drains else Level.API, subject, running, value)
    if evicted:
        draft.note(f"the NoExecute taint is set after a drain, or it would evict {names(evicted, _MOST_PODS)} at once")

    saved = host.record(paths.SAVED_NODE)
    if saved is not None:
        draft.change(
            "reregister",
            Level.RESTART,
            "a run was interrupted while it registered the Node again",
            cause=Cause.INTERRUPTION,
        )
        draft.step(Phase.DRAINED, RegisterNodeAgain(saved["node"]))
        draft.restart(KUBELET)
    elif differences and policy == "reregister":
        draft.change("reregister", Level.DRAIN, "the Node is registered again (slotwise_label_change)")
        draft.step(Phase.DRAINED, CopyNode(), SaveNode(), RegisterNodeAgain())
        draft.restart(KUBELET)

    if differences:
        draft.step(_phase_of_labels(host, drains), SetLabels(wanted))
        draft.share(Trait.NEEDS_PODS)
        _note_pods(host, node, after, drains, draft)
    if differences and drains:
        _check_placement(host, cluster, after, draft)


def _phase_of_labels(host: Host, drains: bool) -> Phase:
    if drains:
        return Phase.DRAINED
    # By a host's turn, the pods that a taint was to wait for may have left.
    return Phase.CHECK if host.in_slot else Phase.PREPARE


def _scheduled(host: Host) -> list[NodePod]:
    return [pod for pod in host.pods if not (pod.daemon or pod.static)]


def _evicted(host: Host, node: Node, after: Metadata) -> list[str]:
    """Returns the pods that a new taint would evict. A Node that is down has none: its drain would never end."""
    evicted = [pod for pod in _scheduled(host) if node.ready and labels.is_evicted(pod, node.metadata, after)]
    if staying := [pod.pod for pod in evicted if not pod.drainable]:
        raise Refusal(
            f"A new NoExecute taint would evict {names(staying, _MOST_PODS)} without asking any PodDisruptionBudget. "
            "Let a drain move them first (drain_nodes, drain_pod_selector), give them a toleration, or use NoSchedule."
        )
    return [pod.pod for pod in evicted]


def _check_placement(host: Host, cluster: Cluster, after: Metadata, draft: Draft) -> None:
    """Goes by the labels and taints that all Nodes will have, since a group's variable changes them all."""
    node = cluster.node_of(host)
    misplaced = labels.misplaced(_scheduled(host), node.name, node.metadata, after)
    moved = [pod for pod in _scheduled(host) if pod.pod in misplaced and pod.drainable]
    if not moved:
        return
    wanted = {observed.node_name: observed.wanted.metadata for observed in cluster.observed}

    def suits(other: Node, pod: NodePod) -> bool:
        metadata = other.metadata
        if other.name in wanted:
            metadata, _ours = labels.converge(other.metadata, other.ours, wanted[other.name])
        lasting = {key: value for key, value in metadata.taints.items() if key.key not in TRANSIENT_TAINTS}
        return labels.fits(pod, other.name, metadata.labels) and labels.tolerates(pod, lasting)

    homeless = [pod.pod for pod in moved if not any(suits(other, pod) for other in cluster.nodes.values())]
    if homeless:
        draft.refuse(
            Check.PLACEMENT,
            f"With these labels and taints no node would take {names(homeless, _MOST_PODS)}, which the drain evicts. "
            "Give them a toleration or another selector, or leave some nodes as they are.",
        )


def _note_pods(host: Host, node: Node, after: Metadata, drains: bool, draft: Draft) -> None:
    if misplaced := labels.misplaced(_scheduled(host), node.name, node.metadata, after):
        fate = "the drain moves them" if drains else "they stay for now (see slotwise_label_change)"
        draft.interrupts(f"these pods would not be placed here after the change, and {fate}: {', '.join(misplaced)}")

    def ends(pod: NodePod) -> bool:
        return labels.is_evicted(pod, node.metadata, after) or labels.loses_match(pod, node.name, node.metadata, after)

    ended = [pod.pod for pod in host.pods if pod.daemon and ends(pod)]
    if ended:
        draft.interrupts(
            f"these DaemonSet pods end with the change, as they no longer match the node: {', '.join(ended)}"
        )


class SetLabels(ApiTask):
    wanted: Metadata

    def run(self, api: Api) -> None:
        set_labels(api.client, api.node, self.wanted)


class CopyNode(ApiTask):
    """The Node as it is to be registered again: its pod CIDR, and the labels and annotations of all owners."""

    def run(self, api: Api) -> Result:
        node = records.get_node(api.client, api.node)
        kept = {key: node["metadata"][key] for key in ("name", "labels", "annotations") if key in node["metadata"]}
        copy = {"metadata": kept, "spec": node["spec"], "replaces": node["metadata"]["uid"]}
        return Result(changed=False, values={"node": copy})


class RegisterNodeAgain(ApiTask):
    """The copy is created at once, while the Node's pod CIDR is still free. The restarted kubelet takes it over."""

    node: Json | None = from_earlier_step()

    def run(self, api: Api) -> None:
        node = dict(self.node or {})
        path = records.node_path(api.node)
        with suppress(NotFound, Conflict):
            api.client.delete(path, {"preconditions": {"uid": node.pop("replaces")}})

        def obstacle() -> str | None:
            with suppress(Conflict):
                api.client.post(records.NODES, node)
            registered = api.client.find(path)
            if registered and not registered["metadata"].get("deletionTimestamp"):
                return None
            return "a finalizer holds the old Node"

        health.wait(obstacle, api.timeout, f"{api.node} is not registered again", "Run again once it is gone.")


SUBJECT = Subject(propose, variables=Variables)
