"""Admission plugins, and their configuration files."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .....module_utils._node import paths
from .....module_utils._node.subjects.control_plane.config_files import ADMISSION
from ...._common import boolean, choice, integer, mapping, near_miss, sequence, strings, text
from ...._kube.pod_security import LEVELS, PodSecurityDefault
from ...._plan.components import layouts
from ...._plan.owned_values import Key, Values
from .. import component_settings, config_files
from ..component_settings import volume
from .inputs import Inputs, as_file

_USE_FILE = "kube_apiserver_admission_control_config_file"
_RATE_LIMITS = "kube_apiserver_admission_event_rate_limits"
_NODE_SELECTOR = "kube_apiserver_admission_plugins_podnodeselector_default_node_selector"
_POD_SECURITY = "kube_pod_security_use_default"
_QUOTA = "kube_resource_quota_limited_resources"
_LIMIT_TYPES = ("Server", "Namespace", "User", "SourceAndObject")
_USUAL_LEVELS = {"enforce": "baseline", "audit": "restricted", "warn": "restricted"}
_EXEMPTIONS = {
    "usernames": ("kube_pod_security_exemptions_usernames", ()),
    "runtimeClasses": ("kube_pod_security_exemptions_runtime_class_names", ()),
    "namespaces": ("kube_pod_security_exemptions_namespaces", ("kube-system",)),
}
_ON_BY_DEFAULT = ("PodSecurity", "ResourceQuota", "MutatingAdmissionWebhook", "ValidatingAdmissionWebhook")
_PLUGINS = (
    *_ON_BY_DEFAULT,
    *("AlwaysAdmit", "AlwaysDeny", "AlwaysPullImages", "CertificateApproval", "CertificateSigning"),
    *("CertificateSubjectRestriction", "ClusterTrustBundleAttest", "DefaultIngressClass", "DefaultStorageClass"),
    *("DefaultTolerationSeconds", "DenyServiceExternalIPs", "EventRateLimit", "ExtendedResourceToleration"),
    *("ImagePolicyWebhook", "LimitPodHardAntiAffinityTopology", "LimitRanger", "MutatingAdmissionPolicy"),
    *("NamespaceAutoProvision", "NamespaceExists", "NamespaceLifecycle", "NodeRestriction", "PodNodeSelector"),
    *("OwnerReferencesPermissionEnforcement", "PersistentVolumeClaimResize", "PodTolerationRestriction", "Priority"),
    *("PodTopologyLabels", "RuntimeClass", "ServiceAccount", "StorageObjectInUseProtection", "TaintNodesByCondition"),
    "ValidatingAdmissionPolicy",
)


def _plugin_names(value: object) -> tuple[str, ...]:
    """No API server starts with a misspelt one. A name that is like none of these may be a later release's."""
    plugins = []
    for typed in strings(value):
        meant = near_miss(typed, _PLUGINS, 0.9) or typed
        if meant.lower() != typed.lower():
            raise ValueError(f"there is no admission plugin {typed}; did you mean {meant}?")
        plugins.append(meant)
    return tuple(plugins)


def _rate_limits(value: object) -> list[dict[str, Any]]:
    limits = []
    for given in map(mapping, mapping(value).values()):
        if given.get("type") not in _LIMIT_TYPES or not {"qps", "burst"} <= given.keys():
            raise ValueError(f"give each limit qps, burst, and a type of {', '.join(_LIMIT_TYPES)}")
        if unknown := given.keys() - {"type", "qps", "burst", "cache_size"}:
            raise ValueError(f"a limit has no {min(unknown)}; it takes type, qps, burst and cache_size")
        limit = {"type": given["type"], "qps": integer(given["qps"], 1), "burst": integer(given["burst"], 1)}
        if "cache_size" in given:
            limit["cacheSize"] = integer(given["cache_size"])
        limits.append(limit)
    return limits


def _policy_version(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"latest|v?1\.\d+", value.strip().lower()):
        raise ValueError("give latest, or a minor release such as v1.33")
    return re.sub(r"^1", "v1", value.strip().lower())


