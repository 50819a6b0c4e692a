"""Asks the API server what the user may do, so that no work is left half done for want of a permission."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from .._common import SlotwiseError
from .client import Client

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_THREADS = 4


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


def require(client: Client, permissions: Sequence[Permission]) -> None:
    """Raises one error that names every permission that is missing."""
    if missing := lacking(client, permissions):
        raise SlotwiseError(
            f"the user of {client.access.kubeconfig} may not {', '.join(map(str, missing))}. "
            "Apply rbac/ (again, after an upgrade of the collection); see docs/rbac.md"
        )


def lacking(client: Client, permissions: Sequence[Permission]) -> list[Permission]:
    allows = partial(_allows, client)
    # The first goes alone, so that a login that fails or must be renewed is tried only once.
    answers = [allows(permission) for permission in permissions[:1]]
    with ThreadPoolExecutor(_THREADS) as pool:
        answers += pool.map(allows, permissions[1:])
    return [permission for permission, allowed in zip(permissions, answers, strict=True) if not allowed]


def _allows(client: Client, permission: Permission) -> bool:
    resource, _slash, subresource = permission.resource.partition("/")
    attributes = permission._asdict() | {"resource": resource, "subresource": subresource}
    review = client.post(_REVIEWS, {"spec": {"resourceAttributes": attributes}})
    return bool(review["status"]["allowed"])
