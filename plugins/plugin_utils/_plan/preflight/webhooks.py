"""The plan's findings about the admission webhooks that its drains depend on."""

from ..._kube.client import ApiError, Client
from ..._kube.draining import webhook_outages
from ..._kube.draining.forecast import Forecast
from .. import Check, Finding


def check(client: Client, forecast: Forecast) -> list[Finding]:
    evicted = [pod for node in forecast.nodes for pod in forecast.evicted(node)]
    try:
        outages = list(webhook_outages.find(client, evicted, forecast.takes_all))
    except ApiError as error:
        return [Finding(Check.WEBHOOKS, f"Not checked: the admission webhooks, as {error}", of_cluster=True)]
    return [Finding(Check.WEBHOOKS, outage.message, refuses=outage.blocks, of_cluster=True) for outage in outages]
