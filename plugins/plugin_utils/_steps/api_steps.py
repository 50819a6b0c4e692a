"""The steps that run on the controller, against the API, by the names that the roles use."""

from __future__ import annotations

import hashlib
import secrets
import string
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from ...module_utils._node.orders import SaveNode
from .._cluster import health, records
from .._cluster.client import Conflict, Json, NotFound
from .._errors import SlotwiseError
from .._plan import labels, manifests
from .._plan.labels import Metadata
from .._plan.release import Version
from . import survey
from .verifying import Job, Result, await_pods, confirm_rollback, finish, mark, verify

_SECRETS = "/api/v1/namespaces/kube-system/secrets"
_JOIN_LABEL = records.PREFIX + "join"
_TOKEN_LIFE = timedelta(minutes=15)
_ALPHABET = string.digits + string.ascii_lowercase


def _tag(node: str) -> str:
    """On every token made for this Node, so that a run also deletes those that a killed one left."""
    return hashlib.sha256(node.encode()).hexdigest()[:32]


def create_token(job: Job, _order: None) -> Result:
    name, secret = ("".join(secrets.choice(_ALPHABET) for _letter in range(length)) for length in (6, 16))
    # By the API server's clock, which judges it, and not the controller's.
    job.client.get("/version")
    expires = job.client.server_time() + _TOKEN_LIFE
    tags = {"app.kubernetes.io/managed-by": "slotwise.kube", _JOIN_LABEL: _tag(job.plan.node)}
    body = {
        "metadata": {"name": f"bootstrap-token-{name}", "labels": tags},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "token-id": name,
            "token-secret": secret,
            "description": f"slotwise.kube: the join of {job.plan.node}",
            "expiration": records.timestamp(expires),
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        },
    }
    # A conflict is with our own request, whose reply was lost.
    with suppress(Conflict):
        job.client.post(_SECRETS, body)
    return {"token": f"{name}.{secret}"}


def delete_token(job: Job, _order: None) -> Result:
    job.client.delete(_SECRETS, labelSelector=f"{_JOIN_LABEL}={_tag(job.plan.node)}")
    if job.plan.control_plane and (uploaded := job.client.find(f"{_SECRETS}/kubeadm-certs")):
        # kubeadm makes a token of its own, whose only use is to take that Secret along when it expires.
        for name in ["kubeadm-certs", *(owner["name"] for owner in uploaded["metadata"].get("ownerReferences") or ())]:
            with suppress(NotFound):
                job.client.delete(f"{_SECRETS}/{name}")
    return {}


def label(job: Job, wanted: Metadata) -> Result:
    records.update_node(job.client, job.plan.node, lambda node: _relabel(node, wanted, claim=False))
    return {}


def adopt(job: Job, wanted: Metadata) -> Result:
    """A new Node registers with its taints. They are ours all the same."""

    def obstacle() -> str | None:
        return None if job.client.find(records.node_path(job.plan.node)) else "the cluster has no Node of that name"

    health.wait(
        obstacle, job.wanted.timeout, f"{job.plan.node} has not registered", "See `journalctl -u kubelet` on it."
    )
    records.update_node(job.client, job.plan.node, lambda node: _relabel(node, wanted, claim=True))
    if job.plan.control_plane:
        mark(job, {"goal": "scale"})
    return {}


def _relabel(node: Json, wanted: Metadata, claim: bool) -> None:
    parsed = survey.parse_node(node)
    after, ours = labels.converge(parsed.metadata, parsed.ours, wanted)
    ours = wanted if claim else ours
    node["metadata"]["labels"] = dict(after.labels)
    # Another owner's taint may have a timeAdded.
    had = {(taint["key"], taint["effect"], taint.get("value")): taint for taint in node["spec"].get("taints") or ()}
    node["spec"]["taints"] = [
        had.get((new["key"], new["effect"], new.get("value")), new) for new in after.taint_objects()
    ]
    record = {"labels": dict(ours.labels), "taints": ours.taint_objects()}
    records.write(node, survey.MANAGED, record if ours.labels or ours.taints else None)


def record_join(job: Job, _order: None) -> Result:
    records.update_node(
        job.client, job.plan.node, lambda node: records.write(node, survey.JOINED, {"at": records.timestamp()})
    )
    return {}


