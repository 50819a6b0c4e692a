"""What Kubespray's variables want of each component of the control plane. One that only says "off" wants nothing."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._common import boolean, integer, lenient_variable, mapping, sequence, strings, text, variable_group
from ..._common.values import feature_gates
from ..._plan import Draft, Host
from ..._plan.components.kubelet_settings import MOST_SETTINGS, Flags
from ..._plan.inventory.wanted import directory
from ..._plan.owned_values import Key, Values
from . import audit_policy, component_settings
from .component_settings import mount_of, volume

POLICY_FILE = "/etc/kubernetes/audit-policy/apiserver-audit-policy.yaml"
_LOG = "/var/log/audit/kube-apiserver-audit.log"
_USE_AUTH_CONFIG = "kube_apiserver_use_authentication_config_file"


class _Prefixes(NamedTuple):
    """How Kubespray's variables name a component."""

    short: str  # In those of its flags and feature gates.
    long: str  # In that of its volumes.


_PREFIXES = {
    "kube-apiserver": _Prefixes("apiserver", "apiserver"),
    "kube-controller-manager": _Prefixes("controller", "controller_manager"),
    "kube-scheduler": _Prefixes("scheduler", "scheduler"),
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
    return {name.replace("_", "-"): list(map(typed, values)) for name, values in items.items()}


def _volume_name(value: object) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text(value)):
        raise ValueError("a volume's name takes small letters, digits and '-'")
    return text(value)


def _volumes(value: object) -> dict[str, dict[str, Any]]:
    if value in ({}, "{}"):
        return {}
    volumes = {}
    for entry in map(mapping, sequence(value)):
        if not {"name", "hostPath", "mountPath"} <= entry.keys():
            raise ValueError("give each volume a name, a hostPath and a mountPath")
        name = _volume_name(entry["name"])
        kind = entry.get("pathType", "")
        if kind not in _PATH_TYPES:
            raise ValueError(f"a pathType is one of {', '.join(_PATH_TYPES[1:])}")
        read_only = boolean(entry["readOnly"]) if "readOnly" in entry else not boolean(entry.get("writable", False))
        host_path = directory(entry["hostPath"]) or "/"
        mount_path = directory(entry["mountPath"]) or "/"
        volumes[name] = volume(host_path, mount_path, read_only, kind)
    return volumes


def _log_path(value: object) -> str:
    return "-" if value == "-" else directory(value)


