"""The plan for a host that is a node already: every subject in turn, sharing one slot, one drain and one restart."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ...module_utils._node import orders, paths
from ...module_utils._node.facts import ControlPlane, Facts
from . import balancer, certificates, kubeadm, kubelet, labels, layouts, version
from .model import Cluster, Host, HostPlan, Level, Node, Verify
from .release import Version

_POLICY_LEVELS = {"patch": Level.API, "drain": Level.DRAIN, "reregister": Level.DRAIN}
_STEADY_SECONDS = 8
_REPLACE_STATIC_PODS = ((33, 34),)
"""The minor upgrades that are known to. In any other, etcd may well run on."""
_KINDS_THAT_RESTART = ("kubelet_", "version", "control_plane", "forced", "reboot", "reregister")


def decide(
    host: Host, facts: Facts, node: Node, cluster: Cluster, servers: Mapping[str, Version], plan: HostPlan
) -> None:
    layout, wanted = layouts.detect(facts), host.wanted
    bin_dir = os.path.dirname(host.kubelet.binary)
    restart = kubelet.decide(host, host.kubelet, layout, plan)
    install = version.decide(host, facts, host.kubelet, layout, cluster, servers, plan)
    starts = install or Version.find(host.kubelet.binary_version)
    if starts and starts != Version.find(host.kubelet.version):
        kubelet.check_version(restart, starts, facts.cgroup_v2, layout, host.kubelet)
    if facts.control_plane:
        certificates.decide(host, facts.control_plane, facts.now, f"{bin_dir}/kubeadm", cluster, plan)
    if facts.balancer:
        balancer.decide(host, facts.balancer, cluster, plan)
    _metadata(host, node, plan)
    _system(host, facts, plan)

    kinds = {change.kind for change in plan.changes}
    restarts_kubelet = any(kind.startswith(_KINDS_THAT_RESTART) for kind in kinds)
    if restarts_kubelet or "containerd" in kinds:
        plan.orders["apply"] = orders.Apply(
            version=str(install) if install else None,
            bin_dir=bin_dir,
            package=host.kubelet.package,
            binaries=version.binaries(host.kubelet) if install else [],
            files=restart.files if restarts_kubelet else [],
            state_files=restart.state_files,
            restart_kubelet=restarts_kubelet,
            restart_containerd="containerd" in kinds,
            reboot=plan.level is Level.REBOOT,
            health_url=restart.health_url,
            previous_health_url=restart.previous_health_url,
            end_first=_end_first(host, starts, cluster, plan),
            timeout=wanted.timeout,
        )
    if restarts_kubelet:
        plan.orders["roll_back"] = plan.orders["apply"]
    if plan.level is Level.REBOOT:
        plan.orders["settle"] = plan.orders["apply"]
    if facts.control_plane and (plan.level is Level.REBOOT or starts != Version.find(host.kubelet.version)):
        _take_down_control_plane(host, facts.control_plane, node, plan)
    if plan.level >= Level.DRAIN:
        _drain(host, node, host.kubelet.version is not None, plan)
    if node.cordon == "ours":
        plan.change("unfinished", Level.DRAIN, "a run left it cordoned; it is verified, then uncordoned")
    elif node.cordon == "operator":
        plan.notes.append("someone else has cordoned it, and it stays cordoned")
    if plan.needs_slot:
        plan.orders |= {"verify": Verify(starts, wanted.settings), "await_pods": None}


def _health_urls(control_plane: ControlPlane) -> dict[str, str]:
    return {name: part.health_url for name, part in kubeadm.components(control_plane).items()}


def _end_first(host: Host, starts: Version | None, cluster: Cluster, plan: HostPlan) -> dict[str, str]:
    """A reboot, or a kubelet of another minor release, kills the API server while clients are still sent to it.

    Ending it first lets a balancer turn to the others. A lone one has no others.
    """
    running, control_plane = Version.find(host.kubelet.version), host.seen.control_plane
    minors = (running.minor, starts.minor) if running and starts and running.minor != starts.minor else None
    if not (control_plane and len(cluster.control_planes) > 1 and (minors or plan.level is Level.REBOOT)):
        return {}
    urls = {name: url for name, url in _health_urls(control_plane).items() if name == "kube-apiserver"}
    if minors in _REPLACE_STATIC_PODS and "etcd" in control_plane.manifests:
        # Left running, it would be killed just after the new API server has begun to serve from it.
        urls["etcd"] = "https://127.0.0.1:2379"
    return urls


def _take_down_control_plane(host: Host, control_plane: ControlPlane, node: Node, plan: HostPlan) -> None:
    """Its components and its etcd member go down with it, so the others must be whole first, and it again after."""
    urls = _health_urls(control_plane)
    if node.ready and host.kubelet.version:
        plan.orders["check_control_plane"] = orders.Spare(
            [*node.addresses, *host.seen.vacancy.addresses], host.wanted.timeout
        )
    plan.orders["await_control_plane"] = orders.Steady(urls, _STEADY_SECONDS, host.wanted.timeout)


def _drain(host: Host, node: Node, kubelet_runs: bool, plan: HostPlan) -> None:
    if not host.wanted.drain:
        plan.notes.append("it is not drained, as drain_nodes is false")
    elif not (node.ready and kubelet_runs):
        plan.notes.append("it is not drained: with its kubelet down, no evicted pod would ever end")
    else:
        plan.orders["drain"] = None


def _metadata(host: Host, node: Node, plan: HostPlan) -> None:
    wanted = host.wanted
    after, _ours = labels.converge(node.metadata, node.ours, wanted.metadata)
    differences = list(labels.differences(node.metadata, after))
    for kind, subject, running, value in differences:
        plan.differs(kind, _POLICY_LEVELS[wanted.relabel], subject, running, value)
    if differences:
        plan.orders["label" if wanted.relabel == "patch" else "relabel"] = wanted.metadata
        if pods := labels.misplaced(host.pods, node.name, node.metadata, after):
            fate = "they stay (see slotwise_label_change)" if wanted.relabel == "patch" else "the drain moves them"
            plan.notes.append(f"these pods would not be placed here after the change, and {fate}: {', '.join(pods)}")
    if (saved := host.record(paths.SAVED_NODE)) is not None:
        plan.change("reregister", Level.RESTART, "a run was cut off while it registered the Node anew")
        plan.orders["reregister"] = orders.SaveNode(saved["node"])
    elif differences and wanted.relabel == "reregister":
        plan.change("reregister", Level.DRAIN, "the Node is registered anew (slotwise_label_change)")
        plan.orders |= {"copy_node": None, "save_node": orders.SaveNode(), "reregister": orders.SaveNode()}


def _system(host: Host, facts: Facts, plan: HostPlan) -> None:
    if facts.containerd and not facts.other_runtime:
        for path in facts.containerd.newer:
            plan.change("containerd", Level.RESTART, f"{path} changed after containerd started")
        if not facts.containerd.running:
            plan.change("containerd", Level.RESTART, "containerd is not running")
    if host.wanted.reboot and facts.reboot:
        plan.change("reboot", Level.REBOOT, f"the OS asks for a reboot: {facts.reboot}")
    if host.wanted.force != "none":
        plan.change("forced", Level[host.wanted.force.upper()], f"slotwise_force_level is {host.wanted.force}")
