"""The invariants, through random groups, zones, limits, durations, interleavings, pauses, crashes and lost replies."""

from dataclasses import replace
from unittest import mock

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._slots import admission, held_claims, queueing
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.failure_domains import FailureDomains
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.model import Limits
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
        assert (world.violations, list(world.zones_in_turn())) == ([], [])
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


def without_zones(monkeypatch):
    monkeypatch.setattr(FailureDomains, "obstacle", lambda *_: None)


def without_limits_by_label(monkeypatch):
    monkeypatch.setattr(FailureDomains, "limits_of", lambda *_: ())


def test_the_simulation_notices_a_run_that_does_not_tell_others_of_its_zone(monkeypatch):
    monkeypatch.setattr(queueing.ZoneMark, "set", lambda *_: False)
    assert any(any(World(seed, faults=False).run().zones_in_turn()) for seed in SEEDS)


@pytest.mark.parametrize(
    "sabotage",
    [
        without_the_check_after_claiming,
        with_a_stale_view_of_broken_nodes,
        without_the_renew_deadline,
        without_preconditions_on_delete,
        without_zones,
        without_limits_by_label,
    ],
)
def test_the_simulation_notices_a_missing_safeguard(monkeypatch, sabotage):
    sabotage(monkeypatch)
    assert any(World(seed).run().violations for seed in SEEDS)


class SlowReader(Controller):
    def check(self, claimed, exact):
        for _request in range(4 * exact):
            self._request(lambda: None)
        return super().check(claimed, exact)

    def _advance(self, work, seconds):
        work.left = min(work.left, 0.5)
        super()._advance(work, seconds)


def crowded(seed):
    """Eight runs want the same hosts, under overlapping limits, and a request takes a fifth of a second."""
    world, limits = World(seed, faults=False, latency=0.2), {"a": 1, "b": 2, "c": 3}
    hosts = [f"h{number}" for number in range(40)]
    members = {group: world.chance.sample(hosts, 5 * most) for group, most in limits.items()}
    world.groups = {host: frozenset(group for group in limits if host in members[group]) for host in hosts}
    world.labels = {host: {} for host in hosts}
    world.controllers = [SlowReader(world, f"run{number}") for number in range(8)]
    for run in world.controllers:
        run.limits, run.hosts, run.forks = Limits(5, limits), world.chance.sample(hosts, 15), 20
    return world.run()


def test_on_a_slow_api_server_contenders_do_not_keep_withdrawing_together(monkeypatch):
    def withdrawn():
        with mock.patch.object(Controller, "create", autospec=True, side_effect=Controller.create) as create:
            worlds = [crowded(seed) for seed in range(3)]
        for world in worlds:
            check(world)
        claims = sum(call.args[1].turn is None for call in create.call_args_list)
        return claims - sum(len(world.admissions) for world in worlds)

    with_a_tie_break = withdrawn()
    monkeypatch.setattr(admission, "_RECHECKS", 0)
    assert with_a_tie_break < withdrawn() / 2
