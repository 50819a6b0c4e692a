from dataclasses import replace

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common import Problems
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import surge
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import DrainOptions
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.surge import Deployment
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.labels import Placement
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.pod_needs import needs
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.pods import Pod, SurgeRecord
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.volumes import Volume

NEEDS = needs({"containers": [{"resources": {"requests": {"cpu": "500m"}, "limits": {"memory": "1Gi"}}}]}, object())


def pod(name, since=None, by="run", **changes):
    record = SurgeRecord("web-1", "1", by, since) if since else None
    return replace(Pod("shop", name, name, "w1", {}, deployment="web", surge=record, needs=NEEDS), **changes)


def deployment(replicas, *pods, conditions=(), **strategy):
    spec, status = {"replicas": replicas, "strategy": strategy}, {"conditions": conditions}
    return Deployment.parse({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec, "status": status}, pods)


def quota(name, used, hard, **spec):
    return {"metadata": {"name": "q"}, "spec": spec, "status": {"used": {name: used}, "hard": {name: hard}}}


def test_one_ready_replacement_frees_one_pod_and_that_the_first_to_be_surged():
    first, second = pod("z", since=1), pod("a", since=2)

    def replaced(*pods):
        return [deployment(2, *pods).is_replaced(each) for each in (first, second)]

    assert replaced(first, second, pod("n1", ready=False), pod("n2", ready=False)) == [False, False]
    assert replaced(first, second, pod("n1"), pod("n2", ready=False)) == [True, False]
    assert replaced(replace(first, terminating=True), second, pod("n1"), pod("n2", ready=False))[1] is False
    assert replaced(first, second, pod("n1"), pod("n2")) == [True, True]


@pytest.mark.parametrize(
    ("strategy", "volume", "quotas", "why"),
    [
        ({}, True, [quota("requests.cpu", "1500m", "2"), quota("pods", "1", "1", scopes=["BestEffort"])], None),
        ({"type": "Recreate"}, True, [], "it has the strategy Recreate"),
        ({"rollingUpdate": {"maxSurge": "0%"}}, True, [], "it has maxSurge 0"),
        ({}, False, [], "its volume shop/data is ReadWriteOnce"),
        ({}, True, [quota("cpu", "1600m", "2")], "the ResourceQuota q has no more cpu"),
        ({}, True, [quota("limits.memory", "1Gi", "1500Mi")], "the ResourceQuota q has no more limits.memory"),
    ],
)
def test_what_is_unsafe_or_cannot_work_is_declined(strategy, volume, quotas, why):
    volumes = [Volume("shop/data", Placement(""), shareable=volume)]
    assert surge.obstacle(pod("a"), deployment(1, pod("a"), **strategy), volumes, quotas) == why


@pytest.mark.parametrize(
    ("selector", "declined"),
    [({"app": "web"}, False), ({"pod-template-hash": "2"}, False), ({"pod-template-hash": "1"}, True), (None, False)],
)
def test_a_service_that_would_lose_the_pod_forbids_it(selector, declined):
    old = pod("a", labels={"app": "web", "pod-template-hash": "1"})
    services = [{"metadata": {"name": "front"}, "spec": {"selector": selector}}]
    assert ("the Service front" in str(surge.obstacle(old, deployment(1, old), [], [], services))) == declined


def test_a_deployment_that_is_short_of_replicas_is_declined():
    short = deployment(2, pod("a"), pod("b", ready=False))
    assert surge.obstacle(pod("a"), short, [], []) == "only 1 of its 2 replicas are Ready"


def test_a_replacement_that_will_not_come_is_given_up():
    pending = deployment(1, pod("n", ready=False, unschedulable="0/3 nodes are available. preemption: no"))
    refused = deployment(1, conditions=[{"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}])
    assert [surge.failure(pending, 1, 60), surge.failure(deployment(1), 59, 60)] == [None, None]
    assert surge.failure(pending, 20, 60) == "there is no room for one more pod (0/3 nodes are available.)"
    assert "exceeded quota" in surge.failure(refused, 0, 60) and "drain_timeout" in surge.failure(deployment(1), 61, 60)


def test_a_pod_is_abandoned_only_if_neither_its_run_nor_its_node_has_a_lease():
    pods = [pod("live", 1, "alive"), pod("draining", 1, "dead", node="w2"), pod("left", 1, "dead")]
    assert [each.name for each in surge.abandoned(pods, {"alive"}, {"w2"})] == ["left"]


@pytest.mark.parametrize(
    ("typed", "asks"), [(True, True), ("yes", True), ("false", False), ("Shop/Web, db/x", True), (["shop/w"], False)]
)
def test_the_variable_is_a_switch_or_a_list(typed, asks):
    problems = Problems()
    assert DrainOptions.parse({"slotwise_drain_surge": typed}.get, problems).asks_surge(pod("a")) == asks
    assert problems.found == []
