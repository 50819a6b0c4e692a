"""What must hold before a node is cordoned. Nothing here writes to the API."""

from collections.abc import Callable, Sequence

from ....module_utils._node.smoke import WAIVERS
from ..._common import SlotwiseError, bullets
from ..client import Client
from ..health import poll
from ..objects.pods import Pod, pods_on
from . import consent, local_volumes, webhook_outages
from .disruption_budgets import Workloads
from .drain_options import DrainOptions
from .surge import Surges
from .workloads import SECOND_LOOK, OrphanFinder, load_node


class DrainError(SlotwiseError):
    pass


def drainable(client: Client, node: str, options: DrainOptions, surges: Surges) -> Workloads:
    """Returns the node's pods and their budgets. Raises if the pods may not move, or never can."""
    workloads = Workloads()

    def obstacle() -> str | None:
        nonlocal workloads
        loaded = load_node(client, node)
        pods = OrphanFinder(client).resolved(loaded.pods_on(node))
        consent.require(node, filter(options.moves, pods), options, _left_alone(node))

        workloads = Workloads(pods, loaded.budgets.values())
        workloads.surges = surges.applies
        reasons = workloads.never(node, options)
        if not reasons:
            return None
        return bullets(_left_alone(node), [*reasons, *surges.declines()])

    refusal = poll(obstacle, SECOND_LOOK, interval=0.5)
    if refusal:
        raise DrainError(refusal)
    return workloads


def require_consent_to_remove(client: Client, node: str, options: DrainOptions) -> None:
    """Raises ConsentError unless all that is destroyed with the Node has consent.

    That includes its volumes, and the pods that drain_nodes or drain_pod_selector spare.
    """
    pods = OrphanFinder(client).resolved(pods_on(client, node))
    consent.require(node, (pod for pod in pods if not pod.stays), options, _left_alone(node))
    consent.require_of_all(local_volumes.losses(client, {node: options}), [options], _left_alone(node))


def require_webhooks(
    client: Client, node: str, workloads: Workloads, options: DrainOptions, progress: Callable[[str], None] | None
) -> None:
    """Raises DrainError if a webhook would reject the replacements of the node's pods.

    With `progress`, it waits for a webhook whose pods are starting: the drain before this one may have moved them.
    """
    if options.waives_webhooks:
        return

    evicted = [pod for pod in workloads.pods_on(node) if pod.active and options.moves(pod)]
    blocking: list[webhook_outages.Outage] = []

    def takes_all(pods: Sequence[Pod]) -> str | None:
        return node if workloads.takes_all(node, pods, options) else None

    def passing_outage() -> str | None:
        nonlocal blocking
        blocking = [outage for outage in webhook_outages.find(client, evicted, takes_all) if outage.blocks]
        if blocking and all(outage.may_pass for outage in blocking):
            return f"{node} is waiting to drain: {blocking[0].message}"
        return None

    timeout = options.eviction.timeout if progress else 0
    poll(passing_outage, timeout, interval=1, progress=progress)
    if blocking:
        reasons = bullets(_left_alone(node), [outage.message for outage in blocking])
        raise DrainError(f"{reasons}\nTo go on regardless: -e {WAIVERS}={webhook_outages.CHECK}")


def _left_alone(node: str) -> str:
    return f"{node} cannot be drained, and was left as it is:"
