"""In a large cluster only the pods that a decision needs are read, and the decisions are the same."""

import json
import math
from urllib.parse import parse_qs, urlsplit

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import Access, Client
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import forecast, pod_reading, workloads
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import DEFAULTS
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.forecast import Forecast
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.workloads import LiveWorkloads
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects import node_pods
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.pods import PODS, list_on
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.records import node_path
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.checks import drain_survey, relocation
from tests.api import slots
from tests.api.slots import nodes
from tests.api.world import World
from tools.local.harness import eventually, mark

project, roll = slots.project, slots.roll


@pytest.fixture(scope="module", autouse=True)
def many(api):
    crowd = World(Client(Access(api.kubeconfig)).patient(30))
    yield nodes(crowd, pod_reading.SMALL_CLUSTER + 1)
    crowd.clean()


@pytest.fixture
def proxied(proxy):
    return Client(Access(proxy.kubeconfig))


@pytest.fixture
def follow(proxied):
    started = []

    def start(*only):
        started.append(LiveWorkloads(proxied, by_node=True))
        started[-1].follow(only)
        started[-1].pods.watch()
        started[-1].budgets.watch()
        return started[-1]

    yield start
    for live in started:
        live.pods.close()
        live.budgets.close()


def nodes_read(proxy):
    """The node of each list of pods across namespaces, with `*` for a list of all pods."""
    queries = [parse_qs(urlsplit(path).query) for path in proxy.requests if urlsplit(path).path == PODS]
    lists = [query for query in queries if not query.keys() & {"watch", "labelSelector"}]
    selectors = [query.get("fieldSelector", ["*"])[0] for query in lists]
    return [selector.removeprefix("spec.nodeName=") for selector in selectors if selector != "metadata.name="]


def pool(world, count, room):
    """Nodes with room for so many pods each, and the selector that keeps a pod to them."""
    members = nodes(world, count)
    for name in members:
        world.client.patch(f"{node_path(name)}/status", {"status": {"allocatable": {"pods": str(room)}}})
    return members, {"test": world.namespace}


def test_a_play_for_one_node_reads_the_pods_of_no_other(world, project, roll, proxy):
    drained, other = nodes(world, 2)
    world.pod("db-0", drained)
    world.pod("db-1", other)
    world.budget("db", healthy=2, desired=1, expected=2)
    project.inventory({drained: {}})
    project.run(roll([mark()], drains=True, kubeconfig=proxy.kubeconfig))
    assert project.started() == [drained]
    assert set(nodes_read(proxy)) == {drained}


def test_no_host_starts_if_the_last_node_lacks_consent(many, world, project, roll, proxy):
    last = world.node()
    world.pod("debug", last, owner=None)
    project.inventory(dict.fromkeys([*many, last]))
    run = project.run(roll([mark()], drains=True, kubeconfig=proxy.kubeconfig), status=2)
    assert f"{last}: Pod {world.namespace}/debug has no controller" in run.output
    assert project.started() == []
    assert sorted(nodes_read(proxy)) == sorted([*many, last])


def test_a_large_play_starts_before_all_pods_are_read_and_stops_for_a_lack_of_consent(world, project, roll, proxy):
    *others, last = nodes(world, drain_survey.FIRST_NODES + 60)
    broken = world.node(ready=False)
    world.pod("debug", last, owner=None)
    project.inventory(dict.fromkeys([*others, broken, last]))
    run = project.start(roll([mark(after="go")], drains=True, window=1, kubeconfig=proxy.kubeconfig))
    eventually(lambda: f"{last}: Pod {world.namespace}/debug has no controller" in run.output, lambda: run.output)
    project.signal("go")
    assert run.process.wait(60) == 2
    assert project.started() == [broken]


def test_a_large_play_gives_a_turn_to_every_node_that_can_drain(world, project, roll):
    *able, stuck, last = nodes(world, drain_survey.FIRST_NODES + 2)
    world.pod("db-0", stuck)
    world.budget("db", healthy=1, desired=1, expected=1)
    project.inventory(dict.fromkeys([*able, stuck, last]))
    run = project.run(roll([mark()], drains=True, window=20, steering=False), status=2)
    assert f"{stuck} is left out: it can never drain" in run.output
    assert sorted(project.started()) == sorted([*able, last])