def copy_node(job: Job, _order: None) -> Result:
    """The Node as it is to be registered again: its pod CIDR, and the labels and annotations of all owners."""
    node = records.get_node(job.client, job.plan.node)
    kept = {key: node["metadata"][key] for key in ("name", "labels", "annotations") if key in node["metadata"]}
    return {"node": {"metadata": kept, "spec": node["spec"], "replaces": node["metadata"]["uid"]}, "changed": False}


def reregister(job: Job, order: SaveNode) -> Result:
    """The copy is created at once, while the Node's pod CIDR is still free. The restarted kubelet takes it over."""
    node: dict[str, Any] = dict(order.node or {})
    with suppress(NotFound, Conflict):
        job.client.delete(records.node_path(job.plan.node), {"preconditions": {"uid": node.pop("replaces")}})

    def obstacle() -> str | None:
        with suppress(Conflict):
            job.client.post(records.NODES, node)
        found = job.client.find(records.node_path(job.plan.node))
        return None if found and not found["metadata"].get("deletionTimestamp") else "a finalizer holds the old Node"

    health.wait(obstacle, job.wanted.timeout, f"{job.plan.node} is not registered again", "Run again once it is gone.")
    return {}


def delete_node(job: Job, _order: None) -> Result:
    with suppress(NotFound):
        job.client.delete(records.node_path(job.plan.node))
    return {}


def move_kube_proxy(job: Job, image: str) -> Result:
    """Its DaemonSet then replaces the pods at its own pace, which takes no node out of service."""
    client, path = job.client, f"{survey.DAEMON_SETS}/kube-proxy"
    nodes = [survey.parse_node(node) for node in client.list(records.NODES)]
    target = Version.of_image(image)
    if older := [
        name
        for name, runs in survey.api_servers(client, [node.name for node in nodes]).items()
        if target and runs < target
    ]:
        raise SlotwiseError(
            f"kube-proxy stays as it is while the API server on {', '.join(older)} is older. Upgrade that first."
        )
    template = client.get(path)["spec"]["template"]
    manifests.own_container("kube-proxy", template)["image"] = image
    client.patch(path, {"spec": {"template": {"spec": {"containers": template["spec"]["containers"]}}}})
    if down := [node.name for node in nodes if not node.ready]:
        return {"warnings": [f"kube-proxy's update is not waited for, and may stall: {', '.join(down)} is not Ready."]}

    def obstacle() -> str | None:
        found = client.get(path)
        status, wanted = found["status"], found["status"].get("desiredNumberScheduled", 0)
        current = status.get("observedGeneration") == found["metadata"]["generation"]
        done = min(status.get("updatedNumberScheduled", 0), status.get("numberAvailable", 0)) if current else 0
        by_hand = found["spec"].get("updateStrategy", {}).get("type") == "OnDelete"
        return None if by_hand or (current and done >= wanted) else f"{done} of {wanted} pods are replaced and ready"

    advice = "See `kubectl -n kube-system describe daemonset kube-proxy`."
    health.wait(obstacle, job.wanted.timeout + 30 * len(nodes), "kube-proxy is not updated", advice)
    return {}


def preview(job: Job, _order: None) -> Result:
    before, after = (
        "".join(f"{line}\n" for line in lines if line)
        for lines in zip(*((c.before, c.after) for c in job.plan.changes), strict=True)
    )
    headers = {
        "before_header": f"{job.plan.host}, running",
        "after_header": f"{job.plan.host}, wanted ({job.plan.level})",
    }
    return {"diff": {"before": before, "after": after, **headers}}


def refuse(job: Job, failure: str) -> Result:
    raise SlotwiseError(f"{job.plan.host} is not a Node, and does not answer: {failure}")


STEPS: dict[str, Callable[[Job, Any], Result]] = {
    "relabel": label,
    "mark_before_drain": mark,
    **{
        step.__name__: step
        for step in (
            *(create_token, delete_token, label, adopt, record_join, copy_node, reregister, delete_node),
            *(mark, verify, await_pods, confirm_rollback, finish, move_kube_proxy, preview, refuse),
        )
    },
}