def _node_selector(value: object) -> str:
    if not all(re.fullmatch(r"[\w./-]+=[\w.-]*", label) for label in strings(text(value))):
        raise ValueError("give labels such as network=srv1")
    return text(value)


PARSERS: dict[str, Callable[[object], Any]] = {
    **{f"kube_apiserver_{verb}_admission_plugins": _plugin_names for verb in ("enable", "disable")},
    **dict.fromkeys((_USE_FILE, _POD_SECURITY), boolean),
    **{f"kube_pod_security_default_{mode}": choice(*LEVELS) for mode in _USUAL_LEVELS},
    **{f"kube_pod_security_default_{mode}_version": _policy_version for mode in _USUAL_LEVELS},
    **{variable: strings for variable, _usual in _EXEMPTIONS.values()},
    _RATE_LIMITS: _rate_limits,
    _NODE_SELECTOR: _node_selector,
    _QUOTA: lambda value: [mapping(entry) for entry in sequence(value)],
}


def wanted(inputs: Inputs) -> dict[Key, Any]:
    plugins = _plugins(inputs.given)
    after = {**inputs.has, **plugins}
    uses_file = inputs.is_on(_USE_FILE, "kube_apiserver_admission_", "kube_pod_security_", _QUOTA)

    documents = {}
    for variable, plugin, document in _plugin_documents(inputs):
        if not uses_file:
            inputs.ignore(variable, f"it needs {_USE_FILE}")
        elif not is_enabled(plugin, after):
            inputs.ignore(variable, f"the admission plugin {plugin} is not enabled")
        else:
            documents[plugin] = document
    return plugins | _with_files(inputs, documents) if documents else plugins


def is_enabled(plugin: str, values: Values) -> bool:
    """For a plugin that takes a configuration."""
    if values.get(("item", "disable-admission-plugins", plugin)) is not None:
        return False
    return plugin in _ON_BY_DEFAULT or values.get(("item", "enable-admission-plugins", plugin)) is not None


def _plugins(given: Mapping[str, Any]) -> dict[Key, Any]:
    """Plugins that the inventory does not name stay as they are, as does kubeadm's NodeRestriction."""
    lists = {
        f"{verb}-admission-plugins": list(given.get(f"kube_apiserver_{verb}_admission_plugins", ()))
        for verb in ("enable", "disable")
    }
    listed = component_settings.of_flags(lists)
    # The API server does not start with a plugin in both.
    return {("item", flag, plugin): None for _kind, _flag, plugin in listed for flag in lists} | listed


