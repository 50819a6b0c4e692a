"""Admission goes by watches, and a watch that lags lets no host past a limit."""

import time

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import informer, records, unfinished
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import Access, Client
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.capacity import SchedulableNode
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.workloads import LiveWorkloads
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.checks.broken_nodes import (
    CORDONED,
    FEW_NODES,
    NOT_READY,
    UNFINISHED,
    BrokenNodes,
)
from tests.api import slots
from tests.api.slots import nodes
from tests.api.world import World
from tools.lab import audit
from tools.local.harness import ROOT, eventually, mark

project, roll = slots.project, slots.roll


@pytest.fixture(scope="module")
def many(api):
    """Too many Nodes to list for each admission."""
    crowd = World(Client(Access(api.kubeconfig)).patient(30))
    yield nodes(crowd, FEW_NODES + 5)
    crowd.clean()


@pytest.fixture
def watched(proxy):
    found = informer.Informer(Client(Access(proxy.kubeconfig)), records.NODES, SchedulableNode.parse)
    found.watch()
    yield found
    found.close()


@pytest.fixture
def unnoticed_lag(proxy, monkeypatch):
    """As in the first moments of a stall."""
    monkeypatch.setattr(informer, "MOST_LAG", 600)
    proxy.watches_flow.clear()


def whole_lists(api, since):
    reads = (event for event in api.audit(since) if event["verb"] == "list" and "Selector=" not in event["requestURI"])
    return [audit.resource(event) for event in reads if event["userAgent"] == "slotwise.kube"]


def test_in_a_small_cluster_not_even_a_moments_lag_hides_a_broken_node(client, world, watched, unnoticed_lag):
    broken = BrokenNodes(client, watched, ())
    node = world.node(ready=False)
    assert broken.read(set(), exact=True) == {node: NOT_READY}


def test_what_a_run_did_to_a_node_shows_though_the_watch_has_not_told_of_it(
    many, client, world, watched, unnoticed_lag
):
    cordoned, marked, failed = nodes(world, 3)
    broken = BrokenNodes(client, watched, ())
    assert broken.read({failed}, exact=True) == {}
    records.cordon(client, cordoned, "another run"), unfinished.mark(client, marked), world.report(failed, ready=False)
    for _admission in range(2):
        assert broken.read(set(), exact=True) == {cordoned: CORDONED, marked: UNFINISHED, failed: NOT_READY}
        assert broken.listed == 0


def test_a_host_that_has_recovered_does_not_pass_for_one_that_has_its_slot(many, client, world, proxy, watched):
    node = world.node(ready=False)
    broken = BrokenNodes(client, watched, [node])
    eventually(lambda: broken.read(set(), exact=True) == {node: NOT_READY} and not broken.listed)
    proxy.watches_flow.clear()
    world.report(node, ready=True)
    assert broken.read(set(), exact=True) == {}


def test_a_node_that_breaks_behind_a_stalled_watch_keeps_its_slot(many, world, project, roll, proxy):
    first, second, bystander = nodes(world, 3)
    project.inventory({first: {"script": {"work": {"after": "go"}}}, second: {}})
    run = project.start(roll(window=1, kubeconfig=proxy.kubeconfig))
    project.sees(f"start {first} work")
    proxy.watches_flow.clear()
    world.report(bystander, ready=False)
    time.sleep(informer.MOST_LAG)
    project.signal("go")
    run.says(f"{bystander} is NotReady")
    assert project.started() == [first]
    world.report(bystander, ready=True)
    run.ends()
    assert project.started() == [first, second]


def test_pods_and_budgets_follow_their_watches_and_are_read_when_those_stall(world, proxy):
    (first, second), clock = nodes(world, 2), [0]
    live = LiveWorkloads(Client(Access(proxy.kubeconfig)), clock=lambda: clock[0])
    live.pods.watch(), live.budgets.watch()
    world.pod("db-0", first), world.pod("db-1", second)
    world.budget("db", healthy=2, desired=1, expected=2)
    eventually(lambda: f"needed by {first} first" in (live.blocker(second, {first}) or ""))
    world.finish("db-0")
    eventually(lambda: live.pods.sync() and live.pods_on(first) == [])
    proxy.watches_flow.clear()
    world.set_budget("db", healthy=1, desired=1, expected=2)
    clock[0] += 1
    assert "allows 0 disruptions" in live.blocker(second, set())
    world.set_budget("db", healthy=2, desired=1, expected=2)
    clock[0] += 1
    eventually(lambda: live.blocker(second, set()) is None)
    live.pods.close(), live.budgets.close()


def test_a_restart_of_the_api_server_loses_no_change(api, world):
    kept, gone = nodes(world, 2)
    watched, known = informer.Informer(world.client, records.NODES, SchedulableNode.parse), {}
    watched.subscribe(lambda node, exists: known.update({node.name: exists and node.ready}))
    world.report(kept, ready=False), world.client.delete(records.node_path(gone))
    api.stop(), api.start()
    world.client.post(records.NODES, {"metadata": {"name": gone}}), world.report(gone)
    watched.watch()
    eventually(lambda: watched.sync() and known == {kept: False, gone: True})
    watched.close()


def test_the_lists_do_not_grow_with_the_admissions(api, many, project, roll):
    project.inventory(dict.fromkeys(many[:40]))
    since = audit.now()
    project.run(roll([mark()], window=1, drains=True))
    assert 0 < whole_lists(api, since).count("nodes") < 20 and "pods" not in whole_lists(api, since)


def test_all_of_a_large_cluster_is_steered_and_left_clean(client, many, project, roll):
    def tainted():
        return {node["metadata"]["name"] for node in client.list(records.NODES) if node["spec"].get("taints")}

    project.inventory(dict.fromkeys(many) | {many[0]: {"script": {"work": {"after": "go", "failed": True}}}})
    run = project.start(roll(window=1, drains=True, canary=1))
    project.sees(f"start {many[0]} work")
    eventually(lambda: len(tainted()) == len(many) - 1)
    project.signal("go")
    run.ends(2)
    assert tainted() == set()


def test_roles_with_no_watch_are_refused_before_the_first_host(api, world, project, roll):
    for name in ("strategy", "maintenance"):
        text = (ROOT / f"rbac/{name}.yml").read_text().replace(", watch]", "]").replace("slotwise:", "old:")
        api.kubectl("apply", "--filename=-", stdin=yaml.safe_dump(yaml.safe_load(text)))
    project.inventory(dict.fromkeys(nodes(world, 2)))
    old = api.kubeconfig_for("old", groups=["old:maintenance"])
    run = project.run(roll([mark()], drains=True, kubeconfig=old), status=2)
    assert "may not watch nodes, watch pods, watch poddisruptionbudgets. Apply rbac/" in run.output
    assert project.started() == []
