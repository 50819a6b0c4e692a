"""Moving a host to `kube_version`: the skew rules, the level, and what is staged and run for it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ...module_utils._node import orders, paths
from ...module_utils._node.facts import Facts, Kubelet
from . import kubeadm
from .layouts import Layout
from .model import Cluster, Download, Host, HostPlan, Level, Refusal, Transient
from .release import Version
from .wanted import ARCH_MARK, BINARIES, VERSION_MARK, Wanted

OLDEST_TARGET = Version(1, 32, 0)
"""Before it, `kubeadm upgrade apply` has no phases to skip."""
_KUBELET_MAY_LAG = 3


def api_servers_after(hosts: Iterable[Host], cluster: Cluster) -> dict[str, Version]:
    """Their versions once the control planes among these hosts are done."""
    moving = {host.node_name: host.wanted.version for host in hosts if host.facts and host.facts.control_plane}
    running = {node.name: cluster.api_servers.get(node.name, cluster.version) for node in cluster.control_planes}
    return {name: moving.get(name) or version for name, version in running.items()}


def kube_proxy(hosts: Iterable[Host], cluster: Cluster, servers: Mapping[str, Version]) -> tuple[str, str] | None:
    """Only its image's tag changes, after the last API server: kubeadm's add-on phase would reset its ConfigMap too."""
    image = cluster.kube_proxy_image or ""
    now, target = _movable_version(image), min(servers.values(), default=None)
    asked = any(host.facts and host.facts.control_plane and host.wanted.version == target for host in hosts)
    if not now or not target or now >= target or not asked:
        return None
    return image, _retagged(image, target)


def _movable_version(image: str) -> Version | None:
    """A new tag would not move an image that is pinned by digest."""
    return None if "@" in image else Version.of_image(image)


class Move(NamedTuple):
    target: Version
    """Whose binaries are installed."""
    runs_kubeadm: bool


def decide(host: Host, layout: Layout, cluster: Cluster, servers: Mapping[str, Version], plan: HostPlan) -> Move | None:
    facts, kubelet, wanted, node = host.seen, host.kubelet, host.wanted, cluster.nodes.get(host.node_name)
    on_disk = Version.find(kubelet.binary_version)
    running = Version.find(kubelet.version) or (node and node.version) or on_disk
    target = wanted.version or on_disk or running
    if running is None or target is None:
        raise Refusal(f"{kubelet.binary} does not run, and nothing says what version it was. Set kube_version.")
    behind = _behind(facts, cluster, wanted.version)
    if running != target:
        _check_step("its kubelet", running, target)
        # A control plane's kubelet follows its own API server, also when a run was cut off between the two.
        if not (facts.control_plane and wanted.version):
            _check_against_api_servers(target, servers)
        drains = {"auto": running.minor != target.minor, "drain": True, "restart": False}[wanted.version_change]
        plan.differs("version", Level.DRAIN if drains else Level.RESTART, "kubelet", running, target)
    elif on_disk != target:
        plan.change("version", Level.RESTART, f"{kubelet.binary} is {on_disk or 'broken'}, wanted {target}")
    if behind:
        _check_control_plane(behind, target, cluster, servers)
        for subject, version in behind.items():
            plan.differs("control_plane", Level.RESTART, subject, version, target)
    # With no kube_version, a binary that someone else put there is only restarted into.
    if not behind and on_disk == target and (running == target or not wanted.version):
        _tidy(kubelet, running, plan)
        return None
    if target < OLDEST_TARGET:
        raise Refusal(f"kube_version is {target}; the oldest release that slotwise.kube installs is {OLDEST_TARGET}.")
    _stage(host, cluster, target, plan)
    # kubeadm has nothing left to do for a control plane that is there, unless it writes the kubelet's files too.
    return Move(target, bool(behind) or (running != target and layout.kubeadm_writes_config))


def binaries(kubelet: Kubelet) -> list[str]:
    return [name for name in BINARIES if name != "kubectl" or name in kubelet.tools]


def downloads(wanted: Wanted, names: Iterable[str], version: Version, arch: str, bin_dir: str) -> list[Download]:
    found = []
    for name in names:
        pattern = wanted.urls.get(name, f"{wanted.mirror}/release/v{VERSION_MARK}/bin/linux/{ARCH_MARK}/{name}")
        url = pattern.replace(VERSION_MARK, str(version)).replace(ARCH_MARK, arch)
        checksum = _pinned(wanted, name, version, arch) if name in wanted.checksums else f"sha256:{url}.sha256"
        cache = f"{wanted.download_cache}/{name}-{version}-{arch}"
        found.append(Download(url, paths.staged(bin_dir, name, str(version)), checksum, cache))
    return found


def download_for_dry_run(host: Host, program: str, version: str) -> list[str] | None:
    """Its URL and checksum; None if the inventory does not say that this host may fetch it from there."""
    wanted = host.wanted
    if wanted.download_here or host.kubelet.package or program == "etcd":
        return None
    if program not in BINARIES and (wanted.checksums or (wanted.urls and wanted.mirror == Wanted().mirror)):
        return None
    try:
        (found,) = downloads(wanted, [program], Version.parse(version), host.seen.arch, "")
    except Refusal:
        return None
    return [found.url, found.checksum]


def images_config(cluster: Cluster, version: Version) -> dict[str, Any]:
    """The changes that make the cluster's configuration list the images of that release. We never need CoreDNS's."""
    proxy = {"disabled": cluster.kube_proxy_image is None}
    return {"kubernetesVersion": f"v{version}", "dns": {"disabled": True}, "proxy": proxy}


def _pinned(wanted: Wanted, name: str, version: Version, arch: str) -> str:
    by_version = wanted.checksums[name].get(arch)
    pins = (
        {str(key).removeprefix("v"): str(pin) for key, pin in by_version.items()}
        if isinstance(by_version, dict)
        else {}
    )
    match = re.fullmatch(r"(?:sha256:)?([0-9a-fA-F]{64})", pins.get(str(version), "").strip())
    if not match:
        raise Refusal(f"{name}_checksums has no SHA-256 for {arch} and {version}. Add it, or unset the variable.")
    return f"sha256:{match.group(1)}"


def _retagged(image: str, version: Version) -> str:
    return f"{image.rpartition(':')[0]}:v{version}"


def _behind(facts: Facts, cluster: Cluster, target: Version | None) -> dict[str, Version]:
    if facts.control_plane is None or target is None:
        return {}
    versions = {name: part.version or cluster.version for name, part in kubeadm.components(facts.control_plane).items()}
    behind = {name: version for name, version in versions.items() if version != target}
    # kubeadm stores the new version only after the components are up, and may have been cut off between the two.
    return behind or ({"kubeadm-config": cluster.version} if cluster.version != target else {})


def _check_step(subject: str, running: Version, target: Version) -> None:
    if target < running:
        raise Refusal(
            f"{subject.capitalize()} runs {running}, and {target} would be a downgrade, which slotwise.kube does "
            f"not make. Set kube_version to {running} or later, or unset it to keep what runs."
        )
    if target.minor > running.minor + 1:
        raise Refusal(
            f"{subject.capitalize()} runs {running}, and {target} would skip a minor release. {_way(running, target)}"
        )


def _way(running: Version, target: Version) -> str:
    if running.minor + 1 < OLDEST_TARGET.minor:
        return (
            f"slotwise.kube installs nothing before {OLDEST_TARGET}, so bring it to 1.{OLDEST_TARGET.minor - 1} with "
            "the tool that built it first, or replace the node."
        )
    steps = [*(f"1.{minor}.x" for minor in range(running.minor + 1, target.minor)), str(target)]
    return f"Upgrade to {', then '.join(steps)}."


def _check_against_api_servers(target: Version, servers: Mapping[str, Version]) -> None:
    older = sorted(name for name, version in servers.items() if version < target)
    if older:
        raise Refusal(
            f"A {target} kubelet would be newer than the API server on {', '.join(older)} ({servers[older[0]]}). "
            f"Upgrade the control plane first, or in the same run: include it in --limit, at {target}."
        )


def _check_control_plane(
    behind: Mapping[str, Version], target: Version, cluster: Cluster, servers: Mapping[str, Version]
) -> None:
    for version in [*behind.values(), *cluster.api_servers.values(), cluster.version]:
        _check_step("the control plane", version, target)
    if max(servers.values(), default=target) > target:
        raise Refusal("The control-plane hosts differ in kube_version. Give them all the same.")
    lagging = [
        node for node in cluster.nodes.values() if node.version and node.version.minor < target.minor - _KUBELET_MAY_LAG
    ]
    if lagging:
        oldest = min(node.version for node in lagging if node.version)
        way = _way(oldest, cluster.version)
        raise Refusal(
            f"The kubelet on {', '.join(node.name for node in lagging[:5])} ({oldest}) is too old for a {target} API "
            f"server, and has to move first. {way}"
        )
    if down := [node.name for node in cluster.control_planes if not node.ready]:
        raise Transient(
            f"kubeadm upgrades no control plane while {', '.join(down)} is not Ready. Fix it (upgrade with "
            "`-e kube_version=` starts a stopped kubelet), or remove it with remove_node."
        )


def _tidy(kubelet: Kubelet, running: Version, plan: HostPlan) -> None:
    """A newer release's files stay: another run may be about to use them."""
    stale = [path for path in kubelet.staged if (Version.find(path.rpartition("-")[2]) or running) <= running]
    if stale:
        plan.change("leftover", Level.FILES, f"an earlier run left {', '.join(stale)}")
        plan.orders["tidy"] = orders.Tidy(stale)


def _stage(host: Host, cluster: Cluster, target: Version, plan: HostPlan) -> None:
    kubelet, bin_dir = host.kubelet, os.path.dirname(host.kubelet.binary)
    names = binaries(kubelet)
    config = kubeadm.documents(cluster.config, host, **images_config(cluster, target)) if plan.control_plane else ""
    if not kubelet.package:
        plan.downloads = downloads(host.wanted, names, target, host.seen.arch, bin_dir)
    proxy = cluster.kube_proxy_image or ""
    images = [_retagged(proxy, target)] if _movable_version(proxy) else []
    if proxy and not images and plan.control_plane:
        plan.note(f"kube-proxy stays at {proxy}, as that image is pinned by digest or has no version; move it yourself")
    plan.orders["stage"] = orders.Stage(str(target), bin_dir, kubelet.package, names, images, config)
