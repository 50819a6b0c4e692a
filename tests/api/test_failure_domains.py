"""Zones and limits by Node label."""

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.records import node_path
from tests.api import slots
from tests.api.slots import leases

project, roll = slots.project, slots.roll
ZONE = "example.com/zone"


def in_zones(world, *zones):
    names = [world.node() for _zone in zones]
    for name, zone in zip(names, zones, strict=True):
        world.client.patch(node_path(name), {"metadata": {"labels": {ZONE: zone}}})
    return names


def test_a_zone_is_finished_before_the_next_and_nodes_without_the_label_are_one(client, world, project, roll):
    a1, b1, none, a2, b2, a3 = names = in_zones(world, "a", "b", None, "a", "b", "a")
    project.inventory({name: {"script": {"work": {"seconds": 0.3}}} for name in names})
    run = project.run(roll(window=2, zone_label=ZONE))
    assert [set(project.started()[start:end]) for start, end in ((0, 3), (3, 5))] == [{a1, a2, a3}, {b1, b2}]
    assert project.in_order(f"end {a3} work", f"start {b1} work", f"end {b2} work", f"start {none} work")
    assert (project.peak(), leases(client)) == (2, {})
    assert f"These lack the label {ZONE}, and count as sharing one value of it: {none}." in run.output


def test_a_broken_node_in_another_zone_holds_the_roll_back_and_is_named(world, project, roll):
    healthy, broken = in_zones(world, "a", "b")
    world.report(broken, ready=False)
    project.inventory({healthy: {}})
    run = project.run(roll(window=3, zone_label=ZONE, wait_timeout=1), status=2)
    assert f"the zone {ZONE}=b is not finished ({broken} is NotReady)" in run.output and project.trace() == []


def test_a_run_that_asks_for_nothing_keeps_another_runs_limit_by_label(world, project, roll):
    first, same, other = in_zones(world, "a", "a", "b")
    project.inventory({first: {"script": {"work": {"after": "go"}}}, same: {}, other: {}})
    strict = project.start(roll(window=3, limit_per_label={ZONE: "50%"}), "--limit", first)
    project.sees(f"start {first} work")
    easy = project.start(roll(window=3), "--limit", f"{same},{other}")
    easy.says(f"{ZONE}=a is at its limit of 1, as ")
    project.sees(f"end {other} work")
    project.signal("go")
    strict.ends(), easy.ends()
    assert project.in_order(f"end {first} work", f"start {same} work")


def test_a_label_that_no_node_has_is_an_error(world, project, roll):
    project.inventory(dict.fromkeys(in_zones(world, "a")))
    run = project.run(roll(zone_label="example.com/zones"), status=2)
    assert f"no Node has the label example.com/zones; did you mean {ZONE}?" in run.output and project.trace() == []
