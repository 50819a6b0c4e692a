"""What a control plane's admin.conf may do. kubeadm gives it its rights by a binding, which an operator can remove."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass

from ... import paths
from ...protocol import NodeError, Probe
from ...system import kubeconfig
from .control_plane_checks import own_server

# Each right is written as for `kubectl auth can-i`, in the namespace kube-system.
TO_EDIT_CONFIG = ("patch configmaps/kubeadm-config",)
TO_UPGRADE = ("get configmaps/kubeadm-config", "get configmaps/kubelet-config", "get nodes", "list pods")
TO_UPGRADE_FIRST = (*TO_UPGRADE, *TO_EDIT_CONFIG, "list nodes", "create jobs.batch")
TO_SHARE_CERTIFICATES = ("create secrets", "create roles.rbac.authorization.k8s.io")
TO_SMOKE_CHECK = ("get namespaces/kube-system", "list secrets", "create pods")
_ALL = tuple(dict.fromkeys((*TO_UPGRADE_FIRST, *TO_SHARE_CERTIFICATES, *TO_SMOKE_CHECK)))
_EVERYTHING = "* *.*"
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews?dryRun=All"


@dataclass(frozen=True)
class AdminDenied:
    rights: list[str]
    unusable: str = ""  # Why it has none at all, if RBAC is not the reason.


class FindAdminDenied(Probe):
    """Finds nothing if admin.conf may do all that we need, or if this host's API server cannot say."""

    def observe(self) -> AdminDenied | None:
        try:
            return denied(paths.ADMIN_KUBECONFIG, own_server())
        except NodeError:
            return None


def denied(path: str, server: str) -> AdminDenied | None:
    """Returns the rights that the kubeconfig lacks. That takes one request where all is as kubeadm left it."""
    if not os.path.exists(path):
        return AdminDenied(list(_ALL), "does not exist")
    if _may(path, server, _EVERYTHING):
        return None
    status, _answer = kubeconfig.ask(path, "GET", "/readyz", through=server)
    if status == 401:
        return AdminDenied(list(_ALL), "is rejected by the API server")
    if status != 200:
        # An API server that is starting has yet to read the bindings, even the one that lets everyone ask this.
        return None
    rights = [right for right in _ALL if not _may(path, server, right)]
    return AdminDenied(rights) if rights else None


def _may(path: str, server: str, right: str) -> bool:
    verb, target = right.split()
    kind, _slash, name = target.partition("/")
    resource, _dot, group = kind.partition(".")
    attributes = {"verb": verb, "group": group, "resource": resource, "name": name}
    if right != _EVERYTHING and resource != "nodes":
        attributes["namespace"] = "kube-system"
    review = {"spec": {"resourceAttributes": attributes}}
    status, answer = kubeconfig.ask(path, "POST", _REVIEWS, review, through=server)
    if status in (401, 403):
        return False
    try:
        return json.loads(answer)["status"]["allowed"] is True
    except (ValueError, LookupError, TypeError):
        raise NodeError(f"{server} answers {status} when it is asked what {path} may do.") from None
