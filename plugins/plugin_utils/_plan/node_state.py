"""Whether a node is really down, or only NotReady for a moment. Only one that is down is changed with no drain."""

from .._kube import records
from .._kube.objects.nodes import Node
from . import Host
from .components import runtimes

_RESTART_SECONDS = 15.0  # systemd starts a kubelet again after 10.


def can_end_pods(host: Host) -> bool:
    """Whether its kubelet and its runtime run."""
    if not host.kubelet_runs:
        return False
    containerd = host.seen.containerd
    return not (containerd and not containerd.running and runtimes.uses_containerd(host))


def may_recover(host: Host, node: Node) -> bool:
    """Whether the Node is NotReady, and that is too recent to say that it is down."""
    if node.ready or _was_drained_and_changed(node) or not can_end_pods(host):
        return False
    return records.is_recent(node.not_ready_since, host.seen.now)


def is_down(host: Host, node: Node) -> bool:
    """Whether no evicted pod would end, as far as one look can tell."""
    if node.ready:
        return not host.kubelet_runs
    return not may_recover(host, node)


def time_to_recover(host: Host, node: Node, *, was_up: bool) -> float:
    """Seconds that a node gets to come back, if it is down at its turn. `was_up` says how the plan found it."""
    if _was_drained_and_changed(node):
        return 0
    if not node.ready and not records.is_recent(node.not_ready_since, host.seen.now):
        return 0
    return records.MOMENT if was_up else _RESTART_SECONDS


def _was_drained_and_changed(node: Node) -> bool:
    """Such a node has no pods to lose, and may be waiting for this run to undo the change."""
    return node.cordon == "ours" and node.unfinished is not None
