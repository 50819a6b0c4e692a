"""A join's tasks against the API."""

import hashlib
import re
import secrets
import string
from contextlib import suppress
from datetime import timedelta

from ..._common import SlotwiseError
from ..._kube import health, records
from ..._kube.client import ApiError, Conflict, NotFound
from ..._kube.objects.labels import Metadata
from ..._kube.objects.nodes import JOINED, set_labels
from ..._plan import UNCHANGED, Api, ApiTask, Result

_SECRETS = "/api/v1/namespaces/kube-system/secrets"
_JOIN_LABEL = records.PREFIX + "join"
_TOKEN_LIFE = timedelta(minutes=15)
_REACH_SECONDS = 30
_ALPHABET = string.digits + string.ascii_lowercase


class FailUnreachable(ApiTask):
    host: str
    failure: str

    def run(self, api: Api) -> Result:
        raise SlotwiseError(f"{self.host} has yet to join, and does not answer: {self.failure}")


class CreateToken(ApiTask):
    def run(self, api: Api) -> Result:
        name, secret = ("".join(secrets.choice(_ALPHABET) for _letter in range(length)) for length in (6, 16))
        # By the API server's clock, which judges it, and not the controller's.
        api.client.get("/version")
        expires = api.client.server_time() + _TOKEN_LIFE
        tags = {"app.kubernetes.io/managed-by": "slotwise.kube", _JOIN_LABEL: _tag(api.node)}
        body = {
            "metadata": {"name": f"bootstrap-token-{name}", "labels": tags},
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "token-id": name,
                "token-secret": secret,
                "description": f"slotwise.kube: the join of {api.node}",
                "expiration": records.timestamp(expires),
                "usage-bootstrap-authentication": "true",
                "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
            },
        }
        # A conflict is with our own request, whose reply was lost.
        with suppress(Conflict):
            api.client.post(_SECRETS, body)
        return Result(values={"token": f"{name}.{secret}"})


class DeleteToken(ApiTask):
    control_plane: bool

    def run(self, api: Api) -> None:
        api.client.delete(_SECRETS, labelSelector=f"{_JOIN_LABEL}={_tag(api.node)}")
        if self.control_plane and (uploaded := api.client.find(f"{_SECRETS}/kubeadm-certs")):
            # kubeadm makes a token of its own, whose only use is to take that Secret along when it expires.
            owners = [owner["name"] for owner in uploaded["metadata"].get("ownerReferences") or ()]
            for name in ["kubeadm-certs", *owners]:
                with suppress(NotFound):
                    api.client.delete(f"{_SECRETS}/{name}")


class AdoptNode(ApiTask):
    """Sets its labels. A new Node registers with its taints; they are ours all the same."""

    wanted: Metadata

    def run(self, api: Api) -> None:
        def obstacle() -> str | None:
            return None if api.client.find(records.node_path(api.node)) else "the cluster has no Node of that name"

        health.wait(obstacle, api.timeout, f"{api.node} has not registered", "See `journalctl -u kubelet` on it.")
        set_labels(api.client, api.node, self.wanted, claim=True)


class ReachKubelet(ApiTask):
    """A Ready Node shows only that the kubelet reaches the API. Logs, exec and metrics go the other way."""

    other: str | None  # A Node to compare with.
    awaits_upgrade: bool = False  # Which adds the Node to an API server's NO_PROXY.

    def run(self, api: Api) -> Result:
        def obstacle(node: str = api.node) -> str | None:
            try:
                api.client.patient(0).text(f"{records.node_path(node)}/proxy/healthz")
            except ApiError as error:
                return error.message.rstrip(".")
            return None

        cause = obstacle()
        subject = f"The API server cannot reach the kubelet on {api.node}"
        if cause and re.search(r"tls: internal error|x509: ", cause):
            advice = "Its serving certificate may await approval: see `kubectl get csr`."
            return Result(changed=False, warnings=[f"{subject} yet: {cause}. {advice}"])
        if cause and self.awaits_upgrade:
            return Result(changed=False, warnings=[f"{subject} yet: {cause}. Run upgrade, to extend its NO_PROXY."])
        if cause and self.other and obstacle(self.other):
            return Result(changed=False, warnings=[f"{subject}, nor that on {self.other}: {cause}."])
        if cause:
            advice = "`kubectl logs` would fail. Check its address, firewalls, and the API server's NO_PROXY."
            health.wait(obstacle, min(api.timeout, _REACH_SECONDS), subject, advice)
        return UNCHANGED


class MarkJoined(ApiTask):
    def run(self, api: Api) -> None:
        records.update_node(api.client, api.node, lambda node: records.write(node, JOINED, {"at": records.timestamp()}))


def _tag(node: str) -> str:
    """On every token made for this Node, so that a run also deletes those that a killed one left."""
    return hashlib.sha256(node.encode()).hexdigest()[:32]
