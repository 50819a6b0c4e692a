"""The last checks in a slot, and the record that keeps a host unfinished until they have passed."""

from ...module_utils._node.smoke import Smoke
from ...module_utils._node.subjects.control_plane.control_plane import WaitForControlPlane
from ...module_utils._node.subjects.os_packages import OsUpdate
from .._common import Version, names
from .._kube.objects.nodes import Node
from . import Cause, Cluster, Draft, Goal, Host, Level, Phase, Refusal, Trait
from .components import kubeadm, quorum, version_change
from .shared import KubeletRestart, LastChecks
from .verification import operator_checks
from .verification.kubelet_logs import CheckKubeletLogs
from .verification.node_health import CheckRollback, MarkFinished, MarkUnfinished, Uncordon, WaitForNode
from .verification.pod_readiness import WaitForPods

_STABLE_FOR = 8
_OS_UPDATES = "os_updates"  # In the record of a run that may have installed some: which.


def belongs_to_upgrade(node: Node) -> bool:
    if node.owes_soak:
        return True
    return node.is_unfinished and (node.unfinished or {}).get("goal") != Goal.UPDATE_ENDPOINTS.value


def add_steps(host: Host, cluster: Cluster, goal: Goal, draft: Draft) -> None:
    """Adds the steps that mark, verify and finish a node."""
    node = cluster.node_of(host)
    upgrades = goal is Goal.UPGRADE
    _check_that_it_can_finish(host, node, cluster.goal, draft)
    _announce_unfinished(host, node, cluster, draft)
    if node.cordon == "operator" and (upgrades or node.unfinished):
        draft.note("someone else has cordoned it, and it stays cordoned")
    if not draft.proposal.needs_slot_on(host.is_control_plane):
        return

    if Trait.DISTURBS_CONTROL_PLANE in draft.proposal.shared or (host.is_control_plane and node.is_unfinished):
        draft.step(Phase.VERIFY, _wait_for_control_plane(host, cluster))
    restart = draft.proposal.shared.find(KubeletRestart)
    pods = _pods(host, node, restart, draft.proposal.level is Level.REBOOT)
    broken = [pod.pod for pod in host.pods if pod.pod in pods.broken or pod.workload in pods.broken]
    if broken:
        draft.note(f"not Ready before the run, and so not waited for: {names(broken, 12)}")

    record = {"goal": goal.value, "ready": list(pods.ready), "broken": list(pods.broken)}
    checks = operator_checks.to_record(host, node, cluster)
    draft.step(_phase_of_mark(host, draft), MarkUnfinished(record, checks, _open_work(host, node, goal, draft)))

    was_broken = not node.ready and host.kubelet.version is not None and node.unfinished is None
    version = version_change.of_next_start(host, cluster) if upgrades else None
    draft.step(Phase.VERIFY, WaitForNode(version, host.wanted.settings if upgrades else {}, was_broken))
    if Smoke.KUBELET_LOGS not in host.wanted.waived:
        draft.step(Phase.VERIFY, CheckKubeletLogs())
    draft.step(Phase.VERIFY, pods)
    draft.step(Phase.FINISH, Uncordon(), MarkFinished())
    draft.share(Trait.NEEDS_PODS, LastChecks(version, pods.broken))

    on_disk = Version.find(host.kubelet.binary_version) if restart and not node.is_unfinished else None
    draft.step(Phase.CHECK_ROLLBACK, CheckRollback(on_disk, pods, node.is_unfinished))


def _open_work(host: Host, node: Node, goal: Goal, draft: Draft) -> dict[str, str]:
    """Returns what the Node's record has to say of this run, also where an earlier run has left the record."""
    work = {}
    if host.os_updates and draft.proposal.shared.find(OsUpdate):
        work[_OS_UPDATES] = "security" if host.os_updates.security_only else "all"
    if _left_by(node) == Goal.PATCH.value:
        work["goal"] = goal.value
    return work


