"""The last checks in a slot, and the record that keeps a host unfinished until they have passed."""

from __future__ import annotations

from .._wording import names
from .model import AwaitPods, Goal, Host, HostPlan, Level, Node, Verify
from .release import Version

_BEFORE_THE_DRAIN = ("renew", "upgrade")


def resume(node: Node, plan: HostPlan) -> None:
    if node.cordon == "ours":
        plan.change("unfinished", Level.DRAIN, "a run left it cordoned; it is verified, then uncordoned")
    elif node.unfinished is not None:
        reason = "a run changed it, and its last check has not passed; its checks, gates and hooks are repeated"
        plan.change("unfinished", Level.RESTART, reason)
    if node.cordon == "operator":
        plan.note("someone else has cordoned it, and it stays cordoned")


def decide(
    host: Host, node: Node, plan: HostPlan, goal: Goal, version: Version | None = None, reprobed: bool = False
) -> AwaitPods:
    """For a host that takes a slot. `version` is the kubelet's to be."""
    pods = _pods(host, node, reprobed)
    if broken := [pod.pod for pod in host.pods if pod.pod in pods.broken or pod.workload in pods.broken]:
        plan.note(f"not Ready before the run, and so not waited for: {names(broken, 12)}")
    record = {"goal": goal.value, "ready": list(pods.ready), "broken": list(pods.broken)}
    # A worker whose drain fails is as it was, and must not keep its slot.
    early = plan.control_plane and plan.orders.keys() & _BEFORE_THE_DRAIN
    plan.orders["mark_before_drain" if early else "mark"] = record
    settings = {} if goal is Goal.BALANCE else host.wanted.settings
    was_broken = not node.ready and host.kubelet.version is not None and node.unfinished is None
    plan.orders |= {"verify": Verify(version, settings, was_broken), "await_pods": pods, "finish": None}
    return pods


def _pods(host: Host, node: Node, reprobed: bool) -> AwaitPods:
    """What an unfinished run broke was not broken before, so its record counts and not what is seen now."""
    ready = [pod for pod in host.pods if pod.ready and not pod.crashing]
    if node.is_unfinished:
        broken = [*(node.unfinished or {}).get("broken", ()), *node.broken_before_cordon]
    else:
        # With the Node NotReady, every pod is shown as not Ready.
        failing = [pod for pod in host.pods if pod.crashing or (node.ready and not pod.ready)]
        broken = [pod.workload if pod.daemon else pod.pod for pod in failing]
    return AwaitPods(
        ready=tuple(dict.fromkeys([*(node.unfinished or {}).get("ready", ()), *(pod.pod for pod in ready)])),
        static=tuple(pod.pod for pod in ready if pod.static),
        broken=tuple(dict.fromkeys(broken)),
        reprobed=reprobed,
    )
