"""A kubelet's requests for a serving certificate: reading them, judging them, and approving the sound ones.

The cluster's signer checks their form, and not whose names they ask for. With another's name, a node could pose as it.
"""

import base64
import ipaddress
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import urlsplit

from ....module_utils._node.subjects.kubelet.serving_certificate import ReadServingCertificate
from ..._common import LOOPBACK, SlotwiseError, names, x509
from ..._common.node_calls import ask
from ..._kube import health
from ..._kube.client import Client, Conflict, Json, NotFound, segment
from ..._plan import UNCHANGED, Api, ApiTask, Cluster, Host, Recovery, Result

SIGNER = "kubernetes.io/kubelet-serving"
OWN_NAMES = (
    "A host's own are its Node's name, its addresses, and its ip, ip6, access_ip and ansible_host in the inventory."
)
_REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
_NODES = "system:nodes"
_NEEDED_USAGES = {"server auth", "digital signature"}
_NODE_PREFIX = "system:node:"


@dataclass(frozen=True)
class ServingRequest:
    name: str
    node: str  # That has asked, by its credentials.
    created: float
    is_pending: bool
    is_issued: bool
    groups: tuple[str, ...]
    usages: tuple[str, ...]
    pem: str  # Only of a pending one.

    @classmethod
    def parse(cls, item: Json) -> "ServingRequest":
        spec = item["spec"]
        status = item.get("status") or {}
        user = spec.get("username", "")
        is_pending = not status.get("conditions")
        return cls(
            name=item["metadata"]["name"],
            node=user.removeprefix(_NODE_PREFIX) if user.startswith(_NODE_PREFIX) else "",
            created=datetime.fromisoformat(item["metadata"]["creationTimestamp"]).timestamp(),
            is_pending=is_pending,
            is_issued=bool(status.get("certificate")),
            groups=tuple(spec.get("groups", ())),
            usages=tuple(spec.get("usages", ())),
            pem=base64.b64decode(spec["request"]).decode(errors="replace") if is_pending else "",
        )

    def flaw(self, own_names: Collection[str]) -> str | None:
        """Returns why it must not be approved for a host with those names and addresses."""
        request = x509.load_request(self.pem)
        if request is None:
            return "it is not signed by its own key"
        if (
            request.subject != sorted([("CN", f"{_NODE_PREFIX}{self.node}"), ("O", _NODES)])
            or _NODES not in self.groups
        ):
            return f"its subject is not the node {self.node} alone"
        if not _NEEDED_USAGES <= set(self.usages) <= {*_NEEDED_USAGES, "key encipherment"}:
            return f"it is not for serving alone, but for {names(list(self.usages))}"
        if request.has_other_names or not request.names:
            return "it asks for other than DNS names and addresses"
        if foreign := [name for name in request.names if name not in own_names]:
            return f"{names(foreign)} is not known to be this host's own"
        return None


def read(client: Client) -> list[ServingRequest]:
    """Returns the requests of nodes, the oldest first."""
    requests = map(ServingRequest.parse, client.list(_REQUESTS, fieldSelector=f"spec.signerName={SIGNER}", lean=True))
    return sorted((request for request in requests if request.node), key=lambda request: request.created)


def own_names(host: Host, cluster: Cluster) -> frozenset[str]:
    """Returns what a certificate of this host's may name. A Node's addresses prove nothing: its kubelet writes them."""
    wanted = host.wanted
    stated = {host.name, wanted.ip, wanted.ip6, wanted.access_ip, wanted.ssh_address}
    in_inventory = {x509.canonical(name) for name in stated if name}
    # Root on the host can give it any hostname, such as a Service's, so that does not count.
    on_host = {x509.canonical(name) for name in host.seen.system.addresses}
    others = (node for node in cluster.nodes.values() if node.name != host.node_name)
    of_others = {x509.canonical(name) for node in others for name in (node.name, *node.addresses)}
    own = {host.node_name, *in_inventory, *(on_host - of_others)}

    allowed = {name for name in own if not _is_the_apis(name, cluster)}
    if host.is_control_plane:
        # Its API server's certificate has these too, and the host has that certificate's key.
        advertised = urlsplit(f"//{cluster.api_addresses.get(host.node_name, '')}").hostname
        allowed |= {host.node_name, *in_inventory, *filter(None, [advertised])}
    return frozenset(allowed.difference(LOOPBACK))


