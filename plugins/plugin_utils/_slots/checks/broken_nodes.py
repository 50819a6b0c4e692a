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

NOT_READY = "is NotReady"
CORDONED = "was left cordoned"
UNFINISHED = "is unfinished"
FEW_NODES = 100


class BrokenNodes:
    def __init__(self, client: Client, nodes: Informer[SchedulableNode], in_play: Collection[str]) -> None:
        self._client = client
        self._nodes = nodes
        self._in_play = frozenset(in_play)
        self._unfinished = unfinished.Tracker(client)
        self._ready: set[str] = set()  # According to the watch, as is `_not_ready`.
        self._not_ready: set[str] = set()
        self._claimed: set[str] = set()
        self._in_doubt: set[str] = set()  # Nodes that may be NotReady though the watch has yet to show it.
        self.listed = 0  # How many Nodes the last answer had to list.

        nodes.subscribe(self._on_node)
        for node in nodes.objects():
            self._on_node(node, exists=True)

    def claimed(self, nodes: Collection[str]) -> None:
        """Note that some run is working on `nodes`, and may break them."""
        self._claimed.update(nodes)

    def read(self, claimed: set[str], exact: bool) -> dict[str, str]:
        """Return the broken nodes, each mapped to why it counts as broken. `claimed` are being worked on now."""
        freed = self._claimed - claimed
        self._in_doubt |= freed
        self._claimed = set(claimed)

        watch_is_current = self._nodes.sync()
        prefers_list = exact and len(self._ready) <= FEW_NODES
        if watch_is_current and not prefers_list:
            not_ready = self._not_ready_by_watch(exact)
            may_have_cordons = True
            self.listed = 0
        else:
            states = self._states()
            not_ready = _not_ready_in(states)
            may_have_cordons = any("SchedulingDisabled" in state for state in states.values())
            self.listed = len(states)
            self._in_doubt = not_ready - self._not_ready

        down = dict.fromkeys(sorted(not_ready), NOT_READY)
        if may_have_cordons:
            for node in self._client.list(records.NODES, fieldSelector="spec.unschedulable=true", limit=0):
                if records.cordoned_by_us(node):
                    down.setdefault(node["metadata"]["name"], CORDONED)
        for name in sorted(self._unfinished.current()):
            down.setdefault(name, UNFINISHED)
        return down

    def _not_ready_by_watch(self, exact: bool) -> set[str]:
        """Return the NotReady nodes as the watch has them, but read by name those for which it may lag."""
        # A broken host needs no free slot, so one that has recovered must not be taken for broken either.
        may_have_recovered = self._not_ready & self._in_play if exact else set()
        to_read = self._in_doubt | may_have_recovered

        confirmed: set[str] = set()
        for name in to_read:
            confirmed |= _not_ready_in(self._states(fieldSelector=field_selector("metadata.name", name)))
        self._in_doubt = confirmed
        return (self._not_ready - to_read) | confirmed

    def _states(self, **query: str) -> dict[str, list[str]]:
        """Return, by Node, the words in the STATUS column of `kubectl get nodes`."""
        rows = identity.read_table(self._client, **query).get("rows") or []
        return {row["cells"][0]: row["cells"][1].split(",") for row in rows}

    def _on_node(self, node: SchedulableNode, exists: bool) -> None:
        self._ready.discard(node.name)
        self._not_ready.discard(node.name)
        if not exists:
            return
        if node.ready:
            self._ready.add(node.name)
        else:
            self._not_ready.add(node.name)


def _not_ready_in(states: dict[str, list[str]]) -> set[str]:
    return {node for node, state in states.items() if "Ready" not in state}
