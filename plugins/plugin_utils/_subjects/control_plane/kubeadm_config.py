"""The ConfigMap kubeadm-config follows once a change has worked, so that later joins and upgrades keep it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....module_utils._node.subjects.control_plane.kubeadm_config import PatchKubeadmConfig
from ..._common import duration, names, variable_group, x509
from ..._plan import LISTED, UNSET, Cluster, Draft, Goal, Host, Level, Phase, Role, Subject, proposes
from ..._plan.components import etcd_hosts, version_change
from ..._plan.components.kubeadm_config_edit import EditKubeadmConfig
from ..._plan.components.kubelet_settings import go_duration
from ..._plan.owned_values import Convergence, Key, OwnedValues, Values, converge
from . import component_settings, reconfiguration, wanted_settings
from .component_settings import SECTIONS
from .reconfiguration import Reconfiguration

ENDPOINTS: Key = ("value", "etcd", "external", "endpoints")
_KUBEADMS_VOLUMES = ("k8s-certs", "kubeconfig", "ca-certs", "flexvolume-dir", "etc-pki", "etc-ca-certificates")
_VALIDITY = {
    "kube_cert_validity_period": ("certificateValidityPeriod", "8760h"),
    "kube_ca_cert_validity_period": ("caCertificateValidityPeriod", "87600h"),
}
_SHORTEST_VALIDITY = 86400
_FOLLOWS = "kubeadm-config gets the same as the components, for later joins and upgrades"


def _validity(value: object) -> str:
    if duration(value) < _SHORTEST_VALIDITY:
        raise ValueError("give a duration of at least a day, such as 8760h")
    return go_duration(value)


@dataclass(frozen=True)
class Variables:
    validity: Mapping[str, str] = variable_group(dict.fromkeys(_VALIDITY, _validity))


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    planes = [member for member in cluster.members if member.node_name in cluster.wanted_versions]
    has_all_planes = len(planes) >= len(cluster.control_planes)
    running = _values(cluster.config)
    settings = Convergence()
    components: list[Reconfiguration] = []
    if cluster.goal is not Goal.UPDATE_ENDPOINTS:
        planned = [reconfiguration.planned(plane, cluster, Draft()) for plane in planes]
        settings = _converge(planes, planned, cluster, running, draft)
        components = planned[0]
        if has_all_planes:
            _describe_later(planes[0], components, cluster, running, draft)

    changes = dict(settings.changes)
    listed = cluster.external_etcd
    endpoints = etcd_hosts.endpoints(host, cluster, listed)
    if endpoints != listed:
        changes[ENDPOINTS] = endpoints
    if not changes:
        return
    if not has_all_planes:
        draft.note("kubeadm-config stays as it is until a run includes every control plane")
        return

    for key, new in changes.items():
        had = listed if key == ENDPOINTS else running.get(key)
        subject, old, wanted = _describe(key, had, new)
        summary = _summary(key, had, new, components)
        draft.differs("cluster_config", Level.API, subject, old, settings.show(key, wanted), new, summary=summary)
    edit = EditComponentSettings(settings.after if settings.changes else None, changes)
    draft.step(Phase.ADD_ONS, edit, PatchKubeadmConfig())


def _summary(key: Key, old: Any, new: Any, components: list[Reconfiguration]) -> str:
    """Returns a summary for a change that the plan shows for a component too, unless it loses a value of its own."""
    name = key[0]
    setting = key[1:]
    for component in components:
        shown = {**component.changes, **component.later}
        is_shown = component.name == name and setting in shown and shown[setting] == new
        if is_shown and old in (None, component.running.get(setting)):
            return _FOLLOWS
    return ""


def _describe(key: Key, old: Any, new: Any) -> tuple[str, str, str]:
    if key == ENDPOINTS:
        return "kubeadm-config etcd's endpoints", " ".join(old), " ".join(new)
    if key[0] == "name":
        return f"kubeadm-config certSANs {key[1]}", UNSET if new else LISTED, LISTED if new else UNSET
    if key[0] == "value":
        return f"kubeadm-config {key[-1]}", old or "unset", new or "unset"
    subject, was, will = component_settings.describe(key[0], key[1:], old, new)
    return f"kubeadm-config {subject}", was, will


def _describe_later(
    host: Host, components: list[Reconfiguration], cluster: Cluster, running: Values, draft: Draft
) -> None:
    afterwards = Draft()
    for component in components:
        later = component.wanted if _waits_for_kubeadm(component.name, host, cluster) else component.later
        for of_component, new in later.items():
            key = (component.name, *of_component)
            if not component_settings.same(of_component, new, running.get(key)):
                subject, old, wanted = _describe(key, running.get(key), new)
                summary = _summary(key, running.get(key), new, components)
                afterwards.differs("cluster_config", Level.API, subject, old, wanted, new, summary=summary)
    draft.later(afterwards)


def _waits_for_kubeadm(component: str, host: Host, cluster: Cluster) -> bool:
    """etcd gets its settings in a step after the control planes' new version."""
    planes = [member for member in cluster.member_planes if member.node_name in cluster.wanted_versions] or [host]
    changes = (version_change.of(plane, cluster) for plane in planes)
    return component == "etcd" and any(change and change.runs_kubeadm for change in changes)


