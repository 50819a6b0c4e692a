"""The plan for a host that is not a node yet, or whose join was interrupted."""

import dataclasses
import json
import os
from typing import Any
from urllib.parse import urlsplit

from ....module_utils._node import paths
from ....module_utils._node.facts import Facts
from ....module_utils._node.subjects.control_plane import ControlPlane
from ....module_utils._node.subjects.etcd_client import EtcdCertificates
from ....module_utils._node.subjects.join import JoinNode, PrepareHost, ShareCertificates
from ....module_utils._node.subjects.load_balancer import LoadBalancer
from ....module_utils._node.subjects.version import StageRelease
from ....module_utils._node.system.commands import flag
from ..._common import LOOPBACK
from ..._kube.client import Json
from ..._kube.objects.labels import Metadata, TaintKey
from .. import Cluster, Draft, Host, Level, Phase, Refusal, downloads, proposes
from ..control_plane import kubeadm
from ..inventory import groups
from ..kubelet import kubelet_settings, layouts, package_source
from ..kubelet.layouts import Layout
from ..subjects import etcd_client, load_balancer
from ..verification.node_health import MarkFinished, MarkUnfinished, WaitForNode
from ..verification.pod_readiness import WaitForPods
from . import peer, removal
from .join_checks import check_host, node_address
from .join_tasks import AdoptNode, CreateToken, DeleteToken, MarkJoined
from .peer import KubeletSetup

_PACKAGES = {
    "apt": {"containerd": "containerd", "cni": "containernetworking-plugins", "ip": "iproute2", "modprobe": "kmod"},
    "dnf": {"cni": "containernetworking-plugins", "ip": "iproute", "modprobe": "kmod", "conntrack": "conntrack-tools"},
}
_PACKAGE_FORMATS = {"apt": "deb", "dnf": "rpm"}
_SYSCTLS = {
    "net.ipv4.ip_forward": "1",
    "net.bridge.bridge-nf-call-iptables": "1",
    "net.bridge.bridge-nf-call-ip6tables": "1",
}
# With protectKernelDefaults the kubelet does not set these, but exits if they differ.
_KERNEL_DEFAULTS = {
    "vm.overcommit_memory": "1",
    "vm.panic_on_oom": "0",
    "kernel.panic": "10",
    "kernel.panic_on_oops": "1",
    "kernel.keys.root_maxkeys": "1000000",
    "kernel.keys.root_maxbytes": "25000000",
}
_CONTROL_PLANE_TAINT = TaintKey("node-role.kubernetes.io/control-plane", "NoSchedule")


def was_interrupted(host: Host) -> bool:
    record = host.record(paths.JOIN)
    return record is not None and not record["done"]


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
        draft.change("join", Level.JOIN, "it has joined, but that was not seen through")
        _last_steps(host, draft)


