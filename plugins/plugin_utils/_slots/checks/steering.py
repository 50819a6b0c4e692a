"""Has the waiting taint on the Nodes that have yet to drain in this run."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from ..._common import SlotwiseError
from ..._kube.client import Client
from ..._kube.draining import waiting_taint

_BATCH = 100


class Steering:
    def __init__(self, client: Client, holder: str, later: Callable[[Callable[[], object]], None]) -> None:
        """What is given to `later` must be done in that order."""
        self._client, self._holder, self._later = client, holder, later
        self._waiting: set[str] = set()
        self._marked: set[str] = set()

    def begin(self, nodes: Sequence[str], live_runs: Collection[str]) -> None:
        """In a large cluster the first hosts start while the rest are being marked."""
        self._waiting, ours = set(nodes), frozenset(nodes)
        self._mark(nodes[:_BATCH])
        self._later(lambda: waiting_taint.clear_stale(self._client, live_runs, lambda node: node not in ours))
        for start in range(_BATCH, len(nodes), _BATCH):
            self._later(partial(self._mark, nodes[start : start + _BATCH]))

    def admitted(self, node: str) -> None:
        if node in self._waiting:
            self._waiting.remove(node)
            self._later(lambda: self.unmark(self._client, {node}))

    def stop(self) -> None:
        self._waiting.clear()

    def unmark(self, client: Client, nodes: set[str] | None = None) -> bool:
        """By default all. Whether that worked."""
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
