"""What a backup has of each control plane and etcd member. `_run/recovery/backup_file.py` writes the file."""

from __future__ import annotations

import enum
import os
import re
from base64 import b64decode
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import yaml

from ....module_utils._node import paths
from ....module_utils._node.operations.host_files import SHARED_DIRECTORIES, Entry, ReadFiles
from ....module_utils._node.subjects.control_plane.config_files import ENCRYPTION
from ....module_utils._node.subjects.control_plane.control_plane import COMPONENTS
from ....module_utils._node.subjects.etcd.etcd_client import CONSUMERS, EtcdCertificates
from ....module_utils._node.system.commands import flag
from ....module_utils._node.system.mounts import host_path, innermost
from ..._common import names, x509, yaml_text
from ..._common.wording import cluster_name
from ..._kube.objects.pods import own_container
from ..._plan import Host, Refusal, downloads
from ..._plan.components import etcd_hosts, kubeadm, kubelet_settings
from ..._plan.components.static_pod_files import static_pod
from ..._subjects.control_plane import config_files
from ..._subjects.control_plane.component_settings import OUTPUT_FLAG_ENDINGS
from .. import offline

_CREDENTIAL = re.compile(r".*\.(crt|key|pem|pub)|/etc/kubernetes/[^/]+\.conf")
_SKIPPED = (f"{paths.KUBERNETES}/tmp", paths.BOOTSTRAP_KUBECONFIG)
_OF_THE_SYSTEM = (paths.KUBERNETES, "/etc/sysctl.d", "/etc/modules-load.d", "/etc/cni/net.d", paths.JOIN)
OF_A_ROTATION = (paths.ROTATION, paths.ROTATION_KEYS)
_KUBELET_FLAG = re.compile(r"""--(?!lock-file|log-file)[\w-]+-(?:file|config|conf)[= ]["']?(/[^\s"']+)""")
_KUBELET_SETTINGS = (
    ("authentication", "x509", "clientCAFile"),
    ("resolvConf",),
    ("tlsCertFile",),
    ("tlsPrivateKeyFile",),
)


class FileKind(enum.StrEnum):
    """Decides when a restore puts a file back."""

    CREDENTIAL = "credential"  # If it is missing: the host's own may be newer.
    CONTROL_PLANE = "control plane"  # Whenever it differs: the data was written with it.
    KUBELET = "kubelet"  # When the kubelet's version goes back.
    RUNTIME = "runtime"  # On a host that was reinstalled.
    SYSTEM = "system"  # The same, and only if it is missing.
    PACKAGE_SOURCE = "package source"  # The same, before packages are fetched.


@dataclass(frozen=True)
class EtcdMember:
    name: str
    peer_urls: str
    data_dir: str  # On the host.
    image: str = ""  # If it is a static pod.
    binary: str = ""  # If it is a service.
    wal_dir: str = ""


@dataclass(frozen=True)
class SavedHost:
    """Its fields are a part of the backup's format."""

    node: str
    addresses: list[str]  # That its API server and its etcd member are known by.
    member: EtcdMember | None = None
    api_server: str | None = None  # Its version; as is the next.
    kubelet: str | None = None
    bin_dir: str = ""
    package: str | None = None
    binaries: list[str] = field(default_factory=list)
    swap: bool = False
    files: Mapping[str, Entry] = field(default_factory=dict)  # Each with its `kind` too.

    @classmethod
    def parse(cls, stored: Mapping[str, Any]) -> SavedHost:
        known = {name: value for name, value in stored.items() if name in cls.__dataclass_fields__}
        known["member"] = stored["member"] and EtcdMember(**stored["member"])
        return cls(**known)


@dataclass(frozen=True)
class BackupFile:
    """A bare snapshot has only the first five."""

    path: str
    offset: int  # Of the snapshot in that file; as are the next two.
    size: int
    sha256: str
    created: float
    ca: list[str] = field(default_factory=list)  # The hashes of the CA's public keys.
    etcd_ca: list[str] = field(default_factory=list)
    etcd: str = ""  # Its version.
    hosts: Mapping[str, SavedHost] = field(default_factory=dict)
    quorum: bool | None = None
    """False if etcd had no quorum, so that the snapshot may be older than `created`. 0.2.0 did not record it."""
    alarms: list[str] = field(default_factory=list)  # Those of etcd that concern the snapshot, such as NOSPACE.
    has_checksum: bool = True  # A copy of a member's own database has none.
    missing: Mapping[str, list[str]] = field(default_factory=dict)
    """By host, the files that could not be read. The list is empty if the backup has no file of that host."""
    identity: str = ""  # The file of the key that opens it, if it is encrypted. `offset` is then in its plaintext.


