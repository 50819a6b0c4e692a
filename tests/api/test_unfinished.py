"""A Node whose last check has not passed."""

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._control import status, steer
from ansible_collections.slotwise.kube.plugins.plugin_utils._control.status_text import render
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import records, unfinished
from tests.api import slots
from tests.api.slots import foreign_lease, nodes
from tools.local.harness import eventually, mark

project, roll = slots.project, slots.roll
NAMESPACE = "kube-system"


def edit(client, node, part, value=None):
    client.patch(records.node_path(node), {"metadata": {part: {unfinished.LABEL: value}}})


def listed(client):
    return status.gather(client, NAMESPACE).document()["unfinished"]


def test_first_record_is_kept_and_clearing_leaves_no_trace(client, world):
    node = world.node()
    before = world.get(node)["metadata"]
    unfinished.mark(client, node, level="restart")
    marked = world.get(node)
    unfinished.mark(client, node, level="drain")
    assert world.get(node) == marked and marked["metadata"]["labels"][unfinished.LABEL] == "true"
    assert unfinished.read(marked).keys() == {"by", "since", "level"}
    assert [unfinished.clear(client, name) for name in (node, node, "gone")] == [True, False, False]
    after = world.get(node)["metadata"]
    assert (after["labels"], after.get("annotations")) == (before["labels"], before.get("annotations"))


def test_unfinished_node_goes_first_and_keeps_its_slot_through_a_users_own_play(client, world, project, roll):
    healthy, left = nodes(world, 2)
    unfinished.mark(client, left)
    project.inventory({healthy: {}, left: {}})
    run = project.run(roll(window=1, wait_timeout=1), status=2)
    assert f"the window of 1 is full ({left} is unfinished)" in run.output and "slotwise_steer=release" in run.output
    assert project.started() == [left] and unfinished.read(world.get(left))
    project.run(roll(window=1, exempt_nodes=left), "--limit", healthy)
    assert project.started() == [left, healthy]


def test_node_marked_in_its_slot_holds_the_next_host_back_until_it_is_cleared(client, world, project, roll):
    first, second = nodes(world, 2)
    project.inventory({first: {}, second: {}})
    run = project.start(roll([mark(after="go")], window=1))
    project.sees(f"start {first} work")
    unfinished.mark(client, first)
    project.signal("go")
    run.says(f"{first} is unfinished")
    assert project.started() == [first]
    unfinished.clear(client, first)
    run.ends()
    assert project.started() == [first, second]


def test_record_counts_without_its_label_and_the_label_means_nothing_alone(client, world):
    early, late, label_only = marked = nodes(world, 3)
    for node in marked:
        unfinished.mark(client, node)
    edit(client, early, "labels")
    tracker = unfinished.Tracker(client)
    edit(client, late, "labels")
    edit(client, label_only, "annotations")
    assert tracker.current() == {early, late} == {entry["node"] for entry in listed(client)}
    assert all(steer.SteerCommands(client, NAMESPACE).release(node, force=False).changed for node in marked)
    assert tracker.current() == set() and unfinished.LABEL not in world.get(label_only)["metadata"]["labels"]


def test_status_lists_a_killed_runs_node_once_its_lease_is_stale_and_release_accepts_it(client, world, project):
    node = world.node()
    unfinished.mark(client, node, by="ana@ops")
    since = unfinished.read(world.get(node))["since"]
    foreign_lease(client, node, seconds=3)
    assert listed(client) == []
    reason = f"left unfinished by ana@ops since {since}"
    assert eventually(lambda: listed(client)) == [{"node": node, "reasons": [reason], "by": "ana@ops", "since": since}]
    assert f"slotwise_steer=release):\n  {node}  {reason}" in render(status.gather(client, NAMESPACE))
    assert steer.SteerCommands(client, NAMESPACE, check_mode=True).release(node, force=False).changed and listed(client)
    assert "accepted it as it is" in steer.SteerCommands(client, NAMESPACE).release(node, force=False).message
    assert listed(client) == []


def test_record_of_a_newer_release_keeps_the_slot_and_is_left_as_it_is(client, world):
    node = world.node()
    records.cordon(client, node, "ana")
    edit(client, node, "annotations", '{"version": 2}')
    assert unfinished.Tracker(client).current() == {node}
    assert "newer slotwise.kube" in listed(client)[0]["reasons"][-1]
    with pytest.raises(records.RecordError, match="newer"):
        steer.SteerCommands(client, NAMESPACE).release(node, force=False)
    assert world.cordoned(node)
