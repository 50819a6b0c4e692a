"""A Node's record that one of our playbooks began to change the host, and that its last check has not passed.

The annotation is the record. The label only lets admission list such Nodes by selector: on its own it means nothing,
and the record counts without it.
"""

from . import events, records
from .client import METADATA, Client, Json, NotFound

RECORD = "unfinished"
LABEL = records.PREFIX + RECORD


def read(node: Json) -> Json | None:
    """Raises RecordError if the record is damaged or newer than ours."""
    return records.read(node, RECORD)


def is_marked(node: Json) -> bool:
    """A record that we cannot read counts, so that the node keeps its slot."""
    return LABEL in (node["metadata"].get("annotations") or {})


def mark(client: Client, name: str, **notes: object) -> Json:
    """Returns the record. An existing one is kept: the host has been unfinished since then. `notes` may give `by`."""

    def change(node: Json) -> None:
        if read(node) is None:
            records.write(node, RECORD, {"by": events.operator(), "since": records.timestamp(), **notes})
        node["metadata"].setdefault("labels", {})[LABEL] = "true"

    return read(records.update_node(client, name, change)) or {}


def clear(client: Client, name: str) -> bool:
    """Whether there was a record. A Node that is gone has none."""
    found: list[bool] = []

    def change(node: Json) -> None:
        found.append(is_marked(node))
        records.write(node, RECORD, None)
        (node["metadata"].get("labels") or {}).pop(LABEL, None)

    try:
        records.update_node(client, name, change)
    except NotFound:
        return False
    return found[-1]


class Tracker:
    """The unfinished Nodes, for one who asks often and may only list Nodes."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._known = self._marked()

    def current(self) -> set[str]:
        labelled = self._marked(labelSelector=LABEL, limit=0)
        # Either it is finished, or someone has removed only the label.
        rest = [name for name in self._known - labelled if self._marked(fieldSelector=f"metadata.name={name}")]
        self._known = labelled.union(rest)
        return self._known

    def _marked(self, **query: object) -> set[str]:
        nodes = self._client.list(records.NODES, accept=METADATA, **query)
        return {node["metadata"]["name"] for node in nodes if is_marked(node)}
