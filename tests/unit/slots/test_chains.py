"""The order of hosts that share a tight budget, in simulated time: the fleet of tools/bench/slow_pods.py."""

import math
from dataclasses import replace
from itertools import combinations

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.disruption_budgets import Workloads
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.model import Candidate, Limits, Wait
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.scheduler import (
    SlotUsage,
    choose,
    longest_first,
    move_up,
)
from tests.unit.kube.test_disruption_budgets import budget, pods

NODES = [f"w{number}" for number in range(1, 10)]
LIMITS = Limits(window=3)
PLACEMENTS = list(combinations(NODES, 3))
# While the first hosts are cordoned, the first replacement can only land on one of the six nodes that wait.
# They are numbered with the four that have no slow pod first.
APART = range(4)
BESIDE_ANOTHER = range(4, 6)


class Fleet:
    """Three pods under a budget of 1. A replacement goes to a node that has had its turn, if there is one."""

    def __init__(self, placement, landing, work, start, moves_up=True):
        self.landing = landing
        self.work = work
        self.start = start
        self.moves_up = moves_up
        self.now = 0
        self.evictions = 0
        self.ready_at = {}  # By the name of a pod that is starting.
        self.running = {}  # By host, when it will end. That is never, until it has drained.
        self.done = []
        self.workloads = Workloads(
            pods("slow", " ".join(placement), startup_seconds=start), [budget("slow", replicas=3, spare=1)]
        )
        candidates = [Candidate(node, node, drains=True) for node in NODES]
        self.waiting = longest_first(candidates, LIMITS, self.workloads.chain_seconds(NODES))

    def seconds(self):
        while self.waiting or self.running:
            self._admit()
            self._drain()
            self._advance()
        assert sorted(self.done) == NODES
        return self.now

    def _admit(self):
        if self.moves_up:
            joined = self.workloads.joined_chains({candidate.node for candidate in self.waiting})
            self.waiting = move_up(self.waiting, joined)
        usage = SlotUsage(LIMITS)
        for candidate in self.running:
            usage.add(candidate)
        for candidate in choose(self.waiting, usage, len(NODES), self._blocker):
            self.waiting.remove(candidate)
            self.running[candidate] = math.inf

        assert len(self.running) <= LIMITS.window
        assert usage.full() or all(self._blocker(candidate, usage) for candidate in self.waiting), "a slot idles"

    def _blocker(self, candidate, usage):
        why = self.workloads.blocker(candidate.node, usage.draining)
        return Wait("budget", why) if why else None

    def _drain(self):
        for candidate in [candidate for candidate, end in self.running.items() if end == math.inf]:
            for pod in self.workloads.pods_on(candidate.node):
                if not (pod.ready and self.ready_at):
                    self._evict(pod)
            if not self.workloads.pods_on(candidate.node):
                self.running[candidate] = self.now + self.work

    def _evict(self, pod):
        self.evictions += 1
        node = self._destination()
        name = f"new-{self.evictions}"
        self.workloads.set_pod(pod, exists=False)
        self.workloads.set_pod(replace(pod, name=name, uid=name, node=node, ready=False), exists=True)
        self.ready_at.pop(pod.name, None)
        self.ready_at[name] = self.now + self.start
        self._count_healthy()

    def _destination(self):
        if self.done:
            return self.done[0]
        waiting = sorted((len(self.workloads.pods_on(candidate.node)), candidate.node) for candidate in self.waiting)
        return waiting[self.landing][1]

    def _advance(self):
        self.now = min([*self.running.values(), *self.ready_at.values()])
        for candidate in [candidate for candidate, end in self.running.items() if end == self.now]:
            del self.running[candidate]
            self.done.append(candidate.node)
        for pod in list(self.workloads.pods()):
            if self.ready_at.get(pod.name) == self.now:
                del self.ready_at[pod.name]
                self.workloads.set_pod(replace(pod, ready=True), exists=True)
        self._count_healthy()

    def _count_healthy(self):
        assert len(self.ready_at) <= 1, "the budget is breached"
        self.workloads.set_budget(budget("slow", replicas=3, spare=1, down=len(self.ready_at)), exists=True)


def test_run_is_as_short_as_the_budget_allows_wherever_the_slow_pods_are_and_land():
    """No node can keep a replacement until one has done its work. Two starts and the last node's work follow."""
    work = 10
    start = 20
    lengths = {Fleet(placement, landing, work, start).seconds() for placement in PLACEMENTS for landing in APART}
    assert lengths == {work + 2 * start + work}


def test_replacement_that_lands_beside_another_slow_pod_costs_one_more_start():
    """That node is not cordoned to wait for the budget, so its new pod is Ready by the time that it drains."""
    lengths = {Fleet(placement, landing, 10, 20).seconds() for placement in PLACEMENTS for landing in BESIDE_ANOTHER}
    assert lengths == {70}


def test_fixed_order_loses_a_start_if_the_replacement_lands_far_back():
    lengths = [Fleet(NODES[6:], landing, work=10, start=20, moves_up=False).seconds() for landing in APART]
    assert lengths == [60, 60, 60, 70]


@pytest.mark.parametrize("start", [1, 5, 10, 11, 15, 25, 35, 100])
def test_moving_up_never_makes_a_run_longer_whatever_a_start_takes(start):
    for landing in (*APART, *BESIDE_ANOTHER):
        fixed = Fleet(NODES[6:], landing, 10, start, moves_up=False)
        assert Fleet(NODES[6:], landing, 10, start).seconds() <= fixed.seconds()


def test_host_moves_to_the_head_of_its_own_chain_and_no_further():
    waiting = [Candidate(name, name) for name in ("longer-chain", "db1", "db2", "free", "joined", "last")]
    moved = move_up(waiting, {"joined": {"joined", "db2", "db1", "not-offered"}})
    assert [candidate.host for candidate in moved] == ["longer-chain", "joined", "db1", "db2", "free", "last"]
