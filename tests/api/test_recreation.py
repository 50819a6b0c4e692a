"""What a drain evicts must be created again. No controller runs here, so the tests create those pods, or do not."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import health
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import drain, eviction_record, recreation
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import DEFAULTS
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.forecast import Forecast
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.preflight import webhooks
from tests.api import draining
from tests.api.draining import options_of, short

node = draining.node
run = draining.run
background = draining.background

INSISTING = {"upgrade_node_fail_if_drain_fails": False, "drain_fallback_enabled": True}
FAILED = "The smoke check pods-recreated failed"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(recreation, "REJECTED_PATIENCE", 0.2)
    monkeypatch.setattr(recreation, "SILENT_PATIENCE", 0.4)


def reject(client, path, message):
    condition = {"type": "ReplicaFailure", "status": "True", "message": message}
    client.patch(f"{path}/status", {"status": {"replicas": 0, "conditions": [condition]}})


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet", "ReplicationController"])
def test_drain_is_done_once_the_pod_exists_again_even_if_it_is_pending(client, world, node, background, kind):
    world.controller("web", 1, kind)
    world.pod("web-0", node, owner=kind)
    future = background("has yet to create a pod again")
    world.pod("web-0", None, owner=kind, phase="Pending", ready=False)
    assert short(future.result().evicted) == ["web-0"]
    assert eviction_record.read_all(client) == []


@pytest.mark.usefixtures("impatient")
def test_missing_pod_fails_the_drain_and_every_later_one_until_it_is_back(client, world, node, run):
    second = world.node()
    reject(client, world.controller("web", 2), "exceeded quota: tight")
    world.pod("web-a", node)
    world.pod("web-b", world.node())
    world.pod("db-0", second)
    with pytest.raises(SlotwiseError, match=f"(?s){FAILED}.*had 2 pods; now, it has 1.*quota: tight.*=pods-recreated"):
        run(**INSISTING)
    assert not world.cordoned(node)

    before = world.get(second)
    for attempt in (run, lambda: run(of=second, **INSISTING), lambda: drain.preview(client, second, options_of())):
        with pytest.raises(SlotwiseError, match=f"{FAILED}.*evicted from {node}"):
            attempt()
    assert world.get(second) == before

    world.pod("web-c", node)
    assert short(run(of=second).evicted) == ["db-0"]
    assert eviction_record.read_all(client) == []


@pytest.mark.usefixtures("impatient")
def test_waiver_lets_the_drain_go_on_and_ends_its_record(client, world, node, run):
    world.controller("web", 1)
    world.pod("web-a", node)
    with pytest.raises(SlotwiseError, match=FAILED):
        run()
    run(slotwise_waive_checks="images,pods-recreated")
    assert world.cordoned(node) and eviction_record.read_all(client) == []


@pytest.mark.usefixtures("impatient")
def test_drain_does_not_sit_out_a_budget_that_waits_for_the_missing_pod(world, node, run):
    world.controller("web", 2)
    world.pod("web-a", node)
    world.pod("web-b", node)
    world.budget("web", healthy=2, desired=1, expected=2)
    with pytest.raises(SlotwiseError, match=FAILED):
        run(drain_timeout="1h", **INSISTING)
    assert world.names() == ["web-b"]


@pytest.mark.usefixtures("impatient")
def test_drain_that_was_killed_is_judged_by_the_next_and_forgotten_with_its_cordon(client, world, node, run):
    def die(line):
        if "has yet to create a pod again" in line:
            raise KeyboardInterrupt

    world.controller("web", 1)
    world.pod("web-a", node)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(health, "PROGRESS_SECONDS", 0)
        run(die)
    with pytest.raises(SlotwiseError, match=FAILED):
        run()
    drain.uncordon(client, node, timeout=1)
    assert eviction_record.read_all(client, node) == []


def test_only_a_change_for_the_worse_counts(client, world, node, background):
    reject(client, world.controller("short", 5), "exceeded quota")
    shrinking = world.controller("shrinking", 1)
    deleted = world.controller("deleted", 1)
    for name in ("short-a", "shrinking-a", "deleted-a"):
        world.pod(name, node)
    world.pod("report-a", node, owner="Job")
    future = background("has yet to create a pod again")
    world.pod("short-b", world.node())
    client.patch(shrinking, {"spec": {"replicas": 0}})
    client.delete(deleted)
    assert len(future.result().evicted) == 4


@pytest.mark.parametrize(("policy", "passes"), [("OrderedReady", True), ("Parallel", False)])
@pytest.mark.usefixtures("impatient")
def test_stateful_set_may_wait_for_an_earlier_pod_before_it_creates_the_next(world, node, run, policy, passes):
    world.controller("db", 2, "StatefulSet", podManagementPolicy=policy)
    world.pod("db-0", world.node(), owner="StatefulSet", ready=False)
    world.pod("db-1", node, owner="StatefulSet")
    if passes:
        run()
    else:
        with pytest.raises(SlotwiseError, match=FAILED):
            run()


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet"])
@pytest.mark.usefixtures("impatient")
def test_drains_side_by_side_do_not_take_the_last_pod(world, node, run, kind):
    second = world.node()
    world.controller("web", 2, kind, **({"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}))
    world.pod("web-0", node, owner=kind)
    world.pod("web-1", second, owner=kind)
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(run, of=each) for each in (node, second)]
    assert [FAILED in str(future.exception()) for future in futures] == [True, True]
    assert len(world.names()) == 1 and not world.cordoned(node) and not world.cordoned(second)


@pytest.mark.usefixtures("impatient")
def test_pod_that_is_still_terminating_and_so_fills_a_quota_fails_no_drain(client, world, node, background):
    second = world.node()
    controller = world.controller("web", 3)
    reject(client, controller, "exceeded quota")
    world.pod("web-a", node, terminationGracePeriodSeconds=600)
    world.pod("web-b", second)
    world.pod("web-c", world.node())
    drains = [background("is still terminating"), background("has yet to create a pod again", of=second)]
    time.sleep(3 * recreation.SILENT_PATIENCE)
    assert world.names() == ["web-a", "web-b", "web-c"]
    client.delete(controller)
    world.finish("web-a")
    assert [short(each.result().evicted) for each in drains] == [["web-a"], ["web-b"]]


@pytest.mark.parametrize(
    ("service", "why"), [({}, "has no endpoints"), ({"selector": None}, "has no endpoints"), (None, "does not exist")]
)
def test_webhook_that_is_down_is_refused_by_name_before_the_cordon(client, world, node, run, service, why):
    world.pod("web-a", node)
    if service is not None:
        world.service("policy", **service)
    world.webhook("policy")
    (finding,) = webhooks.check(client, Forecast(client, {node: DEFAULTS}))
    assert finding.refuses and f"policy.example.com fails closed, and its Service {world.namespace}/policy {why}" in (
        finding.message
    )
    with pytest.raises(SlotwiseError, match=r"policy\.example\.com"):
        run(**INSISTING)
    assert world.names() == ["web-a"] and not world.cordoned(node)
    assert short(run(slotwise_waive_checks="webhooks").evicted) == ["web-a"]


@pytest.mark.parametrize(
    "how",
    [
        {"failurePolicy": "Ignore"},
        {"rule": {"operations": ["UPDATE"]}},
        {"rule": {"resources": ["configmaps", "pods/exec"]}},
        {"objectSelector": {"matchLabels": {"app": "other"}}},
        {"namespaceSelector": {"matchLabels": {"policed": "true"}}},
        {"matchConditions": [{"name": "never", "expression": "false"}]},
    ],
    ids=str,
)
def test_webhook_that_is_not_asked_about_the_evicted_pods_stops_no_drain(world, node, run, how):
    world.pod("web-a", node)
    world.webhook("policy", **how)
    assert short(run().evicted) == ["web-a"]


def test_webhook_whose_pod_is_starting_is_waited_for(world, node, background):
    world.pod("web-a", node)
    world.pod("policy-a", world.node(), ready=False)
    world.service("policy")
    world.webhook("policy")
    future = background("its pod policy-a is not Ready")
    assert not world.cordoned(node)
    world.set_pod("policy-a")
    assert short(future.result().evicted) == ["web-a"]


def test_webhook_that_would_reject_its_own_replacement_is_not_evicted(world, node, run):
    world.pod("policy-a", node)
    world.service("policy")
    world.webhook("policy")
    with pytest.raises(SlotwiseError, match="then rejects its own replacement"):
        run()
    assert world.names() == ["policy-a"]