_PARSERS: dict[str, Callable[[object], Any]] = {
    **{f"{prefixes.long}_extra_volumes": _volumes for prefixes in _PREFIXES.values()},
    **{f"kube_{prefixes.short}_feature_gates": feature_gates for prefixes in _PREFIXES.values()},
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
    """Returns the values that the inventory wants of a component. `original` are its values without ours."""
    variables = host.wanted.of(Variables)
    given = variables.given
    prefixes = _PREFIXES[name]

    wanted: dict[Key, Any] = {}
    for label, extra in given.get(f"{prefixes.long}_extra_volumes", {}).items():
        # A volume that the component has already keeps its name.
        alike = (
            key for key, has in original.items() if key[0] == "volume" and component_settings.same(key, extra, has)
        )
        wanted[next(alike, ("volume", label))] = extra

    gates_variable = f"kube_{prefixes.short}_feature_gates"
    gates = given.get(gates_variable) or {}
    if not gates and gates_variable not in host.wanted.untemplated:
        gates = given.get("kube_feature_gates", {})
    wanted |= {("item", "feature-gates", gate): str(on).lower() for gate, on in gates.items()}

    if name == "kube-apiserver":
        wanted = _with_api_server_features(host, given, original, wanted, draft)
    return wanted | component_settings.of_flags(getattr(variables, prefixes.short))


def _with_api_server_features(
    host: Host, given: Mapping[str, Any], original: Values, wanted: dict[Key, Any], draft: Draft
) -> dict[Key, Any]:
    """Adds admission plugins, the runtime's configuration, the audit log and OIDC to what is wanted."""

    def can_compare(switch: str, prefix: str) -> bool:
        if not given.get(switch):
            return False
        if any(variable.startswith(prefix) for variable in unknown(host)):
            draft.add(not_compared=(switch,))
            return False
        return True

    if given.get(_USE_AUTH_CONFIG):
        draft.add(not_compared=(_USE_AUTH_CONFIG,))
    wanted = wanted | _admission(given)
    wanted |= component_settings.of_flags({"runtime-config": list(given.get("kube_api_runtime_config", ()))})
    if can_compare("kubernetes_audit", "audit_"):
        wanted |= _audit(given, {**original, **wanted})
    if can_compare("kube_oidc_auth", "kube_oidc_"):
        wanted |= _oidc(given, {**original, **wanted}, draft)
    return wanted


def _admission(given: Mapping[str, Any]) -> dict[Key, Any]:
    """Plugins that the inventory does not name stay as they are, as does kubeadm's NodeRestriction."""
    lists = {
        f"{verb}-admission-plugins": list(given.get(f"kube_apiserver_{verb}_admission_plugins", ()))
        for verb in ("enable", "disable")
    }
    listed = component_settings.of_flags(lists)
    # The API server does not start with a plugin in both.
    return {("item", flag, plugin): None for _kind, _flag, plugin in listed for flag in lists} | listed


def _audit(given: Mapping[str, Any], has: Values) -> dict[Key, Any]:
    """Kubespray's defaults only fill in where the audit log is off. One that is on keeps its settings."""
    is_on = ("flag", "audit-log-path") in has
    policy = given.get("audit_policy_file") or has.get(("flag", "audit-policy-file"), [POLICY_FILE])[-1]
    log = given.get("audit_log_path") or has.get(("flag", "audit-log-path"), [_LOG])[-1]
    flags = {"audit-policy-file": [policy], "audit-log-path": [log]}
    for name, (flag, usual) in _ROTATION.items():
        if name in given or not is_on:
            flags[flag] = [str(given.get(name, usual))]
    wanted = component_settings.of_flags(flags)

    folder = os.path.dirname(policy)
    wanted |= _mounted(has, policy, "audit-policy", volume(folder, folder, read_only=True, kind="DirectoryOrCreate"))
    if log != "-":
        wanted |= _audit_log_volume(given, has, log)
    return wanted


def _audit_log_volume(given: Mapping[str, Any], has: Values, log: str) -> dict[Key, Any]:
    host_path = given.get("audit_log_hostpath", "/var/log/kubernetes/audit")
    mount_path = given.get("audit_log_mountpath", os.path.dirname(log))
    logs = volume(host_path, mount_path, read_only=False)
    existing = mount_of(has, log)
    if existing and "audit_log_hostpath" in given and has[existing]["mountPath"] == logs["mountPath"]:
        return {existing: logs}
    return _mounted(has, log, given.get("audit_log_name", "audit-logs"), logs)


def _oidc(given: Mapping[str, Any], has: Values, draft: Draft) -> dict[Key, Any]:
    is_structured = given.get(_USE_AUTH_CONFIG) or ("flag", "authentication-config") in has
    if is_structured or not {"kube_oidc_url", "kube_oidc_client_id"} <= given.keys():
        draft.note("kube_oidc_auth needs kube_oidc_url and kube_oidc_client_id, and no --authentication-config")
        draft.add(not_compared=("kube_oidc_auth",))
        return {}
    wanted = component_settings.of_flags({flag: [given[name]] for name, flag in _OIDC.items() if name in given})
    ca = given.get("kube_oidc_ca_file")
    if ca:
        wanted |= _mounted(has, ca, "oidc-ca", volume(ca, ca, read_only=True, kind="File"))
    return wanted


def _mounted(has: Values, path: str, name: str, new: dict[str, Any]) -> dict[Key, Any]:
    """A volume that holds the path already stays. It is wanted too, so that kubeadm-config gets it."""
    key = mount_of(has, path)
    if key and (new["readOnly"] or not has[key]["readOnly"]):
        return {key: has[key]}
    return {("volume", name): new}
