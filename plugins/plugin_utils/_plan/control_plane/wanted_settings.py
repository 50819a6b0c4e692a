"""What Kubespray's variables want of each component of the control plane. One that only says "off" wants nothing."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..._common import boolean, integer, lenient_variable, mapping, sequence, show, strings, text, variable_group
from .. import Draft, Host
from ..inventory.wanted import directory
from ..kubelet.kubelet_settings import MOST_SETTINGS, Flags
from ..owned_values import Key, Values
from . import audit_policy, component_settings
from .component_settings import mount_of, volume

POLICY_FILE = "/etc/kubernetes/audit-policy/apiserver-audit-policy.yaml"
_LOG = "/var/log/audit/kube-apiserver-audit.log"
_USE_AUTH_CONFIG = "kube_apiserver_use_authentication_config_file"
_PREFIXES = {
    "kube-apiserver": ("apiserver", "apiserver"),
    "kube-controller-manager": ("controller", "controller_manager"),
    "kube-scheduler": ("scheduler", "scheduler"),
}
_OIDC = {
    "kube_oidc_url": "oidc-issuer-url",
    **{
        f"kube_oidc_{name}": f"oidc-{name.replace('_', '-')}"
        for name in ("client_id", "ca_file", "username_claim", "username_prefix", "groups_claim", "groups_prefix")
    },
}
_ROTATION = {
    "audit_log_maxage": ("audit-log-maxage", 30),
    "audit_log_maxbackups": ("audit-log-maxbackup", 10),
    "audit_log_maxsize": ("audit-log-maxsize", 100),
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
    return {name.replace("_", "-"): list(map(typed, some)) for name, some in items.items()}


def _volume_name(value: object) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text(value)):
        raise ValueError("a volume's name takes small letters, digits and '-'")
    return text(value)


def _volumes(value: object) -> dict[str, dict[str, Any]]:
    found = {}
    for one in map(mapping, sequence(value) if value not in ({}, "{}") else ()):
        if not {"name", "hostPath", "mountPath"} <= one.keys():
            raise ValueError("give each volume a name, a hostPath and a mountPath")
        name, kind = _volume_name(one["name"]), one.get("pathType", "")
        if kind not in _PATH_TYPES:
            raise ValueError(f"a pathType is one of {', '.join(_PATH_TYPES[1:])}")
        read_only = boolean(one["readOnly"]) if "readOnly" in one else not boolean(one.get("writable", False))
        found[name] = volume(directory(one["hostPath"]) or "/", directory(one["mountPath"]) or "/", read_only, kind)
    return found


def feature_gates(value: object) -> dict[str, bool]:
    pairs = [gate.partition("=") for item in strings(value) for gate in item.split(",")]
    if bad := [name for name, equals, _on in pairs if not (equals and re.fullmatch(r"\w+", name.strip()))]:
        raise ValueError(f"write {show(bad[0])} as Name=true or Name=false")
    return {name.strip(): boolean(on) for name, _equals, on in pairs}


def _log_path(value: object) -> str:
    return "-" if value == "-" else directory(value)


_PARSERS: dict[str, Callable[[object], Any]] = {
    **{f"{name}_extra_volumes": _volumes for _short, name in _PREFIXES.values()},
    **{f"kube_{name}_feature_gates": feature_gates for name, _long in _PREFIXES.values()},
    "kube_feature_gates": feature_gates,
    **dict.fromkeys((f"kube_apiserver_{verb}_admission_plugins" for verb in ("enable", "disable")), strings),
    "kube_api_runtime_config": strings,
    **dict.fromkeys(("kubernetes_audit", "kube_oidc_auth", _USE_AUTH_CONFIG), boolean),
    **dict.fromkeys(("audit_policy_file", "audit_log_hostpath", "audit_log_mountpath"), directory),
    "audit_log_name": _volume_name,
    "audit_log_path": _log_path,
    "audit_policy_custom_rules": audit_policy.parse_rules,
    **dict.fromkeys(_ROTATION, integer),
    **dict.fromkeys(_OIDC, text),
}


@dataclass(frozen=True)
class Variables:
    given: Mapping[str, Any] = variable_group(_PARSERS)
    apiserver: Flags = lenient_variable("kube_kubeadm_apiserver_extra_args", _arguments, {})
    controller: Flags = lenient_variable("kube_kubeadm_controller_extra_args", _arguments, {})
    scheduler: Flags = lenient_variable("kube_kubeadm_scheduler_extra_args", _arguments, {})


def unknown(host: Host) -> list[str]:
    """The variables that cannot be templated. While there is one, it cannot be told what has been dropped."""
    return sorted(name for name in host.wanted.untemplated if name in _PARSERS or name.startswith("kube_kubeadm_"))


def of_component(host: Host, name: str, original: Values, draft: Draft) -> dict[Key, Any]:
    """`original` are its values without ours."""
    variables, (short, long) = host.wanted.of(Variables), _PREFIXES[name]
    given, own_gates = variables.given, f"kube_{short}_feature_gates"
    wanted: dict[Key, Any] = {}
    for label, one in given.get(f"{long}_extra_volumes", {}).items():
        alike = (key for key, has in original.items() if key[0] == "volume" and component_settings.same(key, one, has))
        wanted[next(alike, ("volume", label))] = one
    gates = given.get(own_gates) or (
        {} if own_gates in host.wanted.untemplated else given.get("kube_feature_gates", {})
    )
    wanted |= {("item", "feature-gates", gate): str(on).lower() for gate, on in gates.items()}
    if name == "kube-apiserver":
        draft.add(not_compared=(_USE_AUTH_CONFIG,) * bool(given.get(_USE_AUTH_CONFIG)))
        wanted |= _admission(given)
        wanted |= component_settings.of_flags({"runtime-config": list(given.get("kube_api_runtime_config", ()))})
        for switch, prefix, feature in (
            ("kubernetes_audit", "audit_", _audit),
            ("kube_oidc_auth", "kube_oidc_", _oidc),
        ):
            if given.get(switch) and any(each.startswith(prefix) for each in unknown(host)):
                draft.add(not_compared=(switch,))
            elif given.get(switch):
                wanted |= feature(given, {**original, **wanted}, draft)
    return wanted | component_settings.of_flags(getattr(variables, short))


def _admission(given: Mapping[str, Any]) -> dict[Key, Any]:
    """Plugins that the inventory does not name stay as they are, as does kubeadm's NodeRestriction."""
    lists = {
        f"{verb}-admission-plugins": list(given.get(f"kube_apiserver_{verb}_admission_plugins", ()))
        for verb in ("enable", "disable")
    }
    listed = component_settings.of_flags(lists)
    # The API server does not start with a plugin in both.
    return {("item", flag, plugin): None for _kind, _flag, plugin in listed for flag in lists} | listed


