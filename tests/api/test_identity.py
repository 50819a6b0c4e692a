"""Hosts whose inventory names are not their Nodes' names."""

import os
import signal

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import identity, records
from tests.api import slots
from tests.api.slots import leases, nodes
from tools.local.harness import eventually, mark

project, roll = slots.project, slots.roll
DRAIN = {"slotwise.kube.drain": {}}


def limited(hosts):
    return {"hosts": hosts, "vars": {"rolling_slots_group_limit": 1}}


def test_nodes_are_read_with_their_addresses(client, world):
    node, _without = world.node(address="2001:db8::7"), world.node()
    found = identity.read_nodes(client)
    assert found.find(identity.Identity("alias", addresses=("2001:DB8:0::0007",))) == node
    assert found.find(identity.Identity("alias", addresses=("<none>",))) is None


@pytest.mark.parametrize("stock", [False, True], ids=["strategy", "acquire"])
def test_broken_node_outside_the_limit_fills_its_group_under_a_qualified_name(world, project, roll, stock):
    healthy, dead = nodes(world, 2), world.node(ready=False)
    w1, w2, w3 = (f"{node}.Example.com" for node in (*healthy, dead))
    project.inventory(db=limited({w1: {}, w2: {}, w3: {}}))
    run = project.run(roll(window=3, wait_timeout=1, stock=stock), "--limit", w1, status=2)
    assert f"group db is at its limit of 1 ({dead} is NotReady)" in run.output and project.started() == []
    project.run(roll(window=3, exempt_nodes=[w3], stock=stock), "--limit", w1)
    assert project.started() == [w1]


def test_broken_node_that_an_outside_host_might_be_counts_in_its_groups(world, project, roll):
    free, other, dead = world.node(), world.node(), world.node(ready=False, address="192.0.2.3")
    project.inventory(db=limited({free: {}, other: {"ip": "192.0.2.3"}}))
    run = project.run(roll(window=3, wait_timeout=1), "--limit", free, status=2)
    assert f"group db is at its limit of 1 ({dead} is NotReady)" in run.output


def test_every_unclear_host_is_refused_before_any_starts(world, project, roll):
    clear, first, second, third = *nodes(world, 2), world.node(address="192.0.2.2"), world.node(address="192.0.2.3")
    project.inventory({clear: {}, first: {"ip": "192.0.2.2"}, third: {}, "alias": {"access_ip": "192.0.2.3"}})
    output = project.run(roll(window=4), status=2).output
    assert f"which Node {first} is: its name {first} fits {first}; its address 192.0.2.2 fits {second}" in output
    assert f"More than one host matches the Node {third}" in output and project.started() == []


def test_hosts_given_one_node_name_still_take_turns_and_a_host_without_a_node_still_runs(world, project, roll):
    same = {"rolling_slots_node_name": world.node().upper()}
    project.inventory({"a": dict(same), "b": dict(same), "Printer": {"ip": "{{ ansible_default_ipv4.address }}"}})
    project.run(roll(window=3))
    assert sorted(project.started()) == ["Printer", "a", "b"] and project.peak(["a", "b"]) == 1


def test_slot_and_drain_agree_on_the_node_also_after_the_helper_is_replaced(client, world, project, roll):
    first, second = world.node(address="192.0.2.1"), world.node()
    project.inventory({"alias": {"ip": "{{ lan }}", "lan": "192.0.2.1"}, f"{second}.Example.com": {}})
    run = project.start(roll([DRAIN, mark(after="go"), {"slotwise.kube.uncordon": {}}], window=1, drains=True))
    project.sees("start alias work")
    assert list(leases(client)) == [f"slotwise-{first}"] and world.cordoned(first)
    os.kill(run.helper(), signal.SIGKILL)
    run.says("Starting another")
    project.signal("go")
    run.ends()
    assert len(project.started()) == 2 and not world.cordoned(first)
    eventually(lambda: not leases(client))


def test_drain_finds_its_own_node_when_delegated_overridden_or_named_in_capitals(api, world, project):
    delegated, overridden, stated, argument, bystander = nodes(world, 5)
    hosts = {f"{delegated}.example.com": {}, bystander: {"kube_override_hostname": overridden}}
    project.inventory(hosts | {"x": {"rolling_slots_node_name": stated.upper()}})
    tasks = [DRAIN | {"delegate_to": bystander}, DRAIN, {"slotwise.kube.drain": {"node": argument.upper()}}]
    variables = {"rolling_slots_kubeconfig": api.kubeconfig}
    project.run({"hosts": "all", "gather_facts": False, "vars": variables, "tasks": tasks})
    assert all(map(world.cordoned, (delegated, overridden, stated, argument))) and not world.cordoned(bystander)


def test_drain_leaves_a_node_alone_that_belongs_to_a_namesake(api, world, project):
    node = world.node(address="192.0.2.1")
    project.inventory({f"{node}.east": {}, f"{node}.west": {"ip": "192.0.2.1"}})
    tasks = [{"slotwise.kube.drain": {"kubeconfig": api.kubeconfig}}]
    run = project.run({"hosts": f"{node}.east", "gather_facts": False, "tasks": tasks}, status=2)
    assert f"no Node {node}.east" in run.output and not world.cordoned(node)


def test_release_takes_an_inventory_host(api, client, world, project):
    node = world.node(address="192.0.2.1")
    records.cordon(client, node, "ana")
    project.inventory({"Alias": {"ip": "192.0.2.1"}})
    tasks = [{"slotwise.kube.steer": {"kubeconfig": api.kubeconfig, "order": "release", "node": "alias"}}]
    run = project.run({"hosts": "localhost", "gather_facts": False, "tasks": tasks})
    assert f"{node}: lifted our cordon" in run.output and not world.cordoned(node)
