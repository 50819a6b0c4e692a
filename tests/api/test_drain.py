import contextlib

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import records
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import drain, eviction
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain import DrainError
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.health import WaitTimeout
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.records import Cordon
from tests.api import draining
from tests.api.draining import short
from tools.lab import audit
from tools.lab.shell import wait_for

node = draining.node
run = draining.run
background = draining.background

BRIEF = {"drain_timeout": "200ms"}


def uncordon(client, node, **options):
    return drain.uncordon(
        client, node, **{"timeout": 0.2, "since": None, "version": None, "daemonsets": True} | options
    )


def test_drain_moves_what_can_move_and_leaves_daemons_static_pods_and_other_nodes(api, world, node, run):
    world.daemonset("proxy")
    world.pod("proxy-a", node, owner="DaemonSet")
    world.pod("static", node, owner=None, metadata={"annotations": {"kubernetes.io/config.mirror": "x"}})
    world.pod("web-elsewhere", world.node())
    world.pod("web-a", node, volumes=[{"name": "scratch", "emptyDir": {}}])
    world.pod("proxy-done", node, owner="DaemonSet", phase="Failed", ready=False)
    world.pod("orphan-a", node, owner="DaemonSet")
    world.pod("bare", node, owner=None)
    outcome = run(slotwise_drain_force=True, slotwise_drain_delete_emptydir_data=True)
    assert world.names() == ["proxy-a", "static", "web-elsewhere"]
    assert short(outcome.evicted) == ["bare", "orphan-a", "proxy-done", "web-a"]
    ns = world.namespace
    assert outcome.warnings == [f"Pods on {node} gone for good, having no controller: {ns}/bare, {ns}/orphan-a."]
    assert outcome.changed and records.cordoned_by_us(world.get(node))
    assert not run().changed
    assert "Pods moved off the node: 4" in api.kubectl("describe", "node", node)


def test_exhausted_budget_is_waited_for(world, node, background):
    world.pod("db-0", node)
    world.budget("db", healthy=1, desired=1, expected=2)
    future = background(f"is held by PodDisruptionBudget {world.namespace}/db")
    assert world.names() == ["db-0"]
    world.set_budget("db", healthy=2, desired=1, expected=2)
    assert short(future.result().evicted) == ["db-0"]


def test_budget_whose_status_is_behind_is_waited_for(world, node, background):
    world.pod("db-0", node)
    world.budget("db", healthy=2, desired=1, expected=2)
    world.set_budget("db", healthy=2, desired=1, expected=2, observedGeneration=0)
    future = background("still being processed")
    world.set_budget("db", healthy=2, desired=1, expected=2)
    assert short(future.result().evicted) == ["db-0"]


def test_overdrawn_budget_is_waited_for(world, node, background):
    world.pod("db-0", node)
    crowd = {f"db-{number}": records.timestamp() for number in range(1, 2003)}
    world.budget("db", healthy=2, desired=1, expected=2)
    world.set_budget("db", healthy=2, desired=1, expected=2, disruptedPods=crowd)
    future = background("too many")
    world.set_budget("db", healthy=2, desired=1, expected=2)
    assert short(future.result().evicted) == ["db-0"]


def test_failed_drain_names_pod_and_budget_and_lifts_our_cordon(world, node, run):
    world.pod("db-0", node)
    world.pod("web-a", node)
    world.budget("db", healthy=1, desired=1, expected=2)
    ns = world.namespace
    with pytest.raises(
        DrainError, match=f"pod {ns}/db-0 is held by PodDisruptionBudget {ns}/db, which needs 1 healthy pods"
    ):
        run(**BRIEF, drain_retries=1, drain_retry_delay_seconds=0)
    assert world.names() == ["db-0"]
    assert not world.cordoned(node) and records.read(world.get(node), "cordon") is None


@pytest.mark.parametrize(
    ("variable", "fails"),
    [("upgrade_node_uncordon_after_drain_failure", True), ("upgrade_node_fail_if_drain_fails", False)],
)
def test_failed_drain_keeps_the_cordon_when_told_to(world, node, run, variable, fails):
    world.pod("db-0", node)
    world.budget("db", healthy=1, desired=1, expected=2)
    with pytest.raises(DrainError, match="stays cordoned") if fails else contextlib.nullcontext():
        assert "db-0 is held" in run(**BRIEF, **{variable: "no"}).warnings[0]
    assert records.cordoned_by_us(world.get(node))


@pytest.mark.parametrize(
    ("budgets", "reason"),
    [
        ({"db": 1}, "db never allows evicting db-0: it needs 1 of 1 pods healthy"),
        ({"db": 2, "all": 2}, r"db-0 is under the PodDisruptionBudgets \w+/all and \w+/db"),
    ],
    ids=["single replica", "two budgets"],
)
def test_node_that_can_never_drain_is_not_touched(world, node, run, budgets, reason):
    world.pod("db-0", node)
    world.pod("a-first", node, phase="Pending")
    for name, replicas in budgets.items():
        world.budget(name, healthy=replicas, desired=1, expected=replicas, selector={})
    before = world.get(node)
    with pytest.raises(DrainError, match=reason):
        run()
    assert (world.get(node), world.names()) == (before, ["a-first", "db-0"])


