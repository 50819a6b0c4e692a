"""Removes the Leases, steering taints and surges of runs that died.

A rollout reclaims only what stands in its way, and a run that died after its last change leaves no rollout to do that.
"""

import time
from collections.abc import Callable, Collection

from .._common import names, span
from .._kube.client import Client, Forbidden
from .._kube.draining import surge, waiting_taint
from .._kube.objects.nodes import Node
from .._slots.held_claims import HeldClaims
from .._slots.model import Claim, now
from .._slots.stores.lease_store import LeaseStore
from .._slots.stores.store import StoreUnavailable

_LONGEST_WATCH = 300
_POLL = 0.25


def remove(
    client: Client, namespace: str, nodes: Collection[str], seen: Collection[Node], say: Callable[[str], None]
) -> None:
    """Of those `nodes`. A Lease is watched until its holder writes to it, or for its whole duration."""
    claims = HeldClaims(LeaseStore(client.patient(0), namespace), "a cleanup", now, lambda event: say(event["text"]))
    live = LeaseStore(client, namespace).claims()
    if suspects := [claim for claim in live if _concerns(claim, nodes)]:
        holders, longest = sorted({claim.holder for claim in suspects}), max(claim.seconds for claim in suspects)
        say(f"Watching for up to {span(longest)} whether {names(holders)} is still at work.")
    deadline = now() + 2 * _LONGEST_WATCH
    while any(claim in live for claim in suspects) and now() < deadline:
        time.sleep(_POLL)
        try:
            live = claims.look()
        except StoreUnavailable:
            claims.forget_observations()
    if any(taint.key == waiting_taint.TAINT for node in seen if node.name in nodes for taint in node.metadata.taints):
        waiting_taint.clear_stale(client, [claim.holder for claim in live], lambda node: node in nodes)
    left = surge.abandoned(surge.surged(client), {claim.holder for claim in live}, {claim.node for claim in live})
    if pods := [pod for pod in left if pod.node in nodes]:
        try:
            surge.give_back(client, pods)
        except Forbidden:
            say(f"A run that died left {names([pod.key for pod in pods])} surged. To undo that, grant rbac/surge.yml.")


def _concerns(claim: Claim, nodes: Collection[str]) -> bool:
    return (claim.turn is not None or claim.node in nodes) and not claim.newer and claim.seconds <= _LONGEST_WATCH
