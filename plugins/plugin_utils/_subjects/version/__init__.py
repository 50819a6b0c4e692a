"""Moving a host to `kube_version`: the skew rules, the level, and what is staged and run for it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....module_utils._node.subjects.version import PullImages, RemoveStagedFiles, StageRelease
from ..._common import Version, choice, names, variable
from ..._plan import (
    KUBELET,
    Cause,
    Change,
    Cluster,
    Draft,
    Host,
    Level,
    Phase,
    Refusal,
    Subject,
    Trait,
    TransientRefusal,
    downloads,
    proposes,
)
from ..._plan.components import kubeadm, layouts, version_change
from ..._plan.components.kube_proxy_state import KubeProxy
from ..._plan.shared import NeededImages, StagedRelease
from ..._plan.upgrade_path import MAY_LAG, goes_back
from . import package_source

OLDEST_TARGET = Version(1, 32, 0)  # Before it, `kubeadm upgrade apply` has no phases to skip.


@dataclass(frozen=True)
class Variables:
    version_change: str = variable("slotwise_version_change", choice("auto", "restart", "drain"), "auto")


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    layouts.detect(host.seen)
    running, on_disk, target = version_change.of_kubelet(host, cluster)
    outcome = version_change.outcome_of(host.final or target)
    if running != target:
        _move_kubelet(host, cluster, running, target, outcome, draft)
    elif on_disk != target:
        reason = f"{host.kubelet.binary} is {on_disk or 'broken'}, wanted {target}"
        draft.change("version", Level.RESTART, reason, binding=True, outcome=outcome)
    if outdated := version_change.behind(host, cluster):
        _check_control_plane(host, outdated, target, cluster)
        for subject, version in outdated.items():
            draft.differs("control_plane", Level.RESTART, subject, version, target, binding=False, outcome=outcome)
    if running == target:
        _note_if_newer_than_api_servers(host, cluster, running, draft)
    if host.final:
        reason = f"then {_remaining_steps(host, target, host.final)}, in a later step of this run"
        draft.add(later_changes=(Change("version", Level.DRAIN, reason, outcome=outcome),))
    if draft.proposal.changes:
        draft.restart(KUBELET)

    coming = version_change.of(host, cluster)
    if coming:
        _stage(host, cluster, target, draft)
    else:
        _remove_staged(host, running, draft)
    draft.note(*package_source.notes(host.seen, target if coming else None))


def _move_kubelet(host: Host, cluster: Cluster, running: Version, target: Version, outcome: str, draft: Draft) -> None:
    most_minors = MAY_LAG if host.wanted.path and not host.is_control_plane else 1
    _check_step(host, "its kubelet", running, target, most_minors)
    # A control plane's kubelet follows its own API server, also when a run was interrupted between the two.
    if not (host.is_control_plane and host.wanted.version):
        _check_against_api_servers(target, cluster.api_servers_after)
    if target < running:
        draft.share(Trait.GOES_BACK)

    policy = host.wanted.of(Variables).version_change
    drains = policy == "drain" or (policy == "auto" and running.minor != target.minor)
    draft.differs("version", Level.DRAIN if drains else Level.RESTART, "kubelet", running, target, outcome=outcome)


def _note_if_newer_than_api_servers(host: Host, cluster: Cluster, running: Version, draft: Draft) -> None:
    if not cluster.api_servers:
        return
    newest = max(cluster.api_servers_after.values())
    if running > newest:
        way = (
            "upgrade the control plane"
            if host.is_control_plane
            else f"upgrade that, or {version_change.way_back(running, newest)}"
        )
        draft.note(f"its kubelet is newer than the API server ({newest}): {way}")


def _remaining_steps(host: Host, target: Version, final: Version) -> str:
    stops = []
    if host.is_control_plane:
        stops = [stop for stop in host.wanted.path if target.minor < stop.minor < final.minor]
    return ", then ".join(map(str, [*stops, final]))


def _check_step(host: Host, subject: str, running: Version, target: Version, most: int = 1) -> None:
    if target < running and not goes_back(host, running, target):
        way = "If that is meant, set slotwise_allow_patch_downgrade=true"
        if target.minor < running.minor:
            way = (
                "Kubernetes has none for a minor release. The way back is the playbook restore, with a backup from "
                f"before the upgrade; for a worker that is then too new, {version_change.way_back(running, target)}"
            )
        raise Refusal(
            f"{subject.capitalize()} runs {running}, and {target} would be a downgrade. {way}. To keep what runs, "
            f"set kube_version to {running}, or unset it."
        )
    if target.minor > running.minor + most:
        advice = _upgrade_advice(running, target)
        raise Refusal(f"{subject.capitalize()} runs {running}, and {target} would skip a minor release. {advice}")


def _upgrade_advice(running: Version, target: Version) -> str:
    if running.minor + 1 < OLDEST_TARGET.minor:
        return (
            f"slotwise.kube installs nothing before {OLDEST_TARGET}, so bring it to 1.{OLDEST_TARGET.minor - 1} with "
            "the tool that built it first, or replace the node."
        )
    steps = [*(f"1.{minor}.x" for minor in range(running.minor + 1, target.minor)), str(target)]
    in_one = " For one run, list the releases in between in slotwise_upgrade_path." if len(steps) > 1 else ""
    return f"Upgrade to {', then '.join(steps)}.{in_one}"


def _check_against_api_servers(target: Version, servers: Mapping[str, Version]) -> None:
    older = sorted(name for name, version in servers.items() if version < target)
    if older:
        raise Refusal(
            f"A {target} kubelet would be newer than the API server on {', '.join(older)} ({servers[older[0]]}). "
            f"Upgrade the control plane first, or in the same run: include it in --limit, at {target}."
        )


def _check_control_plane(host: Host, outdated: Mapping[str, Version], target: Version, cluster: Cluster) -> None:
    for version in [*outdated.values(), *cluster.api_servers.values(), cluster.version]:
        _check_step(host, "the control plane", version, target)
    back = any(goes_back(host, version, target) for version in outdated.values())
    wanted = [version for version in cluster.wanted_versions.values() if version]
    if max(wanted if back else cluster.api_servers_after.values(), default=target) > target:
        raise Refusal("The control-plane hosts differ in kube_version. Give them all the same.")
    if back and not host.staged:
        _check_kubelets_go_first(target, cluster)
    lagging = [node for node in cluster.nodes.values() if node.version and node.version.minor < target.minor - MAY_LAG]
    if lagging:
        oldest = min(node.version for node in lagging if node.version)
        way = _upgrade_advice(oldest, cluster.version)
        raise Refusal(
            f"The kubelet on {', '.join(node.name for node in lagging[:5])} ({oldest}) is too old for a {target} API "
            f"server, and has to move first. {way}"
        )
    if down := [node.name for node in cluster.control_planes if not node.ready]:
        raise TransientRefusal(
            f"kubeadm upgrades no control plane while {', '.join(down)} is not Ready. Fix it (upgrade with "
            "`-e kube_version=` starts a stopped kubelet), or remove it with remove_node."
        )


def _check_kubelets_go_first(target: Version, cluster: Cluster) -> None:
    planes = {node.name for node in cluster.control_planes}
    ends_at = {name: cluster.wanted_kubelets.get(name) or node.version for name, node in cluster.nodes.items()}
    newer = sorted(name for name, version in ends_at.items() if version and version > target and name not in planes)
    if newer:
        raise Refusal(
            f"The kubelet on {names(newer)} would be newer than a {target} API server. Take it back first, or in the "
            f"same run: include it in --limit, at {target}."
        )


def _remove_staged(host: Host, running: Version, draft: Draft) -> None:
    """A newer release's files stay: another run may be about to use them."""
    stale = [path for path in host.kubelet.staged if (Version.find(path.rpartition("-")[2]) or running) <= running]
    if stale:
        draft.change("leftover", Level.FILES, f"an earlier run left {', '.join(stale)}", cause=Cause.INTERRUPTION)
        draft.step(Phase.FINISH if host.in_slot else Phase.STAGE, RemoveStagedFiles(stale))


