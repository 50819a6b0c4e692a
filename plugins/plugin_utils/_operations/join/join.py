"""The plan for a host that is not a node yet, or whose join was interrupted."""

import os
from typing import Any
from urllib.parse import urlsplit

from ....module_utils._node import paths
from ....module_utils._node.operations.foreign_files import link_to
from ....module_utils._node.operations.join import KERNEL_FILES, JoinNode, PrepareHost
from ....module_utils._node.operations.removal import RemoveEtcdMember
from ....module_utils._node.subjects.control_plane.control_plane import CheckQuorum
from ....module_utils._node.subjects.load_balancer import LoadBalancer
from ....module_utils._node.subjects.version import StageRelease
from ....module_utils._node.system.packages.package_managers import FORMATS
from ..._common import LOOPBACK, Version, names
from ..._kube.objects import labels
from ..._kube.objects.labels import Metadata, TaintKey
from ..._kube.objects.nodes import CONTROL_PLANE_ROLE
from ..._plan import Cause, Cluster, Draft, Host, Level, Phase, Refusal, downloads, peer_choice, proposes
from ..._plan.components import kernel_defaults, kubeadm, kubelet_settings, layouts
from ..._plan.components.etcd_health import Trouble
from ..._plan.inventory import groups
from ..._plan.verification.node_health import MarkFinished, MarkUnfinished, WaitForNode
from ..._plan.verification.pod_readiness import WaitForPods
from ..._subjects import load_balancer
from ..._subjects.kubelet.restart_checks import refuses_swap
from ..._subjects.version import package_source
from .. import foreign_files, member_checks
from ..foreign_files import Displacement, Writes, was_interrupted
from ..remove import removal
from . import addresses, control_plane_setup, kubelet_setup, peer, runtime_setup, static_pods
from .control_plane_setup import ControlPlaneSetup
from .join_checks import check_host, check_proxies
from .join_tasks import AdoptNode, CreateToken, DeleteToken, MarkJoined, ReachKubelet
from .kubelet_setup import KubeletSetup
from .renaming import Renaming

_PACKAGES = {
    "apt": {"containerd": "containerd", "cni": "containernetworking-plugins", "ip": "iproute2", "modprobe": "kmod"},
    "dnf": {"cni": "containernetworking-plugins", "ip": "iproute", "modprobe": "kmod", "conntrack": "conntrack-tools"},
}
_SYSCTLS = {
    "net.ipv4.ip_forward": "1",
    "net.bridge.bridge-nf-call-iptables": "1",
    "net.bridge.bridge-nf-call-ip6tables": "1",
}
_CONTROL_PLANE_TAINT = TaintKey(CONTROL_PLANE_ROLE, "NoSchedule")


def is_complete(host: Host) -> bool:
    """For choosing whom to ask. A record that cannot be read is refused later, by the plan."""
    try:
        return not was_interrupted(host)
    except Refusal:
        return True


def is_member(host: Host, cluster: Cluster) -> bool:
    if host.facts is None or was_interrupted(host):
        return False
    registered = host.node_name in cluster.nodes or paths.SAVED_NODE in host.facts.records
    return registered and (host.facts.kubelet_conf is not None or host.facts.foreign is not None)


@proposes
def finish(host: Host, cluster: Cluster, draft: Draft) -> None:
    """For a member."""
    if paths.JOIN in host.seen.records and not cluster.node_of(host).joined:
        draft.change("join", Level.JOIN, "it has joined, but that was not seen through", cause=Cause.INTERRUPTION)
        draft.leaves(Phase.JOIN, "all of it: the host is a Node")
        _last_steps(host, cluster, draft)


