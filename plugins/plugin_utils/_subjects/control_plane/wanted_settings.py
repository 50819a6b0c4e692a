"""What Kubespray's variables want of each component of the control plane. One that only says "off" wants nothing."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..._common import boolean, lenient_variable, mapping, sequence, strings, variable_group
from ..._common.values import feature_gates
from ..._plan import Host
from ..._plan.components import etcd_settings
from ..._plan.components.kubelet_settings import MOST_SETTINGS, Flags
from ..._plan.inventory.wanted import directory
from ..._plan.owned_values import Key, Values
from . import component_settings, encryption
from .component_settings import volume, volume_name
from .features import (
    admission,
    audit,
    authentication,
    authorization,
    kubelet_verification,
    plain_flags,
    scheduler,
    stacked_etcd,
)
from .features.inputs import Inputs


class _Prefixes(NamedTuple):
    """How Kubespray's variables name a component."""

    short: str  # In those of its flags and feature gates.
    long: str  # In that of its volumes.


_PREFIXES = {
    "kube-apiserver": _Prefixes("apiserver", "apiserver"),
    "kube-controller-manager": _Prefixes("controller", "controller_manager"),
    "kube-scheduler": _Prefixes("scheduler", "scheduler"),
}
_PATH_TYPES = ("", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket")


def _arguments(value: object) -> Flags:
    def typed(item: object) -> str:
        if not isinstance(item, str | int | float) or "\n" in str(item):
            raise ValueError("give each flag one line of text, a number or a boolean; or a list, to repeat it")
        return str(item).lower() if isinstance(item, bool) else str(item)

    given = {name.strip().lstrip("-"): item for name, item in mapping(value or {}).items()}
    if len(given) > MOST_SETTINGS or not all(re.fullmatch(r"\w[\w.-]*", name) for name in given):
        raise ValueError(f"give at most {MOST_SETTINGS:,} flags by their names, such as {{event-ttl: 2h}}")
    items = {name: item if isinstance(item, list) else [item] for name, item in given.items() if item != []}
    return {name.replace("_", "-"): list(map(typed, values)) for name, values in items.items()}


def _volumes(value: object) -> dict[str, dict[str, Any]]:
    if value in ({}, "{}"):
        return {}
    volumes = {}
    for entry in map(mapping, sequence(value)):
        if not {"name", "hostPath", "mountPath"} <= entry.keys():
            raise ValueError("give each volume a name, a hostPath and a mountPath")
        name = volume_name(entry["name"])
        kind = entry.get("pathType", "")
        if kind not in _PATH_TYPES:
            raise ValueError(f"a pathType is one of {', '.join(_PATH_TYPES[1:])}")
        read_only = boolean(entry["readOnly"]) if "readOnly" in entry else not boolean(entry.get("writable", False))
        host_path = directory(entry["hostPath"]) or "/"
        mount_path = directory(entry["mountPath"]) or "/"
        volumes[name] = volume(host_path, mount_path, read_only, kind)
    return volumes


_PARSERS: dict[str, Callable[[object], Any]] = {
    **{f"{prefixes.long}_extra_volumes": _volumes for prefixes in _PREFIXES.values()},
    **{f"kube_{prefixes.short}_feature_gates": feature_gates for prefixes in _PREFIXES.values()},
    "kube_feature_gates": feature_gates,
    "kube_api_runtime_config": strings,
    **plain_flags.PARSERS,
    **admission.PARSERS,
    **audit.PARSERS,
    **authentication.PARSERS,
    **authorization.PARSERS,
    **scheduler.PARSERS,
    **encryption.PARSERS,
}


@dataclass(frozen=True)
class Variables:
    given: Mapping[str, Any] = variable_group(_PARSERS)
    apiserver: Flags = lenient_variable("kube_kubeadm_apiserver_extra_args", _arguments, {})
    controller: Flags = lenient_variable("kube_kubeadm_controller_extra_args", _arguments, {})
    scheduler: Flags = lenient_variable("kube_kubeadm_scheduler_extra_args", _arguments, {})


def unknown(host: Host, component: str) -> list[str]:
    """The variables that cannot be templated. While there is one, it cannot be told what has been dropped."""
    if component == "etcd":
        return etcd_settings.unknown(host)
    return sorted(name for name in host.wanted.untemplated if name in _PARSERS or name.startswith("kube_kubeadm_"))


def _extra_volumes(inputs: Inputs) -> dict[Key, Any]:
    wanted: dict[Key, Any] = {}
    volumes = {key: has for key, has in inputs.has.items() if key[0] == "volume"}
    for label, extra in inputs.given.get(f"{_PREFIXES[inputs.component].long}_extra_volumes", {}).items():
        # A volume that the component has already keeps its name.
        alike = (key for key, has in volumes.items() if component_settings.same(key, extra, has))
        wanted[next(alike, ("volume", label))] = extra
    return wanted


def _feature_gates(inputs: Inputs) -> dict[Key, Any]:
    variable = f"kube_{_PREFIXES[inputs.component].short}_feature_gates"
    gates = inputs.given.get(variable) or {}
    if not gates and variable not in inputs.host.wanted.untemplated:
        gates = inputs.given.get("kube_feature_gates", {})
    return {("item", "feature-gates", gate): str(on).lower() for gate, on in gates.items()}


def _runtime_config(inputs: Inputs) -> dict[Key, Any]:
    return component_settings.of_flags({"runtime-config": list(inputs.given.get("kube_api_runtime_config", ()))})


def _extra_arguments(inputs: Inputs) -> dict[Key, Any]:
    flags = getattr(inputs.host.wanted.of(Variables), _PREFIXES[inputs.component].short)
    # kubeadm too leaves its own modes out for this flag.
    displaced: dict[Key, Any] = {("flag", "authorization-mode"): None} if authorization.CONFIG_FLAG in flags else {}
    return displaced | component_settings.of_flags(flags)


_OF_ALL = (_extra_volumes, _feature_gates, plain_flags.wanted)
_FEATURES = {
    "kube-apiserver": (
        *_OF_ALL,
        _runtime_config,
        audit.wanted,
        authentication.wanted,
        authorization.wanted,
        admission.wanted,
        kubelet_verification.wanted,
        _extra_arguments,
    ),
    "kube-controller-manager": (*_OF_ALL, _extra_arguments),
    "kube-scheduler": (*_OF_ALL, scheduler.wanted, _extra_arguments),
    "etcd": (stacked_etcd.wanted,),
}
"""Each sees what those before it want, and has the last word over them."""


def of_component(inputs: Inputs) -> dict[Key, Any]:
    """Returns the flags, volumes and files that the inventory wants of a component, but for its encryption."""
    wanted: dict[Key, Any] = {}
    for feature in _FEATURES[inputs.component]:
        has = {key: value for key, value in {**inputs.has, **wanted}.items() if value is not None}
        wanted |= feature(replace(inputs, has=has))
    return wanted


def encryption_of(inputs: Inputs, running: Values) -> encryption.Encryption:
    def switch_of(host: Host) -> bool | None:
        return host.wanted.of(Variables).given.get(encryption.SWITCH)

    has_own_flag = encryption.FLAG in _extra_arguments(inputs)
    return encryption.plan(inputs, running, switch_of, has_own_flag)