def _stage(host: Host, cluster: Cluster, target: Version, draft: Draft) -> None:
    if target < OLDEST_TARGET:
        raise Refusal(f"kube_version is {target}; the oldest release that slotwise.kube installs is {OLDEST_TARGET}.")
    kubelet = host.kubelet
    bin_dir = os.path.dirname(host.kubelet.binary)
    proxy = cluster.of(KubeProxy)
    binaries = downloads.binaries(kubelet)
    config = ""
    if host.is_control_plane:
        # For kubeadm to list that release's images. We never need CoreDNS's.
        add_ons: dict[str, Any] = {"dns": {"disabled": True}, "proxy": {"disabled": not proxy.image}}
        config = kubeadm.documents(cluster.config, host, kubernetesVersion=f"v{target}", **add_ons)
    if not kubelet.package:
        draft.add(downloads=downloads.of_release(host.wanted, binaries, target, host.seen.arch, bin_dir))
    draft.step(Phase.STAGE, StageRelease(str(target), bin_dir, kubelet.package, binaries, config))
    draft.share(StagedRelease(target, bin_dir, kubelet.package, binaries))
    if proxy.version:
        draft.step(Phase.STAGE, PullImages([proxy.image_of(target)]))
        draft.share(NeededImages([proxy.image_of(target)]))
    elif proxy.image and host.is_control_plane:
        why = "that image is pinned by digest, or its tag is not a plain release"
        draft.note(f"kube-proxy stays at {proxy.image}, as {why}; move it yourself")


SUBJECT = Subject(propose, variables=Variables)
