"""Real ansible-playbook runs that share slots through a real API server."""

import json
import os
import signal

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import controls, records
from tests.api import slots
from tests.api.slots import LEASES, foreign_lease, leases, nodes
from tools.lab import audit
from tools.local.harness import eventually, hosts, mark

project, roll = slots.project, slots.roll


def script(**work):
    return {"script": {"work": work}}


def test_a_slot_is_one_lease_from_before_the_first_task_until_the_end(api, client, world, project, roll):
    first, second, third = nodes(world, 3)
    project.inventory({first: script(after="go"), second: script(after=f"end {third} work"), third: {}})
    run = project.start(roll([mark() | {"vars": {"rolling_slots_step": "applying"}}], window=2))
    project.sees(f"start {first} work", f"start {second} work")
    eventually(lambda: [record["step"] for record in leases(client).values()] == ["applying"] * 2)
    assert list(leases(client)) == [f"slotwise-{first}", f"slotwise-{second}"]
    project.signal("go")
    run.ends()
    assert project.in_order(f"end {first} work", f"start {third} work", f"end {second} work")
    assert leases(client) == {}
    described = api.kubectl("describe", "node", first)
    assert "SlotTaken" in described and "freed the slot: ok" in described


def test_two_controllers_with_overlapping_hosts_share_limits_and_work_on_no_node_twice(client, world, project, roll):
    names = nodes(world, 6)
    project.inventory(
        dict.fromkeys(names), db={"hosts": dict.fromkeys(names[2:4]), "vars": {"rolling_slots_group_limit": 1}}
    )
    undone = "('end ' ~ inventory_hostname ~ ' drain') not in lookup('file', lookup('env', 'TRACE'))"
    tasks = [mark(after="go"), mark("drain", seconds=0.1) | {"when": undone}]
    one = project.start(roll(tasks, window=2), "--limit", ",".join(names[:4]), env={"ANSIBLE_HOME": "one"})
    other = project.start(
        roll(tasks, window=2, stock=True), "--limit", ",".join(names[2:]), env={"ANSIBLE_HOME": "two"}
    )
    one.says("waiting"), other.says("waiting")
    project.signal("go")
    one.ends(), other.ends()
    assert sorted(project.started("drain")) == names
    assert project.peak() == 2
    assert project.peak(names[2:4]) == 1
    assert leases(client) == {}


def test_group_limits_hold_in_one_run_and_a_limit_does_not_change_the_percentage(world, project, roll):
    web, app = hosts(3, "web"), hosts(10, "app")
    app |= {name: script(after="start app3 work", seconds=0.1) for name in ("app1", "app2")}
    project.inventory(
        web={"hosts": web | {"app4": {}}, "vars": {"rolling_slots_group_limit": 1}},
        app={"hosts": app, "vars": {"rolling_slots_group_limit": "30%"}},
    )
    project.run(roll([mark(seconds=0.1)], window=10), "--limit", "web*,app1,app2,app3,app4,app5")
    assert project.peak([*web, "app4"]) == 1
    assert project.peak(app) == 3


def test_any_legal_name_gets_a_lease_of_its_own(client, project, roll):
    names = ["a_b", "a-b", "Web.Example.COM", "10.0.0.1", "fe80::1", "ünï", "x" * 253, "controls"]
    project.inventory(Odd_Group={"hosts": dict.fromkeys(names), "vars": {"rolling_slots_group_limit": 8}})
    run = project.start(roll([mark(after="go")], window=8))
    project.sees(*(f"start {name} work" for name in names))
    assert sorted(record["host"] for record in leases(client).values()) == sorted(names)
    project.signal("go")
    run.ends()


def test_slot_of_a_deleted_node_is_reclaimed_and_the_output_says_why(client, project, roll):
    # Its clock was a year ahead: only our own observation may count.
    foreign_lease(client, "deleted", seconds=2, renewTime="2099-01-01T00:00:00.000000Z")
    project.inventory(hosts(1))
    run = project.run(roll(window=1))
    assert "the window of 1 is full (deleted held by elsewhere)" in run.output
    assert "Reclaimed the slot of deleted: elsewhere has not renewed it for 2s." in run.output
    assert leases(client) == {}


