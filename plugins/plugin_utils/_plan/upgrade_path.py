"""Several minor releases in one run: where the control planes stop next, and which workers can wait. Pure."""

from collections.abc import Sequence
from dataclasses import replace

from .._common import Version, names
from .components import kubeadm
from .model import Cluster, Host, Refusal

MAY_LAG = 3  # Minor releases by which a kubelet or kube-proxy may be behind an API server.


def for_this_step(hosts: Sequence[Host], cluster: Cluster) -> tuple[list[Host], Cluster]:
    """The hosts and the cluster with this step's versions. It goes by what runs, so a run resumes from any step."""
    nodes = [host for host in hosts if host.facts and host.facts.kubelet and host.node_name in cluster.nodes]
    planes = [host for host in nodes if host.seen.control_plane]
    finals = {host.wanted.version for host in planes}
    final = finals.pop() if len(finals) == 1 else None
    step = _next_stop(planes, cluster, final) if final else None
    if final is None or step is None:
        return list(hosts), cluster
    _check_kubelets(nodes, cluster, final)
    stepping = {host.name: _at_step(host, step, cluster) for host in nodes}
    return [stepping.get(host.name, host) for host in hosts], replace(cluster, final=final)


def goes_back(host: Host, running: Version, target: Version) -> bool:
    """Whether it is a patch downgrade, and the operator has allowed that."""
    return target < running and target.minor == running.minor and host.wanted.allow_downgrade


def must_follow(running: Version, step: Version) -> bool:
    """Whether a component at `running` would be too old for the step after this one."""
    return running.minor < step.minor + 1 - MAY_LAG


def _next_stop(planes: Sequence[Host], cluster: Cluster, final: Version) -> Version | None:
    running = [cluster.version, *cluster.api_servers.values()]
    running += [node.version for node in cluster.control_planes if node.version]
    for host in planes:
        if host.seen.control_plane:
            components = kubeadm.components(host.seen.control_plane).values()
            running += [component.version for component in components if component.version]

    path = {release.minor: release for release in planes[0].wanted.path}
    between = range(min(running).minor + 1, final.minor)
    if not (path and between):
        return None
    if missing := [f"1.{minor}" for minor in between if minor not in path]:
        raise Refusal(f"slotwise_upgrade_path has no release of {' or '.join(missing)}, on the way to {final}. Add it.")
    if absent := sorted({node.name for node in cluster.control_planes} - {host.node_name for host in planes}):
        raise Refusal(
            f"All control planes make each step of slotwise_upgrade_path together, and {names(absent)} is outside "
            "--limit or does not answer."
        )
    return max([path[between[0]], *(version for version in running if version.minor == between[0])])


def _check_kubelets(nodes: Sequence[Host], cluster: Cluster, final: Version) -> None:
    wanted = {host.node_name: host.wanted.version for host in nodes}
    ends_at = {name: wanted.get(name) or node.version for name, node in cluster.nodes.items()}
    if old := sorted(name for name, version in ends_at.items() if version and version.minor < final.minor - MAY_LAG):
        raise Refusal(f"The kubelet on {names(old)} would end up too old for {final}. Upgrade it in the same run.")


def _at_step(host: Host, step: Version, cluster: Cluster) -> Host:
    node = cluster.node_of(host)
    final = host.wanted.version
    if host.seen.control_plane or (node.version and final and must_follow(node.version, step)):
        version: Version | None = min(step, final or step)
    elif node.is_unfinished or not host.kubelet_runs:
        # It keeps its slot, which the control planes may need.
        version = None
    else:
        return replace(host, is_postponed=True)
    return replace(host, wanted=replace(host.wanted, version=version), final=final if final != version else None)