def _last_steps(host: Host, cluster: Cluster, draft: Draft, awaits_upgrade: bool = False) -> None:
    """What follows the work on the host. The Node's record comes last, and says that all of it was done."""
    draft.step(Phase.JOIN, DeleteToken(host.is_control_plane), always=True)
    adopt = AdoptNode(host.wanted.metadata)
    ready = WaitForNode(None, host.wanted.settings)
    others = [node for node in cluster.nodes.values() if node.ready and node.name != host.node_name]
    alike = max(others, key=lambda node: node.control_plane == host.is_control_plane, default=None)
    reach = ReachKubelet(alike.name if alike else None, awaits_upgrade)
    if host.is_control_plane:
        pods = WaitForPods(control_plane=True, ignored=host.wanted.ignored_daemonsets)
        draft.step(Phase.JOINED, adopt, MarkUnfinished({"goal": "scale"}), ready, pods, MarkFinished())
    else:
        draft.step(Phase.JOINED, adopt, ready)
    draft.step(Phase.JOINED, reach, MarkJoined())


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    member_checks.require_none_of(cluster, "join", Trouble.NO_QUORUM, Trouble.TWO_CLUSTERS)
    model = _choose_peer(host, cluster)
    facts = host.seen
    wanted = host.wanted
    theirs = model.kubelet
    as_kubespray = layouts.is_kubespray(model.facts)
    bin_dir = (not theirs.package and wanted.bin_dir) or os.path.dirname(theirs.binary)
    renaming = Renaming(host, model, cluster, addresses.of_node(host, model, cluster), draft)
    metadata = wanted.metadata
    if host.is_control_plane and groups.NODE not in host.groups:
        metadata = Metadata(metadata.labels, {_CONTROL_PLANE_TAINT: "", **metadata.taints})
    _announce(host, model, cluster, draft)
    runtime = runtime_setup.choose(host, model, draft)
    kubelet = kubelet_setup.propose(renaming, bin_dir, runtime.endpoint, metadata)
    check_host(renaming, kubelet.settings)
    awaits_upgrade = check_proxies(renaming)
    setup = runtime_setup.propose(renaming, runtime, str(kubelet.settings.get(("cgroupDriver",), "cgroupfs")))
    binaries = downloads.binaries(theirs) if host.is_control_plane or theirs.package else ["kubeadm", "kubelet"]
    _stage(renaming, setup.copies, bin_dir, binaries)
    late_files, mounted = static_pods.propose(renaming)
    if host.is_control_plane and not cluster.external_etcd:
        _make_room_in_etcd(renaming)
    plane = control_plane_setup.propose(renaming, mounted) if host.is_control_plane else ControlPlaneSetup()
    if host.is_control_plane and as_kubespray:
        draft.note(load_balancer.FOLLOW)
    if host.is_control_plane and was_interrupted(host):
        staged = paths.staged(bin_dir, "kubeadm", str(cluster.version))
        removal.undo(host, staged, runtime.endpoint, draft)
    balancing, server = _way_to_the_api(host, model, cluster)
    swap_off = (facts.system.swap or facts.system.swap_after_boot) and refuses_swap(kubelet.settings)
    if swap_off:
        how = "in /etc/fstab, and by masking swap.target"
        draft.change("swap", Level.JOIN, f"its kubelet will not allow swap, so that is turned off for good ({how})")
        draft.leaves(Phase.JOIN, "swap turned off")
    draft.leaves(Phase.JOIN, f"the kernel's settings in {' and '.join(KERNEL_FILES)}")
    draft.leaves(Phase.JOIN, f"the kubelet's service, enabled, with its files in {bin_dir} and /etc/kubernetes")
    draft.leaves(Phase.JOINED, f"the Node {host.node_name}")
    registered = not host.is_control_plane and facts.kubelet_conf is not None and host.node_name in cluster.nodes
    links = {foreign_files.PKI: foreign_files.KUBESPRAYS_PKI} if as_kubespray else {}
    if registered:
        displacement = Displacement([], foreign_files.recorded(host))
    else:
        writes: Writes = dict.fromkeys(foreign_files.of_any_node(foreign_files.default_pki(model)))
        writes |= dict.fromkeys(_other_programs(renaming, bin_dir, binaries))
        writes |= foreign_files.of_texts(kubelet.files | balancing | late_files)
        writes |= {path: link_to(target) for path, target in links.items()}
        data_dir = plane.member.data_dir if plane.member else None
        displacement = foreign_files.of_join(host, writes | plane.writes, data_dir, draft)
    task = JoinNode(
        version=str(cluster.version),
        bin_dir=bin_dir,
        package=theirs.package,
        binaries=binaries,
        files=kubelet.files | balancing,
        late_files=late_files,
        directories=plane.directories,
        empty_files=plane.empty_files,
        symlinks=links | plane.symlinks,
        sysctls=_sysctls(kubelet, cluster),
        swap_off=swap_off,
        runtime=runtime.name,
        cni_dir=setup.cni_dir,
        proxies=wanted.proxies,
        config=_configuration(renaming, kubelet, metadata, runtime.endpoint) | plane.config,
        endpoint=cluster.endpoint,
        ca=cluster.ca,
        server=server,
        registered=registered,
        record=facts.records.get(paths.JOIN),
        timeout=wanted.join_timeout,
        manifests=plane.manifests,
        member=plane.member,
        set_aside=displacement.set_aside,
        wrote=displacement.wrote,
    )
    draft.step(Phase.JOIN, CreateToken(), task)
    _last_steps(host, cluster, draft, awaits_upgrade)


