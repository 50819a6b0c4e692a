"""The playbooks status and steer, from a second terminal, and the RBAC roles that they and the strategy run under."""

import json
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.plugin_utils._common.errors import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._control import status, steer
from ansible_collections.slotwise.kube.plugins.plugin_utils._control.status_text import render
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import controls, records
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import Access, Client
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import drain, recreation, waiting_taint
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import DEFAULTS
from tests.api import slots
from tests.api.slots import LEASES, foreign_lease, leases, nodes
from tools.lab import audit
from tools.local.harness import ROOT, eventually, mark, play

project = slots.project
RBAC = ROOT / "rbac"
NAMESPACE = "kube-system"


@pytest.fixture(scope="module")
def users(api):
    """A kubeconfig for each role, whose user has that role and no other permission."""
    api.kubectl("apply", "--validate=strict", f"--filename={RBAC}")
    return {role: api.kubeconfig_for(role, groups=[f"slotwise:{role}"]) for role in ("strategy", "maintenance")}


@pytest.fixture
def operate(project, users):
    def operate(playbook, *arguments, role="strategy", status=0, **variables):
        extra = json.dumps({"rolling_slots_kubeconfig": users[role], **variables}, default=str)
        plays = [{"ansible.builtin.import_playbook": str(ROOT / "playbooks" / f"{playbook}.yml")}]
        return project.run(plays, "--extra-vars", extra, *arguments, status=status)

    return operate


@pytest.fixture
def commands(client, project):
    """`project` deletes the Leases afterwards."""
    return steer.SteerCommands(client, NAMESPACE)


def stale_lease(client, node):
    foreign_lease(client, node, seconds=1)
    eventually(lambda: status.gather(client, NAMESPACE).slots[-1].stale)


def refusals(api, since, user):
    mine = (event for event in api.audit(since) if event["user"]["username"] == user)
    return [event["requestURI"] for event in mine if event["responseStatus"]["code"] == 403]


def test_second_terminal_sees_pauses_resumes_and_stops_a_run(api, world, project, users, operate, tmp_path):
    first, second, third, fourth = nodes(world, 4)
    scripts = {host: {"script": {"work": {"after": f"go {host}"}}} for host in (first, second, third, fourth)}
    project.inventory(scripts, web={"hosts": {second: None}})
    start, work = audit.now(), mark() | {"vars": {"rolling_slots_step": "applying"}}
    run = project.start(play([work], kubeconfig=users["strategy"], window=1))
    project.sees(f"start {first} work")

    operate("steer", slotwise_steer="pause", slotwise_steer_group="web", slotwise_steer_reason="sale at noon")
    shown = operate("status", slotwise_status_file=tmp_path / "status.json")
    assert "PAUSED: web, by " in shown.output and f"Slots in use: {first} applying for " in shown.output
    status = json.loads((tmp_path / "status.json").read_text())
    assert [(slot["node"], slot["step"], slot["stale"]) for slot in status["slots"]] == [(first, "applying", False)]
    assert f":{run.process.pid}:" in status["slots"][0]["holder"]
    assert status["pauses"]["web"]["reason"] == "sale at noon" and fourth in status["kubelets"]["1.34.3"]

    project.signal(f"go {first}")
    project.sees(f"start {third} work")
    run.says("(sale at noon)")
    operate("steer", slotwise_steer="resume", slotwise_steer_group="web")
    project.signal(f"go {third}")
    project.sees(f"start {second} work")

    operate("steer", slotwise_steer="stop", slotwise_steer_reason="errors are up")
    run.says("(errors are up)")
    project.signal(f"go {second}")
    assert f"Not reached: {fourth}" in run.ends(2).output
    assert project.started() == [first, third, second] and f"end {second} work" in project.trace()
    assert refusals(api, start, "strategy") == []


