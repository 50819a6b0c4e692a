"""A canary's soak, against a real API server."""

import time
from contextlib import nullcontext

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._control import steer
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import history, soak
from tests.api import slots
from tests.api.slots import nodes
from tools.local.harness import mark

project, roll = slots.project, slots.roll


def set_restarts(world, name, count):
    container = {"name": "main", "image": "none", "imageID": "", "ready": False, "restartCount": count}
    world.client.patch(f"{world.pods}/{name}/status", {"status": {"containerStatuses": [container]}})


def owes(world, node):
    return soak.owed_seconds(world.get(node)["metadata"]["labels"])


def test_a_failed_soak_holds_every_rerun_until_that_node_has_passed(world, project, roll):
    canary, other = nodes(world, 2)
    world.pod("web-1", canary)
    project.inventory({canary: {}, other: {}})
    run = project.start(roll(window=2, canary_soak="8s"))
    run.says(f"{canary} soaks for")
    failure = f"{canary} has not passed its soak: its pod {world.namespace}/web-1 has restarted"
    for count in range(1, 100):
        set_restarts(world, "web-1", count)
        if failure in run.output or run.process.poll() is not None:
            break
        time.sleep(0.3)
    assert failure in run.ends(2).output
    assert (project.started(), owes(world, canary)) == ([canary], 8)

    run = project.run(roll(canary_soak="1s", wait_timeout=1), "--limit", other, status=2)
    assert f"{canary} has yet to pass the soak" in run.output and project.started() == [canary]

    project.inventory({other: {}, canary: {}})
    is_done = {"meta": "end_host", "when": f"inventory_hostname == '{canary}'"}
    run = project.run(roll([is_done, mark()], window=2))
    assert run.output.index(f"{canary} has stayed healthy") < run.output.index(f"{other} takes a slot")
    assert owes(world, canary) is None


def test_a_node_that_someone_has_cordoned_is_no_canary(world, project, roll):
    cordoned, serving = world.node(unschedulable=True), world.node()
    project.inventory({cordoned: {}, serving: {}})
    output = project.run(roll(canary_soak="1s")).output
    assert f"{cordoned} soaks" not in output and f"{serving} has stayed healthy" in output


@pytest.mark.parametrize(("crashes_elsewhere", "is_healthy"), [(False, False), (True, True)])
def test_a_pod_that_never_gets_ready_counts_unless_its_workload_crashes_elsewhere(
    client, world, crashes_elsewhere, is_healthy
):
    canary, other = nodes(world, 2)
    world.pod("web-1", canary, ready=False)
    world.pod("web-2", other, ready=not crashes_elsewhere)
    set_restarts(world, "web-2", 3)
    with nullcontext() if is_healthy else pytest.raises(SlotwiseError, match="web-1 does not get Ready"):
        assert soak.Soak(client, canary, ready_timeout=0).run(0, print, list) == 0


def test_release_accepts_a_node_whose_soak_has_failed(client, world):
    node = world.node()
    soak.mark(client, node, 60, client.server_time())
    assert (
        "its soak has not passed"
        in steer.SteerCommands(client, "kube-system", check_mode=False).release(node, False).message
    )
    assert owes(world, node) is None


def test_a_play_of_ones_own_is_in_the_history_only_if_it_changes_something(client, world, project, roll):
    node = world.node()
    project.inventory({node: {}})
    project.run(roll([mark() | {"changed_when": False}], namespace=world.namespace))
    assert history.read(client, world.namespace).runs == []

    tasks = [mark() | {"changed_when": True}]
    project.run(roll(tasks, namespace=world.namespace), "-e", "slotwise_note=OPS-7")
    (entry,) = history.read(client, world.namespace).runs
    assert (entry["note"], entry["outcome"], entry["nodes"][node]["outcome"]) == ("OPS-7", "ok", "ok")
    assert entry["user"]
