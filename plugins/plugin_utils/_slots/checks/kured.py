"""The nodes that kured is rebooting. We only read its lock, so kured may still start on a node after we have looked."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from ..model import Candidate, Claim, slot_name

ANNOTATION = "weave.works/kured-node-lock"
_UNREADABLE = "an unknown node"


def locks(daemon_set: Mapping[str, Any], epoch: float) -> list[Claim]:
    """A lock that we cannot read counts as held."""
    stored = (daemon_set["metadata"].get("annotations") or {}).get(ANNOTATION)
    if not stored:
        return []
    try:
        lock = json.loads(stored)
        # With --concurrency above 1 it is a list, which stays behind, empty, when nothing is held.
        entries = (lock.get("locks") or []) if "maxOwners" in lock else [lock]
        nodes = [str(entry["nodeID"]) for entry in entries if not _expired(entry, epoch)]
    except (ValueError, TypeError, KeyError, AttributeError):
        nodes = [_UNREADABLE]
    return [Claim(slot_name(node), "kured", 0, Candidate(node, node, drains=True)) for node in nodes]


def _expired(entry: Mapping[str, Any], epoch: float) -> bool:
    nanoseconds = entry.get("TTL") or 0
    return bool(nanoseconds > 0 and datetime.fromisoformat(entry["created"]).timestamp() + nanoseconds / 1e9 < epoch)