def test_a_later_node_is_not_left_out_for_a_budget_that_looks_shut_while_others_drain(
    world, follow, proxied, monkeypatch
):
    monkeypatch.setattr(drain_survey, "FIRST_NODES", 1)
    first, later = nodes(world, 2)
    world.pod("db-0", later)
    world.budget("db", healthy=1, desired=1, expected=1)
    live, set_aside = follow(), []
    survey = drain_survey.DrainSurvey(proxied, live, {first: DEFAULTS, later: DEFAULTS}, set_aside.append, True)
    survey.begin()
    assert (survey.blocker(first), survey.blocker(later).kind) == (None, "survey")
    for _look in range(3):
        survey.go_on(is_draining=True)
    assert "may never be able to drain" in survey.blocker(later).why
    world.client.delete(f"{world.budgets}/db")
    eventually(lambda: live.budgets.sync() and not survey.go_on(is_draining=True) and survey.blocker(later) is None)
    assert (set_aside, survey.due_at) == ([], math.inf)


def test_a_node_that_another_run_drains_counts_against_the_budget(world, follow):
    ours, theirs = nodes(world, 2)
    world.pod("db-0", ours)
    world.pod("db-1", theirs)
    world.budget("db", healthy=2, desired=1, expected=2)
    live = follow(ours)
    assert f"needed by {theirs} first" in live.blocker(ours, {theirs})
    world.finish("db-1")
    eventually(lambda: live.blocker(ours, {theirs}) is None)


def test_a_wait_names_the_pod_that_is_not_ready_on_a_node_outside_the_play(world, follow):
    ours, other = nodes(world, 2)
    world.pod("db-0", ours)
    world.pod("db-1", other, ready=False)
    world.budget("db", healthy=1, desired=1, expected=2)
    assert follow(ours).blocker(ours, set()).endswith(f"(db-1 on {other} is not Ready)")


def test_a_node_is_read_once_and_then_follows_the_watch(world, follow, proxy):
    ours, other = nodes(world, 2)
    world.pod("web-1", other)
    live = follow(ours)
    assert [pod.name for pod in live.pods_on(other)] == ["web-1"]
    world.pod("web-2", other)
    world.finish("web-1")
    eventually(lambda: live.sync_pods() and [pod.name for pod in live.pods_on(other)] == ["web-2"])
    assert nodes_read(proxy) == [ours, other]


def test_a_change_that_the_watch_missed_in_a_restart_of_the_api_server_is_read(api, client, world):
    node = world.node()
    world.pod("web-1", node)
    live = LiveWorkloads(client, by_node=True)
    live.follow([node])
    changed = []
    live.subscribe(changed.append)
    world.finish("web-1")
    api.stop()
    api.start()
    live.pods.watch()
    eventually(lambda: live.sync_pods() and live.pods_on(node) == [])
    live.pods.close()
    assert node in changed


def test_a_search_for_room_that_runs_out_of_time_holds_the_node_and_goes_on(world, follow, proxied, monkeypatch):
    (ours, draining, full), selector = pool(world, 3, room=1)
    world.pod("web-1", ours, nodeSelector=selector)
    world.pod("filler-1", full)
    checks = relocation.Relocation(proxied, {ours: DEFAULTS}, "me", steers=False, emit=print)
    every_node = relocation.Informer(proxied, "/api/v1/nodes", relocation.SchedulableNode.parse)
    checks.begin(follow(ours), every_node)
    with monkeypatch.context() as hurried:
        hurried.setattr(relocation, "_READING_SECONDS", -1)
        assert "are being searched" in checks.blocker(ours, {draining}).why
        assert checks.blocker(ours, set()) is None
    eventually(lambda: f"would not fit while {draining} is out" in checks.blocker(ours, {draining}).why)


def test_a_slow_search_that_finds_room_for_one_node_lets_no_other_drain(world, follow, proxied, monkeypatch):
    (idle, ours, draining, full), selector = pool(world, 4, room=1)
    world.pod("web-1", ours, nodeSelector=selector)
    world.pod("filler-1", full)
    checks = relocation.Relocation(proxied, {idle: DEFAULTS, ours: DEFAULTS}, "me", steers=False, emit=print)
    checks.begin(follow(idle, ours), relocation.Informer(proxied, "/api/v1/nodes", relocation.SchedulableNode.parse))
    monkeypatch.setattr(relocation, "_QUICK_ESTIMATE_SECONDS", -1)
    monkeypatch.setattr(relocation, "_SLOW_ESTIMATE_SHARE", 1e-12)
    assert checks.blocker(idle, {draining}) is None
    assert "are being searched" in checks.blocker(ours, {draining}).why
    assert checks.blocker(idle, {draining}) is None