def test_pause_holds_a_run_that_starts_later_and_an_old_stop_does_not(client, world, project, users, commands):
    (node,) = nodes(world, 1)
    project.inventory({node: None})
    commands.stop("")
    assert commands.pause("all", "").changed and not commands.pause("all", "again").changed
    run = project.start(play(kubeconfig=users["strategy"]))
    run.says("the rollout was paused by")
    assert project.trace() == []
    assert commands.resume("web").message == "Group web was not paused. Still paused: all."
    assert commands.resume("all").message == "Resumed: all."
    run.ends()
    assert client.find(f"{LEASES}/{controls.NAME}") is None


def test_host_resumed_just_before_a_slot_comes_free_keeps_its_place(world, project, users, commands):
    first, paused, last = nodes(world, 3)
    hosts = {first: {"script": {"work": {"after": "go"}}}, paused: None, last: None}
    project.inventory(hosts, web={"hosts": {paused: None}})
    commands.pause("web", "")
    run = project.start(play(kubeconfig=users["strategy"], window=1))
    project.sees(f"start {first} work")
    commands.resume("web")
    project.signal("go")
    run.ends()
    assert project.started() == [first, paused, last]


def test_maintenance_role_is_enough_to_drain_and_release_and_has_no_right_to_spare(
    api, world, project, users, operate, monkeypatch
):
    world.client.delete(f"/api/v1/namespaces/{NAMESPACE}/configmaps", fieldSelector="metadata.name=slotwise-history")
    # Volumes are read to put hosts in order, so there are two.
    node, other = nodes(world, 2)
    world.daemonset("proxy")
    world.pod("proxy-a", node, owner="DaemonSet")
    world.pod("web-a", node, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    project.inventory({node: None, other: None})
    start, tasks = (
        audit.now(),
        [{"slotwise.kube.drain": {}}, {"slotwise.kube.uncordon": {}}, {"slotwise.kube.drain": {}}],
    )
    project.run(play(tasks, kubeconfig=users["maintenance"], drains=True, window=2))
    assert world.names() == ["proxy-a"] and world.cordoned(node)
    operate("steer", role="maintenance", slotwise_steer="release", slotwise_steer_node=node)
    assert not world.cordoned(node)

    # A drain that finds a webhook, and whose pods are not created again.
    monkeypatch.setattr(recreation, "REJECTED_PATIENCE", 0)
    monkeypatch.setattr(recreation, "SILENT_PATIENCE", 0)
    world.service("policy", selector=None)
    world.webhook("policy", {"operations": ["CONNECT"]})
    for kind in ("ReplicaSet", "StatefulSet", "ReplicationController"):
        world.controller("app", 1, kind)
        world.pod(f"app-{len(kind)}", node, owner=kind)
    with pytest.raises(SlotwiseError, match="pods-recreated"):
        drain.drain(Client(Access(users["maintenance"])), node, DEFAULTS, print)

    lists = (yaml.safe_load((RBAC / f"{name}.yml").read_text()) for name in ("strategy", "maintenance"))
    rules = [rule for listed in lists for item in listed["items"] for rule in item.get("rules", ())]
    granted = {(verb, resource) for rule in rules for verb in rule["verbs"] for resource in rule["resources"]}
    requests = [event for event in api.audit(start) if event["user"]["username"] == "maintenance"]
    used = {(event["verb"], audit.resource(event)) for event in requests}
    # A server-side apply is logged as a patch, and needs the right to create where it does that.
    used |= {("create", audit.resource(event)) for event in requests if event["responseStatus"]["code"] == 201}
    assert granted and granted - used == set() and refusals(api, start, "maintenance") == []


def test_runbook_gets_an_operator_out_of_a_stuck_drain(client, world, project, users, operate):
    stuck, other = nodes(world, 2)
    world.pod("db-0", stuck, terminationGracePeriodSeconds=3600)
    project.inventory({stuck: None, other: None})
    tasks = [{"slotwise.kube.drain": {}}, mark(), {"slotwise.kube.uncordon": {}}]
    rollout = play(tasks, kubeconfig=users["maintenance"], window=1, drains=True)
    run = project.start(rollout)
    eventually(lambda: "deletionTimestamp" in client.get(f"{world.pods}/db-0")["metadata"], lambda: run.output)
    run.process.send_signal(signal.SIGINT)
    run.says("a second one stops at once")
    # Any sooner, and it counts as an echo of the first.
    time.sleep(0.5)
    run.process.send_signal(signal.SIGINT)
    assert run.process.wait(60) != 0
    eventually(lambda: not leases(client))
    assert [each.node for each in status.gather(client, NAMESPACE).unfinished] == [stuck]

    operate("steer", role="maintenance", slotwise_steer="release", slotwise_steer_node=stuck)
    project.run(rollout, "--limit", f"!{stuck}")
    assert project.started() == [other]
    assert [world.get(node)["spec"] for node in (stuck, other)] == [{}, {}]


def test_bad_order_is_refused_with_all_its_faults_and_no_inventory_is_needed(client, project, operate):
    project.inventory()
    bad = {"slotwise_steer": "stop", "slotwise_steer_group": "web", "slotwise_steer_nod": "w1"}
    output = operate("steer", status=2, **bad).output
    assert "slotwise_steer_group goes with pause and resume" in output and "did you mean slotwise_steer_node?" in output
    assert controls.read(client, NAMESPACE) == controls.Controls()


def test_order_in_check_mode_changes_nothing(client, world, project):
    node = world.node()
    records.cordon(client, node, "ana")
    rehearsal = steer.SteerCommands(client, NAMESPACE, check_mode=True)
    assert rehearsal.pause("all", "").changed and rehearsal.stop("").changed and rehearsal.release(node, False).changed
    assert controls.read(client, NAMESPACE) == controls.Controls() and world.cordoned(node)


def test_status_names_what_a_killed_run_left_and_release_clears_it(client, world, commands):
    left, down, held = world.node(), world.node(ready=False), world.node(unschedulable=True)
    records.cordon(client, left, "ana@ops")
    waiting_taint.mark(client, [left], "gone")
    stale_lease(client, left)
    text = " ".join(render(status.gather(client, NAMESPACE)).split())
    assert f"Stale Leases (the next run reclaims them): {left} applying silent for" in text
    assert f"{left} left cordoned by ana@ops since" in text and f"{down} Ready is False" in text
    assert f"Marked as waiting: {left}" in text and f"Cordoned by others: {held}" in text

    done = "deleted the stale Lease of elsewhere, lifted our cordon, removed the steering taint"
    assert commands.release(left, force=False).message == f"{left}: {done}."
    assert (world.get(left)["spec"], leases(client)) == ({}, {})
    assert not commands.release(left, force=False).changed
    assert "rolling_slots_exempt_nodes" in commands.release(down, force=False).message
    assert "Someone else cordoned it" in commands.release(held, force=False).message and world.cordoned(held)


def test_live_slot_is_released_only_by_force_whatever_its_holders_clock_says(client, world, commands):
    node = world.node()
    records.cordon(client, node, "ana")
    foreign_lease(client, node, renewTime=(datetime.now(UTC) - timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%S.%fZ"))
    assert status.gather(client, NAMESPACE).unfinished == []
    with pytest.raises(SlotwiseError, match=f"elsewhere is working on {node}.*slotwise_steer_force"):
        commands.release(node, force=False)
    assert world.cordoned(node) and leases(client)
    commands.release(node, force=True)
    assert not world.cordoned(node) and not leases(client)


def test_lease_is_live_for_as_long_as_it_is_renewed(client, commands):
    foreign_lease(client, "renewed", seconds=1)
    time.sleep(2)
    renewal = {"spec": {"renewTime": "2000-01-01T00:00:00.000000Z"}}
    slot = status.slot_of(client.patch(f"{LEASES}/slotwise-renewed", renewal), client.server_time())
    assert slot.seconds > slot.silent_seconds


def test_release_refuses_an_unknown_name_and_a_newer_format(client, commands):
    with pytest.raises(SlotwiseError, match="no Node absent"):
        commands.release("absent", force=True)
    foreign_lease(client, "future", record={"version": 2})
    with pytest.raises(SlotwiseError, match="newer slotwise"):
        commands.release("future", force=True)
    assert "newer slotwise.kube" in render(status.gather(client, NAMESPACE)) and leases(client)
