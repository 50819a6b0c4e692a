"""Admission of hosts that drain."""

import re

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import waiting_taint
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.records import node_path
from tests.api import slots
from tests.api.slots import foreign_lease, nodes
from tools.local.harness import ROOT, eventually, mark

project, roll = slots.project, slots.roll


def test_node_that_would_block_is_passed_over_and_gets_its_turn_later(world, project, roll):
    first, blocked, free, stuck = nodes(world, 4)
    for name, node in [("db-1", first), ("db-2", blocked), ("db-3", blocked), ("solo-1", stuck)]:
        world.pod(name, node)
    world.budget("db", healthy=3, desired=2, expected=3)
    world.budget("solo", healthy=1, desired=1, expected=1)
    project.inventory({first: {"script": {"work": {"after": "go"}}}, blocked: {}, free: {}, stuck: {}})
    run = project.start(roll(window=2, drains=True))
    run.says(f"{free} frees its slot")
    run.says(f"PodDisruptionBudget {world.namespace}/db")
    assert sorted(project.started()) == [first, free]
    marked = lambda: [node for node in (first, blocked, free, stuck) if waiting_taint.marked_by(world.get(node))]  # noqa: E731
    eventually(lambda: marked() == [blocked])
    project.signal("go")
    run.ends(2)
    assert project.in_order(f"end {first} work", f"start {blocked} work")
    assert f"{stuck} is left out: it can never drain" in run.output and f"{world.namespace}/solo" in run.output
    assert f"Not reached: {stuck}." in run.output
    assert marked() == []


def test_pods_on_a_node_that_another_run_admitted_count_against_the_budget(client, world, project, roll):
    theirs, ours = nodes(world, 2)
    world.pod("db-1", theirs), world.pod("db-2", ours)
    world.budget("db", healthy=2, desired=1, expected=2)
    foreign_lease(client, theirs, drains=True)
    project.inventory({ours: {}})
    run = project.run(roll(window=2, drains=True, wait_timeout=1), status=2)
    assert f"PodDisruptionBudget {world.namespace}/db" in run.output
    assert project.trace() == []


def test_longest_first_starts_with_the_nodes_that_share_a_tight_budget(client, world, project, roll):
    plain, first, second = nodes(world, 3)
    waiting_taint.mark(client, [left := world.node()], "a run that was killed")
    world.pod("db-1", first), world.pod("db-2", second)
    world.budget("db", healthy=2, desired=1, expected=2)
    project.inventory(dict.fromkeys([plain, first, second]))
    project.run(roll([mark()], window=1, drains=True, order="longest_first"))
    assert project.started() == [first, second, plain]
    assert waiting_taint.marked_by(world.get(left)) is None


@pytest.mark.parametrize(
    ("settings", "order"),
    [
        pytest.param({"order": "longest_first"}, "first landing free second", id="ahead of the nodes that can go"),
        pytest.param({"order": "inventory"}, "first free landing second", id="unless the operator has set the order"),
        pytest.param({"order": "longest_first", "steering": False}, "first free landing second", id="or no steering"),
    ],
)
def test_node_on_which_a_replacement_is_starting_drains_next(world, project, roll, settings, order):
    node = dict(zip(("first", "second", "free", "landing"), nodes(world, 4), strict=True))
    slow = [{"name": "main", "image": "none", "readinessProbe": {"tcpSocket": {"port": 1}, "initialDelaySeconds": 60}}]
    world.pod("db-1", node["first"], containers=slow)
    world.pod("db-2", node["second"], containers=slow)
    world.budget("db", healthy=2, desired=1, expected=2)
    # The group holds two hosts back while a slot is free, so the run names the pod that `second` waits for.
    single_file = {node["first"]: {"script": {"work": {"after": "go"}}}, node["free"]: {}, node["landing"]: {}}
    project.inventory(dict.fromkeys(node.values()), rack={"hosts": single_file})
    run = project.start(roll(window=2, limits={"rack": 1}, drains=True, **settings))
    project.sees(f"start {node['first']} work")

    world.set_budget("db", healthy=1, desired=1, expected=2)
    run.says("allows 0 disruptions")
    world.finish("db-1")
    world.pod("db-3", node["landing"], ready=False)
    run.says(f"db-3 on {node['landing']} is not Ready")
    project.signal("go")
    project.sees(f"end {node['free']} work", f"end {node['landing']} work")
    world.set_budget("db", healthy=2, desired=1, expected=2)
    run.ends()
    assert re.findall(r"(\S+) takes a slot", run.output) == [node[name] for name in order.split()]


def test_a_node_waits_while_the_room_for_its_pods_is_out_and_one_whose_pods_fit_nowhere_comes_last(
    world, project, roll
):
    pinned, first, second, free = nodes(world, 4)
    for name, pool in ((pinned, "own"), (first, "pair"), (second, "pair")):
        world.client.patch(node_path(name), {"metadata": {"labels": {"pool": pool}}, "spec": {"taints": None}})
        world.pod(f"{pool}-{name[-1]}", name, nodeSelector={"pool": pool})
    project.inventory({pinned: {}, first: {"script": {"work": {"after": "go"}}}, second: {}, free: {}})
    run = project.start(roll(window=2, drains=True))
    run.says(f"its pods would not fit while {first} is out")
    project.sees(f"end {pinned} work")
    project.signal("go")
    run.ends()
    assert project.started()[2:] == [pinned, second]


def test_surge_without_its_own_role_is_refused_before_any_host_starts(api, world, project, roll):
    api.kubectl("apply", f"--filename={ROOT / 'rbac'}")
    project.inventory(dict.fromkeys(nodes(world, 1)))
    play = roll(drains=True, kubeconfig=api.kubeconfig_for("kim", groups=["slotwise:maintenance"]))
    run = project.run(play, "-e", "slotwise_drain_surge=true", status=2)
    assert "may not patch pods, get deployments, list resourcequotas" in run.output and project.trace() == []
