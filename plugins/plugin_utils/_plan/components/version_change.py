"""Whether a host moves to another release of Kubernetes, and which of its parts have yet to."""

from typing import NamedTuple

from ..._common import Version
from .. import Cluster, Host, Refusal
from . import kubeadm, layouts


class VersionChange(NamedTuple):
    target: Version  # Whose binaries are installed.
    runs_kubeadm: bool


class KubeletVersions(NamedTuple):
    running: Version
    on_disk: Version | None
    target: Version


def of(host: Host, cluster: Cluster) -> VersionChange | None:
    running, on_disk, target = of_kubelet(host, cluster)
    outdated = behind(host, cluster)
    # With no kube_version, a binary that someone else put there is only restarted into.
    if not outdated and on_disk == target and (running == target or not host.wanted.version):
        return None
    # kubeadm has nothing left to do for a control plane that is there, unless it writes the kubelet's files too.
    writes_config = layouts.detect(host.seen).kubeadm_writes_config
    return VersionChange(target, bool(outdated) or (running != target and writes_config))


def of_next_start(host: Host, cluster: Cluster) -> Version | None:
    coming = of(host, cluster)
    return coming.target if coming else Version.find(host.kubelet.binary_version)


def of_kubelet(host: Host, cluster: Cluster) -> KubeletVersions:
    on_disk = Version.find(host.kubelet.binary_version)
    running = Version.find(host.kubelet.version) or cluster.node_of(host).version or on_disk
    if running is None:
        raise Refusal(f"{host.kubelet.binary} does not run, and nothing says what version it was. Set kube_version.")
    return KubeletVersions(running, on_disk, target=host.wanted.version or on_disk or running)


def behind(host: Host, cluster: Cluster) -> dict[str, Version]:
    """The parts of a control plane that have yet to move, each with its version."""
    control_plane = host.seen.control_plane
    target = host.wanted.version
    if control_plane is None or target is None:
        return {}
    versions = {name: part.version or cluster.version for name, part in kubeadm.components(control_plane).items()}
    outdated = {name: version for name, version in versions.items() if version != target}
    # kubeadm stores the new version only after the components are up, and may have been interrupted between the two.
    if not outdated and cluster.version != target:
        return {"kubeadm-config": cluster.version}
    return outdated


def outcome_of(final: Version) -> str:
    """The `Change.outcome` that all components share, at each step on the way to `final`."""
    return f"Kubernetes {final}"


def way_back(running: Version, target: Version) -> str:
    """The advice for taking a worker back to an older release."""
    if running.minor == target.minor:
        return f"run upgrade with kube_version={target} and slotwise_allow_patch_downgrade=true"
    return "replace it, with remove_node and then scale, which joins it at the control plane's version"