def _left_by(node: Node) -> str | None:
    return (node.unfinished or {}).get("goal")


def _check_that_it_can_finish(host: Host, node: Node, goal: Goal, draft: Draft) -> None:
    """A run must not declare a node finished whose open work it does not look at."""
    was_patched = _left_by(node) == Goal.PATCH.value
    if goal is Goal.PATCH and _left_by(node) and not was_patched:
        raise Refusal(
            "Another playbook is at work on it, or has left it unfinished. Wait for that run, finish it with upgrade, "
            "or leave it out with --limit."
        )

    scope = (node.unfinished or {}).get(_OS_UPDATES)
    if not scope or host.os_updates:
        return
    way_out = f"{'patch' if was_patched else 'upgrade'} and -e slotwise_os_updates={scope}"
    if goal is Goal.PLAN:
        draft.note(f"its updates of the operating system are unfinished, and need {way_out}")
    else:
        raise Refusal(
            "A run is updating its operating system, or has left that unfinished. Wait for that run, finish it with "
            f"{way_out}, or leave it out with --limit."
        )


def _wait_for_control_plane(host: Host, cluster: Cluster) -> WaitForControlPlane:
    return WaitForControlPlane(
        kubeadm.health_urls(host.seen.control_plane), _STABLE_FOR, quorum.addresses(host, cluster), host.wanted.timeout
    )


def _announce_unfinished(host: Host, node: Node, cluster: Cluster, draft: Draft) -> None:
    if node.cordon == "ours":
        draft.change("unfinished", Level.DRAIN, "a run left it cordoned; it is verified, then uncordoned")
    elif node.unfinished is not None:
        reason = "a run changed it, and its last check has not passed; its checks, gates and hooks are repeated"
        draft.change("unfinished", Level.RESTART, reason)
    if node.owes_soak:
        reason = "its soak, or a gate after its uncordon, has not passed; that is repeated before another host starts"
        draft.change("unfinished", Level.RESTART, reason, cause=Cause.INTERRUPTION)
    operator_checks.announce(host, node, cluster, draft)


def _phase_of_mark(host: Host, draft: Draft) -> Phase:
    """A node is marked after its drain where possible: a worker whose drain fails must not keep its slot."""
    changes_before_drain = any(step.phase in (Phase.BEFORE_DRAIN, Phase.KUBEADM) for step in draft.proposal.steps)
    return Phase.CHECK if host.is_control_plane and changes_before_drain else Phase.MARK


def _pods(host: Host, node: Node, restart: KubeletRestart | None, reboots: bool) -> WaitForPods:
    """What an unfinished run broke was not broken before, so its record counts and not what is seen now."""
    ready = [pod for pod in host.pods if pod.ready and not pod.crashing]
    record = node.unfinished or {}
    if node.is_unfinished:
        broken = [*record.get("broken", ()), *node.broken_before_cordon]
    else:
        failing = [pod for pod in host.pods if pod.crashing or not (pod.ready if node.ready else pod.containers_ready)]
        broken = [pod.workload if pod.daemon else pod.pod for pod in failing]
    reprobed = restart is not None and (reboots or not restart.keeps_readiness)
    # The operator's own checks may count on pods that show as Ready.
    has_own_checks = bool(host.wanted.gates or host.wanted.after or host.wanted.hooks)
    return WaitForPods(
        control_plane=host.is_control_plane,
        ready=tuple(dict.fromkeys([*record.get("ready", ()), *(pod.pod for pod in ready)])),
        static=tuple(pod.pod for pod in ready if pod.static),
        broken=tuple(dict.fromkeys([*broken, *host.broken_pods])),
        ignored=host.wanted.ignored_daemonsets,
        kubelet_restarted=restart is not None,
        reprobed=reprobed,
        may_reboot=reboots,
        probes_directly=reprobed and not (reboots or has_own_checks),
    )