def test_broken_node_keeps_its_slot_after_its_lease_expires(client, world, project, roll):
    dead, healthy = nodes(world, 2)
    project.inventory({dead: script(after="never"), healthy: {}})
    killed = project.start(roll(window=1, lease_seconds=2))
    project.sees(f"start {dead} work")
    world.report(dead, ready=False)
    killed.kill_everything()
    run = project.run(roll(window=1, wait_timeout=3), "--limit", healthy, status=2)
    assert f"Reclaimed the slot of {dead}" in run.output
    assert f"the window of 1 is full ({dead} is NotReady)" in run.output
    assert project.started() == [dead]
    project.run(roll(window=1, exempt_nodes=dead), "--limit", healthy)
    assert project.started() == [dead, healthy]


def test_node_left_cordoned_goes_first_and_fills_its_group_even_outside_the_limit(client, world, project, roll):
    free, peer, cordoned, by_operator = nodes(world, 4)
    records.cordon(client, cordoned, "a dead run")
    client.patch(records.node_path(by_operator), {"spec": {"unschedulable": True}})
    db = {"hosts": {peer: {}, "Alias": {"kube_override_hostname": cordoned}}, "vars": {"rolling_slots_group_limit": 1}}
    project.inventory({free: {}}, db=db)
    run = project.run(roll(window=2, wait_timeout=1), "--limit", f"{free},{peer}", status=2)
    assert f"group db is at its limit of 1 ({cordoned} was left cordoned)" in run.output
    assert project.started() == [free]
    project.run(roll([mark("repair"), {"slotwise.kube.uncordon": {"daemonsets": False}}], window=1))
    assert project.started("repair") == ["Alias", free, peer]


def test_node_still_records_who_cordoned_it_when_its_lease_is_deleted(api, client, world, project, roll):
    node, other = nodes(world, 2)
    project.inventory({node: {}, other: {}})
    block = {"block": [{"slotwise.kube.drain": {}}, mark(after="go"), mark("rest")], "always": [mark("always")]}
    run = project.start(roll([block], window=1, max_failures=1, wait_timeout=1))
    project.sees(f"start {node} work")
    client.delete(f"{LEASES}/slotwise-{node}")
    deleted_at = audit.now()
    # By its second list of the Leases, the slot daemon has told the controller.
    eventually(lambda: sum(e["verb"] == "list" and audit.resource(e) == "leases" for e in api.audit(deleted_at)) > 1)
    project.signal("go")
    assert f"{node} has lost its slot: its Lease slotwise-{node} was deleted" in run.ends(2).output
    assert project.trace() == [f"start {node} work", "go", f"end {node} work"]
    assert records.read(world.get(node), "cordon")["by"]
    assert f"({node} was left cordoned)" in run.output


@pytest.mark.parametrize("stock", [False, True], ids=["strategy", "acquire"])
def test_controller_that_was_frozen_past_its_lease_starts_no_task_on_a_host_that_was_taken_over(project, roll, stock):
    project.inventory(hosts(1))
    frozen = project.start(roll([mark(after="go"), mark("rest")], lease_seconds=2, stock=stock))
    project.sees("start h1 work")
    helper = frozen.helper()
    os.kill(helper, signal.SIGSTOP)
    other = project.start(roll([mark("other", after="done")]))
    project.sees("start h1 other")
    project.signal("go")
    frozen.says("h1 starts no new task until its Lease has been renewed")
    os.kill(helper, signal.SIGCONT)
    assert "was taken over by" in frozen.ends(2).output
    project.signal("done")
    other.ends()
    assert project.started("rest") == []


