"""A kubelet's files through `kubeadm upgrade`, which would write them from the kubelet-config ConfigMap.

The rule: an upgrade changes no setting of a node. Only kubeadm's patches do, and what the new release refuses.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from ....module_utils._node import paths
from ....module_utils._node.system.files import readable
from ..._common import Version
from ..._plan import Cluster, Draft, Host, Level, Refusal
from ..._plan.components import kubelet_settings
from ..._plan.components.kubelet_settings import Settings, name, same, show
from ..._plan.components.layouts import Layout

POD_INFRA = "pod-infra-container-image"
_PATCH_NAME = re.compile(r"kubeletconfiguration[^+.]*(?:\+(json|merge|strategic))?\.(?:json|yaml)")
_ENDPOINT = ("containerRuntimeEndpoint",)


@dataclass(frozen=True)
class Rewrite:
    files: dict[str, str]  # As they are once kubeadm has run.
    patch: dict[str, Any]  # The merge patch that makes kubeadm write the node's own settings.


def _node_settings(host: Host) -> Settings:
    return kubelet_settings.load(host.kubelet.files.get(paths.KUBEADM_KUBELET_CONFIG))


def may_drop(host: Host, cluster: Cluster, gate: str) -> bool:
    """Whether a feature gate is only in this node's old copy, as the operator has taken it out of the ConfigMap."""
    path = ("featureGates", gate)
    elsewhere = kubelet_settings.flatten(cluster.kubelet_config) | host.wanted.settings
    return path in _node_settings(host) and path not in elsewhere


def rewrite(
    host: Host, layout: Layout, cluster: Cluster, target: Version, flags_text: str, dropped: Collection[str]
) -> Rewrite:
    """Returns the kubelet's files as the upgrade is to leave them. `dropped` are the feature gates to leave out."""
    on_node = _node_settings(host)
    in_config_map = kubelet_settings.flatten(cluster.kubelet_config)
    if not on_node:
        raise Refusal(f"{paths.KUBEADM_KUBELET_CONFIG} is empty, or is not YAML. Restore it from another node.")
    on_node = {path: value for path, value in on_node.items() if path[0] != "featureGates" or path[-1] not in dropped}
    patch = {
        path: on_node.get(path) for path in _differing(on_node, in_config_map) if path in on_node or path != _ENDPOINT
    }

    flags = layout.flags_in(flags_text)
    if target.minor >= 35 and POD_INFRA in flags:
        kept_flags = {flag: values for flag, values in flags.items() if flag != POD_INFRA}
        flags_text = layout.with_flags(flags_text, kept_flags)
    config_text = kubelet_settings.dump(_patched(host, on_node))
    files = {paths.KUBEADM_KUBELET_CONFIG: config_text, paths.KUBEADM_FLAGS: flags_text}
    return Rewrite(files, kubelet_settings.nest(patch))


def describe(host: Host, layout: Layout, cluster: Cluster, target: Version, result: Rewrite, draft: Draft) -> None:
    on_node = _node_settings(host)
    in_config_map = kubelet_settings.flatten(cluster.kubelet_config)
    after = kubelet_settings.load(result.files[paths.KUBEADM_KUBELET_CONFIG])
    changed = _differing(on_node, after)
    for path in changed:
        why = "a kubeadm patch" if path in after or path[0] != "featureGates" else f"{target} has no such gate"
        old = show(path, on_node.get(path))
        new = f"{show(path, after.get(path))} ({why})"
        draft.differs("kubelet_setting", Level.RESTART, f"kubelet {name(path)}", old, new, exact=after.get(path))

    for path in _differing(on_node, in_config_map):
        if path not in changed and path != _ENDPOINT and path not in host.wanted.settings:
            draft.note(
                f"its kubelet keeps {name(path)} at {show(path, on_node.get(path))}; the kubelet-config ConfigMap's "
                f"{show(path, in_config_map.get(path))} reaches it only if the inventory says so"
            )

    had = layout.own_flags(host.kubelet).get(POD_INFRA) if target.minor >= 35 else None
    if had:
        draft.differs("kubelet_flag", Level.RESTART, f"kubelet --{POD_INFRA}", had[-1], f"unset (gone in {target})")
    if re.search(r"(?m)^\s*#", host.kubelet.files.get(paths.KUBEADM_KUBELET_CONFIG, "")):
        draft.note(
            f"the comments in {paths.KUBEADM_KUBELET_CONFIG} go; kubeadm keeps the old file in /etc/kubernetes/tmp"
        )


def _differing(one: Settings, other: Settings) -> list[kubelet_settings.Path]:
    """Returns the settings that differ. `false` is not the same as unset, which may well mean true."""

    def differs(path: kubelet_settings.Path) -> bool:
        if not same(path, one.get(path), other.get(path)):
            return True
        return (one.get(path) is False) != (other.get(path) is False)

    return [path for path in {**one, **other} if differs(path)]


def _patched(host: Host, settings: Settings) -> Settings:
    """Returns the settings after kubeadm's patches for the kubelet, which only a control plane has."""
    control_plane = host.seen.control_plane
    if not control_plane:
        return settings
    for file, text in sorted(control_plane.patch_files.items()):
        match = _PATCH_NAME.fullmatch(file)
        if not match:
            continue
        try:
            for patch in _merge_patches(text, is_json_patch=match[1] == "json"):
                settings = _merged(settings, patch)
        except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError):
            raise Refusal(
                f"It cannot be told what the patch {file} does to the kubelet. Write it as a merge patch."
            ) from None
    return settings


def _merge_patches(text: str, *, is_json_patch: bool) -> Iterator[Mapping[str, Any]]:
    for document in filter(None, yaml.safe_load_all(readable(text))):
        if is_json_patch:
            yield from map(_as_merge_patch, document)
        else:
            yield document


def _as_merge_patch(operation: Mapping[str, Any]) -> dict[str, Any]:
    path = tuple(part.replace("~1", "/").replace("~0", "~") for part in operation["path"].split("/")[1:])
    if operation["op"] not in ("add", "replace", "remove") or re.fullmatch(r"-|\d+", path[-1]):
        raise ValueError
    return kubelet_settings.nest({path: operation.get("value")})


def _merged(settings: Settings, patch: Mapping[str, Any], prefix: kubelet_settings.Path = ()) -> Settings:
    for key, value in patch.items():
        path = (*prefix, key)
        if isinstance(value, Mapping):
            settings = _merged(settings, value, path)
        elif prefix or key not in kubelet_settings.HEADER:
            settings = {old: item for old, item in settings.items() if old[: len(path)] != path}
            if value is not None:
                settings[path] = value
    return settings
