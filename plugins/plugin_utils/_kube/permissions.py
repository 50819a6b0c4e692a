"""Asks the API server what the user may do, so that no work is left half done for want of a permission."""

from collections.abc import Iterable
from typing import NamedTuple

from .._common import SlotwiseError
from .client import Client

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


# What a drain reads to tell which pods move and whether they come back. Some it first reads after an eviction.
DRAIN_CHECKS = (
    Permission("get", "daemonsets", "apps"),
    Permission("list", "mutatingwebhookconfigurations", "admissionregistration.k8s.io"),
    Permission("list", "validatingwebhookconfigurations", "admissionregistration.k8s.io"),
    Permission("get", "services"),
    Permission("list", "namespaces"),
    Permission("list", "endpointslices", "discovery.k8s.io"),
    Permission("get", "replicasets", "apps"),
    Permission("get", "statefulsets", "apps"),
    Permission("get", "replicationcontrollers"),
    Permission("list", "events"),
)


def require(client: Client, permissions: Iterable[Permission]) -> None:
    """Raises one error that names every permission that is missing."""
    missing = [permission for permission in permissions if not _allows(client, permission)]
    if missing:
        raise SlotwiseError(
            f"the user of {client.access.kubeconfig} may not {', '.join(map(str, missing))}. "
            "Apply rbac/ (again, after an upgrade of the collection); see docs/rbac.md"
        )


def _allows(client: Client, permission: Permission) -> bool:
    review = client.post(_REVIEWS, {"spec": {"resourceAttributes": permission._asdict()}})
    return bool(review["status"]["allowed"])
