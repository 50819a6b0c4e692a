"""Particular turns of the protocol, one step at a time."""

import random
from dataclasses import replace

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.admission import (
    Admission,
    AdmissionConfig,
    CheckResults,
    Checks,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.model import Candidate, Claim, Limits, Wait
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.queueing import GRACE
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.stores.store import StoreUnavailable
from tests.unit.slots.memory_store import MemoryStore


class SharedStore(MemoryStore, Checks):
    """With the runs that use it, on a clock that the test moves."""

    def __init__(self):
        super().__init__()
        self.now, self.down, self.away, self.engines, self.events = 0.0, {}, False, [], []

    def claims(self):
        if self.away:
            raise StoreUnavailable("away")
        return super().claims()

    def check(self, claimed, exact):
        return CheckResults(down=dict(self.down))

    def start(self, holder, hosts, window=1, wait_timeout=1000):
        config = AdmissionConfig(holder, "play", Limits(window), 60, wait_timeout)
        engine = Admission(config, self, self, lambda: self.now, self.events.append, random.Random(0))
        engine.allow(9, Wait("forks", ""))
        engine.offer(Candidate(host, host) for host in hosts)
        self.engines.append(engine)
        self.wait(1)
        return engine

    def wait(self, seconds):
        for _ in range(int(seconds * 4)):
            self.now += 0.25
            for engine in self.engines:
                engine.tick()

    def said(self, kind, key="host"):
        return [event[key] for event in self.events if event["event"] == kind]


@pytest.fixture
def shared():
    return SharedStore()


def test_runs_take_turns(shared):
    runs = {name: shared.start(name, [f"{name}{number}" for number in range(4)]) for name in "abc"}
    for _ in range(8):
        host = shared.said("admitted")[-1]
        runs[host[0]].release(host)
        shared.wait(1)
    assert "".join(host[0] for host in shared.said("admitted")) in ("abcabcabc", "abacbacba")


def test_slot_is_not_kept_long_for_a_run_that_has_died_in_the_queue(shared):
    first = shared.start("a", ["a1", "a2"])
    shared.engines.remove(shared.start("b", ["b1"]))
    shared.wait(1)
    first.release("a1")
    shared.wait(GRACE + 1)
    assert shared.said("admitted") == ["a1", "a2"]


def test_lease_expires_a_full_duration_after_it_was_first_seen_not_counting_an_outage(shared):
    shared.engines.remove(shared.start("dead", ["h1"]))
    shared.start("b", ["h2"])
    shared.wait(50)
    shared.away = True
    shared.wait(100)
    shared.away = False
    shared.wait(59)
    assert shared.said("admitted") == ["h1"]
    shared.wait(3)
    assert shared.said("admitted") == ["h1", "h2"]


def test_lease_that_was_handed_to_another_holder_is_lost_and_not_deleted(shared):
    engine = shared.start("a", ["h1"])
    shared.update(replace(shared.claims()[0], holder="someone"))
    shared.wait(16)
    engine.close()
    shared.wait(1)
    assert shared.said("lost", "why") == ["its Lease slotwise-h1 was taken over by someone"]
    assert [claim.holder for claim in shared.claims()] == ["someone"]


def test_lease_with_a_damaged_record_still_takes_a_slot(shared):
    shared.create(Claim("slotwise-h9", "other", 600).described_by({"version": 1, "window": "many"}))
    shared.start("a", ["h1", "h2"], window=2)
    assert shared.said("admitted") == ["h1"]


def test_node_that_another_run_takes_and_fixes_between_our_two_reads_is_still_counted(shared):
    def check(claimed, exact):
        if exact and not shared.said("fixing", "event"):
            shared.events.append({"event": "fixing"})
            shared.create(Claim("slotwise-broken", "other", 60))
        return CheckResults()

    shared.check = check
    shared.start("a", ["h1"])
    assert shared.said("admitted") == []


def test_run_does_not_give_up_while_its_own_hosts_run_or_others_make_progress(shared):
    busy = shared.start("a", ["a1", "a2"], wait_timeout=10)
    shared.wait(30)
    shared.start("b", ["a1"], wait_timeout=10)
    for step in range(4):
        busy.step("a1", f"step {step}")
        shared.wait(8)
    assert shared.said("stopped", "why") == []
    shared.wait(4)
    assert shared.said("stopped", "why") == ["nothing has moved for 10s (rolling_slots_wait_timeout): it is held by a"]


def test_no_second_host_starts_on_a_change_until_one_has_come_through_it(shared):
    run = shared.start("a", [], window=9)
    trials = {"web1": {"x"}, "web2": {"x"}, "db1": {"y"}, "db2": {"y"}, "plain": set()}
    run.offer(Candidate(host, host, trials=frozenset(some)) for host, some in trials.items())
    shared.wait(1)
    assert shared.said("admitted") == ["web1", "db1", "plain"]
    run.prove(["y"])
    run.release("db1")
    shared.wait(1)
    assert shared.said("admitted")[3:] == ["db2"]
