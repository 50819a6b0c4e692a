"""Keeps the waiting taint on the Nodes that have yet to drain in this run, to steer evicted pods away from them."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from ..._common import SlotwiseError
from ..._kube.client import Client
from ..._kube.draining import waiting_taint

_BATCH = 100


class Steering:
    def __init__(self, client: Client, holder: str, in_background: Callable[[Callable[[], object]], None]) -> None:
        """`in_background` must run the writes in the order in which it is given them."""
        self._client = client
        self._holder = holder
        self._in_background = in_background
        self._waiting: set[str] = set()
        self._marked: set[str] = set()

    def begin(self, nodes: Sequence[str], live_runs: Collection[str]) -> None:
        """Taint `nodes`, and clear the taints that dead runs left on other nodes.

        Only the first batch is tainted at once, so that in a large cluster hosts start while the rest is under way.
        """
        self._waiting = set(nodes)
        ours = frozenset(nodes)
        self._mark(nodes[:_BATCH])
        self._in_background(lambda: waiting_taint.clear_stale(self._client, live_runs, lambda node: node not in ours))
        for start in range(_BATCH, len(nodes), _BATCH):
            self._in_background(partial(self._mark, nodes[start : start + _BATCH]))

    def stops_waiting(self, node: str) -> None:
        if node in self._waiting:
            self._waiting.remove(node)
            self._in_background(lambda: self.unmark(self._client, {node}))

    def stop(self) -> None:
        self._waiting.clear()

    def unmark(self, client: Client, nodes: set[str] | None = None) -> bool:
        """Remove our taint from `nodes`, by default from all that have it, and return whether that worked."""
        marked = set(self._marked) if nodes is None else nodes & self._marked
        try:
            waiting_taint.clear(client, marked)
        except SlotwiseError:
            return False
        self._marked -= marked
        return True

    def _mark(self, nodes: Sequence[str]) -> None:
        waiting = [node for node in nodes if node in self._waiting]
        self._marked.update(waiting)
        waiting_taint.mark(self._client, waiting, self._holder)
