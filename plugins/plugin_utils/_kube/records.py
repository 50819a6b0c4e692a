"""What must outlive a run is recorded on the Node: annotations `slotwise.kube/<name>`, each a versioned JSON object."""

import copy
import enum
import json
import random
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from .._common import SlotwiseError
from .client import USER_AGENT, Client, Conflict, Json, NotFound, segment

PREFIX = "slotwise.kube/"
VERSION = 1
NODES = "/api/v1/nodes"
CORDON = "cordon"
OWNED = "owned"  # On kubeadm-config and on add-ons: the values that we set.
ROLLOUT = "rollout"  # On add-ons: what was there before a change that is under way.
_ATTEMPTS = 20
MOMENT = 90.0
"""Seconds for which a Node may be NotReady before it counts as down. A restart of its kubelet or runtime takes less."""


class RecordError(SlotwiseError):
    """A record is damaged, or in a format newer than ours. It is left as it is."""


class Cordon(enum.Enum):
    NONE = "none"
    OURS = "ours"
    OPERATOR = "operator"


def timestamp(moment: datetime | None = None) -> str:
    """Formats a moment in UTC, by default now, as the API does."""
    return (moment or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%SZ")


def node_path(name: str) -> str:
    return f"{NODES}/{segment(name)}"


def read(node: Mapping[str, Any], name: str) -> Json | None:
    """Returns the record without its version, or None if there is none. It works on any object, not only a Node."""
    stored = (node["metadata"].get("annotations") or {}).get(PREFIX + name)
    if stored is None:
        return None
    try:
        record = dict(json.loads(stored))
        newer = record.pop("version") > VERSION
    except (ValueError, TypeError, KeyError):
        raise damaged(node, name) from None
    if newer:
        advice = "Upgrade the collection on this controller."
        raise RecordError(f"{_where(node, name)} was written by a newer slotwise.kube. {advice}")
    return record


def damaged(node: Mapping[str, Any], name: str) -> RecordError:
    return RecordError(f"{_where(node, name)} is damaged. Fix it, or remove it with kubectl annotate.")


def _where(node: Mapping[str, Any], name: str) -> str:
    return f"The annotation {PREFIX}{name} on {node['metadata']['name']}"


def write(node: Json, name: str, data: Mapping[str, Any] | None) -> None:
    """Set the record in `node`, or remove it. Nothing is sent."""
    if read(node, name) == data:
        return
    stored = node["metadata"].setdefault("annotations", {})
    if data is None:
        del stored[PREFIX + name]
    else:
        stored[PREFIX + name] = _text(data)


def annotations(by_name: Mapping[str, Mapping[str, Any] | None]) -> dict[str, str | None]:
    """Returns the annotations for a merge patch that sets these records, and removes those that are None."""
    return {PREFIX + name: None if data is None else _text(data) for name, data in by_name.items()}


def _text(data: Mapping[str, Any]) -> str:
    return json.dumps({**data, "version": VERSION}, sort_keys=True, separators=(",", ":"))


def get_node(client: Client, name: str) -> Json:
    try:
        return client.get(node_path(name))
    except NotFound:
        advice = "If the host's Node has another name, set rolling_slots_node_name"
        raise NotFound(404, "NotFound", {"message": f"The cluster has no Node {name}. {advice}"}) from None


def update_node(client: Client, name: str, change: Callable[[Json], None]) -> Json:
    """Read the Node, let `change` alter it in place, and write the difference unless someone else wrote first.

    `change` may be called several times. Returns the Node as stored.
    """
    for attempt in range(_ATTEMPTS):
        before = get_node(client, name)
        after = copy.deepcopy(before)
        change(after)
        patch = _difference(before, after)
        if not patch:
            return before

        patch.setdefault("metadata", {})["resourceVersion"] = before["metadata"]["resourceVersion"]
        try:
            return client.patch(node_path(name), patch)
        except Conflict:
            time.sleep(random.uniform(0, 0.02 * attempt))
    raise SlotwiseError(f"Node {name} changed under each of {_ATTEMPTS} writes. Find what keeps rewriting it.")


def ready_condition(node: Mapping[str, Any]) -> Json:
    conditions = (node.get("status") or {}).get("conditions") or ()
    return next((condition for condition in conditions if condition["type"] == "Ready"), {})


def is_ready(node: Mapping[str, Any]) -> bool:
    return ready_condition(node).get("status") == "True"


def not_ready_since(node: Mapping[str, Any]) -> float | None:
    """In epoch seconds. None if the Node is Ready, or does not say."""
    changed = ready_condition(node).get("lastTransitionTime")
    return datetime.fromisoformat(changed).timestamp() if changed and not is_ready(node) else None


def is_recent(since: float | None, now: float) -> bool:
    """A time far in the future is that of a wrong clock, and must not be waited for."""
    return since is not None and abs(now - since) < MOMENT


def cordon_of(node: Mapping[str, Any]) -> Cordon:
    """Returns whose cordon the Node has. A record that we cannot read counts as ours, so the node keeps its slot."""
    if not (node.get("spec") or {}).get("unschedulable"):
        return Cordon.NONE
    recorded = PREFIX + CORDON in (node["metadata"].get("annotations") or {})
    return Cordon.OURS if recorded and not _cordoned_again(node) else Cordon.OPERATOR


def cordoned_by_us(node: Mapping[str, Any]) -> bool:
    return cordon_of(node) is Cordon.OURS


def cordon(client: Client, name: str, by: str, **notes: object) -> Cordon:
    """Cordon the Node and record it, with `notes`, in one write. Returns the cordon that it had before."""
    seen: list[Cordon] = []  # One for each attempt to write.

    def change(node: Json) -> None:
        read(node, CORDON)  # Raises for a record that is damaged or newer than ours.
        current = cordon_of(node)
        seen.append(current)
        if current is Cordon.NONE:
            node.setdefault("spec", {})["unschedulable"] = True
            write(node, CORDON, {"by": by, "since": timestamp(), **notes})
        elif current is Cordon.OPERATOR:
            write(node, CORDON, None)

    update_node(client, name, change)
    if seen[-1] is Cordon.OPERATOR:
        return Cordon.OPERATOR
    # A later attempt may have seen the cordon of an earlier one, whose answer was lost.
    return seen[0]


def uncordon(client: Client, name: str) -> Cordon:
    """Lift our cordon; an operator's stays. Returns the cordon that the Node had before."""
    seen: list[Cordon] = []  # One for each attempt to write.

    def change(node: Json) -> None:
        current = cordon_of(node)
        seen.append(current)
        write(node, CORDON, None)
        if current is Cordon.OURS:
            del node["spec"]["unschedulable"]

    update_node(client, name, change)
    return seen[0]


def _cordoned_again(node: Mapping[str, Any]) -> bool:
    """Whether someone lifted our cordon by hand, leaving its record, and has since set one of their own.

    The API server tracks who last set each field, and we set the cordon and its record in one write.
    """
    for entry in node["metadata"].get("managedFields") or ():
        fields = entry.get("fieldsV1") or {}
        written = fields.get("f:metadata", {}).get("f:annotations", {})
        if entry.get("manager") == USER_AGENT and f"f:{PREFIX}{CORDON}" in written:
            return "f:unschedulable" not in fields.get("f:spec", {})
    return False


def _difference(before: Mapping[str, Any], after: Mapping[str, Any]) -> Json:
    """Returns the JSON merge patch that turns `before` into `after`."""
    patch: Json = dict.fromkeys(before.keys() - after.keys())
    for key, value in after.items():
        old = before.get(key)
        if old is None and value == []:
            # The API leaves out a list that is empty.
            continue
        if isinstance(value, dict) and isinstance(old or {}, dict):
            if inner := _difference(old or {}, value):
                patch[key] = inner
        elif value != old:
            patch[key] = value
    return patch
