"""Removes the Leases, steering taints and surges of runs that died.

A rollout reclaims only what stands in its way, and a run that died after its last change leaves no rollout to do that.
It takes a Lease's whole duration to tell that its holder is dead. So the Leases are noted when the plan is made, and
judged when the work is done.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

from .._common import names, span
from .._kube.client import Client, Forbidden
from .._kube.draining import surge, waiting_taint
from .._kube.health import poll
from .._kube.objects.nodes import Node
from .._slots.held_claims import HeldClaims
from .._slots.model import Claim, now
from .._slots.stores.lease_store import LeaseStore
from .._slots.stores.store import StoreUnavailable

_LONGEST_WATCH = 300
_POLL = 0.25


@dataclass(frozen=True)
class Leftovers:
    """What runs that died may have left behind, as it was when the plan was made."""

    nodes: list[str]  # The Nodes of this run. What concerns other Nodes is left alone.
    leases: dict[str, str]  # Each Lease's resourceVersion, by its name.
    since: float
    any_taint: bool


def note(client: Client, namespace: str, nodes: Collection[str], seen: Collection[Node]) -> Leftovers:
    leases = {claim.name: claim.revision for claim in LeaseStore(client, namespace).claims() if _concerns(claim, nodes)}
    taints = (taint.key for node in seen if node.name in nodes for taint in node.metadata.taints)
    return Leftovers(sorted(nodes), leases, now(), waiting_taint.TAINT in taints)


def remove(client: Client, namespace: str, noted: Leftovers, say: Callable[[str], None]) -> None:
    """Removes what dead runs left. A Lease is watched until its holder writes to it, or until its duration is over."""
    claims = HeldClaims(LeaseStore(client.patient(0), namespace), "a cleanup", now, lambda event: say(event["text"]))
    claims.observed(noted.leases, noted.since)
    live = LeaseStore(client, namespace).claims()
    nodes = set(noted.nodes)
    suspects = [claim for claim in live if noted.leases.get(claim.name) == claim.revision]
    longest = max((noted.since + claim.seconds - now() for claim in suspects), default=0)
    if longest > 0:
        holders = sorted({claim.holder for claim in suspects})
        say(f"Watching for up to {span(math.ceil(longest))} whether {names(holders)} is still at work.")

    def obstacle() -> str | None:
        nonlocal live
        try:
            live = claims.look()
        except StoreUnavailable:
            claims.forget_observations()
        return "a Lease is neither renewed nor expired" if any(claim in live for claim in suspects) else None

    if suspects:
        poll(obstacle, 2 * _LONGEST_WATCH, interval=_POLL)

    if noted.any_taint:
        waiting_taint.clear_stale(client, [claim.holder for claim in live], lambda node: node in nodes)
    left = surge.abandoned(surge.surged(client), {claim.holder for claim in live}, {claim.node for claim in live})
    if pods := [pod for pod in left if pod.node in nodes]:
        try:
            surge.give_back(client, pods)
        except Forbidden:
            say(f"A run that died left {names([pod.key for pod in pods])} surged. To undo that, grant rbac/surge.yml.")


def _concerns(claim: Claim, nodes: Collection[str]) -> bool:
    is_relevant = claim.turn is not None or claim.node in nodes
    return is_relevant and not claim.newer and claim.seconds <= _LONGEST_WATCH