def _last_steps(host: Host, draft: Draft) -> None:
    """What follows the work on the host. The Node's record comes last, and says that all of it was done."""
    draft.step(Phase.JOIN, DeleteToken(host.is_control_plane), always=True)
    adopt, ready = AdoptNode(host.wanted.metadata), WaitForNode(None, host.wanted.settings)
    if host.is_control_plane:
        pods = WaitForPods(control_plane=True, ignored=host.wanted.ignored_daemonsets)
        draft.step(Phase.JOINED, adopt, MarkUnfinished({"goal": "scale"}), ready, pods, MarkFinished(), MarkJoined())
    else:
        draft.step(Phase.JOINED, adopt, ready, MarkJoined())


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    facts, model = host.seen, peer.choose(host, cluster.members, host.is_control_plane)
    if model is None and host.wanted.join_like:
        raise Refusal(f"slotwise_join_like is {host.wanted.join_like}, which is no node that answered. Name another.")
    if model is None:
        raise Refusal("No node of the cluster answered, to make this one like it. Check SSH to the control plane.")
    peer.check_model(host, model, cluster, host.is_control_plane)
    layout, theirs, wanted = layouts.detect(model.seen), model.kubelet, host.wanted
    bin_dir = (not theirs.package and wanted.bin_dir) or os.path.dirname(theirs.binary)
    address = node_address(host, facts.system, cluster)
    metadata = wanted.metadata
    if host.is_control_plane and groups.NODE not in host.groups:
        metadata = Metadata(metadata.labels, {_CONTROL_PLANE_TAINT: "", **metadata.taints})
    kubelet_setup = peer.kubelet_setup(host, model, layout, cluster.kubelet_config, bin_dir, address, metadata)
    check_host(host, facts, model, kubelet_setup.settings, cluster, draft)
    if theirs.package and theirs.package != _PACKAGE_FORMATS.get(facts.system.package_manager or ""):
        raise Refusal(
            f"Its peer {model.name} has Kubernetes from {theirs.package} packages, which this host cannot install."
        )

    kind = "control plane" if host.is_control_plane else "worker"
    why = "an earlier join was interrupted" if was_interrupted(host) else "it is not a Node"
    draft.change("join", Level.JOIN, f"{why}; it joins as a {kind} at {cluster.version}, made like {model.name}")
    if wanted.version and wanted.version != cluster.version:
        reachable = cluster.version < wanted.version and wanted.version.minor <= cluster.version.minor + 1
        then = "can then bring the cluster to" if reachable else "will refuse kube_version"
        draft.note(f"it joins at the cluster's {cluster.version}; upgrade {then} {wanted.version}")
    names = ["kubeadm", "kubelet"] if not host.is_control_plane and not theirs.package else downloads.binaries(theirs)
    _prepare(host, facts, model.seen, kubelet_setup, bin_dir, cluster, draft)
    if theirs.package:
        copied = dataclasses.replace(facts, repository=peer.repository(model.seen, cluster.version))
        draft.note(*package_source.notes(copied, cluster.version))
        draft.step(Phase.STAGE, StageRelease(str(cluster.version), bin_dir, theirs.package, names))
    else:
        draft.add(downloads=downloads.of_release(wanted, names, cluster.version, facts.arch, bin_dir))

    config = _configuration(host, layout, kubelet_setup, metadata, address)
    symlinks = {} if layout.kubeadm_writes_config else {f"{paths.KUBERNETES}/pki": f"{paths.KUBERNETES}/ssl"}
    if host.is_control_plane:
        if layouts.is_kubespray(model.facts):
            draft.note(load_balancer.FOLLOW)
        symlinks |= _control_plane(host, model, config, address, bin_dir, cluster, draft)
    server = model.seen.kubelet_conf.server if model.seen.kubelet_conf else ""
    local, balancer = urlsplit(server).hostname in LOOPBACK, model.seen.find(LoadBalancer)
    if local and not host.is_control_plane and not balancer and not layout.kubeadm_writes_config:
        raise Refusal(
            "The cluster's nodes reach the API on localhost, and no worker answered to copy its load balancer from."
        )
    balancing = load_balancer.files(balancer, cluster) if balancer else {}
    protected = kubelet_setup.settings.get(("protectKernelDefaults",)) in (True, "true")
    task = JoinNode(
        version=str(cluster.version),
        bin_dir=bin_dir,
        package=theirs.package,
        binaries=names,
        files=kubelet_setup.files | balancing,
        symlinks=symlinks,
        sysctls=_SYSCTLS | (_KERNEL_DEFAULTS if protected else {}),
        cni_dir=peer.containerd_setting(facts.containerd or model.seen.containerd, "bin_dirs?") or "/opt/cni/bin",
        config=config,
        endpoint=cluster.endpoint,
        ca=cluster.ca,
        server=server if local and (balancing or host.is_control_plane) else None,
        registered=not host.is_control_plane and facts.kubelet_conf is not None and host.node_name in cluster.nodes,
        record=facts.records.get(paths.JOIN),
        timeout=wanted.join_timeout,
    )
    draft.step(Phase.JOIN, CreateToken(), task)
    _last_steps(host, draft)


def _prepare(
    host: Host, facts: Facts, theirs: Facts, kubelet_setup: KubeletSetup, bin_dir: str, cluster: Cluster, draft: Draft
) -> None:
    missing, copies = list(facts.system.missing), peer.repository(theirs, cluster.version)
    files: dict[str, str] = {}
    driver = str(kubelet_setup.settings.get(("cgroupDriver",), "cgroupfs"))
    if facts.containerd and not facts.other_runtime:
        peer.check_containerd(facts.containerd, driver)
    elif not facts.other_runtime:
        missing.append("containerd")
        more, files = peer.containerd_files(theirs, driver == "systemd")
        copies |= more
    manager = facts.system.package_manager
    if missing and manager is None:
        raise Refusal(f"It lacks {', '.join(missing)}, and has neither apt nor dnf. Install them, then run again.")
    if missing and manager:
        packages = tuple(host.wanted.packages or [_PACKAGES[manager].get(name, name) for name in missing])
        draft.add(packages=packages)
        draft.change("packages", Level.JOIN, f"it gets the packages {', '.join(packages)}")
    if copies or files or bin_dir not in facts.system.directories:
        draft.step(Phase.PREPARE, PrepareHost(copies, files, [bin_dir]))


