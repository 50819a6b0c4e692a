"""The admission webhooks that fail closed, and are served from inside the cluster."""

from dataclasses import dataclass

from ..client import Client, segment
from .label_selectors import Selector

_KINDS = ("mutatingwebhookconfigurations", "validatingwebhookconfigurations")


@dataclass(frozen=True)
class WebhookService:
    namespace: str
    name: str
    selector: Selector
    webhooks: tuple[str, ...]


def read(client: Client) -> list[WebhookService]:
    """A Service with no selector has no pods of its own, and is left out."""
    served: dict[tuple[str, str], list[str]] = {}
    for item in (item for kind in _KINDS for item in client.list(f"/apis/admissionregistration.k8s.io/v1/{kind}")):
        for webhook in item.get("webhooks") or ():
            service = webhook["clientConfig"].get("service")
            if service and webhook.get("rules") and webhook.get("failurePolicy") != "Ignore":
                served.setdefault((service["namespace"], service["name"]), []).append(webhook["name"])
    found = []
    for (namespace, name), webhooks in sorted(served.items()):
        service = client.find(f"/api/v1/namespaces/{segment(namespace)}/services/{segment(name)}")
        if labels := service and service["spec"].get("selector"):
            found.append(WebhookService(namespace, name, Selector.from_spec({"matchLabels": labels}), tuple(webhooks)))
    return found
