"""A Node with our records on it, as the plan sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..._common import Version
from .. import records, soak, unfinished
from ..client import ApiError, Client, Forbidden, Json, NotFound
from ..health import poll
from . import labels
from .labels import Metadata

CONTROL_PLANE_ROLE = "node-role.kubernetes.io/control-plane"  # The key of a label, and of a taint.
MANAGED = "managed"  # Our record on a Node of the labels and taints that we set.
JOINED = "joined"  # Our record on a Node that we saw its join through.


@dataclass(frozen=True)
class Node:
    name: str
    ready: bool = True
    cordon: str = "none"  # `none`, `ours` or `operator`.
    version: Version | None = None
    addresses: tuple[str, ...] = ()
    metadata: Metadata = field(default_factory=Metadata)
    ours: Metadata = field(default_factory=Metadata)  # The labels and taints that we set.
    joined: bool = False  # Whether we saw its join through.
    capacity: Mapping[str, str] = field(default_factory=dict)
    runtime: str = ""  # Such as containerd://2.1.4.
    unfinished: Mapping[str, Any] | None = None
    """Our record that a run began to change it, and that its last check has not passed."""
    broken_before_cordon: tuple[str, ...] = ()  # The DaemonSets whose pod was not Ready when we cordoned it.
    uid: str = ""
    not_ready_since: float | None = None
    created: str = ""  # In RFC 3339, which sorts by time.

    @property
    def is_unfinished(self) -> bool:
        """A cordon of ours says so too: it comes before the record, and is all that 0.1.0 left."""
        return self.unfinished is not None or self.cordon == "ours"

    @property
    def owes_soak(self) -> bool:
        return soak.LABEL in self.metadata.labels

    @property
    def control_plane(self) -> bool:
        return CONTROL_PLANE_ROLE in self.metadata.labels


def parse_node(node: Json) -> Node:
    status = node.get("status") or {}
    managed = records.read(node, MANAGED) or {}
    cordon = records.read(node, records.CORDON) or {}
    addresses = sorted(status.get("addresses") or (), key=lambda entry: entry["type"] != "InternalIP")
    return Node(
        name=node["metadata"]["name"],
        ready=records.is_ready(node),
        cordon=records.cordon_of(node).value,
        version=Version.find((status.get("nodeInfo") or {}).get("kubeletVersion")),
        addresses=tuple(entry["address"] for entry in addresses),
        metadata=Metadata(node["metadata"].get("labels") or {}, labels.taints_of(node["spec"].get("taints"))),
        ours=labels.of_record(managed),
        joined=records.read(node, JOINED) is not None,
        capacity=status.get("capacity") or {},
        runtime=(status.get("nodeInfo") or {}).get("containerRuntimeVersion", ""),
        unfinished=unfinished.read(node),
        broken_before_cordon=tuple(cordon.get("unready_daemonsets", ())),
        uid=node["metadata"].get("uid", ""),
        not_ready_since=records.not_ready_since(node),
        created=node["metadata"].get("creationTimestamp", ""),
    )


def set_labels(client: Client, name: str, wanted: Metadata, claim: bool = False) -> None:
    """Sets a Node's labels and taints. With `claim`, the wanted ones that it has already count as ours too."""

    def change(node: Json) -> None:
        parsed = parse_node(node)
        after, ours = labels.converge(parsed.metadata, parsed.ours, wanted)
        if claim:
            ours = wanted
        node["metadata"]["labels"] = dict(after.labels)
        # Another owner's taint may have a timeAdded.
        had = {(taint["key"], taint["effect"], taint.get("value")): taint for taint in node["spec"].get("taints") or ()}
        node["spec"]["taints"] = [
            had.get((new["key"], new["effect"], new.get("value")), new) for new in after.taint_objects()
        ]
        records.write(node, MANAGED, labels.as_record(ours))

    records.update_node(client, name, change)


def configz(client: Client, node: str, patience: float) -> Json | None:
    """Returns the settings that a kubelet runs with.

    Returns None if the kubelet does not serve them, or cannot be reached; its files then have to speak for it.
    """
    settings: Json | None = None

    def obstacle() -> str | None:
        nonlocal settings
        try:
            settings = dict(client.patient(0).get(f"{records.node_path(node)}/proxy/configz")["kubeletconfig"])
        except NotFound:
            return None
        except ApiError as error:
            # The kubelet refuses too, for as long as it cannot ask its own API server. No permission is missing.
            if isinstance(error, Forbidden) and error.body.get("kind") == "Status":
                raise
            return str(error)
        return None

    poll(obstacle, patience, interval=0.5)
    return settings