def test_second_budget_that_appears_midway_ends_the_drain_without_retries(world, node, background):
    world.pod("db-0", node)
    world.budget("db", healthy=1, desired=1, expected=2)
    future = background("is held by PodDisruptionBudget", drain_timeout="1h", drain_retries=3)
    world.budget("all", healthy=2, desired=1, expected=2, selector={})
    with pytest.raises(DrainError, match="more than one PodDisruptionBudget"):
        future.result(30)


@pytest.mark.parametrize(
    ("pod", "budget"),
    [
        ({"phase": "Pending", "ready": False}, {"healthy": 0}),
        ({"phase": "Succeeded", "ready": False}, {"healthy": 0}),
        ({"ready": False}, {"healthy": 1}),
        ({"ready": False}, {"healthy": 0, "unhealthyPodEvictionPolicy": "AlwaysAllow"}),
        ({}, {"healthy": 1, "selector": None}),
    ],
    ids=["pending", "finished", "unready and spare", "unready and always allowed", "no selector"],
)
def test_pod_that_no_budget_protects_goes_although_nothing_is_allowed(world, node, run, pod, budget):
    world.pod("db-0", node, **pod)
    world.budget("db", desired=1, expected=1, **budget)
    assert short(run().evicted) == ["db-0"]


def test_namesake_on_another_node_is_not_evicted(world, node, background):
    world.pod("db-0", node)
    world.budget("db", healthy=1, desired=1, expected=2)
    future = background("is held by PodDisruptionBudget")
    world.finish("db-0")
    world.pod("db-0", world.node())
    world.set_budget("db", healthy=2, desired=1, expected=2)
    future.result()
    assert world.names() == ["db-0"]


def test_drain_waits_for_termination_and_then_takes_latecomers(api, world, node, background):
    uid = world.pod("web-a", node, terminationGracePeriodSeconds=600)
    start = audit.now()
    future = background("is still terminating")
    assert world.client.get(f"{world.pods}/web-a")["metadata"]["deletionGracePeriodSeconds"] == 600
    world.pod("web-late", node)
    world.pod("web-stubborn", node, tolerations=[{"operator": "Exists"}])
    world.finish("web-a")
    outcome = future.result()
    assert short(outcome.evicted) == ["web-a", "web-late"]
    assert outcome.warnings == [f"Pods came back to {node} in spite of the cordon: {world.namespace}/web-stubborn."]
    evictions = [event["requestObject"] for event in api.audit(start) if audit.resource(event) == "pods/eviction"]
    assert [body["metadata"]["name"] for body in evictions] == ["web-a", "web-late"]
    assert evictions[0]["deleteOptions"]["preconditions"] == {"uid": uid}


def test_grace_period_overrides_the_pods_own(world, node, run):
    world.pod("web-a", node, terminationGracePeriodSeconds=600)
    with pytest.raises(DrainError, match="web-a is still terminating"):
        run(**BRIEF, drain_grace_period="45")
    assert world.client.get(f"{world.pods}/web-a")["metadata"]["deletionGracePeriodSeconds"] == 45


def test_pod_in_a_terminating_namespace_is_waited_for(world, node, background):
    world.pod("web-a", node)
    world.client.delete(f"/api/v1/namespaces/{world.namespace}")
    probe = {"metadata": {"name": "web-a"}, "deleteOptions": {"dryRun": ["All"]}}

    def refused():
        try:
            return not world.client.post(f"{world.pods}/web-a/eviction", probe)
        except eviction.Forbidden:
            return True

    wait_for("the API server to notice", refused)
    future = background("its namespace")
    world.finish("web-a")
    assert future.result().changed


def test_pods_on_a_dead_node_are_not_waited_for(world, node, run):
    world.pod("web-a", node, terminationGracePeriodSeconds=600)
    world.report(node, "Unknown")
    assert "not confirmed stopped" in run().warnings[0]


def test_pods_on_a_node_that_has_just_turned_not_ready_are_waited_for(client, world, node, background):
    world.pod("web-a", node, terminationGracePeriodSeconds=600)
    condition = {"type": "Ready", "status": "False", "lastTransitionTime": records.timestamp()}
    client.patch(f"{records.node_path(node)}/status", {"status": {"conditions": [condition]}})
    future = background("is still terminating")
    world.finish("web-a")
    assert future.result().warnings == []


def test_fallback_deletes_only_what_eviction_could_not_move(world, node, run):
    world.pod("db-0", node)
    world.pod("web-a", node)
    world.budget("db", healthy=1, desired=1, expected=1)
    outcome = run(**BRIEF, drain_fallback_enabled="yes")
    assert (short(outcome.evicted), short(outcome.deleted), world.names()) == (["web-a"], ["db-0"], [])


