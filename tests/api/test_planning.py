"""A plan reads the pods of the hosts that it touches once, whether or not it has questions for a host."""

from dataclasses import replace

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import Access
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.nodes import parse_node
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.pods import PODS
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal
from ansible_collections.slotwise.kube.plugins.plugin_utils._planner.options import RunOptions
from ansible_collections.slotwise.kube.plugins.plugin_utils._run import annotating, planning
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.store import ApiConnection, Observation, RunStore
from tests.unit.plan import builders

INVENTORY = {"all": ["cp1", "w1", "w2"], "kube_node": ["w1", "w2"]}


@pytest.fixture
def observed(world, proxy, tmp_path):
    """Returns the store of an upgrade in which w1 has these variables and the pod web-1, and w2 needs nothing."""

    def observe(variables):
        touched, idle = world.node(), world.node()
        for node in (touched, idle):
            world.report(node, version="v1.33.4")
        world.pod("web-1", touched, ready=False)
        hosts = [
            builders.host("cp1"),
            replace(builders.host("w1", variables), node_name=touched),
            replace(builders.host("w2"), node_name=idle),
        ]
        nodes = [parse_node(world.get(node)) for node in (touched, idle)]
        store = RunStore(tmp_path)
        store.connection.save(ApiConnection(Access(proxy.kubeconfig)))
        store.cluster.save(builders.cluster(names=["cp1"], nodes=nodes).for_hosts(hosts))
        store.options.save(RunOptions())
        store.unlisted_nodes.save([])
        for host in hosts:
            store.observations.save(Observation(host, Goal.UPGRADE.value), host.name)
        return store

    return observe


def lists_by_node(proxy):
    return [path for path in proxy.requests if path.startswith(f"{PODS}?fieldSelector=spec.nodeName")]


def test_pods_are_read_once_the_hosts_have_answered_and_are_kept_for_staging(world, observed, proxy):
    store = observed({"slotwise_force_level": "drain"})
    assert planning.ask_hosts(store, *planning.first_plan(store, Goal.UPGRADE, INVENTORY))
    assert lists_by_node(proxy) == []
    for key in store.questions.load():
        store.answers.save((key, builders.ACCEPTED), key)

    plan, given = planning.with_answers(store, Goal.UPGRADE, INVENTORY)
    assert len(lists_by_node(proxy)) == 1
    plan = annotating.annotated(store, plan, given, INVENTORY)
    planning.save(store, plan, given, check_mode=False)
    pod = f"{world.namespace}/web-1"
    assert f"not Ready before the run, and so not waited for: {pod}" in plan.hosts["w1"].notes
    assert plan.cost.moving == (f"{world.namespace}/web",)
    assert [path for path in lists_by_node(proxy) if plan.hosts["w1"].node in path] == lists_by_node(proxy)[:1]
    assert [each.pod for each in store.observations.load("w1").host.pods] == [pod]


def test_a_plan_with_no_question_has_the_pods_at_once(observed, proxy):
    store = observed({"node_taints": ["gpu=yes:NoExecute"]})
    plan, given = planning.first_plan(store, Goal.UPGRADE, INVENTORY)
    assert not planning.ask_hosts(store, plan, given)
    assert plan.hosts["w1"].drain
    assert len(lists_by_node(proxy)) == 1
