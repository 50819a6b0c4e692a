"""A new node is made like one of its peers: the peer's files, without what is the peer's own."""

import base64
import dataclasses
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ....module_utils._node import paths
from ....module_utils._node.facts import Facts
from ....module_utils._node.subjects.containerd import Containerd
from ....module_utils._node.subjects.kubelet import Kubelet
from ....module_utils._node.system.packages import package_manager
from ..._common import Version, names
from ..._kube.objects.labels import Metadata
from .. import Cluster, Host, Refusal
from ..inventory import groups
from ..kubelet import kubelet_settings, layouts
from ..kubelet.kubelet_settings import Flags, Settings
from ..kubelet.layouts import Layout, Owned
from ..kubelet.next_start import check_overrides

_PERSONAL_FLAGS = re.compile(r"""[ \t]*--(?:provider-id|node-labels|register-with-taints|pod-cidr)=[^\s"']*""")
_PERSONAL_SETTINGS = ("providerID", "registerWithTaints", "podCIDR")
_WRITTEN_BY_KUBEADM = ("container-runtime-endpoint", "pod-infra-container-image", "hostname-override")
_ON_ANY_NODE = (
    *(*_WRITTEN_BY_KUBEADM, "bootstrap-kubeconfig", "kubeconfig", "config", layouts.CONFIG_DIR),
    *("node-ip", "provider-id", "node-labels", "register-with-taints", "pod-cidr"),
)


@dataclass(frozen=True)
class KubeletSetup:
    files: dict[str, str]
    kubeadm_flags: Flags  # For kubeadm to write.
    settings: Settings  # That the kubelet will run with.


def choose(host: Host, members: Iterable[Host], control_plane: bool) -> Host | None:
    """Of the same kind if there is one, and then the one with the most groups in common."""

    def likeness(peer: Host) -> tuple[bool, int]:
        return (peer.seen.control_plane is not None) == control_plane, -len(peer.groups ^ host.groups)

    if host.wanted.join_like:
        return next((peer for peer in members if peer.name == host.wanted.join_like), None)
    return max(members, key=likeness, default=None)


def own_settings(peer: Host) -> list[str]:
    """What a new node would get from this one, beyond what kubeadm gives every node."""
    layout, theirs = layouts.detect(peer.seen), peer.kubelet
    if not layout.kubeadm_writes_config:
        return [layout.config_path]
    texts = {**theirs.files, **layout.edit(theirs, Owned.of(peer.record(paths.OWNED)), {}, {}).files}
    flags = [f"--{flag}" for flag in layouts.next_flags(theirs, texts) if flag not in _ON_ANY_NODE]
    directory = f"{theirs.config_dir}/"
    return [
        *flags,
        *(path for path, text in texts.items() if text and theirs.config_dir and path.startswith(directory)),
    ]


def check_model(host: Host, model: Host, cluster: Cluster, control_plane: bool) -> None:
    """A control plane's kubelet is often set up for its job, with other reservations and limits."""
    if control_plane or model.seen.control_plane is None or host.wanted.join_like:
        return
    serves_as_worker = groups.NODE in model.groups and len(cluster.control_planes) == len(cluster.nodes)
    if not serves_as_worker and (own := own_settings(model)):
        raise Refusal(
            f"No worker answered to make it like, and the kubelet of the control plane {model.name} has settings of "
            f"its own ({names(own)}). Check SSH to the workers, or, if those suit a worker too, set "
            f"slotwise_join_like: {model.name}."
        )


def kubelet_setup(
    host: Host, peer: Host, layout: Layout, shared: Mapping[str, Any], bin_dir: str, address: str, metadata: Metadata
) -> KubeletSetup:
    """`shared` is the cluster's kubelet configuration, which kubeadm writes on a node that joins."""
    theirs = peer.kubelet
    reverted = layout.edit(theirs, Owned.of(peer.record(paths.OWNED)), {}, {}).files
    texts = {
        path: _personalised(text, host, address).replace(theirs.binary, f"{bin_dir}/kubelet")
        for path, text in {**theirs.files, **reverted}.items()
        if text is not None
    }
    settings = dict(kubelet_settings.flatten(shared))
    if not layout.kubeadm_writes_config:
        settings = kubelet_settings.load(texts[layout.config_path])
        settings = {path: value for path, value in settings.items() if path[0] not in _PERSONAL_SETTINGS}
        for path in (("address",), ("healthzBindAddress",)):
            if settings.get(path, "::") not in ("::", "::1", "0.0.0.0", "127.0.0.1"):
                settings[path] = address
        if metadata.taints:
            settings[("registerWithTaints",)] = metadata.taint_objects()
    texts[layout.config_path] = kubelet_settings.dump(settings)
    config_dir = layouts.next_flags(theirs, texts).get(layouts.CONFIG_DIR, [None])[-1]
    bare = dataclasses.replace(theirs, files=texts, config_dir=config_dir)

    edit = layout.edit(bare, Owned(), host.wanted.settings, host.wanted.flags)
    texts |= {path: text for path, text in {**edit.files, paths.OWNED: edit.owned.record()}.items() if text is not None}
    flags, from_files = layouts.next_flags(bare, texts), layouts.next_settings(bare, texts)
    check_overrides(host.wanted.settings, host.wanted.flags, from_files, flags)
    if layouts.CONFIG_DIR in flags:
        # The kubelet does not start without the directory.
        texts.setdefault(f"{flags[layouts.CONFIG_DIR][-1]}/.keep", "")
    kubeadm_flags: Flags = {}
    if layout.kubeadm_writes_config:
        own = layout.own_flags(dataclasses.replace(bare, files=texts))
        kubeadm_flags = {flag: values for flag, values in own.items() if flag not in _WRITTEN_BY_KUBEADM}
        texts = {path: text for path, text in texts.items() if path not in (layout.config_path, layout.flags_path)}
    files = {path: text for path, text in texts.items() if _is_ours_to_copy(path, theirs)}
    return KubeletSetup(files, kubeadm_flags, kubelet_settings.with_flags(from_files, flags))