def _is_the_apis(name: str, cluster: Cluster) -> bool:
    endpoints = [cluster.endpoint.rpartition("//")[2], str(cluster.config.get("controlPlaneEndpoint", ""))]
    listed = {urlsplit(f"//{endpoint}").hostname for endpoint in (*endpoints, *cluster.api_addresses.values())}
    listed |= {x509.canonical(str(san)) for san in (cluster.config.get("apiServer") or {}).get("certSANs") or ()}
    if name in listed or name in ("localhost", "kubernetes") or name.startswith("kubernetes.default"):
        return True
    # Under IPVS every node has the Services' addresses.
    for subnet in str((cluster.config.get("networking") or {}).get("serviceSubnet", "")).split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(name) in ipaddress.ip_network(subnet.strip(), strict=False):
                return True
    return False


def _has_received(api: Api, request: ServingRequest) -> bool:
    issued = api.client.get(f"{_REQUESTS}/{segment(request.name)}")["status"]["certificate"]
    on_host = ask(api.on_node, ReadServingCertificate())["pem"]
    return x509.load(on_host)[:1] == x509.load(base64.b64decode(issued).decode())[:1]


class ApproveServingRequest(ApiTask):
    """Approves the node's new requests, and waits until its kubelet has the certificate. Others may approve too."""

    own_names: frozenset[str]
    earlier: tuple[str, ...]  # The names of the requests that its kubelet is not waiting for.
    rolls_back: bool = False

    def run(self, api: Api) -> Result:
        approved: list[str] = []

        def obstacle() -> str | None:
            # A kubelet that has restarted has forgotten its request, and made another, perhaps in the same second.
            requests = [request for request in read(api.client) if request.node == api.node]
            awaited = [request for request in requests if request.name not in self.earlier]
            if any(request.is_issued and _has_received(api, request) for request in awaited):
                return None
            for request in awaited:
                if request.is_pending and not request.flaw(self.own_names):
                    approved.extend(self._approve(api.client, request.name))
            return self._state_of(awaited[-1]) if awaited else "its kubelet has asked for none"

        advice = "See `kubectl get csr`. To sign one, a controller manager needs the key of the cluster's CA."
        try:
            health.wait(obstacle, api.timeout, f"{api.node} has no serving certificate", advice)
        except SlotwiseError as error:
            return Result(changed=False, error=str(error), recovery=Recovery.ROLL_BACK if self.rolls_back else None)
        return Result(message=f"approved {names(approved)}") if approved else UNCHANGED

    def _state_of(self, request: ServingRequest) -> str:
        if request.is_issued:
            return f"its kubelet has not fetched {request.name}"
        if not request.is_pending:
            return f"the request {request.name} is denied, or the controller manager has yet to sign it"
        if flaw := request.flaw(self.own_names):
            # The cluster may have an approver of its own, which knows more names.
            return f"the request {request.name} is not approved, as {flaw}. {OWN_NAMES}"
        return f"the request {request.name} is not issued yet"

    def _approve(self, client: Client, name: str) -> list[str]:
        """Judges the very object that it approves: the update fails if another has taken its name since."""
        path = f"{_REQUESTS}/{segment(name)}"
        with suppress(NotFound, Conflict):
            item = client.get(path)
            request = ServingRequest.parse(item)
            if not request.is_pending or item["spec"]["signerName"] != SIGNER or request.flaw(self.own_names):
                return []
            condition = {"type": "Approved", "status": "True", "reason": "SlotwiseApproved"}
            client.put(f"{path}/approval", {**item, "status": {"conditions": [condition]}})
            return [name]
        return []
