"""The transaction in which a control plane's components are changed, with their smoke checks."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath

from ....module_utils._node import paths
from ....module_utils._node.smoke import SmokeCheck
from ....module_utils._node.subjects.control_plane import control_plane_checks as checks
from ....module_utils._node.subjects.control_plane.component_config import ComponentChange, ReconfigureComponents
from ....module_utils._node.subjects.control_plane.control_plane import COMPONENTS, CheckQuorum, certificate_paths
from ....module_utils._node.subjects.control_plane.static_pods import RestartStaleStaticPods
from .. import Host
from . import kubeadm, runtimes
from .static_pod_files import static_pod


def of(
    host: Host, changes: Sequence[ComponentChange], quorum: CheckQuorum | None, may_restart_kubelet: bool = False
) -> ReconfigureComponents:
    return ReconfigureComponents(
        checks=smoke_checks(host),
        components=list(changes),
        quorum=quorum,
        timeout=host.wanted.timeout,
        other_pods=other_pods(host),
        may_restart_kubelet=may_restart_kubelet,
    )


def as_they_are(host: Host, names: Collection[str] = COMPONENTS) -> list[ComponentChange]:
    """Returns a change with no writes for each of these components, whose files stay."""
    urls = kubeadm.health_urls(host.seen.control_plane)
    return [ComponentChange(name, [], url, url) for name, url in urls.items() if name in names]


def smoke_checks(host: Host) -> list[SmokeCheck]:
    """Returns every check, whichever component changes: the transaction may have begun with the certificates of all."""
    components = kubeadm.components(host.seen.control_plane) if host.seen.control_plane else {}
    # A load balancer elsewhere takes its own time to turn to a server again, and we do not restart it.
    of_address = [checks.AdminReachesTheApi()] if other_pods(host).mounted else []
    return host.wanted.unless_waived(
        checks.AdminIsLetIn(),
        *of_address,
        checks.KubeletIsLetIn(host.node_name),
        checks.TokensAreAccepted(),
        checks.StrangersAreKeptOut(),
        checks.PodsAreKeptOut(),
        checks.SecretsRead(),
        checks.GroupsAreServed(),
        checks.WriteIsStored(host.node_name),
        checks.PodIsAdmitted(),
        checks.KubeletIsReached(host.node_name),
        *(checks.StandsForElection(name) for name in components if name != "kube-apiserver"),
        *(checks.ProbePasses(name, path) for name, part in components.items() for path in part.probe_paths),
    )


def other_pods(host: Host, certificates: Collection[str] | None = None) -> RestartStaleStaticPods:
    """The static pods that are not kubeadm's and mount one of these certificates; by default, any of kubeadm's."""
    plane = host.seen.control_plane
    directories = {f"{paths.KUBERNETES}/pki"}
    if plane:
        directories.add(kubeadm.certificates_dir(plane))
    files = {
        path
        for directory in directories
        for name, path in certificate_paths(directory).items()
        if certificates is None or name in certificates
    }

    mounted = {}
    for pod, host_paths in _custom_pods(host):
        visible = sorted(path for path in files if _is_under_any(path, host_paths))
        if visible:
            mounted[pod] = visible
    return RestartStaleStaticPods(runtimes.socket(host), mounted, host.wanted.timeout)


def _is_under_any(path: str, directories: Collection[str]) -> bool:
    return any(PurePosixPath(path).is_relative_to(directory) for directory in directories)


def _custom_pods(host: Host) -> Iterator[tuple[str, list[str]]]:
    """Yields each static pod that is not kubeadm's: its mirror pod's name, and the host's paths that it mounts."""
    kubeadm_manifests = {f"{paths.MANIFESTS}/{name}.yaml" for name in COMPONENTS}
    for path, text in host.kubelet.static_pods.items():
        pod = None if path in kubeadm_manifests else static_pod(text)
        if not pod:
            continue
        name = f"{pod['metadata'].get('namespace') or 'default'}/{pod['metadata'].get('name')}-{host.node_name}"
        volumes = pod["spec"].get("volumes") or ()
        yield name, [str(volume["hostPath"].get("path")) for volume in volumes if volume.get("hostPath")]
