"""The nodes that kured is rebooting. We only read its lock, so kured may still start on a node after we have looked."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from ..model import Candidate, Claim, slot_name

ANNOTATION = "weave.works/kured-node-lock"
_UNREADABLE = "an unknown node"


def locks(daemon_set: Mapping[str, Any], epoch: float) -> list[Claim]:
    """Return a claim for each node that kured has locked. A lock that we cannot read counts as held."""
    annotations = daemon_set["metadata"].get("annotations") or {}
    stored = annotations.get(ANNOTATION)
    if not stored:
        return []
    try:
        lock = json.loads(stored)
        # With --concurrency above 1 it is a list, which stays behind, empty, when nothing is held.
        entries = (lock.get("locks") or []) if "maxOwners" in lock else [lock]
        nodes = [str(entry["nodeID"]) for entry in entries if not _expired(entry, epoch)]
    except (ValueError, TypeError, KeyError, AttributeError):
        nodes = [_UNREADABLE]
    return [
        Claim(slot_name(node), holder="kured", seconds=0, subject=Candidate(node, node, drains=True)) for node in nodes
    ]


def _expired(entry: Mapping[str, Any], epoch: float) -> bool:
    ttl_nanoseconds = entry.get("TTL") or 0
    if ttl_nanoseconds > 0:
        created = datetime.fromisoformat(entry["created"]).timestamp()
        return bool(created + ttl_nanoseconds / 1e9 < epoch)
    return False
