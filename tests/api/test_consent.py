"""A drain destroys nothing without consent: as a library call, as an action, and under the strategy."""

import json
import re
import shlex

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import drain, surge
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import DEFAULTS
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.forecast import Forecast
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.pods import pods_on
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Change, Goal, HostPlan, Level, Plan
from ansible_collections.slotwise.kube.plugins.plugin_utils._planner.options import RunOptions
from ansible_collections.slotwise.kube.plugins.plugin_utils._run import consenting
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.store import Observation, RunStore
from tests.api import draining, slots
from tests.api.draining import options_of, short
from tests.unit.plan import builders
from tools.local.harness import mark

node = draining.node
run = draining.run
background = draining.background
project = slots.project
roll = slots.roll

SCRATCH = {"volumes": [{"name": "cache", "emptyDir": {}}]}
PROTECTED = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}
INSISTING = {"upgrade_node_fail_if_drain_fails": False, "drain_fallback_enabled": True}
ENTER = {"ansible.builtin.import_role": {"name": "slotwise.kube.maintenance", "tasks_from": "enter"}}


@pytest.mark.parametrize(
    ("pod", "reason"),
    [
        ({"owner": None}, "db-0 has no controller"),
        ({"owner": "DaemonSet"}, "db-0 has no controller"),
        (SCRATCH, "db would lose the data in its emptyDir cache"),
        ({"metadata": PROTECTED}, "its pod db-0 evicted in spite of karpenter.sh/do-not-disrupt=true"),
    ],
    ids=["bare pod", "orphaned daemon", "emptyDir", "annotation"],
)
def test_node_is_not_touched_until_the_offered_arguments_are_given(client, world, node, run, pod, reason):
    world.pod("db-0", node, **pod)
    world.pod("a-first", node)
    before = world.get(node)
    for attempt in (run, lambda: run(**INSISTING), lambda: drain.preview(client, node, options_of())):
        with pytest.raises(SlotwiseError, match=reason) as refusal:
            attempt()
    assert (world.get(node), world.names()) == (before, ["a-first", "db-0"])
    variable, value = re.search(r"-e (\w+)=(\S+)", str(refusal.value)).groups()
    assert short(run(**{variable: value}).evicted) == ["a-first", "db-0"]


@pytest.mark.parametrize("tolerations", [[], [{"operator": "Exists"}]], ids=["late", "tolerates the cordon"])
def test_pod_that_arrives_in_mid_drain_ends_it_whatever_else_is_set(world, node, background, tolerations):
    world.pod("web-a", node, terminationGracePeriodSeconds=600)
    future = background("is still terminating", **INSISTING)
    world.pod("debug", node, owner=None, tolerations=tolerations)
    world.finish("web-a")
    with pytest.raises(drain.DrainError, match="debug has no controller"):
        future.result()
    assert world.names() == ["debug"] and not world.cordoned(node)


def test_pod_that_is_annotated_while_its_budget_holds_it_is_not_deleted(client, world, node, background):
    world.pod("db-0", node)
    world.budget("db", healthy=1, desired=1, expected=2)
    future = background("is held by PodDisruptionBudget", **INSISTING)
    client.patch(f"{world.pods}/db-0", {"metadata": PROTECTED})
    with pytest.raises(drain.DrainError, match="do-not-disrupt"):
        future.result()
    assert world.names() == ["db-0"]


def test_protected_job_is_named_and_waited_for_before_anything_is_evicted(client, world, node, background):
    world.pod("report-x", node, owner="Job", metadata=PROTECTED, **SCRATCH)
    world.pod("web-a", node)
    assert f"waits for the Job's pod {world.namespace}/report-x" in str(Forecast(client, {node: DEFAULTS}).notes)
    future = background("report-x has yet to finish")
    assert world.cordoned(node) and world.names() == ["report-x", "web-a"]
    world.set_pod("report-x", ready=False, phase="Succeeded")
    assert short(future.result().evicted) == ["report-x", "web-a"]


