"""Goes through the pods of the nodes that a play drains: does each drain have its consent, and can it ever succeed?

A play of thousands of nodes would wait minutes for that. So it is done for the first nodes before any host starts,
and for the others while those first hosts work. No node is admitted before its own pods have been judged.
"""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice

from ..._kube.client import Client
from ..._kube.draining import consent
from ..._kube.draining.drain_options import DrainOptions
from ..._kube.draining.workloads import LiveWorkloads, OrphanFinder
from ..model import Wait

FIRST_NODES = 250
_NODES_AT_ONCE = 16  # Reading them holds up renewals and admissions, for about a quarter of a second.
_READING = Wait("budget", "the pods of the play's nodes are still being read")


class DrainSurvey:
    def __init__(
        self,
        client: Client,
        workloads: LiveWorkloads,
        options: Mapping[str, DrainOptions],
        never_drains: Callable[[str, list[str]], None],
        asks_consent: bool,
    ) -> None:
        """`options` has the nodes in their order. `never_drains` is told of each that cannot drain, and why."""
        self._workloads = workloads
        self._options = options
        self._never_drains = never_drains
        self._asks_consent = asks_consent
        self._orphans = OrphanFinder(client)
        self._unread = deque(options)
        self._first = set(islice(options, FIRST_NODES))
        self._losses: dict[str, Sequence[consent.Loss]] = {}
        self._lacks_consent = False

    @property
    def is_complete(self) -> bool:
        return not self._unread

    def blocker(self, node: str) -> Wait | None:
        """Return a wait if the node may not start until the survey is complete."""
        if self.is_complete or (node in self._first and not self._lacks_consent):
            return None
        return _READING

    def begin(self) -> None:
        """Judge the first nodes. If one of them lacks consent, go on with all, so that the refusal names every pod."""
        self._judge(len(self._first.intersection(self._unread)))
        if self._lacks_consent:
            self._judge(len(self._unread))
        self._require_consent("these drains are refused, and none of them was begun:")

    def go_on(self) -> None:
        """Judge a few more nodes. After the last, raise ConsentError if any drain lacks consent."""
        self._judge(_NODES_AT_ONCE)
        if self.is_complete:
            self._require_consent("these drains are refused, and no further host starts:")

    def _judge(self, count: int) -> None:
        nodes = list(islice(self._unread, count))
        self._workloads.follow(nodes)
        if self._asks_consent:
            self._find_losses(nodes)
        for node in nodes:
            if not self._lacks_consent and (reasons := self._workloads.never(node, self._options[node])):
                self._never_drains(node, reasons)
            self._unread.popleft()

    def _find_losses(self, nodes: Collection[str]) -> None:
        for node in nodes:
            options = self._options[node]
            moving = filter(options.moves, self._orphans.resolved(self._workloads.pods_on(node)))
            self._losses[node] = consent.losses(moving, options)
            if not all(loss.consented for loss in self._losses[node]):
                self._lacks_consent = True

    def _require_consent(self, heading: str) -> None:
        consent.require_of_all(self._losses, list(self._options.values()), heading)
