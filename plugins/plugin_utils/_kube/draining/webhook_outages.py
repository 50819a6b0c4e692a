"""Finds the webhooks that fail closed, and that are down or that a drain would take down."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..._common import names
from ..client import METADATA, Client
from ..objects import webhooks
from ..objects.pods import Pod
from ..objects.webhooks import Webhook

CHECK = "webhooks"  # The name by which an operator waives this check.
_REPLICATE = (
    "Give it a replica on another node and a PodDisruptionBudget, or name its Deployment in slotwise_drain_surge."
)


@dataclass(frozen=True)
class Outage:
    message: str
    blocks: bool  # Whether it is certain that evicted pods could not be created again.
    may_pass: bool = False  # Whether the webhook has pods that may yet become Ready.


def find(client: Client, evicted: Sequence[Pod], takes_all: Callable[[Sequence[Pod]], str | None]) -> Iterator[Outage]:
    """Yields the outages that bear on the evicted pods.

    `takes_all` names the node whose drain has all the given pods gone at once, if there is such a node.
    """
    replaced = [pod for pod in evicted if pod.owner]
    if not replaced:
        return

    by_service = defaultdict(list)
    for webhook in webhooks.read(client):
        by_service[webhook.service_key].append(webhook)
    namespaces = _namespace_labels(client) if by_service else {}

    for service, served in sorted(by_service.items()):
        backends = webhooks.backends(client, served[0])
        if backends.outage:
            for webhook in served:
                if pods := _intercepted(webhook, replaced, namespaces):
                    yield _is_down(webhook, backends, pods)
        elif node := takes_all(backends.serving):
            yield _goes_down(node, service, served, backends.serving, namespaces)


def is_any_starting(client: Client) -> bool:
    """Whether new pods may be rejected only because a webhook's own pods are not Ready yet."""
    on_new_pods = [webhook for webhook in webhooks.read(client) if webhook.on_new_pods]
    return any(webhooks.backends(client, webhook).starting for webhook in on_new_pods)


def _is_down(webhook: Webhook, backends: webhooks.Backends, pods: Sequence[Pod]) -> Outage:
    workloads = names(sorted({pod.lasting_owner[1] for pod in pods}))
    verdict = "might not" if webhook.conditional else "could not"
    message = (
        f"The webhook {webhook.name} fails closed, and its Service {webhook.service_key} {backends.outage}. Evicted "
        f"pods of {workloads} {verdict} be created again. Repair the webhook, or delete its configuration."
    )
    return Outage(message, blocks=not webhook.conditional, may_pass=backends.starting)


def _goes_down(
    node: str,
    service: str,
    served: Sequence[Webhook],
    serving: Sequence[Pod],
    namespaces: Mapping[str, Mapping[str, str]],
) -> Outage:
    cause = f"The drain of {node} takes out every Ready pod of the Service {service}, and the webhook"
    for webhook in served:
        if not webhook.conditional and len(_intercepted(webhook, serving, namespaces)) == len(serving):
            return Outage(f"{cause} {webhook.name} then rejects its own replacement. {_REPLICATE}", blocks=True)
    listed = names([webhook.name for webhook in served], 3)
    return Outage(f"{cause} {listed} then rejects all that it is asked about. {_REPLICATE}", blocks=False)


def _intercepted(webhook: Webhook, pods: Sequence[Pod], namespaces: Mapping[str, Mapping[str, str]]) -> list[Pod]:
    """Returns the pods whose replacements the webhook would be asked about."""
    if not webhook.on_new_pods:
        return []
    selected = (pod for pod in pods if webhook.objects.matches(pod.labels))
    return [pod for pod in selected if webhook.namespaces.matches(namespaces.get(pod.namespace, {}))]


def _namespace_labels(client: Client) -> dict[str, Mapping[str, str]]:
    listed = client.list("/api/v1/namespaces", accept=METADATA)
    return {namespace["metadata"]["name"]: namespace["metadata"].get("labels") or {} for namespace in listed}
