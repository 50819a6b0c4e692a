"""The invariants, through random groups, limits, durations, interleavings, pauses, crashes and lost replies."""

from dataclasses import replace

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._slots import admission, held_claims
from tests.unit.slots.memory_store import MemoryStore
from tests.unit.slots.simulation import Controller, World

SEEDS = range(200)


def check(world):
    assert world.violations == []
    for run in world.controllers:
        assert run.crashed or run.stopped or sorted(run.finished + run.lost) == sorted(run.hosts)


def test_no_limit_is_passed_and_no_host_is_shared_or_forgotten_whatever_goes_wrong():
    worlds = [World(seed).run() for seed in SEEDS]
    for world in worlds:
        check(world)
    runs = [run for world in worlds for run in world.controllers]
    assert sum(len(world.admissions) for world in worlds) > 1000
    assert any(run.crashed for run in runs) and any(run.lost for run in runs) and any(run.stopped for run in runs)


@pytest.mark.long
def test_the_same_over_many_more_seeds():
    for seed in range(len(SEEDS), 10_000):
        check(World(seed).run())


def test_with_no_faults_every_run_does_all_its_hosts_and_leaves_nothing():
    for seed in SEEDS[:50]:
        world = World(seed, faults=False).run()
        assert world.violations == []
        assert all(sorted(run.finished) == sorted(run.hosts) for run in world.controllers)
        assert world.store.claims() == []


def without_the_check_after_claiming(monkeypatch):
    choose = admission.choose
    monkeypatch.setattr(
        admission, "choose", lambda hosts, *rest: hosts if type(hosts) is list else choose(hosts, *rest)
    )


def with_a_stale_view_of_broken_nodes(monkeypatch):
    check = Controller.check
    monkeypatch.setattr(Controller, "check", lambda self, claimed, exact: check(self, claimed, exact=False))


def without_the_renew_deadline(monkeypatch):
    monkeypatch.setattr(held_claims, "VALID_FOR", 100)


def without_preconditions_on_delete(monkeypatch):
    delete = MemoryStore.delete

    def blindly(self, claim):
        delete(self, next((replace(stored) for stored in self.claims() if stored.name == claim.name), claim))

    monkeypatch.setattr(MemoryStore, "delete", blindly)


@pytest.mark.parametrize(
    "sabotage",
    [
        without_the_check_after_claiming,
        with_a_stale_view_of_broken_nodes,
        without_the_renew_deadline,
        without_preconditions_on_delete,
    ],
)
def test_the_simulation_notices_a_missing_safeguard(monkeypatch, sabotage):
    sabotage(monkeypatch)
    assert any(World(seed).run().violations for seed in SEEDS)
