"""Steers evicted pods away from the nodes that have yet to drain, so that a pod seldom moves twice.

A waiting node gets a PreferNoSchedule taint whose value names the run. It is only a preference: a pod that fits nowhere
else still lands there, so a taint that a killed run leaves behind does no harm until the next run removes it.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..client import Client, Json, NotFound
from ..records import NODES, PREFIX, update_node

TAINT = PREFIX + "waiting"
_THREADS = 8


def mark(client: Client, nodes: Iterable[str], run: str) -> None:
    """Mark the nodes as waiting in `run`. A name that has no Node is passed over."""
    taint = {"key": TAINT, "value": _value(run), "effect": "PreferNoSchedule"}

    def change(node: Json) -> None:
        if marked_by(node) != taint["value"]:
            node.setdefault("spec", {})["taints"] = [*_other_taints(node), taint]

    _update_all(client, nodes, change)


def clear(client: Client, nodes: Iterable[str]) -> None:
    _update_all(client, nodes, unmark)


def clear_stale(client: Client, live_runs: Collection[str], among: Callable[[str], bool]) -> None:
    stale_nodes = stale(client.list(NODES), live_runs)
    clear(client, filter(among, stale_nodes))


def unmark(node: Json) -> None:
    if marked_by(node) is not None:
        node["spec"]["taints"] = _other_taints(node)


def stale(nodes: Iterable[Mapping[str, Any]], live_runs: Collection[str]) -> list[str]:
    """Returns the Nodes that a run other than the live ones has marked."""
    unmarked_or_live = {None, *map(_value, live_runs)}
    return [node["metadata"]["name"] for node in nodes if marked_by(node) not in unmarked_or_live]


def marked_by(node: Mapping[str, Any]) -> str | None:
    taints = (node.get("spec") or {}).get("taints") or ()
    return next((taint.get("value", "") for taint in taints if taint["key"] == TAINT), None)


def _other_taints(node: Json) -> list[Json]:
    return [taint for taint in node.get("spec", {}).get("taints") or () if taint["key"] != TAINT]


def _value(run: str) -> str:
    return hashlib.sha256(run.encode()).hexdigest()[:12]


def _update_all(client: Client, nodes: Iterable[str], change: Callable[[Json], None]) -> None:
    def update(name: str) -> None:
        try:
            update_node(client, name, change)
        except NotFound:
            return

    # The threads have ended by the time this returns, so the caller may fork. The first error cancels the rest.
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(update, nodes))
