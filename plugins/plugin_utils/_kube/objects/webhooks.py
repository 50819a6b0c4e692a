"""The admission webhooks that fail closed, and are served from inside the cluster."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..client import Client, Json, segment
from .label_selectors import Selector
from .pods import Pod

_KINDS = ("mutatingwebhookconfigurations", "validatingwebhookconfigurations")


@dataclass(frozen=True)
class Webhook:
    name: str
    namespace: str  # Of its Service.
    service: str
    on_new_pods: bool = False
    namespaces: Selector = Selector()
    objects: Selector = Selector()
    conditional: bool = False  # Whether it has matchConditions, which only the API server can evaluate.

    @property
    def service_key(self) -> str:
        return f"{self.namespace}/{self.service}"

    @classmethod
    def parse(cls, webhook: Mapping[str, Any]) -> Webhook:
        service = webhook["clientConfig"]["service"]
        return cls(
            name=webhook["name"],
            namespace=service["namespace"],
            service=service["name"],
            on_new_pods=any(map(_covers_new_pods, webhook["rules"])),
            namespaces=Selector.from_spec(webhook.get("namespaceSelector") or {}),
            objects=Selector.from_spec(webhook.get("objectSelector") or {}),
            conditional=bool(webhook.get("matchConditions")),
        )


@dataclass(frozen=True)
class Backends:
    """What stands behind a webhook's Service."""

    serving: tuple[Pod, ...] = ()  # It is empty for a Service that selects no pods, however well that works.
    outage: str = ""  # Why nothing answers.
    starting: bool = False  # Whether nothing answers, but there are pods that may yet become Ready.


def read(client: Client) -> list[Webhook]:
    webhooks = []
    for kind in _KINDS:
        for configuration in client.list(f"/apis/admissionregistration.k8s.io/v1/{kind}"):
            for webhook in configuration.get("webhooks") or ():
                fails_closed = webhook.get("failurePolicy") != "Ignore"
                if fails_closed and webhook["clientConfig"].get("service") and webhook.get("rules"):
                    webhooks.append(Webhook.parse(webhook))
    return webhooks


def backends(client: Client, webhook: Webhook) -> Backends:
    service = client.find(f"/api/v1/namespaces/{segment(webhook.namespace)}/services/{segment(webhook.service)}")
    if service is None:
        return Backends(outage="does not exist")

    spec = service["spec"]
    if spec.get("type") == "ExternalName":
        return Backends()
    if spec.get("selector"):
        return _backends_by_selector(client, webhook, spec)
    return _backends_by_endpoint_slices(client, webhook)


def _backends_by_selector(client: Client, webhook: Webhook, service_spec: Json) -> Backends:
    path = f"/api/v1/namespaces/{segment(webhook.namespace)}/pods"
    selector = Selector.from_spec({"matchLabels": service_spec["selector"]})
    listed = map(Pod.parse, client.list(path, labelSelector=str(selector), limit=0))
    pods = [pod for pod in listed if pod.active]

    serving = tuple(pod for pod in pods if pod.ready or service_spec.get("publishNotReadyAddresses"))
    if serving:
        return Backends(serving)
    if pods:
        return Backends(outage=f"has no endpoints, as its pod {pods[0].name} is not Ready", starting=True)
    return Backends(outage="has no endpoints")


def _backends_by_endpoint_slices(client: Client, webhook: Webhook) -> Backends:
    path = f"/apis/discovery.k8s.io/v1/namespaces/{segment(webhook.namespace)}/endpointslices"
    slices = client.list(path, labelSelector=f"kubernetes.io/service-name={webhook.service}")
    if any(map(_has_ready_endpoint, slices)):
        return Backends()
    return Backends(outage="has no endpoints")


def _has_ready_endpoint(endpoint_slice: Json) -> bool:
    endpoints = endpoint_slice.get("endpoints") or ()
    return any((endpoint.get("conditions") or {}).get("ready", True) for endpoint in endpoints)


def _covers_new_pods(rule: Mapping[str, Any]) -> bool:
    accepted = {
        "operations": {"CREATE", "*"},
        "apiGroups": {"", "*"},
        "apiVersions": {"v1", "*"},
        "resources": {"pods", "pods/*", "*", "*/*"},
    }
    matches = all(values.intersection(rule.get(key) or ()) for key, values in accepted.items())
    return matches and rule.get("scope") != "Cluster"
