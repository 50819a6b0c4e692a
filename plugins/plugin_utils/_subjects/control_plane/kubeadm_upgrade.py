"""`kubeadm upgrade` on one host: the control plane's manifests, and the kubelet's files."""

import os
from collections.abc import Sequence
from dataclasses import replace

from ....module_utils._node import paths
from ....module_utils._node.subjects.control_plane.component_config import ReconfigureComponents
from ....module_utils._node.subjects.control_plane.kubeadm_upgrade import KubeadmUpgrade
from ....module_utils._node.subjects.kubelet.kubelet import RepairKubelet
from ....module_utils._node.subjects.version import PullImages
from ..._common import Version, bracketed, yaml_text
from ..._kube.objects.pods import own_container
from ..._plan import Change, Cluster, Draft, Host, Level, Phase, Subject, Trait, proposes
from ..._plan.components import component_transaction, kubeadm, quorum, version_change
from ..._plan.shared import KubeletRewrite, NeededImages
from . import manifest_upgrade, reconfiguration
from .reconfiguration import Reconfiguration

# kubeadm does not move CoreDNS here, so what these checks find need not stop it.
_COREDNS_CHECKS = ("CoreDNSUnsupportedPlugins", "CoreDNSMigration")


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    change = version_change.of(host, cluster)
    control_plane = host.seen.control_plane
    if not (change and change.runs_kubeadm):
        return
    target = change.target
    rewrite = host.shared.find(KubeletRewrite)
    first = control_plane is not None and cluster.version != target
    if first:
        reason = (
            f"kubeadm-config kubernetesVersion: running {cluster.version}, wanted {target}; the first control plane "
            f"also takes an etcd snapshot into {paths.SNAPSHOTS}, and runs kubeadm's health-check Job"
        )
        outcome = version_change.outcome_of(cluster.final or target)
        draft.add(cluster_changes=(Change("kubeadm_config", Level.API, reason, outcome=outcome),))
        draft.share(Trait.SNAPSHOTS_BEFORE_KUBEADM)

    manifests = manifest_upgrade.ManifestUpgrade()
    check = None
    # etcd's settings have a later step.
    reconfigured = [part for part in reconfiguration.planned(host, cluster, Draft()) if part.name != "etcd"]
    if control_plane:
        edits = {component.name: component.applied for component in reconfigured}
        manifests = manifest_upgrade.compare(host, control_plane, cluster, target, edits, draft)
        draft.restart(*(name for name, part in kubeadm.components(control_plane).items() if part.version != target))
        # Where a run is resumed, kubeadm may find the API server done, and then there is no outage to announce.
        outage_notes = draft if draft.proposal.restarts & {"kube-apiserver", "etcd"} else Draft()
        check = quorum.check(host, cluster, outage_notes, stops_etcd="etcd" in manifests.manifests)
        _kubelet_server(host, cluster, target, draft)
        in_manifests = [own_container(name, manifest)["image"] for name, manifest in manifests.manifests.items()]
        draft.share(
            Trait.UPGRADES_CONTROL_PLANE, Trait.CHANGES_COMPONENTS, NeededImages(manifests.images + in_manifests)
        )
    draft.caused_by_release()
    if manifests.images:
        draft.step(Phase.STAGE, PullImages(manifests.images))
    upgrade = KubeadmUpgrade(
        kubeadm=paths.staged(os.path.dirname(host.kubelet.binary), "kubeadm", str(target)),
        version=str(target),
        first=first,
        patches=control_plane.patches if control_plane else None,
        kubelet_patch=rewrite.patch if rewrite else {},
        kubelet_flags=rewrite.flags if rewrite else None,
        ignore_preflight=kubeadm.ignored_preflight_errors(host, _COREDNS_CHECKS),
        timeout=host.wanted.timeout,
        quorum=check,
        transaction=_transaction(host, reconfigured, manifests) if control_plane else None,
        api_server_url=kubeadm.health_urls(control_plane).get("kube-apiserver"),
        **vars(manifests),
    )
    draft.step(Phase.KUBEADM, upgrade, restarts=draft.proposal.restarts)


def _transaction(
    host: Host, reconfigured: Sequence[Reconfiguration], upgrade: manifest_upgrade.ManifestUpgrade
) -> ReconfigureComponents:
    """kubeadm writes the components' manifests, and we write their other files."""
    writes = {component.name: component.writes() for component in reconfigured}
    changes = []
    for component in component_transaction.as_they_are(host):
        manifest = upgrade.manifests.get(component.name)
        url = kubeadm.component(component.name, yaml_text.dump(manifest)).health_url if manifest else component.url
        changes.append(replace(component, writes=writes.get(component.name, []), url=url))
    return component_transaction.of(host, changes, None)


def _kubelet_server(host: Host, cluster: Cluster, target: Version, draft: Draft) -> None:
    """Sets the server in kubelet.conf. kubeadm would do so itself, and restart the kubelet before any drain."""
    kubelet_conf = host.seen.kubelet_conf
    control_plane = host.seen.control_plane
    if not (kubelet_conf and control_plane):
        return
    endpoint = kubeadm.api_endpoint(control_plane)
    local = f"https://{bracketed(endpoint['advertiseAddress'] or '')}:{endpoint['bindPort']}"
    shared = str(cluster.config.get("controlPlaneEndpoint") or local.removeprefix("https://"))
    shared = f"https://{shared}" if shared.rpartition(":")[2].isdigit() else f"https://{shared}:{endpoint['bindPort']}"
    gates = cluster.config.get("featureGates") or {}
    is_local_mode = gates.get("ControlPlaneKubeletLocalMode", target.minor >= 33)
    old, new = (shared, local) if is_local_mode else (local, shared)
    if kubelet_conf.server == old and old != new:
        subject = f"the server in {paths.KUBELET_KUBECONFIG} (kubeadm's ControlPlaneKubeletLocalMode)"
        draft.differs("kubelet_repair", Level.RESTART, subject, old, new)
        draft.step(Phase.REPAIR, RepairKubelet(server=new))


SUBJECT = Subject(propose)
