"""Whether a drain would take out all pods of a webhook that fails closed. It may then block its own replacement."""

from collections.abc import Iterator

from ..._common import names
from ..._kube.client import ApiError, Client, Forbidden
from ..._kube.draining.forecast import Forecast
from ..._kube.objects import webhooks
from .. import Check, Finding


def check(client: Client, forecast: Forecast) -> Iterator[Finding]:
    try:
        services = webhooks.read(client)
    except ApiError as error:
        why = "they may not be listed. Apply rbac/lifecycle.yml again." if isinstance(error, Forbidden) else error
        yield Finding(Check.WEBHOOKS, f"Not checked: the admission webhooks, as {why}", of_cluster=True)
        return
    for service in services:
        pods = [pod for pod in forecast.ready.get(service.namespace, ()) if service.selector.matches(pod.labels)]
        if node := forecast.takes_all(pods):
            message = (
                f"The drain of {node} takes out every Ready pod of the Service {service.namespace}/{service.name}, and "
                f"the webhook {names(service.webhooks, 3)} then rejects all that it is asked about. Give it a replica "
                "on another node and a PodDisruptionBudget, or name its Deployment in slotwise_drain_surge."
            )
            yield Finding(Check.WEBHOOKS, message, of_cluster=True)
