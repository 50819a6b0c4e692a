"""A kubelet's serving certificate. Kubernetes approves no request for one, and until then `kubectl logs` fails."""

from dataclasses import dataclass

from ....module_utils._node.subjects.kubelet.serving_certificate import FindServingCertificate
from ..._common import names, x509
from ..._kube.client import Client, Forbidden
from ..._plan import KUBELET, Check, Cluster, Draft, Goal, Host, Level, Phase, Refusal, Subject, Trait, proposes
from ..._plan.components import serving_certificates
from . import serving_requests
from .serving_requests import OWN_NAMES, ApproveServingRequest, ServingRequest

_BACKDATED_SECONDS = 300  # By the signer.
_OUTCOME = "a serving certificate for the kubelet"


@dataclass(frozen=True)
class ServingRequests:
    by_node: dict[str, list[ServingRequest]] | None = None  # None if they may not be read.


def read_cluster(client: Client) -> ServingRequests:
    by_node: dict[str, list[ServingRequest]] = {}
    try:
        for request in serving_requests.read(client):
            by_node.setdefault(request.node, []).append(request)
    except Forbidden:
        return ServingRequests()
    return ServingRequests(by_node)


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    if not serving_certificates.is_wanted(host):
        return
    if host.name not in cluster.member_names:
        for_a_join(host, cluster, draft)
        return

    certificate = serving_certificates.valid_certificate(host, cluster)
    pending = _pending(_requests(host, cluster), certificate) if serving_certificates.is_asking(host) else None
    will_ask_again = certificate is None and Trait.RESTARTS_KUBELET in host.shared
    if pending and not will_ask_again:
        _approve_pending(host, cluster, pending, draft)
    elif certificate is None:
        _approve_after_restart(host, cluster, draft)
    elif cluster.of(ServingRequests).by_node is None:
        draft.note("its requests for a serving certificate are not compared: that needs rbac/serving-certificates.yml")


def for_a_join(host: Host, cluster: Cluster, draft: Draft) -> None:
    """Also for one that was interrupted, whose kubelet may have asked already."""
    if not serving_certificates.is_wanted(host) or serving_certificates.certificate_in_use(host, cluster):
        return
    _require_permission(cluster)
    settled = tuple(request.name for request in _requests(host, cluster) if not request.is_pending)
    draft.change("serving_certificate", Level.JOIN, "its kubelet's request for a serving certificate is approved")
    draft.step(Phase.JOIN, ApproveServingRequest(serving_requests.own_names(host, cluster), settled))


def _requests(host: Host, cluster: Cluster) -> list[ServingRequest]:
    return (cluster.of(ServingRequests).by_node or {}).get(host.node_name, [])


def _pending(requests: list[ServingRequest], certificate: x509.Certificate | None) -> ServingRequest | None:
    """A kubelet waits only for its newest request, and for none from before the certificate that it has."""
    if not (requests and requests[-1].is_pending):
        return None
    if certificate and requests[-1].created <= certificate.begins + _BACKDATED_SECONDS:
        return None
    return requests[-1]


def _approve_pending(host: Host, cluster: Cluster, request: ServingRequest, draft: Draft) -> None:
    own_names = serving_requests.own_names(host, cluster)
    if flaw := request.flaw(own_names):
        problem = f"Its request {request.name} for a serving certificate is not approved: {flaw}. {OWN_NAMES}"
        if serving_certificates.valid_certificate(host, cluster):
            draft.warn(Check.SERVING_NAMES, problem)
        else:
            draft.refuse(Check.SERVING_NAMES, problem)
        return
    reason = f"its kubelet's request {request.name} for a serving certificate is approved"
    draft.change("serving_certificate", Level.API, reason, outcome=_OUTCOME)
    earlier = tuple(other.name for other in _requests(host, cluster) if other is not request)
    draft.step(Phase.without_slot(host), ApproveServingRequest(own_names, earlier))


def _approve_after_restart(host: Host, cluster: Cluster, draft: Draft) -> None:
    _require_permission(cluster)
    own_names = serving_requests.own_names(host, cluster)
    # The kubelet asks for its Node's addresses.
    asked = map(x509.canonical, cluster.node_of(host).addresses)
    if foreign := [address for address in asked if address not in own_names]:
        draft.refuse(
            Check.SERVING_NAMES,
            f"Its kubelet would ask for a serving certificate for {names(foreign)}, which is the API's or is not known "
            f"to be this host's own. {OWN_NAMES} If the cluster has an approver of its own, waive this check.",
        )
    reason = "its kubelet asks for a serving certificate as it starts, and that request is approved"
    draft.change("serving_certificate", Level.RESTART, reason, outcome=_OUTCOME)
    draft.restart(KUBELET)
    earlier = tuple(request.name for request in _requests(host, cluster))
    draft.step(Phase.RESTARTED, ApproveServingRequest(own_names, earlier, rolls_back=True))
    draft.share(Trait.AWAITS_SERVING_CERTIFICATE)


def _require_permission(cluster: Cluster) -> None:
    if cluster.of(ServingRequests).by_node is None:
        raise Refusal(
            "Its kubelet needs a serving certificate, and this kubeconfig may not approve one. Apply "
            "rbac/serving-certificates.yml, and join its group."
        )


def _concerns(host: Host) -> bool:
    return serving_certificates.is_wanted(host) or serving_certificates.is_leaving(host)


SUBJECT = Subject(
    propose,
    goals=(Goal.UPGRADE, Goal.SCALE),
    probe=lambda _host: FindServingCertificate(),
    read_cluster=read_cluster,
    reads_cluster_for=_concerns,
)
