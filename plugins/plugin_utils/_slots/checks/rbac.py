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
        action = " ".join(word for word in (self.verb, self.resource, self.name) if word)
        return f"{action} in {self.namespace}" if self.namespace else action


def needed(settings: SlotSettings, drains: bool, surges: bool = False) -> list[Permission]:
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
    if drains and settings.steering:
        permissions += [Permission("get", "nodes"), Permission("patch", "nodes")]
    if surges:
        permissions += [Permission("patch", "pods"), Permission("get", "deployments", "apps")]
        permissions += [Permission("list", kind) for kind in ("resourcequotas", "services")]
    return permissions


def _list_and_watch(resource: str, group: str = "") -> list[Permission]:
    return [Permission("list", resource, group), Permission("watch", resource, group)]


def _allows(client: Client, permission: Permission) -> bool:
    review = client.post(_REVIEWS, {"spec": {"resourceAttributes": permission._asdict()}})
    return bool(review["status"]["allowed"])


def require(client: Client, permissions: list[Permission]) -> None:
    missing = [permission for permission in permissions if not _allows(client, permission)]
    if missing:
        raise SlotwiseError(
            f"the user of {client.access.kubeconfig} may not {', '.join(map(str, missing))}. "
            "Apply rbac/ (again, after an upgrade of the collection); see docs/rbac.md"
        )
