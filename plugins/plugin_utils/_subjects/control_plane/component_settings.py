"""A component's flags and volumes as single values, whether they stand in its manifest or in kubeadm-config.

A key is ("flag", name), ("item", flag, name) for one entry of a flag that is a list, or ("volume", name).
The text of a file on the host has ("file", path).
A change may also have ("env", name), with the entries that the list in that variable gains.
"""

import copy
import os
import re
from collections.abc import Mapping
from typing import Any

from ....module_utils._node.subjects.control_plane.config_files import ENCRYPTION
from ....module_utils._node.system.mounts import host_path as path_on_host
from ....module_utils._node.system.mounts import innermost
from ..._common import text
from ..._plan import LISTED, UNSET, Refusal
from ..._plan.components import kubeadm
from ..._plan.components.kubelet_settings import Flags
from ..._plan.owned_values import Key, Values
from . import config_files
from .manifests import Difference, Tree

SERVER = "kube-apiserver"
SECTIONS = {
    "kube-scheduler": ("scheduler",),
    "kube-controller-manager": ("controllerManager",),
    "etcd": ("etcd", "local"),
    "kube-apiserver": ("apiServer",),
}
"""Each component's place in kubeadm-config. They are changed in this order, so that the failure of another does not
cost the API server two restarts."""
LISTS = ("feature-gates", "runtime-config", "enable-admission-plugins", "disable-admission-plugins")
OUTPUT_FLAG_ENDINGS = ("log-path", "log-file", "-dir")  # The path in such a flag is written to, and not read.
NOT_OF_THE_HOST = "(not of the host)"  # In the place of the hostPath of a volume of another kind.
_KUBEADMS_OWN = {"enable-admission-plugins": ["NodeRestriction"]}  # An entry of extraArgs replaces these.
_FILES_OF_MODES = {
    "Webhook": ("authorization-webhook-config-file", "kube_webhook_authorization"),
    "ABAC": ("authorization-policy-file", "it in kube_kubeadm_apiserver_extra_args"),
}
_DISPLACING = {
    "authorization-config": ("authorization-mode", "authorization-webhook-"),
    "authentication-config": ("oidc-",),
}
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")


def of_flags(flags: Flags) -> dict[Key, Any]:
    values: dict[Key, Any] = {("flag", name): given for name, given in flags.items() if name not in LISTS}
    for name in LISTS:
        for entry in ",".join(flags.get(name, ())).split(","):
            if entry.strip():
                item, _equals, value = entry.partition("=")
                values["item", name, item.strip()] = value.strip()
    return values


def volume_name(value: object) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text(value)):
        raise ValueError("a volume's name takes small letters, digits and '-'")
    return text(value)


def volume(host_path: str, mount_path: str, read_only: bool, kind: str | None = None) -> dict[str, Any]:
    described = {
        "hostPath": os.path.normpath(host_path),
        "mountPath": os.path.normpath(mount_path),
        "readOnly": read_only,
    }
    if kind:
        described["pathType"] = kind
    return described


def of_manifest(tree: Tree) -> dict[Key, Any]:
    values = of_flags(tree["main"]["flags"])
    volumes = tree["spec"]["volumes"]
    mounts = tree["main"]["volumeMounts"]
    if not (isinstance(mounts, dict) and isinstance(volumes, dict)):
        return values

    for mount in mounts.values():
        source = volumes.get(mount["name"], {}).get("hostPath") or {"path": NOT_OF_THE_HOST}
        place = os.path.join(source["path"], mount.get("subPath", ""))
        read_only = bool(mount.get("readOnly"))
        values["volume", mount["name"]] = volume(place, mount["mountPath"], read_only, source.get("type"))
    return values


def in_manifest(tree: Tree, changes: Values) -> Tree:
    tree = copy.deepcopy(tree)
    main = tree["main"]
    main["flags"] = _with_flags(main["flags"], changes)
    for key, new in changes.items():
        if key[0] == "volume":
            _set_volume(tree, key[1], new)
    for key, entries in changes.items():
        if key[0] == "env" and key[1] in main["env"]:
            variable = main["env"][key[1]]
            variable["value"] = ",".join([variable["value"].rstrip(", "), *entries])
    if ("flag", "bind-address") in changes:
        _point_probes(main)
    return tree


