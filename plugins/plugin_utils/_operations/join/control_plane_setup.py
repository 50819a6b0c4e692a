"""What a new control plane needs besides a worker's share: its manifests, their files, and kubeadm's certificates."""

import os
from dataclasses import dataclass, field
from typing import Any

from ....module_utils._node import paths
from ....module_utils._node.operations.foreign_files import link_to
from ....module_utils._node.operations.join import ShareCertificates, StackedMember
from ....module_utils._node.subjects.etcd.etcd_client import EtcdCertificates
from ..._common import names
from ..._plan import Cluster, Host, Phase, Refusal
from ..._plan.components import kubeadm
from ..._plan.components.etcd_health import EtcdHealth
from ..._subjects.control_plane import component_settings, manifests
from ..._subjects.control_plane.component_settings import SECTIONS
from ..._subjects.control_plane.manifests import Tree
from ..._subjects.etcd import etcd_client
from .. import foreign_files
from ..foreign_files import Writes
from . import component_files, hand_edits
from .renaming import Renaming


@dataclass(frozen=True)
class ControlPlaneSetup:
    config: dict[str, Any] = field(default_factory=dict)  # For kubeadm's JoinConfiguration.
    directories: list[str] = field(default_factory=list)
    empty_files: list[str] = field(default_factory=list)
    symlinks: dict[str, str] = field(default_factory=dict)
    manifests: dict[str, dict[str, Any]] = field(default_factory=dict)  # Of the components with hand edits.
    member: StackedMember | None = None
    writes: Writes = field(default_factory=dict)


def propose(renaming: Renaming, also_mounted: list[str]) -> ControlPlaneSetup:
    peer = renaming.peer
    cluster = renaming.cluster
    draft = renaming.draft
    theirs = renaming.peer.seen.control_plane
    if theirs is None:
        raise Refusal("No control plane answered, to make this one like it.")
    if not cluster.config.get("controlPlaneEndpoint"):
        raise Refusal("kubeadm adds no control plane to a cluster that was made without a controlPlaneEndpoint.")
    _check_shared_flags(renaming)
    endpoint = kubeadm.api_endpoint(theirs)
    advertised = renaming.counterpart("Its API server's address", endpoint["advertiseAddress"] or renaming.addresses[0])
    endpoint |= {"advertiseAddress": advertised}
    config: dict[str, Any] = {"controlPlane": {"localAPIEndpoint": endpoint}}
    if theirs.patches:
        config["patches"] = {"directory": theirs.patches}

    peers = _peers(renaming)
    new = hand_edits.propose(renaming, peers, endpoint)
    copies = component_files.propose(renaming, peers, new.trees, also_mounted)
    # With these it knows which of its settings are ours, as the peer does.
    owned = [paths.OWNED_OF[name] for name in (*SECTIONS, "certificate") if paths.OWNED_OF[name] in peer.seen.records]
    share = ShareCertificates(
        kubeadm=f"{os.path.dirname(peer.kubelet.binary)}/kubeadm",
        documents=kubeadm.documents(cluster.config, peer),
        patches=theirs.patches,
        wanted_files=[*copies.fingerprints, *owned],
        lists_etcd="etcd" in new.edited,
    )
    draft.step(Phase.JOIN, share, on=peer.name)
    if copies.fingerprints:
        draft.note(f"copied from {peer.name}: {names(list(copies.fingerprints), 30)}")
    draft.leaves(Phase.JOIN, "the cluster's keys and the components' files in /etc/kubernetes")

    links = _etcd_links(renaming.host, cluster)
    writes: Writes = dict.fromkeys(_of_kubeadm(renaming))
    writes |= foreign_files.of_texts({f"{theirs.patches}/{name}": text for name, text in theirs.patch_files.items()})
    writes |= copies.fingerprints
    writes |= {path: link_to(target) for path, target in links.items()}
    return ControlPlaneSetup(
        config=config,
        directories=copies.directories,
        empty_files=copies.empty_files,
        symlinks=links,
        manifests={name: manifests.manifest(new.trees[name]) for name in new.edited},
        member=None if cluster.external_etcd else _member(cluster, advertised, new.trees.get("etcd")),
        writes=writes,
    )


def _peers(renaming: Renaming) -> list[Host]:
    """The control planes that answered, beginning with the one that the host is made like."""
    cluster = renaming.cluster
    others = [host for host in cluster.member_planes if host.name != renaming.peer.name]
    peers = [renaming.peer, *sorted(others, key=lambda host: host.name)]
    compared = {host.node_name for host in (*peers, renaming.host)}
    if silent := [node.name for node in cluster.control_planes if node.name not in compared]:
        renaming.draft.note(f"not compared: the hand edits and files of {names(silent)}, for want of an answer")
    return peers


def _check_shared_flags(renaming: Renaming) -> None:
    """kubeadm gives every control plane the same flags, also one with the first's own address."""
    theirs = {*renaming.cluster.node_of(renaming.peer).addresses} - {*renaming.host.seen.system.addresses}
    for component in SECTIONS:
        for option, value in kubeadm.extra_args(component_settings.section_of(renaming.cluster.config, component)):
            if option in ("advertise-address", "bind-address") and value in theirs:
                raise Refusal(
                    f"kubeadm-config gives every {component} --{option}={value}, which is the address of "
                    f"{renaming.peer.name}. Take that flag out of the ConfigMap kube-system/kubeadm-config."
                )


def _of_kubeadm(renaming: Renaming) -> list[str]:
    """What kubeadm writes on the new control plane."""
    theirs = renaming.peer.seen.control_plane
    pki = kubeadm.cluster_certificates_dir(renaming.cluster.config)
    written = foreign_files.manifests_and_keys(pki)
    # Where a CA's key is not on the hosts, the operator has put the certificates there for kubeadm to use.
    if theirs and theirs.authorities.keys() <= set(theirs.signs):
        written += foreign_files.certificates(pki)
    return written


def _member(cluster: Cluster, address: str, manifest: Tree | None) -> StackedMember:
    pki = kubeadm.cluster_certificates_dir(cluster.config)
    urls = [member.url for member in cluster.of(EtcdHealth).state.voters if member.url]
    edited = component_settings.on_host(component_settings.of_manifest(manifest), "data-dir") if manifest else None
    return StackedMember(address, edited or kubeadm.etcd_data_dir(cluster.config), urls, f"{pki}/etcd")


def _etcd_links(host: Host, cluster: Cluster) -> dict[str, str]:
    """They make the shared configuration name this host's own etcd certificate."""
    external = (cluster.config.get("etcd") or {}).get("external") or {}
    pair = host.fact(EtcdCertificates).clients["node"]
    wanted = host.wanted.of(etcd_client.Variables)
    if os.path.dirname(external.get("certFile", "")) != wanted.etcd_cert_dir or wanted.etcd_client is False:
        return {}
    links = {external["certFile"]: pair.certificate_path, external["keyFile"]: pair.key_path}
    return {path: target for path, target in links.items() if path != target}