def test_dynamic_budget_gets_its_cordon_and_is_still_honoured(world, node, background):
    world.pod("db-0", node)
    world.budget("db", healthy=1, desired=1, expected=1)
    future = background("is held by PodDisruptionBudget", slotwise_drain_dynamic_budgets="*/db")
    assert world.cordoned(node) and world.names() == ["db-0"]
    world.client.delete(f"{world.budgets}/db")
    assert short(future.result().evicted) == ["db-0"]


def test_selector_and_drain_nodes_narrow_the_drain(world, node, run):
    world.pod("db-0", node)
    world.pod("web-a", node)
    assert not run(drain_nodes="false").changed and not world.cordoned(node)
    assert short(run(drain_pod_selector="app!=db").evicted) == ["web-a"]


def test_volume_that_stays_attached_is_named(world, node, run):
    world.pod("db-0", node, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    world.report(node, volumesAttached=[{"name": "kubernetes.io/csi/disk^1", "devicePath": ""}])
    assert "waiting for kubernetes.io/csi/disk^1" in run(slotwise_drain_detach_timeout="100ms").warnings[0]


def test_drain_rides_over_a_restart_of_the_api_server(api, world, node, background):
    world.pod("web-a", node, terminationGracePeriodSeconds=600)
    future = background("is still terminating", drain_timeout="2m")
    api.stop()
    api.start()
    world.finish("web-a")
    assert short(future.result().evicted) == ["web-a"]


def test_operators_cordon_outlives_drain_and_uncordon(api, client, world, node, run):
    api.kubectl("cordon", node)
    assert run().cordon is Cordon.OPERATOR
    assert uncordon(client, node) is Cordon.OPERATOR
    assert world.cordoned(node)


def test_cordon_set_by_hand_after_ours_was_lifted_by_hand_is_the_operators(api, client, world, node, run):
    run()
    api.kubectl("uncordon", node)
    api.kubectl("cordon", node)
    assert uncordon(client, node) is Cordon.OPERATOR
    assert world.cordoned(node) and records.read(world.get(node), "cordon") is None


@pytest.mark.parametrize(
    ("report", "reason"),
    [
        ({"ready": False}, "Ready is False"),
        ({"heartbeat": "2020-01-01T00:00:00Z"}, "from before the restart"),
        ({"version": "v1.34.30"}, "reports v1.34.30, not 1.34.3"),
    ],
)
def test_node_stays_cordoned_until_the_new_kubelet_is_ready(client, world, node, run, report, reason):
    run()
    wanted = {"since": 1_700_000_000, "version": "1.34.3"}
    world.report(node, **report)
    with pytest.raises(WaitTimeout, match=f"{reason}.*stays cordoned"):
        uncordon(client, node, **wanted)
    assert world.cordoned(node)
    world.report(node)
    assert uncordon(client, node, **wanted) is Cordon.OURS
    assert not world.cordoned(node) and "annotations" not in world.get(node)["metadata"]


def test_only_daemons_that_were_ready_before_are_waited_for(client, world, node, run):
    for name, ready in (("network", True), ("broken", False)):
        world.daemonset(name)
        world.pod(f"{name}-a", node, owner="DaemonSet", ready=ready)
    run()
    world.set_pod("network-a", ready=False)
    run()
    with pytest.raises(WaitTimeout, match=rf"waiting for {world.namespace}/network-a\. "):
        uncordon(client, node)
    world.set_pod("network-a")
    assert uncordon(client, node) is Cordon.OURS


def test_daemon_whose_status_is_from_before_the_reboot_is_waited_for(client, world, node, run):
    def started(moment):
        container = {"name": "main", "state": {"running": {"startedAt": moment}}}
        client.patch(f"{world.pods}/network-a/status", {"status": {"containerStatuses": [container]}})

    world.daemonset("network")
    world.pod("network-a", node, owner="DaemonSet")
    started("2020-01-01T00:00:00Z")
    run()
    assert uncordon(client, node) is Cordon.OURS
    run()
    client.patch(f"{records.node_path(node)}/status", {"status": {"nodeInfo": {"bootID": "second"}}})
    with pytest.raises(WaitTimeout, match="network-a"):
        uncordon(client, node)
    started("2020-01-02T00:00:00Z")
    assert uncordon(client, node) is Cordon.OURS


@pytest.mark.parametrize(("stored", "message"), [('{"version":2}', "newer slotwise.kube"), ("{", "damaged")])
def test_record_that_we_cannot_read_is_refused_and_kept(client, world, node, run, stored, message):
    patch = {"metadata": {"annotations": {"slotwise.kube/cordon": stored}}, "spec": {"unschedulable": True}}
    before = client.patch(records.node_path(node), patch)
    for step in (run, lambda: uncordon(client, node)):
        with pytest.raises(records.RecordError, match=message):
            step()
    assert world.get(node) == before and records.cordoned_by_us(before)
