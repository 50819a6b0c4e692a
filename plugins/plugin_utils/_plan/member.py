"""The plan for a host that is a node already: every subject in turn, sharing one slot, one drain and one restart."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ...module_utils._node import orders
from ...module_utils._node.facts import Facts
from . import (
    admission,
    balancer,
    certificates,
    completion,
    eviction,
    kubeadm,
    kubeadm_upgrade,
    kubelet,
    kubelet_restart,
    kubelet_upgrade,
    layouts,
    package_source,
    quorum,
    relabeling,
    version,
)
from .kubelet import NextStart, Restart
from .kubelet_upgrade import Rewrite
from .layouts import Layout
from .model import AwaitPods, Cluster, Goal, Host, HostPlan, Level, Node, Refusal, Rollback
from .release import Version
from .version import Move

_STEADY_SECONDS = 8
_KINDS_THAT_RESTART = ("kubelet_", "version", "control_plane", "forced", "reboot", "reregister")


def decide(
    host: Host, facts: Facts, node: Node, cluster: Cluster, servers: Mapping[str, Version], plan: HostPlan
) -> None:
    layout, wanted = layouts.detect(facts), host.wanted
    move = version.decide(host, layout, cluster, servers, plan)
    running = Version.find(host.kubelet.version)
    starts = move.target if move else Version.find(host.kubelet.binary_version)
    reboots = wanted.force == "reboot" or bool(wanted.reboot and facts.reboot)
    pin = kubelet_restart.pinned_name(host, layout, reboots)
    start, rewrite = _next_start(host, layout, cluster, move, pin, plan)
    restart = kubelet.decide(host, host.kubelet, start, plan)
    if starts and starts != running:
        kubelet.check_version(host, start, starts)
    if facts.balancer:
        balancer.decide(host, facts.balancer, cluster, plan)
    relabeling.decide(host, node, plan)
    _system(host, facts, plan)
    plan.notes += package_source.notes(facts, move.target if move else None)

    if any(change.kind.startswith(_KINDS_THAT_RESTART) for change in plan.changes):
        plan.restarts.add("kubelet")
        _check_restart(host, node, start, pin, starts, plan)
    if move and move.runs_kubeadm:
        kubeadm_upgrade.decide(host, cluster, move.target, rewrite, plan)
    if facts.control_plane:
        certificates.decide(host, facts.control_plane, cluster, _is_harmless(host, node, start, pin, plan), plan)
    if plan.restarts & {"kubelet", "containerd"}:
        _apply(host, node, cluster, move, restart, starts, plan)
    if plan.level >= Level.DRAIN:
        _drain(host, node, host.kubelet.version is not None, plan)
    completion.resume(node, plan)
    if not plan.needs_slot:
        return
    if facts.control_plane and node.is_unfinished:
        _await_control_plane(host, cluster, plan)
    keeps_readiness = start.settings.get(("featureGates", "ChangeContainerStatusOnKubeletRestart")) is not True
    reprobed = "kubelet" in plan.restarts and not (starts and starts.minor >= 35 and keeps_readiness and not reboots)
    pods = completion.decide(host, node, plan, Goal.UPGRADE, starts, reprobed)
    if "kubelet" in plan.restarts:
        _rollback(host, node, bool(move or start.edit.files), pods, plan)


def _next_start(
    host: Host, layout: Layout, cluster: Cluster, move: Move | None, pin: Mapping[str, str], plan: HostPlan
) -> tuple[NextStart, Rewrite | None]:
    if not (move and move.runs_kubeadm and layout.kubeadm_writes_config):
        return kubelet.next_start(host, layout, pin), None
    flags, dropped = {**host.kubelet.files, **pin}.get(layout.flags_path, ""), set[str]()
    while True:
        rewrite = kubelet_upgrade.rewrite(host, layout, cluster, move.target, flags, dropped)
        start = kubelet.next_start(host, layout, rewrite.files)
        gate = kubelet_restart.unknown_gate(kubelet_restart.rejection(host, start, move.target, plan) or "")
        if gate is None or gate in dropped or not kubelet_upgrade.may_drop(host, cluster, gate):
            kubelet_upgrade.describe(host, layout, cluster, move.target, rewrite, plan)
            return start, rewrite
        dropped.add(gate)


def _check_restart(
    host: Host, node: Node, start: NextStart, pin: Mapping[str, str], starts: Version | None, plan: HostPlan
) -> None:
    kubelet_restart.check(host, node, start, pin, starts, plan)
    if starts and (complaint := kubelet_restart.rejection(host, start, starts, plan)):
        raise Refusal(
            f"The {starts} kubelet would not start: {complaint}. Correct that where it is set: in the inventory, in "
            "the kubelet's files on the host, or in the kubelet-config ConfigMap."
        )
    eviction.check_pressure(host, start)
    admission.decide(host, node, start, plan)


def _is_harmless(host: Host, node: Node, start: NextStart, pin: Mapping[str, str], plan: HostPlan) -> bool:
    """Whether the kubelet could be restarted as it is, with no repair and no drain."""
    if "kubelet" in plan.restarts:
        return False
    scratch = HostPlan(plan.host, plan.node)
    try:
        kubelet_restart.check(host, node, start, pin, Version.find(host.kubelet.version), scratch)
        admission.decide(host, node, start, scratch)
    except Refusal:
        return False
    return not scratch.changes


def _apply(
    host: Host,
    node: Node,
    cluster: Cluster,
    move: Move | None,
    restart: Restart,
    starts: Version | None,
    plan: HostPlan,
) -> None:
    running, control_plane = Version.find(host.kubelet.version) or node.version, host.seen.control_plane
    reboots, restarts_kubelet = plan.level is Level.REBOOT, "kubelet" in plan.restarts
    # A static pod's UID is a hash of the whole Pod type, and nearly every minor release adds a field to that.
    replaces = bool(restarts_kubelet and running and starts and running.minor != starts.minor)
    if reboots or (replaces and host.kubelet.static_pods):
        plan.restarts.add("the host" if reboots else "every static pod")
    stops_etcd = quorum.has_member(host, cluster) and (reboots or (replaces and not cluster.external_etcd))
    spare = None
    if stops_etcd or (control_plane and (reboots or replaces)):
        spare = plan.orders["check_control_plane"] = quorum.spare(host, cluster, plan, stops_etcd=stops_etcd)
    if spare or (control_plane and starts != running):
        _await_control_plane(host, cluster, plan)
    plan.orders["apply"] = orders.Apply(
        version=str(move.target) if move else None,
        bin_dir=os.path.dirname(host.kubelet.binary),
        package=host.kubelet.package,
        binaries=version.binaries(host.kubelet) if move else [],
        files=restart.files if restarts_kubelet else [],
        state_files=restart.state_files,
        restart_kubelet=restarts_kubelet,
        restart_containerd="containerd" in plan.restarts,
        reboot=reboots,
        health_url=restart.health_url,
        previous_health_url=restart.previous_health_url,
        end_first=_end_first(host, cluster, replaces) if reboots or replaces else {},
        spare=spare,
        timeout=host.wanted.timeout,
    )
    if reboots:
        plan.orders["settle"] = plan.orders["apply"]


def _health_urls(host: Host) -> dict[str, str]:
    control_plane = host.seen.control_plane
    return {name: part.health_url for name, part in kubeadm.components(control_plane).items()} if control_plane else {}


def _end_first(host: Host, cluster: Cluster, replaces: bool) -> dict[str, str]:
    """A reboot, or a kubelet of another minor release, kills the API server while clients are still sent to it.

    Ending it first lets a load balancer turn to the others. A lone one has no others.
    """
    control_plane = host.seen.control_plane
    if not (control_plane and len(cluster.control_planes) > 1):
        return {}
    urls = {name: url for name, url in _health_urls(host).items() if name == "kube-apiserver"}
    if replaces and "etcd" in control_plane.manifests:
        # Left running, it would be killed just after the new API server has begun to serve from it.
        urls["etcd"] = "https://127.0.0.1:2379"
    return urls


def _await_control_plane(host: Host, cluster: Cluster, plan: HostPlan) -> None:
    plan.orders["await_control_plane"] = orders.Steady(
        _health_urls(host), _STEADY_SECONDS, quorum.addresses(host, cluster), host.wanted.timeout
    )


def _rollback(host: Host, node: Node, changes_files: bool, pods: AwaitPods, plan: HostPlan) -> None:
    if changes_files:
        plan.orders["roll_back"] = plan.orders["apply"]
    earlier = node.is_unfinished
    remains = "an earlier run had left it unfinished" if earlier else ""
    if plan.control_plane and "upgrade" in plan.orders:
        remains = f"its control plane stays at {plan.orders['upgrade'].version}"
    version_before = Version.find(host.kubelet.binary_version) if not earlier else None
    plan.orders["confirm_rollback"] = Rollback(version_before, pods, remains, uncordon=not earlier)


def _drain(host: Host, node: Node, kubelet_runs: bool, plan: HostPlan) -> None:
    if not host.wanted.drain:
        plan.notes.append("it is not drained, as drain_nodes is false")
    elif not (node.ready and kubelet_runs):
        plan.notes.append("it is not drained: with its kubelet down, no evicted pod would ever end")
    else:
        plan.orders["drain"] = None


def _system(host: Host, facts: Facts, plan: HostPlan) -> None:
    if facts.containerd and not facts.other_runtime:
        for path in facts.containerd.newer:
            plan.change("containerd", Level.RESTART, f"{path} changed after containerd started")
        if not facts.containerd.running:
            plan.change("containerd", Level.RESTART, "containerd is not running")
        if facts.containerd.newer or not facts.containerd.running:
            plan.restarts.add("containerd")
    if host.wanted.reboot and facts.reboot:
        plan.change("reboot", Level.REBOOT, f"the OS asks for a reboot: {facts.reboot}")
    if host.wanted.force != "none":
        plan.change("forced", Level[host.wanted.force.upper()], f"slotwise_force_level is {host.wanted.force}")
