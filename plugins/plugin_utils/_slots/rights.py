"""What the strategy asks of the API, checked before the first host so that none is left half done for want of it."""

from __future__ import annotations

from typing import NamedTuple

from .._cluster.client import Client
from .._errors import SlotwiseError
from .settings import Settings

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class Right(NamedTuple):
    verb: str
    resource: str
    group: str = ""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        what = " ".join(filter(None, (self.verb, self.resource, self.name)))
        return f"{what} in {self.namespace}" if self.namespace else what


def needed(settings: Settings, drains: bool) -> list[Right]:
    verbs = ("get", "list", "create", "update", "delete")
    rights = [Right(verb, "leases", "coordination.k8s.io", settings.namespace) for verb in verbs]
    rights.append(Right("list", "nodes"))
    if settings.kured:
        rights.append(Right("get", "daemonsets", "apps", *settings.kured.split("/")))
    if drains:
        rights += [Right("list", "pods"), Right("list", "poddisruptionbudgets", "policy")]
    if drains and settings.steering:
        rights += [Right("get", "nodes"), Right("patch", "nodes")]
    return rights


def require(client: Client, rights: list[Right]) -> None:
    missing = [right for right in rights if not _allowed(client, right)]
    if missing:
        raise SlotwiseError(
            f"the user of {client.access.kubeconfig} may not {', '.join(map(str, missing))}. "
            "Grant the role in docs/rbac.md"
        )


def _allowed(client: Client, right: Right) -> bool:
    review = client.post(_REVIEWS, {"spec": {"resourceAttributes": right._asdict()}})
    return bool(review["status"]["allowed"])
