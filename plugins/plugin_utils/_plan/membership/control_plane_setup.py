"""What a new control plane needs besides a worker's share: its components' files, and kubeadm's certificates."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ....module_utils._node import paths
from ....module_utils._node.dry_run import DryRun, RunDryRuns
from ....module_utils._node.subjects.control_plane import ControlPlane
from ....module_utils._node.subjects.etcd_client import EtcdCertificates
from ....module_utils._node.subjects.join import FindFiles, ShareCertificates
from ....module_utils._node.system.commands import flag
from ....module_utils._node.system.files import LARGEST_COPY
from ..._common import names
from .. import Cluster, Host, Phase, Refusal, questions
from ..control_plane import kubeadm, manifests
from ..control_plane.component_settings import ENCRYPTION, OUTPUT_FLAG_ENDINGS, SECTIONS
from ..subjects import etcd_client
from .renaming import Renaming

_MADE_BY_KUBEADM = re.compile(
    r"/etc/kubernetes/((super-)?admin|controller-manager|scheduler|kubelet)\.conf"
    r"|PKI/((front-proxy-)?ca|sa|apiserver(-(kubelet|etcd)-client)?|front-proxy-client|etcd/[\w-]+)\.(crt|key|pub)"
)
_SHARED_DIRECTORIES = re.compile(
    r"/|/etc|/etc/kubernetes|PKI|/etc/(ssl|pki|ca-certificates)(/.*)?|/(usr|run|var/(log|run))(/.*)?"
)
"""Directories that hold more than a component's configuration."""


@dataclass(frozen=True)
class ControlPlaneSetup:
    config: dict[str, Any] = field(default_factory=dict)  # For kubeadm's JoinConfiguration.
    directories: list[str] = field(default_factory=list)
    symlinks: dict[str, str] = field(default_factory=dict)


def propose(renaming: Renaming, also_mounted: list[str]) -> ControlPlaneSetup:
    peer, cluster, draft, theirs = renaming.peer, renaming.cluster, renaming.draft, renaming.peer.seen.control_plane
    if theirs is None:
        raise Refusal("No control plane answered, to make this one like it.")
    if not cluster.config.get("controlPlaneEndpoint"):
        raise Refusal("kubeadm adds no control plane to a cluster that was made without a controlPlaneEndpoint.")
    _check_encryption(peer, theirs, cluster)
    endpoint = kubeadm.api_endpoint(theirs)
    advertised = renaming.counterpart("Its API server's address", endpoint["advertiseAddress"] or renaming.addresses[0])
    config: dict[str, Any] = {"controlPlane": {"localAPIEndpoint": endpoint | {"advertiseAddress": advertised}}}
    if theirs.patches:
        config["patches"] = {"directory": theirs.patches}
    files, bin_dir = _files(renaming, also_mounted), os.path.dirname(peer.kubelet.binary)
    # With these it knows which of its settings are ours, as the peer does.
    owned = [paths.OWNED_OF[name] for name in (*SECTIONS, "certificate") if paths.OWNED_OF[name] in peer.seen.records]
    documents = kubeadm.documents(cluster.config, peer)
    share = ShareCertificates(f"{bin_dir}/kubeadm", documents, theirs.patches, [*files, *owned])
    draft.step(Phase.JOIN, share, on=peer.name)
    if files:
        draft.note(f"copied from {peer.name}: {names(files, 30)}")
    draft.leaves(Phase.JOIN, "the cluster's keys and the components' files in /etc/kubernetes")
    _name_hand_edits(renaming, theirs, bin_dir)
    directories = [one["hostPath"] for _name, one in _volumes(cluster) if one.get("pathType") == "Directory"]
    return ControlPlaneSetup(config, directories, _etcd_links(renaming.host, cluster))


def _check_encryption(peer: Host, theirs: ControlPlane, cluster: Cluster) -> None:
    """kubeadm writes a new API server's manifest from kubeadm-config and the patches alone."""
    configured = ENCRYPTION in dict(kubeadm.extra_args(cluster.config.get("apiServer")))
    if api_server := kubeadm.api_server(theirs):
        patched = any(ENCRYPTION in text for text in theirs.patch_files.values())
        if flag(api_server.argv, ENCRYPTION) and not (configured or patched):
            raise Refusal(
                f"The API server on {peer.name} has --{ENCRYPTION} by a hand edit, and a new one without it could "
                "read no Secret. Add the flag and its volume to the ConfigMap kube-system/kubeadm-config first."
            )


def _volumes(cluster: Cluster) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for name, section in SECTIONS.items():
        yield from ((name, volume) for volume in (cluster.config.get(section) or {}).get("extraVolumes") or ())


