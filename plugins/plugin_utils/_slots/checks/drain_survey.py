"""Judges the nodes that a play drains, by their pods: does each drain have its consent, and can it ever succeed?

A play of thousands of nodes would wait minutes for that. So the first nodes are judged before any host starts, and the
later ones between admissions. No node is admitted before it has been judged.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import islice

from ..._kube.client import Client, Unavailable
from ..._kube.draining import consent
from ..._kube.draining.drain_options import DrainOptions
from ..._kube.draining.workloads import SECOND_LOOK, LiveWorkloads, OrphanFinder
from ..model import Wait, now

FIRST_NODES = 250
_NODES_AT_ONCE = 16  # Reading them holds up renewals and admissions, for about a quarter of a second.
_PAUSE = 0.5
_PATIENCE = 5.0  # Before the first host, one request of hundreds that fails should not make all start over.
_READING = Wait("survey", "the pods of the play's nodes are still being read")
_IN_DOUBT = Wait("budget", "it may never be able to drain, which shows once no other node is draining")


class DrainSurvey:
    def __init__(
        self,
        client: Client,
        workloads: LiveWorkloads,
        options: Mapping[str, DrainOptions],
        set_aside: Callable[[str, Sequence[str]], None],
        asks_consent: bool,
    ) -> None:
        """`options` has the nodes in their order. `set_aside` is told of each that can never drain, and why."""
        self._workloads = workloads
        self._options = options
        self._set_aside = set_aside
        self._asks_consent = asks_consent
        self._orphans = OrphanFinder(client)

        self._first = dict.fromkeys(islice(options, FIRST_NODES))
        self._to_read = deque(islice(options, FIRST_NODES, None))
        self._while_reading = _READING
        # Our own drains make a budget look shut while its pods are replaced, so these get a second look.
        self._in_doubt: set[str] = set()
        self._draining_at = -math.inf
        self.never_drain: set[str] = set()
        self.due_at = now() if self._to_read else math.inf
        """When `go_on` has more to do."""

    def blocker(self, node: str) -> Wait | None:
        if self._to_read and node not in self._first:
            return self._while_reading
        return _IN_DOUBT if node in self._in_doubt or node in self.never_drain else None

    def begin(self) -> None:
        """Judge the first nodes. Raises ConsentError, which then names the pods on all nodes."""
        self._workloads.follow(self._first, _PATIENCE)
        losses = self._losses(list(self._first))
        if not all(loss.consented for of_node in losses.values() for loss in of_node):
            self._workloads.follow(self._to_read, _PATIENCE)
            losses |= self._losses(list(self._to_read))
        self._require_consent(losses, "these drains are refused, and none of them was begun:")
        for node in self._first:
            self._judge_for_good(node)

    def go_on(self, is_draining: bool) -> bool:
        """Judge a few more nodes, and return whether the hosts have to be put in order again. Raises ConsentError."""
        if is_draining:
            self._draining_at = now()
        self.due_at = now() + _PAUSE
        try:
            needs_ordering = self._read_more() if self._to_read else self._look_again()
        except Unavailable as error:
            self._while_reading = Wait.for_the_api(error)
            return False
        if not (self._to_read or self._in_doubt):
            self.due_at = math.inf
        return needs_ordering

    def _read_more(self) -> bool:
        nodes = list(islice(self._to_read, _NODES_AT_ONCE))
        self._workloads.follow(nodes)
        heading = "these drains are refused, so no further host starts, and the later nodes were not looked at:"
        self._require_consent(self._losses(nodes), heading)
        for node in nodes:
            if self._workloads.looks_undrainable(node, self._options[node]):
                self._in_doubt.add(node)
            self._to_read.popleft()
        self._while_reading = _READING
        self.due_at = now()
        return not self._to_read

    def _look_again(self) -> bool:
        self._in_doubt = {
            node for node in self._in_doubt if self._workloads.looks_undrainable(node, self._options[node])
        }
        if now() - self._draining_at < SECOND_LOOK:
            return False
        judged = set(islice(self._in_doubt, _NODES_AT_ONCE))
        for node in judged:
            self._judge_for_good(node)
        self._in_doubt -= judged
        return bool(judged)

    def _judge_for_good(self, node: str) -> None:
        if node in self.never_drain:
            return
        if reasons := self._workloads.never(node, self._options[node]):
            self.never_drain.add(node)
            self._set_aside(node, reasons)

    def _losses(self, nodes: Sequence[str]) -> dict[str, Sequence[consent.Loss]]:
        if not self._asks_consent:
            return {}
        losses: dict[str, Sequence[consent.Loss]] = {}
        for node in nodes:
            options = self._options[node]
            moving = filter(options.moves, self._orphans.resolved(self._workloads.pods_on(node)))
            losses[node] = consent.losses(moving, options)
        return losses

    def _require_consent(self, losses: Mapping[str, Sequence[consent.Loss]], heading: str) -> None:
        consent.require_of_all(losses, list(self._options.values()), heading)