def member_of(host: Host) -> EtcdMember | None:
    plane = host.seen.control_plane
    service = etcd_hosts.service(host)
    if plane and "etcd" in plane.manifests:
        container, mounts = _container("etcd", plane.manifests["etcd"])
        options = dict(_flags(container))
        options["data-dir"] = host_path(options.get("data-dir", ""), mounts) or ""
        program = {"image": container["image"]}
    elif service and not service.obstacle:
        options = service.options
        program = {"binary": service.program.path}
    elif service or etcd_hosts.listens(host):
        why = service.obstacle if service else "it is neither a static pod nor etcd.service"
        raise Refusal(f"Its etcd is not understood: {why}. Use the tool that built it.")
    else:
        return None

    name = options.get("name", "")
    peer_urls = options.get("initial-advertise-peer-urls", "")
    data_dir = options.get("data-dir", "")
    if not (name and peer_urls and data_dir):
        raise Refusal("Its etcd is not understood: a name, a peer URL and a data directory must be among its options.")
    return EtcdMember(name, peer_urls, data_dir, wal_dir=options.get("wal-dir", ""), **program)


def authorities_of(host: Host) -> tuple[str | None, str | None]:
    """The cluster's CA, and that of an etcd that runs on this host as a service."""
    service = etcd_hosts.service(host)
    return offline.ca_of(host), service.ca if service else None


def is_from_before_rotation(source: BackupFile, host: Host) -> bool:
    replaced = {key_hash for pem in authorities_of(host) for key_hash in x509.replaced_hashes(pem)}
    return not replaced.isdisjoint([*source.ca, *source.etcd_ca])


def check_identity(host: Host, source: BackupFile) -> None:
    """A host with no CA is no other cluster's."""
    for has, saved in zip(authorities_of(host), (source.ca, source.etcd_ca), strict=True):
        keys = x509.key_hashes(has)
        if keys and saved and set(saved).isdisjoint([*keys, *x509.replaced_hashes(has)]):
            raise Refusal(
                f"The backup is of another cluster: its CA's key is {names(saved)}, and this host trusts "
                f"{names(keys)}. Check slotwise_backup_file and the inventory."
            )


def images_of(host: SavedHost) -> list[str]:
    return [_container(name, text)[0]["image"] for name, text in _saved_manifests(host).items()]


def inputs_of(host: SavedHost) -> set[str]:
    """The files that the flags of the saved components name."""
    return {path for name, text in _saved_manifests(host).items() for _mount, path in _inputs(name, text)}


def api_server_file(host: SavedHost, option: str) -> str | None:
    """The path on the host of the file that this flag of the saved API server names."""
    manifest = _saved_manifests(host).get("kube-apiserver")
    if manifest is None:
        return None
    container, mounts = _container("kube-apiserver", manifest)
    return host_path(dict(_flags(container)).get(option, ""), mounts)


def encryption_config_of(host: SavedHost) -> str | None:
    """The text of the file that the saved API server has its keys from."""
    return _saved_text(host, api_server_file(host, ENCRYPTION) or "")


def cluster_name_of(host: SavedHost) -> str:
    """kubeadm's name for the cluster and the API's address, as a control plane's admin.conf has them."""
    clusters = config_files.load(_saved_text(host, paths.ADMIN_KUBECONFIG)).get("clusters") or [{}]
    server = str(clusters[0].get("cluster", {}).get("server", ""))
    return cluster_name(str(clusters[0].get("name", "kubernetes")), server)


def _saved_manifests(host: SavedHost) -> dict[str, str]:
    texts = {name: _saved_text(host, f"{paths.MANIFESTS}/{name}.yaml") for name in COMPONENTS}
    return {name: text for name, text in texts.items() if text}


def _saved_text(host: SavedHost, path: str) -> str | None:
    return text_in(host.files, path)