def _make_room_in_etcd(renaming: Renaming) -> None:
    """For a stacked member."""
    host = renaming.host
    helper = renaming.peer
    cluster = renaming.cluster
    draft = renaming.draft
    is_resumed = was_interrupted(host)
    own_addresses = list(dict.fromkeys([*renaming.addresses, *_addresses_of_no_other(host, cluster)]))
    stale = member_checks.stale_stacked_member(host, own_addresses, is_resumed, cluster)
    member_checks.clear_the_way(stale, helper, cluster, Phase.LEAVE, draft)
    if stale:
        reason = f"its earlier etcd member at {', '.join(stale.peer_urls)} is removed first, and it gets a new one"
        cause = Cause.INTERRUPTION if is_resumed else Cause.DIFFERENCE
        draft.change("join", Level.JOIN, reason, outcome="a new etcd member", cause=cause)
    if stale or is_resumed:
        # A step that a killed run left going may add the member only after etcd was asked.
        at = stale.peer_hosts if stale else own_addresses
        draft.step(Phase.LEAVE, RemoveEtcdMember(host.node_name, at, host.wanted.timeout), on=helper.name)
    draft.step(Phase.JOIN, CheckQuorum([], host.wanted.timeout), on=helper.name)


def _addresses_of_no_other(host: Host, cluster: Cluster) -> list[str]:
    """etcd may have a network of its own. An address that every host has, such as a bridge's, says nothing."""
    others = {one for plane in cluster.member_planes for one in plane.seen.system.addresses}
    return [address for address in host.seen.system.addresses if address not in others]


def _other_programs(renaming: Renaming, bin_dir: str, binaries: list[str]) -> list[str]:
    """The programs that the join replaces, unless they are a package's, or the host has this very release."""
    own = renaming.host.seen.kubelet
    if renaming.peer.kubelet.package or (own and Version.find(own.binary_version) == renaming.cluster.version):
        return []
    return [f"{bin_dir}/{name}" for name in binaries]


def _choose_peer(host: Host, cluster: Cluster) -> Host:
    model = peer_choice.choose(host, cluster.members, host.is_control_plane)
    if model is None and host.wanted.join_like:
        raise Refusal(f"slotwise_join_like is {host.wanted.join_like}, which is no node that answered. Name another.")
    if model is None:
        raise Refusal("No node of the cluster answered, to make this one like it. Check SSH to the control plane.")
    peer.check_model(host, model, cluster, host.is_control_plane)
    layouts.detect(model.seen)
    package = model.kubelet.package
    if package and package != FORMATS.get(host.seen.system.package_manager or ""):
        raise Refusal(f"Its peer {model.name} has Kubernetes from {package} packages, which this host cannot install.")
    return model


def _announce(host: Host, model: Host, cluster: Cluster, draft: Draft) -> None:
    kind = "control plane" if host.is_control_plane else "worker"
    why = "an earlier join was interrupted" if was_interrupted(host) else "it is not a Node"
    reason = f"{why}; it joins as a {kind} at {cluster.version}, made like {model.name}"
    stated = host.wanted
    wanted = stated.version
    exact = [
        stated.node_name,
        stated.ip,
        stated.ip6,
        stated.join_like,
        stated.settings,
        stated.flags,
        stated.labels,
        stated.taints,
    ]
    draft.change("join", Level.JOIN, reason, outcome=f"a {kind} at {wanted or cluster.version}", exact=exact)
    for _kind, subject, before, value in labels.differences(Metadata(), stated.metadata):
        draft.differs("join", Level.JOIN, subject, before, value, binding=False)
    if wanted and wanted != cluster.version:
        reachable = cluster.version < wanted and wanted.minor <= cluster.version.minor + 1
        then = "can then bring the cluster to" if reachable else "will refuse kube_version"
        draft.note(f"it joins at the cluster's {cluster.version}; upgrade {then} {wanted}")


def missing_packages(host: Host) -> tuple[str, ...]:
    """Of what a node needs from its distribution."""
    system = host.seen.system
    facts = host.seen
    missing = list(system.missing)
    if not (facts.containerd or facts.other_runtime):
        missing.append("containerd")
    if not missing:
        return ()
    if system.package_manager is None:
        raise Refusal(f"It lacks {', '.join(missing)}, and has neither apt nor dnf. Install them, then run again.")
    return tuple(host.wanted.packages or [_PACKAGES[system.package_manager].get(one, one) for one in missing])