def test_a_forecast_whose_search_is_long_reads_the_remaining_nodes_together(many, world, proxied, proxy, monkeypatch):
    (drained, *full), selector = pool(world, 4, room=1)
    world.pod("web-1", drained, nodeSelector=selector)
    for number, node in enumerate(full):
        world.pod(f"filler-{number}", node)
    monkeypatch.setattr(forecast, "_MOST_READ_IN_TURN", 1)
    ((_node, note),) = Forecast(proxied, {drained: DEFAULTS}).notes
    assert "may stay Pending" in note
    assert sorted(nodes_read(proxy)) == sorted([*many, drained, *full])


def test_the_forecast_for_one_node_reads_others_only_until_its_pods_fit(world, proxied, proxy):
    (drained, full, empty, _spare), selector = pool(world, 4, room=1)
    world.pod("web-1", drained, nodeSelector=selector)
    world.pod("filler-1", full)
    assert Forecast(proxied, {drained: DEFAULTS}).notes == []
    assert nodes_read(proxy) == [drained, full, empty]


def test_the_forecast_for_one_node_finds_the_replicas_on_nodes_that_it_has_not_read(world, proxied, proxy):
    drained, other = nodes(world, 2)
    for name in ("lone-1", "packed-1", "packed-2", "spread-1", "limping-1"):
        world.pod(name, drained)
    world.pod("spread-2", other)
    world.pod("limping-2", other, ready=False)
    found = Forecast(proxied, {drained: DEFAULTS}).without_replica()
    assert found == [f"{world.namespace}/{name}" for name in ("limping", "lone", "packed")]
    assert nodes_read(proxy) == [drained]


def test_the_forecast_does_not_read_again_what_the_plan_has_read(many, client, world, proxied, proxy):
    world.pod("lone-1", many[0])
    known = {node: node_pods.read(client, node, DEFAULTS).for_forecast for node in many[:-1]}
    forecast = Forecast(proxied, dict.fromkeys(known, DEFAULTS), known=known)
    assert forecast.without_replica() == [f"{world.namespace}/lone"]
    assert many[-1] in nodes_read(proxy)
    assert set(nodes_read(proxy)).isdisjoint({*known, "*"})


def test_among_many_budgets_a_drain_reads_those_of_its_pods_namespaces(client, world, monkeypatch):
    monkeypatch.setattr(workloads, "_FEW_BUDGETS", 1)
    node = world.node()
    world.pod("db-0", node)
    world.budget("db", healthy=1, desired=1, expected=1)
    elsewhere = World(client)
    elsewhere.budget("other", healthy=1, desired=1, expected=1)
    loaded = workloads.load_node(client, node)
    elsewhere.clean()
    assert list(loaded.budgets) == [f"{world.namespace}/db"]
    assert "never allows evicting db-0" in loaded.never(node)[0]


def test_a_list_by_node_lacks_the_managed_fields_and_nothing_else(client, world):
    node = world.node()
    imitation = ',"managedFields":[{}]},"spec":'
    world.pod("web-1", node, metadata={"annotations": {"managedFields": imitation, "a": json.dumps(imitation)}})
    world.pod("web-2", node, containers=[{"name": "main", "image": "none", "args": [imitation]}])
    whole = list(client.list(world.pods))
    for pod in whole:
        del pod["metadata"]["managedFields"]
    assert list_on(client, node) == whole


def test_pods_of_one_template_are_planned_with_their_own_requests(client, world):
    node = world.node()
    for name, cpu in (("web-1", "1"), ("web-2", "2")):
        container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": cpu}}}
        world.pod(name, node, metadata={"labels": {"pod-template-hash": "a"}}, containers=[container])
    assert [pod.requests["cpu"] for pod in node_pods.read(client, node, DEFAULTS).for_planner] == [1, 2]
