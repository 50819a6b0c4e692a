"""Removes the Leases and steering taints of runs that died.

A rollout reclaims only what stands in its way, and a run that died after its last change leaves no rollout to do that.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection

from .._cluster import records, steering
from .._cluster.client import Client
from .._plan.model import Node
from .._slots.lease_store import LeaseStore
from .._slots.model import Claim, now
from .._slots.store import Outage
from .._slots.tenure import Tenure
from .._wording import names, span

_LONGEST_WATCH = 300
_POLL = 0.25


def sweep(
    client: Client, namespace: str, nodes: Collection[str], seen: Collection[Node], say: Callable[[str], None]
) -> None:
    """Of those `nodes`. A Lease is watched until its holder writes to it, or for its whole duration."""
    tenure = Tenure(LeaseStore(client.patient(0), namespace), "a sweep", now, lambda event: say(event["text"]))
    live = LeaseStore(client, namespace).claims()
    if suspects := [claim for claim in live if _concerns(claim, nodes)]:
        holders, longest = sorted({claim.holder for claim in suspects}), max(claim.seconds for claim in suspects)
        say(f"Watching for up to {span(longest)} whether {names(holders)} is still at work.")
    deadline = now() + 2 * _LONGEST_WATCH
    while any(claim in live for claim in suspects) and now() < deadline:
        time.sleep(_POLL)
        try:
            live = tenure.look()
        except Outage:
            tenure.forget_observations()
    if any(taint.key == steering.TAINT for node in seen if node.name in nodes for taint in node.metadata.taints):
        left = steering.leftovers(client.list(records.NODES), [claim.holder for claim in live])
        steering.clear(client, (node for node in left if node in nodes))


def _concerns(claim: Claim, nodes: Collection[str]) -> bool:
    return (claim.turn is not None or claim.node in nodes) and not claim.newer and claim.seconds <= _LONGEST_WATCH