def _stage(renaming: Renaming, copies: dict[str, str], bin_dir: str, binaries: list[str]) -> None:
    host = renaming.host
    draft = renaming.draft
    version = renaming.cluster.version
    package = renaming.peer.kubelet.package
    system = host.seen.system
    facts = host.seen
    packages = missing_packages(host)
    source = package_source.for_new_host(host, renaming.peer, version, draft) if package else None
    if copies or source or bin_dir not in system.directories:
        in_the_way = foreign_files.replaced(host, foreign_files.of_packed(copies), draft) if copies else []
        draft.step(Phase.PREPARE, PrepareHost(copies, [bin_dir], source, str(version), in_the_way))
    if copies:
        draft.note(f"copied from {renaming.peer.name}: {names(sorted(copies), 12)}")
        draft.leaves(Phase.PREPARE, f"containerd's files ({names(sorted(copies), 12)})")
    if packages:
        draft.add(packages=packages)
        draft.change(
            "packages",
            Level.JOIN,
            f"it gets the packages {', '.join(packages)}",
            outcome="packages",
            exact=host.wanted.packages,
        )
        draft.leaves(Phase.STAGE, f"the packages {', '.join(packages)}")
    if package:
        draft.step(Phase.STAGE, StageRelease(str(version), bin_dir, package, binaries))
    else:
        draft.add(downloads=downloads.of_release(host.wanted, binaries, version, facts.arch, bin_dir))
    draft.leaves(Phase.STAGE, f"the downloads {paths.staged(bin_dir, '*', str(version))}")


def _way_to_the_api(host: Host, model: Host, cluster: Cluster) -> tuple[dict[str, str], str | None]:
    """The files of a local load balancer, and where the kubelet connects if that is not the cluster's endpoint."""
    server = model.seen.kubelet_conf.server if model.seen.kubelet_conf else ""
    local = urlsplit(server).hostname in LOOPBACK
    balancer = model.seen.find(LoadBalancer)
    if local and not host.is_control_plane and not balancer and layouts.is_kubespray(model.facts):
        raise Refusal(
            "The cluster's nodes reach the API on localhost, and no worker answered to copy its load balancer from."
        )
    files = load_balancer.files(balancer, cluster) if balancer else {}
    if local and (files or host.is_control_plane):
        return files, server
    return files, None


def _sysctls(kubelet: KubeletSetup, cluster: Cluster) -> dict[str, str]:
    protected = kernel_defaults.are_protected(kubelet.settings)
    ipv6 = {"net.ipv6.conf.all.forwarding": "1"} if addresses.has_ipv6(cluster) else {}
    return _SYSCTLS | ipv6 | (kernel_defaults.SYSCTLS if protected else {})


def _configuration(renaming: Renaming, kubelet: KubeletSetup, metadata: Metadata, socket: str) -> dict[str, Any]:
    host = renaming.host
    flags = dict(kubelet.kubeadm_flags)
    if host.wanted.ip or renaming.addresses[1:]:
        flags["node-ip"] = [",".join(renaming.addresses)]
    if groups.CONTROL_PLANE in host.groups and metadata.taints:
        # kubeadm taints a control plane only after it has registered.
        taints = (f"{key}{'=' if value else ''}{value}:{effect}" for (key, effect), value in metadata.taints.items())
        flags["register-with-taints"] = [",".join(taints)]
    # The plan has looked into these directories. kubeadm would fail on any file there.
    not_empty = [paths.MANIFESTS]
    if host.is_control_plane and not renaming.cluster.external_etcd:
        not_empty.append(kubeadm.etcd_data_dir(renaming.cluster.config))
    ignored = kubeadm.ignored_preflight_errors(host, map(foreign_files.emptiness_check, not_empty))
    wait = kubelet_settings.go_duration(host.wanted.join_timeout)
    return {
        "apiVersion": kubeadm.API_VERSION,
        "kind": "JoinConfiguration",
        "nodeRegistration": {
            "name": host.node_name,
            "criSocket": socket,
            "taints": metadata.taint_objects(),
            "kubeletExtraArgs": [{"name": name, "value": value} for name, values in flags.items() for value in values],
            "ignorePreflightErrors": ignored,
        },
        "timeouts": dict.fromkeys(("discovery", "tlsBootstrap", "kubeletHealthCheck"), wait),
    }
