"""What admission asks of the cluster: budgets, steering and the operator's controls."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import controls, records
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import ApiError
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.controls import Controls, PauseOrStop
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import waiting_taint, workloads
from tools.lab import audit


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.mark.parametrize("policy", ["IfHealthyBudget", "AlwaysAllow"])
def test_forecast_agrees_with_the_api_servers_verdict(client, world, policy):
    node = world.node()
    world.pod("db-0", node)
    world.budget("db", healthy=0, desired=0, expected=2, unhealthyPodEvictionPolicy=policy)
    verdicts = set()
    for ready, phase in ((True, "Running"), (False, "Running"), (False, "Pending")):
        world.set_pod("db-0", ready, phase)
        for healthy, desired, generation in ((0, 0, 1), (0, 1, 1), (1, 1, 1), (2, 1, 1), (2, 1, 0), (1, 1, 0)):
            world.set_budget("db", healthy=healthy, desired=desired, expected=2, observedGeneration=generation)
            try:
                dry = {"metadata": {"name": "db-0"}, "deleteOptions": {"dryRun": ["All"]}}
                allowed = bool(client.post(f"{world.pods}/db-0/eviction", dry))
            except ApiError as error:
                allowed = "DisruptionBudget" not in error.causes
            verdicts.add(allowed)
            forecast = workloads.load_node(client, node).blocker(node, ()) is None
            assert forecast == allowed, (ready, phase, healthy, desired, generation)
    assert verdicts == {True, False}


def test_blocked_node_is_let_in_as_the_cluster_moves_on(client, world):
    first, second, spare = world.node(), world.node(), world.node()
    world.pod("db-0", first)
    world.pod("db-1", second)
    world.budget("db", healthy=2, desired=1, expected=2)
    clock = Clock()
    live = workloads.LiveWorkloads(client, clock)
    assert live.blocker(first, set()) is None
    assert (
        live.blocker(second, {first})
        == f"PodDisruptionBudget {world.namespace}/db allows 1 disruption, needed by {first} first"
    )

    world.finish("db-0")
    world.pod("db-2", spare, ready=False)
    world.set_budget("db", healthy=1, desired=1, expected=2)
    clock.now += 5
    assert live.blocker(second, {first}).endswith(f"allows 0 disruptions (db-2 on {spare} is not Ready)")

    world.set_pod("db-2")
    world.set_budget("db", healthy=2, desired=1, expected=2)
    clock.now += 5
    assert live.blocker(second, {first}) is None


def test_pod_that_arrived_since_the_snapshot_is_seen_before_a_yes(client, world):
    node = world.node()
    world.budget("db", healthy=1, desired=1, expected=2)
    live = workloads.LiveWorkloads(client)
    world.pod("db-0", node)
    assert "allows 0 disruptions" in live.blocker(node, set())


def test_asking_again_and_again_costs_no_requests(api, client, world):
    nodes = [world.node() for _ in range(5)]
    for number, node in enumerate(nodes):
        world.pod(f"db-{number}", node)
    world.budget("db", healthy=4, desired=4, expected=5)
    live = workloads.LiveWorkloads(client, Clock())
    start = audit.now()
    assert all(live.blocker(node, set()) for node in nodes * 20)
    assert len([event for event in api.audit(start) if event["verb"] == "list"]) <= 1


def test_steering_leaves_no_trace_and_keeps_other_taints(client, world):
    nodes = [world.node(), world.node(taints=[{"key": "gpu", "effect": "NoSchedule"}])]
    before = [world.get(node)["spec"] for node in nodes]
    waiting_taint.mark(client, [*nodes, "no-such-node"], "me@laptop:1")
    marked = [world.get(node) for node in nodes]
    assert [node["spec"]["taints"][-1]["effect"] for node in marked] == ["PreferNoSchedule"] * 2
    assert waiting_taint.stale(marked, ["me@laptop:1"]) == []
    assert waiting_taint.stale(marked, ["me@laptop:2"]) == nodes
    waiting_taint.clear(client, nodes)
    assert [world.get(node)["spec"] for node in nodes] == before


def test_concurrent_changes_to_one_node_all_land(client, world):
    node = world.node()

    def add(number):
        taint = {"key": f"t{number}", "effect": "NoSchedule"}
        records.update_node(client, node, lambda found: found["spec"].setdefault("taints", []).append(taint))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add, range(6)))
    assert sorted(taint["key"] for taint in world.get(node)["spec"]["taints"]) == [f"t{n}" for n in range(6)]


def test_pauses_from_several_operators_add_up_and_resuming_leaves_no_lease(client, world):
    def pause(group):
        order = PauseOrStop("ana", "noon", "incident")
        controls.update(client, world.namespace, lambda now: Controls({**now.pauses, group: order}))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(pause, ["web", "db_hosts", "größe"]))
    found = controls.read(client, world.namespace)
    assert set(found.pauses) == {"web", "db_hosts", "größe"}
    assert found.paused(["app", "web"]) == "group web was paused by ana at noon (incident)"
    assert found.paused(["app"]) is None
    controls.update(client, world.namespace, lambda now: Controls())
    assert list(client.list(controls.leases_path(world.namespace))) == []


def test_stop_ends_the_runs_that_began_before_it_and_no_later_one(client, world, tmp_path):
    earlier, later = tmp_path / "earlier", tmp_path / "later"
    earlier.mkdir(), later.mkdir()
    controls.baseline(controls.read(client, world.namespace), earlier)
    controls.update(
        client, world.namespace, lambda now: dataclasses.replace(now, stop=PauseOrStop("ana", "noon", id="1"))
    )
    found = controls.read(client, world.namespace)
    assert found.stops(controls.baseline(found, earlier)) == "stopped by ana at noon"
    assert found.stops(controls.baseline(found, later)) is None