def _set_volume(tree: Tree, name: str, new: Mapping[str, Any] | None) -> None:
    """Replaces a volume and its mounts in the manifest. None removes them."""
    main = tree["main"]
    volumes = tree["spec"]["volumes"]
    main["volumeMounts"] = {path: mount for path, mount in main["volumeMounts"].items() if mount["name"] != name}
    volumes.pop(name, None)
    if not new:
        return

    volumes[name] = {"hostPath": {"path": new["hostPath"], "type": new.get("pathType", "")}, "name": name}
    mount = {"mountPath": new["mountPath"], "name": name}
    if new["readOnly"]:
        mount["readOnly"] = True
    main["volumeMounts"][new["mountPath"]] = mount


def _point_probes(main: Tree) -> None:
    """Points the probes at the bind address, as kubeadm does. The API server's go to the address that it advertises."""
    bound = main["flags"].get("bind-address", ["0.0.0.0"])[-1]
    everywhere = main["flags"].get("advertise-address", ["127.0.0.1"])[-1]
    for probe in filter(None, (main.get(name, {}).get("httpGet") for name in _PROBES)):
        probe["host"] = everywhere if bound in ("0.0.0.0", "::") else bound


def section_of(config: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    for key in SECTIONS[name]:
        config = config.get(key) or {}
    return config


def of_section(name: str, section: Mapping[str, Any]) -> dict[Key, Any]:
    values = of_flags(_flags_of(name, section))
    for extra in section.get("extraVolumes") or ():
        read_only = bool(extra.get("readOnly"))
        values["volume", extra["name"]] = volume(
            extra["hostPath"], extra["mountPath"], read_only, extra.get("pathType")
        )
    return values


def in_section(name: str, section: Mapping[str, Any], changes: Values, as_mapping: bool) -> dict[str, Any]:
    """Returns a component's section of kubeadm-config with the changes. `as_mapping` is for v1beta3's extraArgs."""
    given = {flag for flag, _value in kubeadm.extra_args(section)} - {key[1] for key in changes}
    flags = _with_flags(_flags_of(name, section), changes)
    pairs = [(flag, value) for flag, values in flags.items() for value in values]
    pairs = [(flag, value) for flag, value in pairs if flag in given or [value] != _KUBEADMS_OWN.get(flag)]

    volumes = {extra["name"]: extra for extra in section.get("extraVolumes") or ()}
    for key, new in changes.items():
        if key[0] == "volume":
            volumes[key[1]] = {"name": key[1], **new} if new else None

    arguments = dict(pairs) if as_mapping else [{"name": flag, "value": value} for flag, value in pairs]
    result = {**section, "extraArgs": arguments, "extraVolumes": list(filter(None, volumes.values()))}
    return {key: value for key, value in result.items() if value}


def _flags_of(name: str, section: Mapping[str, Any]) -> Flags:
    flags: Flags = {}
    for flag, value in kubeadm.extra_args(section):
        flags.setdefault(flag, []).append(str(value))
    return (_KUBEADMS_OWN if name == "kube-apiserver" else {}) | flags


def _with_flags(flags: Flags, changes: Values) -> Flags:
    after = {key: value for key, value in (of_flags(flags) | dict(changes)).items() if value is not None}
    new = {key[1]: value or [] for key, value in changes.items() if key[0] == "flag"}
    for name in {key[1] for key in changes if key[0] == "item"}:
        entries = {key[2]: value for key, value in after.items() if key[:2] == ("item", name)}
        items = [f"{item}={value}" if value else item for item, value in entries.items()]
        new[name] = [",".join(items)] if items else []
    return {name: values for name, values in (flags | dict(sorted(new.items()))).items() if values}


def same(key: Key, wanted: Any, running: Any) -> bool:
    """Kubespray writes a flag a second time where the inventory gives it too, and a boolean as Python does."""
    if wanted is None or running is None:
        return bool(wanted == running)
    if key[0] == "file":
        return config_files.same(wanted, running)
    if key[0] == "volume":
        return bool(wanted.items() <= running.items())
    if key[0] != "flag":
        return _plain(wanted) == _plain(running)
    wanted_values = [_plain(value) for value in wanted]
    running_values = [_plain(value) for value in running]
    return wanted_values == running_values or (len(wanted_values) == 1 and wanted_values[0] in running_values)


def _plain(value: str) -> str:
    return value.lower() if value in ("True", "False") else value


def mount_of(values: Values, path: str) -> Key | None:
    """Returns the innermost volume that holds a path in the container."""
    keys = {value["mountPath"]: key for key, value in values.items() if key[0] == "volume" and value}
    point = innermost(path, keys)
    return None if point is None else keys[point]


def on_host(values: Values, flag: str) -> str | None:
    """The host's file that a flag names."""
    path = (values.get(("flag", flag)) or [""])[-1]
    return host_path(values, path) if path else None


def host_path(values: Values, path: str) -> str | None:
    """Returns the host's name for a path in the container, or None if the path is in no volume."""
    volumes = [value for key, value in values.items() if key[0] == "volume" and value]
    return path_on_host(path, {each["mountPath"]: each["hostPath"] for each in volumes})


def mount_points(values: Values) -> set[str]:
    """Returns the host's paths at which one volume is mounted inside another. The container runtime makes them."""
    volumes = {key: value for key, value in values.items() if key[0] == "volume" and value}
    points = set()
    for key, inner in volumes.items():
        others = {other: value for other, value in volumes.items() if other != key}
        point = host_path(others, inner["mountPath"])
        if point and point != inner["hostPath"] and not point.startswith(NOT_OF_THE_HOST):
            points.add(point)
    return points


def holds_the_keys(values: Values, key: Key) -> bool:
    named = values.get(("flag", ENCRYPTION))
    return key == ("flag", ENCRYPTION) or bool(named and key == mount_of(values, named[-1]))


def check(name: str, before: Values, after: Values, *, may_drop_keys: bool) -> None:
    """Refuses the changes with which a component would come up, and that would do harm all the same."""
    keys_flag = before.get(("flag", ENCRYPTION))
    keys_file = on_host(before, ENCRYPTION)
    keeps_keys = keys_flag == after.get(("flag", ENCRYPTION)) and keys_file == on_host(after, ENCRYPTION)
    if keys_flag and not (keeps_keys or may_drop_keys):
        raise Refusal(
            f"{name} has its encryption keys from {keys_file}, and the inventory would give it others. It could then "
            f"read no Secret. Leave --{ENCRYPTION} and its volume as they are."
        )
    for flag in ("secure-port", "advertise-address"):
        if before.get(("flag", flag)) != after.get(("flag", flag)):
            raise Refusal(
                f"With another --{flag}, neither its probes nor its clients would find {name}. Drop that flag."
            )
    prefixes = {(side.get(("flag", "etcd-prefix")) or ["/registry"])[-1].strip("/") for side in (before, after)}
    if len(prefixes) > 1:
        raise Refusal(
            f"With another --etcd-prefix, {name} would show an empty cluster, and the kubelets would end every pod "
            "before a rollback could come. Drop that flag."
        )

    if name == "kube-apiserver":
        _check_api_server(before, after)

    places = [value["mountPath"] for key, value in after.items() if key[0] == "volume" and value]
    twice = next((place for place in places if places.count(place) > 1), None)
    if twice:
        raise Refusal(
            f"{name} would have two volumes at {twice}. Give the inventory's the name of the one that is there."
        )


def _check_api_server(before: Values, after: Values) -> None:
    def last(values: Values, flag: str) -> str:
        return str((values.get(("flag", flag)) or [""])[-1])

    bound = last(after, "bind-address")
    if bound != last(before, "bind-address") and bound not in ("", "0.0.0.0", "::", last(after, "advertise-address")):
        raise Refusal(
            f"Bound to {bound}, kube-apiserver could not be reached at {last(after, 'advertise-address')}, which it "
            "advertises. Bind it to that address, or to 0.0.0.0."
        )

    modes = last(after, "authorization-mode").split(",")
    for mode, (flag, way) in _FILES_OF_MODES.items():
        if mode in modes and not last(after, flag):
            raise Refusal(f"kube-apiserver would not start: the authorization mode {mode} needs --{flag}. Set {way}.")
        if last(after, flag) and mode not in modes:
            raise Refusal(f"kube-apiserver would not start: --{flag} needs {mode} in authorization_modes. Add it.")

    for flag, displaced in _DISPLACING.items():
        others = [key[1] for key in after if key[0] == "flag" and key[1].startswith(displaced)]
        if last(after, flag) and others:
            raise Refusal(f"kube-apiserver would not start with both --{flag} and --{others[0]}. Drop one of them.")


def describe(name: str, key: Key, *values: Any) -> list[str]:
    """Returns what the plan calls the key, followed by each value as the plan shows it."""
    if key[0] == "flag":
        difference = Difference(name, ("main", "flags", key[1]), None, None)
        return [difference.subject, *map(difference.show, values)]
    if key[0] == "item":
        return [f"{name} --{key[1]} {key[2]}", *map(_show_item, values)]
    return [f"{name} volumes.{key[1]}", *map(_show_volume, values)]


def _show_item(value: str | None) -> str:
    if value is None:
        return UNSET
    return value or LISTED


def _show_volume(value: Mapping[str, Any] | None) -> str:
    if not value:
        return "unset"
    mode = " (read-only)" if value["readOnly"] else ""
    return f"{value['hostPath']} at {value['mountPath']}{mode}"
