"""The Nodes that keep a slot with no Lease: NotReady, left cordoned, or unfinished.

What a run does to a Node is always read from the API server, by selectors that cost nothing for the healthy ones.
There is no selector for Ready. That comes from a watch, unless the watch lags, or the cluster is small enough to list
before each admission; and a Node whose slot has just been freed is read by its name.
"""

from collections.abc import Collection

from ..._kube import identity, records, unfinished
from ..._kube.client import Client, field_selector
from ..._kube.draining.capacity import SchedulableNode
from ..._kube.informer import Informer

NOT_READY, CORDONED, UNFINISHED = "is NotReady", "was left cordoned", "is unfinished"
FEW_NODES = 100


class BrokenNodes:
    def __init__(self, client: Client, nodes: Informer[SchedulableNode], in_play: Collection[str]) -> None:
        self._client, self._nodes, self._in_play = client, nodes, frozenset(in_play)
        self._unfinished = unfinished.Tracker(client)
        self._ready: set[str] = set()
        self._not_ready: set[str] = set()
        self._claimed: set[str] = set()
        self._in_doubt: set[str] = set()
        self.listed = 0  # How many Nodes the last answer had to list.
        nodes.subscribe(self._note)
        for node in nodes.objects():
            self._note(node, True)

    def claimed(self, nodes: Collection[str]) -> None:
        """Some run is working on these, and may break them."""
        self._claimed.update(nodes)

    def read(self, claimed: set[str], exact: bool) -> dict[str, str]:
        """Each with the reason."""
        self._in_doubt |= self._claimed - claimed
        self._claimed = set(claimed)
        if self._nodes.sync() and not (exact and len(self._ready) <= FEW_NODES):
            not_ready, any_cordoned, self.listed = self._watched(exact), True, 0
        else:
            states = self._states()
            not_ready = {node for node, state in states.items() if "Ready" not in state}
            any_cordoned, self.listed = any("SchedulingDisabled" in state for state in states.values()), len(states)
            self._in_doubt = not_ready - self._not_ready
        down = dict.fromkeys(sorted(not_ready), NOT_READY)
        if any_cordoned:
            for node in self._client.list(records.NODES, fieldSelector="spec.unschedulable=true", limit=0):
                if records.cordoned_by_us(node):
                    down.setdefault(node["metadata"]["name"], CORDONED)
        for name in sorted(self._unfinished.current()):
            down.setdefault(name, UNFINISHED)
        return down

    def _watched(self, exact: bool) -> set[str]:
        # A broken host needs no free slot, so one that has recovered must not be taken for broken either.
        asked = self._in_doubt | (self._not_ready & self._in_play if exact else set())
        found = (self._states(fieldSelector=field_selector("metadata.name", name)) for name in asked)
        self._in_doubt = {node for states in found for node, state in states.items() if "Ready" not in state}
        return (self._not_ready - asked) | self._in_doubt

    def _states(self, **query: str) -> dict[str, list[str]]:
        rows = identity.read_table(self._client, **query).get("rows") or []
        return {row["cells"][0]: row["cells"][1].split(",") for row in rows}

    def _note(self, node: SchedulableNode, exists: bool) -> None:
        self._ready.discard(node.name)
        self._not_ready.discard(node.name)
        if exists:
            (self._ready if node.ready else self._not_ready).add(node.name)
