"""The last checks in a slot, and the record that keeps a host unfinished until they have passed."""

from ...module_utils._node.smoke import Smoke
from ...module_utils._node.subjects.control_plane.control_plane import WaitForControlPlane
from .._common import Version, names
from .._kube.objects.nodes import Node
from .._subjects import version
from .._subjects.kubelet import PlannedStart
from .._subjects.kubelet import restart as restarts
from . import Cluster, Draft, Goal, Host, Level, Phase
from .verification import operator_checks
from .verification.kubelet_logs import CheckKubeletLogs
from .verification.node_health import CheckRollback, MarkFinished, MarkUnfinished, Uncordon, WaitForNode
from .verification.pod_readiness import WaitForPods


def belongs_to_upgrade(node: Node) -> bool:
    return node.is_unfinished and (node.unfinished or {}).get("goal") != Goal.UPDATE_ENDPOINTS.value


def add_steps(host: Host, cluster: Cluster, goal: Goal, restart: PlannedStart | None, draft: Draft) -> None:
    """Adds the steps that mark, verify and finish a node. `restart` is the kubelet's restart, if it has one."""
    node = cluster.node_of(host)
    upgrades = goal is Goal.UPGRADE
    _announce_unfinished(host, node, cluster, draft)
    if node.cordon == "operator" and (upgrades or node.unfinished):
        draft.note("someone else has cordoned it, and it stays cordoned")
    if not draft.proposal.needs_slot_on(host.is_control_plane):
        return

    if host.is_control_plane and node.is_unfinished and not draft.proposal.find(WaitForControlPlane):
        draft.step(Phase.VERIFY, restarts.wait_for_control_plane(host, cluster))
    pods = _pods(host, node, restart, draft.proposal.level is Level.REBOOT)
    broken = [pod.pod for pod in host.pods if pod.pod in pods.broken or pod.workload in pods.broken]
    if broken:
        draft.note(f"not Ready before the run, and so not waited for: {names(broken, 12)}")

    record = {"goal": goal.value, "ready": list(pods.ready), "broken": list(pods.broken)}
    checks = operator_checks.to_record(host, node, cluster)
    draft.step(_phase_of_mark(host, draft), MarkUnfinished(record, checks))

    was_broken = not node.ready and host.kubelet.version is not None and node.unfinished is None
    if upgrades:
        draft.step(Phase.VERIFY, WaitForNode(version.of_next_start(host, cluster), host.wanted.settings, was_broken))
    else:
        draft.step(Phase.VERIFY, WaitForNode(None, {}, was_broken))
    if Smoke.KUBELET_LOGS not in host.wanted.waived:
        draft.step(Phase.VERIFY, CheckKubeletLogs())
    draft.step(Phase.VERIFY, pods)
    draft.step(Phase.FINISH, Uncordon(), MarkFinished())

    on_disk = Version.find(host.kubelet.binary_version) if restart and not node.is_unfinished else None
    draft.step(Phase.CHECK_ROLLBACK, CheckRollback(on_disk, pods, node.is_unfinished))


def _announce_unfinished(host: Host, node: Node, cluster: Cluster, draft: Draft) -> None:
    if node.cordon == "ours":
        draft.change("unfinished", Level.DRAIN, "a run left it cordoned; it is verified, then uncordoned")
    elif node.unfinished is not None:
        reason = "a run changed it, and its last check has not passed; its checks, gates and hooks are repeated"
        draft.change("unfinished", Level.RESTART, reason)
    operator_checks.announce(host, node, cluster, draft)


def _phase_of_mark(host: Host, draft: Draft) -> Phase:
    """A node is marked after its drain where possible: a worker whose drain fails must not keep its slot."""
    changes_before_drain = any(step.phase in (Phase.BEFORE_DRAIN, Phase.KUBEADM) for step in draft.proposal.steps)
    return Phase.CHECK if host.is_control_plane and changes_before_drain else Phase.MARK


def _pods(host: Host, node: Node, restart: PlannedStart | None, reboots: bool) -> WaitForPods:
    """What an unfinished run broke was not broken before, so its record counts and not what is seen now."""
    ready = [pod for pod in host.pods if pod.ready and not pod.crashing]
    record = node.unfinished or {}
    if node.is_unfinished:
        broken = [*record.get("broken", ()), *node.broken_before_cordon]
    else:
        failing = [pod for pod in host.pods if pod.crashing or not (pod.ready if node.ready else pod.containers_ready)]
        broken = [pod.workload if pod.daemon else pod.pod for pod in failing]
    return WaitForPods(
        control_plane=host.is_control_plane,
        ready=tuple(dict.fromkeys([*record.get("ready", ()), *(pod.pod for pod in ready)])),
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