def _audit(given: Mapping[str, Any], has: Values, _draft: Draft) -> dict[Key, Any]:
    """Kubespray's defaults only fill in where the audit log is off. One that is on keeps its settings."""
    is_on = ("flag", "audit-log-path") in has
    policy = given.get("audit_policy_file") or has.get(("flag", "audit-policy-file"), [POLICY_FILE])[-1]
    log = given.get("audit_log_path") or has.get(("flag", "audit-log-path"), [_LOG])[-1]
    flags = {"audit-policy-file": [policy], "audit-log-path": [log]}
    flags |= {
        flag: [str(given.get(name, usual))] for name, (flag, usual) in _ROTATION.items() if name in given or not is_on
    }
    wanted = component_settings.of_flags(flags)
    folder = os.path.dirname(policy)
    wanted |= _mounted(has, policy, "audit-policy", volume(folder, folder, True, "DirectoryOrCreate"))
    if log != "-":
        place = given.get("audit_log_hostpath", "/var/log/kubernetes/audit")
        logs, there = volume(place, given.get("audit_log_mountpath", os.path.dirname(log)), False), mount_of(has, log)
        moved = there and "audit_log_hostpath" in given and has[there]["mountPath"] == logs["mountPath"]
        wanted |= (
            {there: logs} if there and moved else _mounted(has, log, given.get("audit_log_name", "audit-logs"), logs)
        )
    return wanted


def _oidc(given: Mapping[str, Any], has: Values, draft: Draft) -> dict[Key, Any]:
    is_structured = given.get(_USE_AUTH_CONFIG) or ("flag", "authentication-config") in has
    if is_structured or not {"kube_oidc_url", "kube_oidc_client_id"} <= given.keys():
        draft.note("kube_oidc_auth needs kube_oidc_url and kube_oidc_client_id, and no --authentication-config")
        draft.add(not_compared=("kube_oidc_auth",))
        return {}
    wanted = component_settings.of_flags({flag: [given[name]] for name, flag in _OIDC.items() if name in given})
    ca = given.get("kube_oidc_ca_file")
    return wanted | (_mounted(has, ca, "oidc-ca", volume(ca, ca, True, "File")) if ca else {})


def _mounted(has: Values, path: str, name: str, new: dict[str, Any]) -> dict[Key, Any]:
    """A volume that holds the path already stays. It is wanted too, so that kubeadm-config gets it."""
    if (key := mount_of(has, path)) and (new["readOnly"] or not has[key]["readOnly"]):
        return {key: has[key]}
    return {("volume", name): new}
