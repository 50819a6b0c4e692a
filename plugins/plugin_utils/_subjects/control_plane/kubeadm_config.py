"""The ConfigMap kubeadm-config follows once a change has worked, so that later joins and upgrades keep it."""

import copy
from collections.abc import Mapping
from typing import Any

from ....module_utils._node.subjects.control_plane.kubeadm_config import PatchKubeadmConfig
from ..._common import names, x509
from ..._plan import Cluster, Draft, Goal, Host, Level, Phase, Role, Subject, proposes
from ..._plan.components import etcd_hosts
from ..._plan.components.kubeadm_config_edit import EditKubeadmConfig
from ..._plan.owned_values import Convergence, Key, OwnedValues, Values, converge
from . import component_config, component_settings, wanted_settings
from .component_settings import SECTIONS

ENDPOINTS: Key = ("value", "etcd", "external", "endpoints")
_KUBEADMS_VOLUMES = ("k8s-certs", "kubeconfig", "ca-certs", "flexvolume-dir", "etc-pki", "etc-ca-certificates")


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    planes = [member for member in cluster.members if member.node_name in cluster.wanted_versions]
    running = _values(cluster.config)
    settings = Convergence() if cluster.goal is Goal.UPDATE_ENDPOINTS else _converge(planes, cluster, running, draft)
    changes = dict(settings.changes)
    listed = cluster.external_etcd
    endpoints = etcd_hosts.endpoints(host, cluster, listed)
    if endpoints != listed:
        changes[ENDPOINTS] = endpoints
    if not changes:
        return
    if len(planes) < len(cluster.control_planes):
        draft.note("kubeadm-config stays as it is until a run includes every control plane")
        return

    for key, new in changes.items():
        if key == ENDPOINTS:
            subject = "etcd's endpoints"
            old = " ".join(listed)
            wanted = " ".join(new)
        elif key[0] == "name":
            subject = f"certSANs {key[1]}"
            old = "unset" if new else "listed"
            wanted = "listed" if new else "unset"
        else:
            subject, old, wanted = component_settings.describe(key[0], key[1:], running.get(key), new)
        draft.differs("cluster_config", Level.API, f"kubeadm-config {subject}", old, settings.show(key, wanted), new)
    edit = EditComponentSettings(settings.after if settings.changes else None, changes)
    draft.step(Phase.ADD_ONS, edit, PatchKubeadmConfig())


def _converge(planes: list[Host], cluster: Cluster, running: Values, draft: Draft) -> Convergence:
    by_plane = [_wanted(host, cluster) for host in planes]
    agreed = {}
    for key, value in by_plane[0].items():
        if all(key in wanted and wanted[key] == value for wanted in by_plane):
            agreed[key] = value
    named = {key[-1] for wanted in by_plane for key in wanted}
    if differing := sorted(named - {key[-1] for key in agreed}):
        draft.note(f"kubeadm-config does not get what the control planes differ in: {names(differing)}")
    server = {key[1:]: value for key, value in running.items() if key[0] == "kube-apiserver"}

    def same(key: Key, wanted: Any, has: Any) -> bool:
        return bool(wanted == has) if key[0] == "name" else component_settings.same(key[1:], wanted, has)

    def stays(key: Key) -> bool:
        return any(map(wanted_settings.unknown, planes)) or component_settings.holds_the_keys(server, key[1:])

    return converge(running, OwnedValues.in_kubeadm_config(cluster), agreed, same, stays)


def _wanted(host: Host, cluster: Cluster) -> dict[Key, Any]:
    wanted: dict[Key, Any] = {("name", name): True for name in host.wanted.certificate_names}
    for component in component_config.planned(host, cluster, Draft()):
        extra = (key for key in component.wanted if not (key[0] == "volume" and key[1] in _KUBEADMS_VOLUMES))
        wanted |= {(component.name, *key): component.wanted[key] for key in extra}
    return wanted


def _values(config: Mapping[str, Any]) -> dict[Key, Any]:
    sans = (config.get("apiServer") or {}).get("certSANs") or ()
    flat: dict[Key, Any] = {("name", x509.canonical(name)): True for name in sans}
    for name, section in SECTIONS.items():
        values = component_settings.of_section(name, config.get(section) or {})
        flat |= {(name, *key): value for key, value in values.items()}
    return flat


def edited(config: Mapping[str, Any], changes: Values) -> dict[str, Any]:
    result = copy.deepcopy(dict(config))
    as_mapping = str(config.get("apiVersion")).endswith("v1beta3")
    for name, section in SECTIONS.items():
        of_component = {key[1:]: value for key, value in changes.items() if key[0] == name}
        if of_component:
            result[section] = component_settings.in_section(name, result.get(section) or {}, of_component, as_mapping)

    sans = {key[1]: is_listed for key, is_listed in changes.items() if key[0] == "name"}
    if sans:
        server = result.get("apiServer") or {}
        kept = [name for name in server.get("certSANs") or () if x509.canonical(name) not in sans]
        server["certSANs"] = [*kept, *(name for name, is_listed in sans.items() if is_listed)]
        result["apiServer"] = {key: value for key, value in server.items() if value != []}

    for key, value in changes.items():
        if key[0] == "value":
            table = result
            for part in key[1:-1]:
                table = table[part]
            table[key[-1]] = value
    return result


class EditComponentSettings(EditKubeadmConfig):
    changes: Values

    def edited(self, config: dict[str, Any]) -> dict[str, Any]:
        return edited(config, self.changes)


SUBJECT = Subject(propose, roles=(Role.CLUSTER,), goals=(Goal.UPGRADE, Goal.UPDATE_ENDPOINTS))