def _configuration(
    host: Host, layout: Layout, kubelet_setup: KubeletSetup, metadata: Metadata, address: str
) -> dict[str, Any]:
    flags = kubelet_setup.kubeadm_flags | ({"node-ip": [address]} if host.wanted.ip else {})
    if groups.CONTROL_PLANE in host.groups and metadata.taints:
        # kubeadm taints a control plane only after it has registered.
        taints = (f"{key}{'=' if value else ''}{value}:{effect}" for (key, effect), value in metadata.taints.items())
        flags["register-with-taints"] = [",".join(taints)]
    ignored = {
        *host.wanted.ignore_preflight,
        *([] if layout.kubeadm_writes_config else ["DirAvailable--etc-kubernetes-manifests"]),
    }
    wait = kubelet_settings.coerce(("syncFrequency",), host.wanted.join_timeout)
    return {
        "apiVersion": kubeadm.API_VERSION,
        "kind": "JoinConfiguration",
        "nodeRegistration": {
            "name": host.node_name,
            "taints": metadata.taint_objects(),
            "kubeletExtraArgs": [{"name": name, "value": value} for name, values in flags.items() for value in values],
            "ignorePreflightErrors": ["all"] if "all" in ignored else sorted(ignored),
        },
        "timeouts": dict.fromkeys(("discovery", "tlsBootstrap", "kubeletHealthCheck"), wait),
    }


def _control_plane(
    host: Host, model: Host, config: Json, address: str, bin_dir: str, cluster: Cluster, draft: Draft
) -> dict[str, str]:
    """Adds to `config`. Returns the links that make the shared configuration name this host's own etcd certificate."""
    theirs = model.seen.control_plane
    if theirs is None:
        raise Refusal("No control plane answered, to make this one like it.")
    if not cluster.config.get("controlPlaneEndpoint"):
        raise Refusal("kubeadm adds no control plane to a cluster that was made without a controlPlaneEndpoint.")
    _check_encryption(model, theirs, cluster)
    config["controlPlane"] = {"localAPIEndpoint": kubeadm.api_endpoint(theirs) | {"advertiseAddress": address}}
    if theirs.patches:
        config["patches"] = {"directory": theirs.patches}
    their_kubeadm = f"{os.path.dirname(model.kubelet.binary)}/kubeadm"
    share = ShareCertificates(their_kubeadm, json.dumps(cluster.config), theirs.patches, _named_files(cluster))
    draft.step(Phase.JOIN, share, on=model.name)
    if was_interrupted(host):
        removal.undo(host, model, [address], paths.staged(bin_dir, "kubeadm", str(cluster.version)), cluster, draft)
    external, own = (
        (cluster.config.get("etcd") or {}).get("external") or {},
        host.fact(EtcdCertificates).clients["node"],
    )
    wanted = host.wanted.of(etcd_client.Variables)
    if os.path.dirname(external.get("certFile", "")) != wanted.etcd_cert_dir or wanted.etcd_client is False:
        return {}
    links = {external["certFile"]: own.certificate_path, external["keyFile"]: own.key_path}
    return {path: target for path, target in links.items() if path != target}


def _check_encryption(model: Host, theirs: ControlPlane, cluster: Cluster) -> None:
    """kubeadm writes a new API server's manifest from kubeadm-config and the patches alone."""
    option = "encryption-provider-config"
    configured = option in dict(kubeadm.extra_args(cluster.config.get("apiServer")))
    if api_server := kubeadm.components(theirs).get("kube-apiserver"):
        patched = any(option in text for text in theirs.patch_files.values())
        if flag(api_server.argv, option) and not (configured or patched):
            raise Refusal(
                f"The API server on {model.name} has --{option} by a hand edit, and a new one without it could read no "
                "Secret. Add the flag and its volume to the ConfigMap kube-system/kubeadm-config first."
            )


def _named_files(cluster: Cluster) -> list[str]:
    """An audit policy, an encryption configuration and their like. Without them the components would not start."""
    found = []
    for section in filter(None, map(cluster.config.get, ("apiServer", "controllerManager", "scheduler"))):
        mounts = {volume["mountPath"]: volume["hostPath"] for volume in section.get("extraVolumes") or ()}
        for name, value in kubeadm.extra_args(section):
            mount = next((path for path in mounts if f"{value}/".startswith(f"{path.rstrip('/')}/")), None)
            if value.startswith("/") and not name.endswith("log-path"):
                found.append(value.replace(mount, mounts[mount], 1) if mount else value)
    return found