@pytest.mark.parametrize("stock", [False, True], ids=["strategy", "acquire"])
def test_drain_that_outlasts_its_slot_evicts_nothing_and_lifts_no_cordon(api, client, world, project, roll, stock):
    node = world.node()
    world.pod("db-0", node)
    world.budget("db", healthy=1, desired=1, expected=2)
    project.inventory({node: {}})
    frozen = project.start(roll([{"slotwise.kube.drain": {}}], lease_seconds=2, stock=stock))
    eventually(lambda: world.cordoned(node))
    helper = frozen.helper()
    os.kill(helper, signal.SIGSTOP)
    other = project.start(roll([mark(after="done")]))
    project.sees(f"start {node} work")
    world.set_budget("db", healthy=2, desired=1, expected=2)
    opened = audit.now()
    eventually(lambda: sum(e["verb"] == "list" and audit.resource(e) == "pods" for e in api.audit(opened)) > 1)
    os.kill(helper, signal.SIGCONT)
    assert "has lost its slot" in frozen.ends(2).output
    assert (world.names(), world.cordoned(node)) == (["db-0"], True)
    project.signal("done")
    other.ends()


def test_lease_is_renewed_through_a_long_task_and_after_kill_9_until_the_task_ends(api, client, project, roll):
    project.inventory(hosts(2))
    killed = project.start(roll([mark(after="go")], window=1, lease_seconds=4), "--limit", "h1")
    project.sees("start h1 work")
    killed.process.kill()
    other = project.start(roll(window=1), "--limit", "h2")
    other.says("h1 held by")
    renewals = set()
    eventually(lambda: renewals.add(client.get(f"{LEASES}/slotwise-h1")["spec"]["renewTime"]) or len(renewals) > 6)
    project.signal("go")
    assert "Reclaimed" not in other.ends().output
    assert project.in_order("end h1 work", "start h2 work")


def test_hosts_that_kured_holds_count_and_are_not_touched(client, world, project, roll):
    rebooting, first, second = nodes(world, 3)
    world.daemonset("kured")
    path = f"/apis/apps/v1/namespaces/{world.namespace}/daemonsets/kured"

    def lock(*held):
        value = {"maxOwners": 2, "locks": [{"nodeID": node, "TTL": 0} for node in held]}
        client.patch(path, {"metadata": {"annotations": {"weave.works/kured-node-lock": json.dumps(value)}}})

    lock(rebooting)
    project.inventory(dict.fromkeys([rebooting, first, second]))
    run = project.start(roll([mark(seconds=0.1)], window=2, kured=f"{world.namespace}/kured"))
    run.says(f"{second} frees its slot")
    assert "it is held by kured" in run.output
    assert project.started() == [first, second] and project.peak() == 1
    lock()
    run.ends()


def test_pause_resume_and_stop_from_another_terminal(client, project, roll):
    def order(**orders):
        controls.update(client, "kube-system", lambda _before: controls.Controls(**orders))

    earlier = controls.PauseOrStop("someone", "last week", id="old")
    order(pauses={"db": controls.PauseOrStop("ada", "02:00", "backup")}, stop=earlier)
    project.inventory(db={"hosts": {"db1": script(after="go"), "db2": {}}}, web={"hosts": hosts(1, "web")})
    run = project.start(roll(window=1, wait_timeout=1))
    run.says("db1, db2 are waiting: group db was paused by ada at 02:00 (backup).")
    run.says("web1 frees its slot")
    order(stop=earlier)
    project.sees("start db1 work")
    order(stop=controls.PauseOrStop("ada", "02:10", id="new"))
    run.says("Stopping: stopped by ada at 02:10")
    project.signal("go")
    assert "Not reached: db2." in run.ends(2).output
    assert project.started() == ["web1", "db1"]


def test_lease_that_was_stripped_by_hand_is_seen_and_reclaimed(client, project, roll):
    client.post(LEASES, {"metadata": {"name": "slotwise-h1"}, "spec": {}})
    project.inventory(hosts(1))
    assert "Reclaimed the slot of h1: it has no holder." in project.run(roll()).output


def test_lease_of_a_newer_release_stops_the_run_and_is_left_alone(client, project, roll):
    before = foreign_lease(client, "h9", seconds=1, record={"version": 2})
    project.inventory(hosts(1))
    assert "a newer slotwise.kube wrote the Lease slotwise-h9" in project.run(roll(window=5), status=2).output
    assert client.get(f"{LEASES}/slotwise-h9") == before
    assert project.trace() == []