def _files(renaming: Renaming, also_mounted: list[str]) -> list[str]:
    """An audit policy, an encryption configuration and their like. Without them the components would not start."""
    cluster, peer = renaming.cluster, renaming.peer.name
    pki = str(cluster.config.get("certificatesDir") or "/etc/kubernetes/pki").rstrip("/")

    def is_in(kind: re.Pattern[str], path: str) -> bool:
        return any(kind.fullmatch(path.replace(root, "PKI", 1)) for root in (pki, "/etc/kubernetes/pki"))

    needs = {one["hostPath"]: f"a volume of {name}" for name, one in _volumes(cluster) if one.get("pathType") == "File"}
    whole = list(also_mounted)
    for name, section in SECTIONS.items():
        mounts = {pki: pki} | {one["mountPath"]: one["hostPath"] for user, one in _volumes(cluster) if user == name}
        mounts = {os.path.normpath(inside): os.path.normpath(outside) for inside, outside in mounts.items()}
        for option, value in kubeadm.extra_args(cluster.config.get(section)):
            _check_shared_flag(renaming, name, option, value)
            if value.startswith("/") and not option.endswith(OUTPUT_FLAG_ENDINGS):
                mount = max((path for path in mounts if f"{value}/".startswith(f"{path}/")), key=len, default=value)
                path = mounts.get(mount, mount) + value.removeprefix(mount)
                # A kubeconfig of kubeadm's has a mount of its own.
                if not (is_in(_MADE_BY_KUBEADM, value) and value.endswith(".conf")):
                    needs[path] = f"{name} --{option}"
                    # One file may name others beside it, as an admission configuration does.
                    whole.append(mounts.get(mount, path))
    needs = {path: user for path, user in needs.items() if not is_in(_MADE_BY_KUBEADM, path)}
    asked = sorted({*needs, *(path for path in whole if not is_in(_SHARED_DIRECTORIES, path))})
    found = questions.ask(renaming.host, renaming.draft, FindFiles(asked), of=renaming.peer) if asked else None
    if found is None:
        return []
    if missing := [f"{path} ({user})" for path, user in needs.items() if path not in found]:
        raise Refusal(
            f"kubeadm-config names {', '.join(missing)}, which {peer} does not have, so a new control plane would not "
            "start. Put the file there, or correct the ConfigMap kube-system/kubeadm-config."
        )
    sizes = {path: size for below in found.values() for path, size in below.items()}
    sizes = {
        path: size for path, size in sizes.items() if not is_in(_MADE_BY_KUBEADM, path) and not path.endswith(".log")
    }
    if large := [path for path, size in sizes.items() if size > LARGEST_COPY]:
        renaming.draft.note(f"not copied from {peer}, for being over 1 MiB: {names(large)}; put there what it needs")
    return sorted(sizes.keys() - set(large))


def _check_shared_flag(renaming: Renaming, component: str, option: str, value: str) -> None:
    """kubeadm gives every control plane the same flags, also one with the first's own address."""
    theirs = {*renaming.cluster.node_of(renaming.peer).addresses} - {*renaming.host.seen.system.addresses}
    if option in ("advertise-address", "bind-address") and value in theirs:
        raise Refusal(
            f"kubeadm-config gives every {component} --{option}={value}, which is the address of {renaming.peer.name}. "
            "Take that flag out of the ConfigMap kube-system/kubeadm-config."
        )


def _name_hand_edits(renaming: Renaming, theirs: ControlPlane, bin_dir: str) -> None:
    peer, cluster = renaming.peer, renaming.cluster
    files = kubeadm.patch_files(theirs)
    files["config"] = kubeadm.documents(cluster.config, peer, "patches")
    command = ["init", "phase", "control-plane", "all", "--dry-run", "--config=config"]
    render = RunDryRuns({"all": DryRun("kubeadm", str(cluster.version), [command], files)}, bin_dir, None, {}, {})
    answer = questions.ask(renaming.host, renaming.draft, render, of=peer)
    written = answer["all"].get("results", [{}])[0].get("written") if answer else None
    if not written:
        renaming.draft.note(*[f"not compared: the hand edits of {peer.name}, which it does not get"] * bool(answer))
        return
    for name in sorted(written.keys() & theirs.manifests.keys()):
        try:
            trees = [manifests.parse(name, text) for text in (written[name], theirs.manifests[name])]
        except Refusal:
            edits = [f"{name}'s command"]
        else:
            edits = [each.subject for each in manifests.differences(name, *trees)]
        if edits:
            renaming.draft.note(f"it gets what kubeadm-config says, and not as {peer.name} has it: {names(edits, 30)}")


def _etcd_links(host: Host, cluster: Cluster) -> dict[str, str]:
    """They make the shared configuration name this host's own etcd certificate."""
    external = (cluster.config.get("etcd") or {}).get("external") or {}
    own, wanted = host.fact(EtcdCertificates).clients["node"], host.wanted.of(etcd_client.Variables)
    if os.path.dirname(external.get("certFile", "")) != wanted.etcd_cert_dir or wanted.etcd_client is False:
        return {}
    links = {external["certFile"]: own.certificate_path, external["keyFile"]: own.key_path}
    return {path: target for path, target in links.items() if path != target}
