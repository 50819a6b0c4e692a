"""The order for `kubeadm upgrade` on one host, and all that the plan has to say of it."""

from __future__ import annotations

import dataclasses
import os

from ...module_utils._node import orders, paths
from . import control_plane_upgrade, kubeadm, quorum
from .addresses import bracketed
from .kubelet_upgrade import Rewrite
from .model import Change, Cluster, Host, HostPlan, Level
from .release import Version

_COREDNS_CHECKS = ("CoreDNSUnsupportedPlugins", "CoreDNSMigration")


def decide(host: Host, cluster: Cluster, target: Version, rewrite: Rewrite | None, plan: HostPlan) -> None:
    """`rewrite` is of the kubelet's files, in a layout where kubeadm writes them."""
    wanted, control_plane = host.wanted, host.seen.control_plane
    first = control_plane is not None and cluster.version != target
    outcome, spare = control_plane_upgrade.Outcome(), None
    if control_plane:
        outcome = control_plane_upgrade.decide(host, control_plane, cluster, target, plan)
        plan.restarts |= {name for name, part in kubeadm.components(control_plane).items() if part.version != target}
        # Where a run is resumed, kubeadm may find the API server done, and then there is no outage to announce.
        told = plan if plan.restarts & {"kube-apiserver", "etcd"} else HostPlan(plan.host, plan.node)
        spare = quorum.spare(host, cluster, told, stops_etcd="etcd" in outcome.manifests)
        _kubelet_server(host, cluster, target, plan)
    if first:
        reason = (
            f"kubeadm-config kubernetesVersion: running {cluster.version}, wanted {target}; the first control plane "
            f"also takes an etcd snapshot into {paths.SNAPSHOTS}, and runs kubeadm's health-check Job"
        )
        plan.cluster_changes.insert(0, Change("kubeadm_config", Level.API, reason))
    stage = plan.orders["stage"]
    plan.orders["stage"] = dataclasses.replace(stage, images=[*stage.images, *outcome.images])
    ignored = {*wanted.ignore_preflight, *_COREDNS_CHECKS}
    plan.orders["upgrade"] = orders.Upgrade(
        kubeadm=paths.staged(os.path.dirname(host.kubelet.binary), "kubeadm", str(target)),
        version=str(target),
        first=first,
        patches=control_plane.patches if control_plane else None,
        kubelet_patch=rewrite.patch if rewrite else {},
        kubelet_flags=rewrite.files[paths.KUBEADM_FLAGS] if rewrite else None,
        ignore_preflight=["all"] if "all" in ignored else sorted(ignored),
        timeout=wanted.timeout,
        spare=spare,
        **vars(outcome),
    )


def _kubelet_server(host: Host, cluster: Cluster, target: Version, plan: HostPlan) -> None:
    """kubeadm would make this change itself, and then restart the kubelet, before any drain."""
    membership, control_plane = host.seen.membership, host.seen.control_plane
    if not (membership and control_plane):
        return
    endpoint = kubeadm.api_endpoint(control_plane)
    local = f"https://{bracketed(endpoint['advertiseAddress'] or '')}:{endpoint['bindPort']}"
    shared = str(cluster.config.get("controlPlaneEndpoint") or local.removeprefix("https://"))
    shared = f"https://{shared}" if shared.rpartition(":")[2].isdigit() else f"https://{shared}:{endpoint['bindPort']}"
    gates = cluster.config.get("featureGates") or {}
    old, new = (shared, local) if gates.get("ControlPlaneKubeletLocalMode", target.minor >= 33) else (local, shared)
    if membership.server == old != new:
        subject = f"the server in {paths.KUBELET_KUBECONFIG} (kubeadm's ControlPlaneKubeletLocalMode)"
        plan.differs("kubelet_repair", Level.RESTART, subject, old, new)
        plan.orders["repair"] = dataclasses.replace(
            plan.orders.get("repair") or orders.Repair({}, None, None), server=new
        )
