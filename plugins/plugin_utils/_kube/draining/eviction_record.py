"""A Node's record of the controllers whose pods a drain evicts, until they have created those pods again.

Other drains read it, of this run or of any other. The label only lets them list such Nodes by selector.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from .. import records
from ..client import Client, Forbidden, Json, NotFound
from .replacements import Baseline

RECORD = "evicted"
LABEL = records.PREFIX + RECORD


@dataclass(frozen=True)
class EvictionRecord:
    node: str
    since: str  # By the API server's clock.
    controllers: Sequence[Baseline]
    failed: bool = False  # Whether the drain has given up waiting for them.

    def has_controller(self, wanted: Baseline) -> bool:
        return any(controller.key == wanted.key for controller in self.controllers)


def read_all(client: Client, own_node: str = "") -> list[EvictionRecord]:
    """Returns the records that still count. Someone who may not list Nodes gets only the record of `own_node`."""
    try:
        nodes = list(client.list(records.NODES, labelSelector=LABEL, limit=0))
    except Forbidden:
        nodes = [records.get_node(client, own_node)] if own_node else []

    current = []
    for node in nodes:
        record = _parse(node)
        # A drain that was killed is over once someone has lifted its cordon.
        if record and (record.failed or record.node == own_node or node["spec"].get("unschedulable")):
            current.append(record)
    return current


def save(client: Client, record: EvictionRecord) -> None:
    stored = {"since": record.since, "controllers": list(map(asdict, record.controllers)), "failed": record.failed}

    def change(node: Json) -> None:
        records.write(node, RECORD, stored)
        node["metadata"].setdefault("labels", {})[LABEL] = "true"

    records.update_node(client, record.node, change)


def clear(client: Client, record: EvictionRecord) -> None:
    """Removes the record from its Node, unless a later drain has written another in its place."""

    def change(node: Json) -> None:
        stored = _parse(node)
        if stored and stored.since == record.since:
            records.write(node, RECORD, None)
            labels = node["metadata"].get("labels") or {}
            labels.pop(LABEL, None)

    with suppress(NotFound):
        records.update_node(client, record.node, change)


def clear_interrupted(client: Client, node: Mapping[str, Any]) -> None:
    """Removes the record of a drain that was killed, from a Node that is put back in service with no second drain."""
    record = _parse(node)
    if record and not record.failed:
        clear(client, record)


def _parse(node: Mapping[str, Any]) -> EvictionRecord | None:
    stored = records.read(node, RECORD)
    if stored is None:
        return None
    try:
        controllers = [
            Baseline(
                kind=controller["kind"],
                namespace=controller["namespace"],
                name=controller["name"],
                title=controller["title"],
                count=int(controller["count"]),
                leaving=tuple(controller["leaving"]),
            )
            for controller in stored["controllers"]
        ]
        return EvictionRecord(node["metadata"]["name"], stored["since"], controllers, stored["failed"])
    except (KeyError, TypeError, ValueError):
        raise records.damaged(node, RECORD) from None
