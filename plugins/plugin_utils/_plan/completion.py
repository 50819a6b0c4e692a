"""The last checks in a slot, and the record that keeps a host unfinished until they have passed."""

from ...module_utils._node.smoke import Smoke
from ...module_utils._node.subjects.control_plane import WaitForControlPlane
from .._common import Version, names
from .._kube.objects.nodes import Node
from . import Cluster, Draft, Goal, Host, Level, Phase, restarts
from .subjects import version
from .subjects.kubelet import PlannedStart
from .verification import operator_checks
from .verification.kubelet_logs import CheckKubeletLogs
from .verification.node_health import CheckRollback, MarkFinished, MarkUnfinished, Uncordon, WaitForNode
from .verification.pod_readiness import WaitForPods


def belongs_to_upgrade(node: Node) -> bool:
    return node.is_unfinished and (node.unfinished or {}).get("goal") != Goal.BALANCE.value


def add_steps(host: Host, cluster: Cluster, goal: Goal, restart: PlannedStart | None, draft: Draft) -> None:
    """`restart` is the kubelet's, if it has one."""
    node, upgrades = cluster.node_of(host), goal is Goal.UPGRADE
    if node.cordon == "ours":
        draft.change("unfinished", Level.DRAIN, "a run left it cordoned; it is verified, then uncordoned")
    elif node.unfinished is not None:
        reason = "a run changed it, and its last check has not passed; its checks, gates and hooks are repeated"
        draft.change("unfinished", Level.RESTART, reason)
    operator_checks.announce(host, node, cluster, draft)
    if node.cordon == "operator" and (upgrades or node.unfinished):
        draft.note("someone else has cordoned it, and it stays cordoned")
    if not draft.proposal.needs_slot_on(host.is_control_plane):
        return
    if host.is_control_plane and node.is_unfinished and not draft.proposal.find(WaitForControlPlane):
        draft.step(Phase.VERIFY, restarts.wait_for_control_plane(host, cluster))
    pods = _pods(host, node, restart, draft.proposal.level is Level.REBOOT)
    if broken := [pod.pod for pod in host.pods if pod.pod in pods.broken or pod.workload in pods.broken]:
        draft.note(f"not Ready before the run, and so not waited for: {names(broken, 12)}")
    # A worker whose drain fails is as it was, and must not keep its slot.
    early = host.is_control_plane and {Phase.BEFORE_DRAIN, Phase.KUBEADM} & {s.phase for s in draft.proposal.steps}
    record = {"goal": goal.value, "ready": list(pods.ready), "broken": list(pods.broken)}
    checks = operator_checks.to_record(host, node, cluster)
    draft.step(Phase.CHECK if early else Phase.MARK, MarkUnfinished(record, checks))
    was_broken = not node.ready and host.kubelet.version is not None and node.unfinished is None
    starts, settings = (version.of_next_start(host, cluster), host.wanted.settings) if upgrades else (None, {})
    draft.step(Phase.VERIFY, WaitForNode(starts, settings, was_broken))
    if Smoke.KUBELET_LOGS not in host.wanted.waived:
        draft.step(Phase.VERIFY, CheckKubeletLogs())
    draft.step(Phase.VERIFY, pods)
    draft.step(Phase.FINISH, Uncordon(), MarkFinished())
    on_disk = None if node.is_unfinished or not restart else Version.find(host.kubelet.binary_version)
    draft.step(Phase.CHECK_ROLLBACK, CheckRollback(on_disk, pods, node.is_unfinished))


def _pods(host: Host, node: Node, restart: PlannedStart | None, reboots: bool) -> WaitForPods:
    """What an unfinished run broke was not broken before, so its record counts and not what is seen now."""
    ready = [pod for pod in host.pods if pod.ready and not pod.crashing]
    if node.is_unfinished:
        broken = [*(node.unfinished or {}).get("broken", ()), *node.broken_before_cordon]
    else:
        failing = [pod for pod in host.pods if pod.crashing or not (pod.ready if node.ready else pod.containers_ready)]
        broken = [pod.workload if pod.daemon else pod.pod for pod in failing]
    return WaitForPods(
        control_plane=host.is_control_plane,
        ready=tuple(dict.fromkeys([*(node.unfinished or {}).get("ready", ()), *(pod.pod for pod in ready)])),
        static=tuple(pod.pod for pod in ready if pod.static),
        broken=tuple(dict.fromkeys([*broken, *host.broken_pods])),
        ignored=host.wanted.ignored_daemonsets,
        kubelet_restarted=restart is not None,
        reprobed=restart is not None and (reboots or not _keeps_readiness(restart)),
        rebooted=reboots,
    )


def _keeps_readiness(restart: PlannedStart) -> bool:
    resets = restart.start.settings.get(("featureGates", "ChangeContainerStatusOnKubeletRestart")) is True
    return restart.version is not None and restart.version.minor >= 35 and not resets