def _personalised(text: str, host: Host, address: str) -> str:
    text = re.sub(r"""(--node-ip=)[^\s"']*""", rf"\g<1>{address}", _PERSONAL_FLAGS.sub("", text))
    return re.sub(r"""(--hostname-override=)[^\s"']*""", rf"\g<1>{host.node_name}", text)


def _is_ours_to_copy(path: str, theirs: Kubelet) -> bool:
    """Not what the packages bring, nor the drop-ins that a distribution gives every service."""
    if path in theirs.unit_files:
        return "/kubelet.service" in path and (path.startswith("/etc/") or not theirs.package)
    return True


def repository(peer: Facts, version: Version) -> dict[str, str]:
    """The peer's package sources, for that version: an upgrade may have been staged there."""

    def moved(entry: str) -> str:
        mode, content = entry.split(":")
        source = package_manager.for_minor(base64.b64decode(content).decode("latin-1"), str(version))
        return f"{mode}:{base64.b64encode(source.encode('latin-1')).decode()}"

    return {path: moved(entry) for path, entry in peer.repository.items()}


def containerd_setting(containerd: Containerd | None, key: str) -> str | None:
    match = re.search(
        rf"""(?m)^[^#\n]*\b(?:{key})\s*=\s*\[?\s*["']?([^"'\s\]]+)""", containerd.config if containerd else ""
    )
    return match.group(1) if match else None


def containerd_files(peer: Facts, systemd_cgroups: bool) -> tuple[dict[str, str], dict[str, str]]:
    """What to copy and what to write, for a containerd from the distribution. That may be older than the peer's."""
    theirs = peer.containerd
    copies = dict(theirs.copies) if theirs else {}
    config = base64.b64decode(copies.pop(paths.CONTAINERD_CONFIG, ":").partition(":")[2]).decode(errors="replace")
    try:
        portable = tomllib.loads(config).get("version") == 2
    except tomllib.TOMLDecodeError:
        portable = False
    if portable:
        # The distribution's runc is on the PATH, wherever the peer's is.
        return copies, {paths.CONTAINERD_CONFIG: re.sub(r"(?mi)^\s*BinaryName\s*=.*/runc[\"']\s*$", "", config)}
    sandbox = containerd_setting(theirs, "sandbox_image|sandbox")
    lines = [
        "version = 2",
        '[plugins."io.containerd.grpc.v1.cri"]',
        *([f'  sandbox_image = "{sandbox}"'] if sandbox else []),
        f'  registry.config_path = "{os.path.dirname(paths.CONTAINERD_CONFIG)}/certs.d"',
        '  containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"',
        f"  containerd.runtimes.runc.options.SystemdCgroup = {str(systemd_cgroups).lower()}",
    ]
    return copies, {paths.CONTAINERD_CONFIG: "\n".join([*lines, ""])}


def check_containerd(containerd: Containerd, driver: str) -> None:
    """An existing one is kept as it is, so it has to fit."""
    if re.search(r"""(?m)^\s*disabled_plugins\s*=.*["'](io\.containerd\.grpc\.v1\.)?cri["']""", containerd.config):
        raise Refusal("Its containerd has the CRI plugin disabled. Take `cri` out of disabled_plugins, and restart it.")
    has = "systemd" if containerd_setting(containerd, "(?i:SystemdCgroup)") == "true" else "cgroupfs"
    if has != driver:
        raise Refusal(
            f"Its containerd uses the {has} cgroup driver, and the cluster {driver}. Set SystemdCgroup = "
            f"{str(driver == 'systemd').lower()} in {paths.CONTAINERD_CONFIG}, and restart it."
        )
