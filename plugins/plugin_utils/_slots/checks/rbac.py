"""What the strategy asks of the API, checked before the first host so that none is left half done for want of it."""

from typing import NamedTuple

from ..._common import SlotwiseError
from ..._kube.client import Client
from ..settings import SlotSettings

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class Permission(NamedTuple):
    verb: str
    resource: str
    group: str = ""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        what = " ".join(filter(None, (self.verb, self.resource, self.name)))
        return f"{what} in {self.namespace}" if self.namespace else what


def needed(settings: SlotSettings, drains: bool, surges: bool = False) -> list[Permission]:
    verbs = ("get", "list", "create", "update", "delete")
    permissions = [Permission(verb, "leases", "coordination.k8s.io", settings.namespace) for verb in verbs]
    permissions += _to_follow("nodes")
    if settings.kured:
        permissions.append(Permission("get", "daemonsets", "apps", *settings.kured.split("/")))
    if drains:
        permissions += _to_follow("pods")
        permissions += _to_follow("poddisruptionbudgets", "policy")
        permissions.append(Permission("list", "persistentvolumes"))
    if drains and settings.steering:
        permissions += [Permission("get", "nodes"), Permission("patch", "nodes")]
    if surges:
        permissions += [Permission("patch", "pods"), Permission("get", "deployments", "apps")]
        permissions += [Permission("list", kind) for kind in ("resourcequotas", "services")]
    return permissions


def _to_follow(resource: str, group: str = "") -> list[Permission]:
    return [Permission("list", resource, group), Permission("watch", resource, group)]


def _allows(client: Client, permission: Permission) -> bool:
    return bool(client.post(_REVIEWS, {"spec": {"resourceAttributes": permission._asdict()}})["status"]["allowed"])


def require(client: Client, permissions: list[Permission]) -> None:
    if missing := [permission for permission in permissions if not _allows(client, permission)]:
        raise SlotwiseError(
            f"the user of {client.access.kubeconfig} may not {', '.join(map(str, missing))}. "
            "Apply rbac/ (again, after an upgrade of the collection); see docs/rbac.md"
        )
