"""A change to a Node's labels or taints: what it does to the pods there, and whether they must be drained first."""

from __future__ import annotations

from ...module_utils._node import orders, paths
from .._wording import names
from . import labels
from .labels import Metadata
from .model import Host, HostPlan, Level, Node, Refusal
from .pods import NodePod

_MOST_PODS = 12


def decide(host: Host, node: Node, plan: HostPlan) -> None:
    wanted = host.wanted
    after, _ours = labels.converge(node.metadata, node.ours, wanted.metadata)
    differences = list(labels.differences(node.metadata, after))
    evicted = _evicted(host, node, after)
    drains = wanted.relabel != "patch" or bool(evicted)
    for kind, subject, running, value in differences:
        plan.differs(kind, Level.DRAIN if drains else Level.API, subject, running, value)
    if evicted:
        plan.note(f"the NoExecute taint is set after a drain, or it would evict {names(evicted, _MOST_PODS)} at once")
    if differences:
        plan.orders["relabel" if drains else "label"] = wanted.metadata
        _note_pods(host, node, after, drains, plan)
    if (saved := host.record(paths.SAVED_NODE)) is not None:
        plan.change("reregister", Level.RESTART, "a run was cut off while it registered the Node anew")
        plan.orders["reregister"] = orders.SaveNode(saved["node"])
    elif differences and wanted.relabel == "reregister":
        plan.change("reregister", Level.DRAIN, "the Node is registered anew (slotwise_label_change)")
        plan.orders |= {"copy_node": None, "save_node": orders.SaveNode(), "reregister": orders.SaveNode()}


def _scheduled(host: Host) -> list[NodePod]:
    return [pod for pod in host.pods if not (pod.daemon or pod.static)]


def _evicted(host: Host, node: Node, after: Metadata) -> list[str]:
    """With the Node down its pods serve nobody, and a drain would never end."""
    evicted = [pod for pod in _scheduled(host) if node.ready and labels.is_evicted(pod, node.metadata, after)]
    if staying := [pod.pod for pod in evicted if not pod.drainable]:
        raise Refusal(
            f"A new NoExecute taint would evict {names(staying, _MOST_PODS)} without asking any PodDisruptionBudget. "
            "Let a drain move them first (drain_nodes, drain_pod_selector), give them a toleration, or use NoSchedule."
        )
    return [pod.pod for pod in evicted]


def _note_pods(host: Host, node: Node, after: Metadata, drains: bool, plan: HostPlan) -> None:
    if misplaced := labels.misplaced(_scheduled(host), node.name, node.metadata, after):
        fate = "the drain moves them" if drains else "they stay for now (see slotwise_label_change)"
        plan.note(f"these pods would not be placed here after the change, and {fate}: {', '.join(misplaced)}")
    if ended := [
        pod.pod
        for pod in host.pods
        if pod.daemon
        and (labels.is_evicted(pod, node.metadata, after) or labels.loses_match(pod, node.name, node.metadata, after))
    ]:
        plan.note(f"these DaemonSet pods end with the change, as they no longer match the node: {', '.join(ended)}")