def _converge(
    planes: list[Host], planned: list[list[Reconfiguration]], cluster: Cluster, running: Values, draft: Draft
) -> Convergence:
    periods = planes[0].wanted.of(Variables).validity
    if periods and _is_v1beta3(cluster.config):
        draft.note(f"{names(list(periods))} is ignored until an upgrade has made kubeadm-config v1beta4")
        draft.add(not_compared=tuple(periods))
    by_plane = [_wanted(host, cluster, components) for host, components in zip(planes, planned, strict=True)]
    # A refused host's questions are not asked. What it wants of a component is then unknown, and not dropped.
    unplanned = {name for components in planned for name in SECTIONS.keys() - {each.name for each in components}}
    agreed = {}
    for key, value in by_plane[0].items():
        if all(key in wanted and wanted[key] == value for wanted in by_plane):
            agreed[key] = value
    named = {key[-1] for wanted in by_plane for key in wanted}
    if differing := sorted(named - {key[-1] for key in agreed}):
        draft.note(f"kubeadm-config does not get what the control planes differ in: {names(differing)}")
    server = {key[1:]: value for key, value in running.items() if key[0] == "kube-apiserver"}

    def same(key: Key, wanted: Any, has: Any) -> bool:
        if key[0] == "value" and wanted and has:
            return duration(wanted) == duration(has)
        return bool(wanted == has) if key[0] in ("name", "value") else component_settings.same(key[1:], wanted, has)

    def stays(key: Key) -> bool:
        if key[0] in unplanned or _waits_for_kubeadm(key[0], planes[0], cluster):
            return True
        is_unknown = any(wanted_settings.unknown(plane, key[0]) for plane in planes)
        return is_unknown or component_settings.holds_the_keys(server, key[1:])

    return converge(running, OwnedValues.in_kubeadm_config(cluster), agreed, same, stays)


def _wanted(host: Host, cluster: Cluster, components: list[Reconfiguration]) -> dict[Key, Any]:
    wanted: dict[Key, Any] = {("name", name): True for name in host.wanted.certificate_names}
    for component in components:
        if not _waits_for_kubeadm(component.name, host, cluster):
            extra = filter(_belongs_there, component.wanted)
            wanted |= {(component.name, *key): component.wanted[key] for key in extra}

    for variable, period in host.wanted.of(Variables).validity.items():
        setting, usual = _VALIDITY[variable]
        is_of_use = setting in cluster.config or duration(period) != duration(usual)
        if is_of_use and not _is_v1beta3(cluster.config):
            wanted["value", setting] = period
    return wanted


def _is_v1beta3(config: Mapping[str, Any]) -> bool:
    return str(config.get("apiVersion")).endswith("v1beta3")


def _belongs_there(key: Key) -> bool:
    return key[0] != "file" and not (key[0] == "volume" and key[1] in _KUBEADMS_VOLUMES)


def _values(config: Mapping[str, Any]) -> dict[Key, Any]:
    sans = (config.get("apiServer") or {}).get("certSANs") or ()
    flat: dict[Key, Any] = {("name", x509.canonical(name)): True for name in sans}
    flat |= {("value", setting): config.get(setting) for setting, _usual in _VALIDITY.values()}
    for name in SECTIONS:
        values = component_settings.of_section(name, component_settings.section_of(config, name))
        flat |= {(name, *key): value for key, value in values.items()}
    return flat


def edited(config: Mapping[str, Any], changes: Values) -> dict[str, Any]:
    result = copy.deepcopy(dict(config))
    as_mapping = _is_v1beta3(config)
    for name, section in SECTIONS.items():
        of_component = {key[1:]: value for key, value in changes.items() if key[0] == name}
        if of_component:
            had = component_settings.section_of(result, name)
            _set(result, section, component_settings.in_section(name, had, of_component, as_mapping))

    sans = {key[1]: is_listed for key, is_listed in changes.items() if key[0] == "name"}
    if sans:
        server = result.get("apiServer") or {}
        kept = [name for name in server.get("certSANs") or () if x509.canonical(name) not in sans]
        server["certSANs"] = [*kept, *(name for name, is_listed in sans.items() if is_listed)]
        result["apiServer"] = {key: value for key, value in server.items() if value != []}

    for key, value in changes.items():
        if key[0] == "value":
            _set(result, key[1:], value)
    return result


def _set(config: dict[str, Any], path: Key, value: Any) -> None:
    *parents, last = path
    for parent in parents:
        config = config.setdefault(parent, {})
    if value is None:
        config.pop(last, None)
    else:
        config[last] = value


class EditComponentSettings(EditKubeadmConfig):
    changes: Values

    def edited(self, config: dict[str, Any]) -> dict[str, Any]:
        return edited(config, self.changes)


SUBJECT = Subject(propose, roles=(Role.CLUSTER,), goals=(Goal.UPGRADE, Goal.UPDATE_ENDPOINTS), variables=Variables)