def _plugin_documents(inputs: Inputs) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yields each variable that configures a plugin, with that plugin and its configuration."""
    given = inputs.given
    if limits := given.get(_RATE_LIMITS):
        header = {"apiVersion": "eventratelimit.admission.k8s.io/v1alpha1", "kind": "Configuration"}
        yield _RATE_LIMITS, "EventRateLimit", {**header, "limits": limits}
    if selector := given.get(_NODE_SELECTOR):
        settings = {"clusterDefaultNodeSelector": selector}
        yield _NODE_SELECTOR, "PodNodeSelector", {"podNodeSelectorPluginConfig": settings}
    if limited := given.get(_QUOTA):
        header = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "ResourceQuotaConfiguration"}
        yield _QUOTA, "ResourceQuota", {**header, "limitedResources": limited}

    if given.get(_POD_SECURITY):
        yield _POD_SECURITY, "PodSecurity", _pod_security(inputs)
    elif _POD_SECURITY not in given:
        for variable in given:
            if variable.startswith("kube_pod_security_"):
                inputs.ignore(variable, f"it needs {_POD_SECURITY}")


def _pod_security(inputs: Inputs) -> dict[str, Any]:
    given = inputs.given
    release = inputs.host.final or inputs.host.wanted.version or inputs.cluster.version
    defaults = {}
    for mode, usual in _USUAL_LEVELS.items():
        defaults[mode] = given.get(f"kube_pod_security_default_{mode}", usual)
        defaults[f"{mode}-version"] = given.get(f"kube_pod_security_default_{mode}_version", f"v1.{release.minor}")
    return {
        "apiVersion": "pod-security.admission.config.k8s.io/v1",
        "kind": "PodSecurityConfiguration",
        "defaults": defaults,
        "exemptions": {key: list(given.get(variable, usual)) for key, (variable, usual) in _EXEMPTIONS.items()},
    }


def _with_files(inputs: Inputs, documents: Mapping[str, Mapping[str, Any]]) -> dict[Key, Any]:
    """Each plugin's file lies beside the one that the flag names. Other plugins' entries in that one stay."""
    values = _flag_and_volume(inputs)
    after = {**inputs.has, **values}
    path = values["flag", ADMISSION][-1]
    beside = {plugin: f"{os.path.dirname(path)}/{plugin.lower()}.yaml" for plugin in documents}
    for plugin, plugin_path in beside.items():
        on_host = component_settings.host_path(after, plugin_path)
        if on_host is None:
            values["volume", plugin.lower()] = volume(plugin_path, plugin_path, read_only=True)
        values |= as_file(on_host or plugin_path, documents[plugin])

    main_file = component_settings.host_path(after, path) or path
    entries = {entry.get("name"): entry for entry in entries_of(inputs.text_before_ours(main_file))}
    entries |= {plugin: {"name": plugin, "path": plugin_path} for plugin, plugin_path in beside.items()}
    header = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration"}
    return values | as_file(main_file, {**header, "plugins": list(entries.values())})


def _flag_and_volume(inputs: Inputs) -> dict[Key, Any]:
    if running := inputs.flag(ADMISSION):
        return {("flag", ADMISSION): [running]}
    # A later run of Kubespray writes its own paths into these files, and restarts the API server as it is mounted.
    is_kubespray = layouts.is_kubespray(inputs.host.facts)
    mount = paths.KUBERNETES if is_kubespray else paths.ADMISSION_CONTROLS
    directory = volume(paths.ADMISSION_CONTROLS, mount, read_only=not is_kubespray, kind="DirectoryOrCreate")
    return {
        ("flag", ADMISSION): [f"{mount}/admission-controls.yaml"],
        ("volume", "admission-control-configs"): directory,
    }


def entries_of(text_of_file: str | None) -> list[Mapping[str, Any]]:
    entries = config_files.load(text_of_file).get("plugins")
    return [entry for entry in entries if isinstance(entry, Mapping)] if isinstance(entries, list) else []


def plugin_files(values: Values, read: Callable[[str], str | None]) -> dict[str, str]:
    """Returns the host's path of each file that the admission configuration names, by its plugin."""
    main_file = component_settings.on_host(values, ADMISSION)
    if main_file is None:
        return {}
    directory = os.path.dirname(values["flag", ADMISSION][-1])
    named = {}
    for entry in entries_of(read(main_file)):
        if entry.get("path") and not entry.get("configuration"):
            in_container = os.path.normpath(os.path.join(directory, str(entry["path"])))
            named[str(entry.get("name"))] = component_settings.host_path(values, in_container) or in_container
    return named


def files_of(values: Values, read: Callable[[str], str | None]) -> list[str]:
    main_file = component_settings.on_host(values, ADMISSION)
    return [main_file, *plugin_files(values, read).values()] if main_file else []


def pod_security_default(values: Values, read: Callable[[str], str | None]) -> PodSecurityDefault:
    """Returns what an API server with these values enforces in a namespace that has no label of its own."""
    main_file = component_settings.on_host(values, ADMISSION)
    if main_file is None or not is_enabled("PodSecurity", values):
        return PodSecurityDefault()
    if own_file := plugin_files(values, read).get("PodSecurity"):
        return PodSecurityDefault.of(config_files.load(read(own_file)))
    inline = [entry.get("configuration") for entry in entries_of(read(main_file)) if entry.get("name") == "PodSecurity"]
    return PodSecurityDefault.of(inline[0]) if inline else PodSecurityDefault()
