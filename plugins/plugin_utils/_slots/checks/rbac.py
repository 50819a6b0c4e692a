"""What the strategy asks of the API, checked before the first host so that none is left half done for want of it."""

from ..._kube.permissions import DRAIN_CHECKS, Permission
from ..settings import SlotSettings


def needed(settings: SlotSettings, drains: bool, surges: bool = False, gates: bool = False) -> list[Permission]:
    verbs = ("get", "list", "create", "update", "delete")
    permissions = [Permission(verb, "leases", "coordination.k8s.io", settings.namespace) for verb in verbs]
    permissions += _list_and_watch("nodes")
    if settings.kured:
        namespace, name = settings.kured.split("/")
        permissions.append(Permission("get", "daemonsets", "apps", namespace, name))
    if drains:
        permissions += _list_and_watch("pods")
        permissions += _list_and_watch("poddisruptionbudgets", "policy")
        permissions.append(Permission("list", "persistentvolumes"))
        permissions += DRAIN_CHECKS
    if settings.canary_soak and not drains:
        permissions.append(Permission("list", "pods"))
    if settings.canary_soak or gates or (drains and settings.steering):
        permissions += [Permission("get", "nodes"), Permission("patch", "nodes")]
    if surges:
        permissions += [Permission("patch", "pods"), Permission("get", "deployments", "apps")]
        permissions += [Permission("list", kind) for kind in ("resourcequotas", "services")]
    return permissions


def _list_and_watch(resource: str, group: str = "") -> list[Permission]:
    return [Permission("list", resource, group), Permission("watch", resource, group)]