def text_in(entries: Mapping[str, Entry], path: str) -> str | None:
    """Follows the links among the entries, as Kubespray makes one of /etc/kubernetes/pki."""
    for place in (PurePath(path), *PurePath(path).parents):
        if "content" not in entries.get(path, {}) and (target := entries.get(str(place), {}).get("link")):
            path = os.path.normpath(place.parent / target / PurePath(path).relative_to(place))
            break
    content = entries.get(path, {}).get("content")
    return b64decode(content).decode(errors="replace") if content else None


def files_to_read(host: Host, of_runtime: Collection[str] = ()) -> ReadFiles:
    """`of_runtime` are the files that containerd reads, wherever they are."""
    return ReadFiles(sorted(_kinds(host, of_runtime)), recursive=True, skipped=(*_SKIPPED, *_logs(host)))


def needed_files(host: Host) -> set[str]:
    """Those that the flags of the host's components and etcd member name. Without one, that program does not start."""
    needed = {path for name, text in _manifests(host).items() for _mount, path in _inputs(name, text)}
    return needed | set(_etcd_service_inputs(host))


def saved(
    host: Host, member: EtcdMember | None, entries: Mapping[str, Entry], of_runtime: Collection[str] = ()
) -> SavedHost:
    kinds = _kinds(host, of_runtime)
    kubelet = host.seen.kubelet
    plane = host.seen.control_plane

    def kind(path: str) -> FileKind:
        root = next((str(each) for each in (PurePath(path), *PurePath(path).parents) if str(each) in kinds), None)
        named = kinds.get(root or "", FileKind.SYSTEM)
        return FileKind.CREDENTIAL if named is FileKind.SYSTEM and _CREDENTIAL.fullmatch(path) else named

    addresses = re.findall(r"//\[?([\d.]+|[\da-f:]+)\]?:\d+", member.peer_urls) if member else []
    if plane:
        addresses.append(kubeadm.api_endpoint(plane)["advertiseAddress"])
    version = offline.version_of(plane)
    return SavedHost(
        node=host.node_name,
        addresses=[address for address in dict.fromkeys(addresses) if address in host.seen.system.addresses],
        member=member,
        api_server=str(version) if version else None,
        kubelet=(kubelet.version or kubelet.binary_version) if kubelet else None,
        bin_dir=os.path.dirname(kubelet.binary) if kubelet else "",
        package=kubelet.package if kubelet else None,
        binaries=downloads.binaries(kubelet) if kubelet else [],
        swap=host.seen.system.swap,
        files={path: {**entry, "kind": kind(path).value} for path, entry in entries.items()},
    )


def _kinds(host: Host, of_runtime: Collection[str]) -> dict[str, FileKind]:
    """Files and directories. What is in a directory is of its kind, unless it is listed too."""
    facts = host.seen
    service = etcd_hosts.service(host)
    found = dict.fromkeys((*_OF_THE_SYSTEM, *OF_A_ROTATION, *_kubelet_inputs(host)), FileKind.SYSTEM)
    found |= dict.fromkeys(of_runtime, FileKind.RUNTIME)
    found |= dict.fromkeys(
        (path for each in facts.sources for path in (each.path, *each.keys)), FileKind.PACKAGE_SOURCE
    )
    found |= dict.fromkeys((os.path.dirname(paths.CONTAINERD_CONFIG), paths.CONTAINERD_DROP_IN), FileKind.RUNTIME)
    if service:
        found |= dict.fromkeys((*service.files, paths.OWNED_OF["etcd"]), FileKind.SYSTEM)
        for path in _etcd_service_inputs(host):
            found |= dict.fromkeys((os.path.dirname(path), path), FileKind.CREDENTIAL)
    if (etcd := facts.find(EtcdCertificates)) and (client := etcd.clients.get("apiserver")):
        found |= dict.fromkeys((client.certificate_path, client.key_path, client.ca_path), FileKind.CREDENTIAL)
    found |= dict.fromkeys(CONSUMERS.values(), FileKind.CREDENTIAL)
    if facts.kubelet and facts.kubelet_conf:
        found |= dict.fromkeys((*facts.kubelet.files, paths.KUBEADM_INSTANCE_CONFIG, paths.OWNED), FileKind.KUBELET)
        found[os.path.dirname(facts.kubelet_conf.rotated_path)] = FileKind.CREDENTIAL
    if facts.control_plane:
        found[kubeadm.certificates_dir(facts.control_plane)] = FileKind.CREDENTIAL
        if facts.control_plane.patches:
            found[facts.control_plane.patches] = FileKind.SYSTEM
        owned = (paths.OWNED_OF[name] for name in (*kubeadm.PORTS, *facts.control_plane.manifests))
        found |= dict.fromkeys(owned, FileKind.CONTROL_PLANE)
        for name, text in facts.control_plane.manifests.items():
            found[f"{paths.MANIFESTS}/{name}.yaml"] = FileKind.CONTROL_PLANE
            for mount, path in _inputs(name, text):
                found[path] = FileKind.CREDENTIAL if _CREDENTIAL.fullmatch(path) else FileKind.CONTROL_PLANE
                # One file may name others beside it, as an admission configuration does.
                if not SHARED_DIRECTORIES.fullmatch(mount):
                    found.setdefault(mount, FileKind.SYSTEM)
    return found