def test_protected_job_that_outlasts_the_deadline_is_evicted_only_with_consent(world, node, run):
    world.pod("report-x", node, owner="Job", metadata=PROTECTED)
    world.pod("web-a", node)
    with pytest.raises(
        drain.DrainError, match=f"(?s)a Job still runs.*-e slotwise_drain_force={world.namespace}/report"
    ):
        run(drain_timeout="200ms", **INSISTING)
    assert world.names() == ["report-x", "web-a"] and not world.cordoned(node)
    run(drain_timeout="2s", slotwise_drain_force="*/report")
    assert world.names() == []


def test_plan_asks_now_for_a_drain_that_comes_in_a_later_step(client, world, node, tmp_path):
    world.pod("debug", node, owner=None)
    store = RunStore(tmp_path)
    store.options.save(RunOptions())
    host = HostPlan(
        host="w1", node=node, later_changes=(Change("version", Level.DRAIN, "kubelet: running 1.32, wanted 1.34"),)
    )
    plan = Plan(Goal.UPGRADE, {"w1": host})
    drains = consenting.drain_options(store, plan, {"w1": Observation(builders.host("w1"))})
    plan = consenting.with_losses(plan, Forecast(client, drains))
    assert list(plan.refusals.values()) == [["w1"]]
    assert plan.consent_arguments == f"-e slotwise_drain_force={world.namespace}/debug"
    only_restarts = Observation(builders.host("w1", {"slotwise_version_change": "restart"}))
    assert consenting.drain_options(store, plan, {"w1": only_restarts}) == {}


def test_strategy_refuses_before_its_first_host_and_puts_a_jobs_node_last(world, project, roll):
    with_job, harmless, risky = slots.nodes(world, 3)
    world.pod("report-x", with_job, owner="Job", metadata=PROTECTED)
    world.pod("debug", risky, owner=None)
    world.pod("web-a", risky, **SCRATCH)
    project.inventory(dict.fromkeys([with_job, harmless, risky]))
    rollout = roll([mark()], window=1, drains=True)
    rollout["vars"]["slotwise_drain_delete_emptydir_data"] = ["logs/*"]
    output = project.run(rollout, status=2).output
    assert project.trace() == []
    offered = re.search(r"add this to the command: (.*?) Or move", output)[1]
    project.run(rollout, *shlex.split(offered))
    assert project.started() == [harmless, risky, with_job]


def test_maintenance_role_refuses_with_no_strategy_too(api, world, node, project):
    world.pod("debug", node, owner=None)
    project.inventory({node: {"rolling_slots_kubeconfig": str(api.kubeconfig)}})
    play = {"hosts": "all", "gather_facts": False, "tasks": [ENTER]}
    assert f"-e slotwise_drain_force={world.namespace}/debug" in project.run(play, status=2).output
    assert world.names() == ["debug"] and not world.cordoned(node)


@pytest.mark.parametrize("own", [{}, {"sync-options": "Replace=true"}, {"compare-options": "IgnoreExtraneous"}])
def test_surged_pod_is_kept_from_argo_cd_until_it_is_given_back(client, world, node, own):
    def annotations():
        return client.get(f"{world.pods}/web-a")["metadata"].get("annotations", {})

    before = {f"argocd.argoproj.io/{key}": value for key, value in own.items()}
    world.controller("web", 1, "Deployment")
    world.pod("web-a", node, metadata={"labels": {"app": "web", "pod-template-hash": "1"}, "annotations": before})
    surge.Surges(client).start(*pods_on(client, node))
    during = annotations()
    assert during["argocd.argoproj.io/sync-options"].split(",") == [
        *filter(None, [own.get("sync-options")]),
        "Prune=false",
    ]
    assert during["argocd.argoproj.io/compare-options"] == "IgnoreExtraneous"
    assert json.loads(during["slotwise.kube/surge"])["version"] == 1
    surge.give_back(client, pods_on(client, node))
    assert annotations() == before
