"""A Node's record that one of our playbooks began to change the host, and that its last check has not passed.

The annotation is the record. The label only lets admission list such Nodes by selector: on its own it means nothing,
and the record counts without it.
"""

from collections.abc import Callable

from . import events, records
from .client import METADATA, Client, Json, NotFound

RECORD = "unfinished"
LABEL = records.PREFIX + RECORD


def read(node: Json) -> Json | None:
    """Raises RecordError if the record is damaged or newer than ours."""
    return records.read(node, RECORD)


def is_marked(node: Json) -> bool:
    """Whether the Node has the record. One that we cannot read counts, so that the node keeps its slot."""
    return LABEL in (node["metadata"].get("annotations") or {})


def mark(client: Client, name: str, **notes: object) -> Json:
    """Marks the Node as unfinished, and returns the record. `notes` may give `by`.

    An existing record is kept, since the host has been unfinished from that time on.
    """

    def change(node: Json) -> None:
        if read(node) is None:
            records.write(node, RECORD, {"by": events.operator(), "since": records.timestamp(), **notes})
        node["metadata"].setdefault("labels", {})[LABEL] = "true"

    return read(records.update_node(client, name, change)) or {}


def amend(client: Client, name: str, edit: Callable[[Json], Json]) -> None:
    """Changes the record, if the Node has one."""

    def change(node: Json) -> None:
        record = read(node)
        if record is not None and (edited := edit(record)) != record:
            records.write(node, RECORD, edited)

    records.update_node(client, name, change)


def clear(client: Client, name: str) -> bool:
    """Removes the record, and returns whether there was one. A Node that is gone has none."""
    was_marked: list[bool] = []

    def change(node: Json) -> None:
        was_marked.append(is_marked(node))
        records.write(node, RECORD, None)
        labels = node["metadata"].get("labels") or {}
        labels.pop(LABEL, None)

    try:
        records.update_node(client, name, change)
    except NotFound:
        return False
    return was_marked[-1]


class Tracker:
    """Tracks the unfinished Nodes, for a caller that asks often and may only list Nodes."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._known = self._marked()

    def current(self) -> set[str]:
        labelled = self._marked(labelSelector=LABEL, limit=0)
        # A Node that has lost the label is either finished, or someone has removed only the label.
        unlabelled = self._known - labelled
        still_marked = [name for name in unlabelled if self._marked(fieldSelector=f"metadata.name={name}")]
        self._known = labelled.union(still_marked)
        return self._known

    def _marked(self, **query: object) -> set[str]:
        nodes = self._client.list(records.NODES, accept=METADATA, **query)
        return {node["metadata"]["name"] for node in nodes if is_marked(node)}