def _manifests(host: Host) -> Mapping[str, str]:
    return host.seen.control_plane.manifests if host.seen.control_plane else {}


def _etcd_service_inputs(host: Host) -> list[str]:
    service = etcd_hosts.service(host)
    options = service.options if service else {}
    return [value for name, value in options.items() if name.endswith("-file") and value.startswith("/")]


def _kubelet_inputs(host: Host) -> list[str]:
    """The files that the kubelet's flags and settings name, and its static pods with what they mount from /etc."""
    kubelet = host.seen.kubelet
    if kubelet is None:
        return []
    named = []
    for text in (" ".join(kubelet.flags), *kubelet.files.values()):
        named += _KUBELET_FLAG.findall(text)
        settings = kubelet_settings.load(text)
        named += [str(settings.get(setting, "")) for setting in _KUBELET_SETTINGS]
    named = [path for path in named if path.startswith("/") and not path.startswith(("/run/", "/etc/resolv.conf"))]
    for path, text in kubelet.static_pods.items():
        named.append(path)
        pod = static_pod(text)
        volumes = pod["spec"].get("volumes") if pod else None
        for volume in volumes or ():
            mounted = os.path.normpath(str((volume.get("hostPath") or {}).get("path")))
            if mounted.startswith("/etc/") and not SHARED_DIRECTORIES.fullmatch(mounted):
                named.append(mounted)
    return named


def _logs(host: Host) -> Iterator[str]:
    """The host's files that the components log to. They may lie beside their configuration."""
    for name, text in _manifests(host).items():
        container, mounts = _container(name, text)
        for option, value in _flags(container):
            path = host_path(value, mounts)
            if path and option.endswith(("log-path", "log-file")):
                yield path


def _inputs(name: str, manifest: str) -> Iterator[tuple[str, str]]:
    """The host's files that a component's flags name, such as the encryption configuration; each with its mount."""
    container, mounts = _container(name, manifest)
    for option, value in _flags(container):
        if value.startswith("/") and not option.endswith(OUTPUT_FLAG_ENDINGS):
            point = innermost(value, mounts)
            path = host_path(value, mounts)
            if point and path:
                yield mounts[point], path


def _container(name: str, manifest: str) -> tuple[Mapping[str, Any], dict[str, str]]:
    """The component's container, and the host's path of each of its mounts."""
    try:
        pod = yaml_text.load(manifest)
        container = own_container(name, pod)
        volumes = {
            one["name"]: one["hostPath"]["path"] for one in pod["spec"].get("volumes") or () if "hostPath" in one
        }
    except (yaml.YAMLError, LookupError, TypeError, AttributeError):
        raise Refusal(f"The manifest of {name} is not as kubeadm writes it. Correct it, or move it away.") from None
    mounted = [each for each in container.get("volumeMounts") or () if each["name"] in volumes]
    return container, {os.path.normpath(each["mountPath"]): os.path.normpath(volumes[each["name"]]) for each in mounted}


def _flags(container: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    argv = [str(word) for word in (*container.get("command", ()), *container.get("args", ()))]
    for name in dict.fromkeys(word[2:].partition("=")[0] for word in argv if word.startswith("--")):
        yield name, flag(argv, name) or ""
