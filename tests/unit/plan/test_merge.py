"""Proposals become one plan, and plans become rounds."""

import dataclasses

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.version import PullImages
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.node_pods import NodePod
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.nodes import Node
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import (
    Goal,
    Level,
    Phase,
    Role,
    Subject,
    beyond,
    preview,
    proposes,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.verification.pod_readiness import WaitForPods
from ansible_collections.slotwise.kube.plugins.plugin_utils._planner import endpoint_updates, planner
from tests.unit.plan.builders import (
    cluster,
    control_plane,
    host,
    kubelet,
    leaf,
    plan,
    refusal,
    task_of,
    tasks,
    whole_plan,
)

RESTART = {"slotwise_force_level": "restart"}


def test_several_subjects_share_one_drain_and_one_restart_of_each_service():
    variables = {"kube_version": "1.34.3", "kubelet_max_pods": 5, "node_labels": {"a": "b"}, **RESTART}
    stopped = dataclasses.replace(host("w1").seen.containerd, running=False)
    decided = plan(host("w1", variables, containerd=stopped), cluster("1.34.3"))
    assert tasks(decided) == [
        *("SetLabels", "StageRelease", "KubeadmUpgrade", "MarkUnfinished", "RestartKubelet", "WaitForNode"),
        *("CheckKubeletLogs", "WaitForPods", "Uncordon", "MarkFinished", "RollBack", "CheckRollback"),
    ]
    assert (decided.drain, decided.restarts) == (True, {"kubelet", "containerd"})


def test_a_control_plane_is_checked_and_marked_before_anything_changes_on_it():
    plane = control_plane(front_proxy_client=leaf("a", 10))
    decided = plan(host("cp1", {"kube_version": "1.34.0"}, control_plane=plane, hostname="renamed"))
    in_slot = tasks(decided)[1:6]
    assert in_slot == ["CheckQuorum", "MarkUnfinished", "RepairKubelet", "RenewCertificates", "KubeadmUpgrade"]


def test_a_plan_cannot_be_edited():
    decided = plan(host("w1", RESTART))
    for frozen, name in ((decided, "steps"), (decided.steps[0], "phase"), (decided.steps[0].task, "record")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(frozen, name, None)


def with_subject(monkeypatch, write, **how):
    only_restarters = [dataclasses.replace(subject, roles=()) for subject in planner.SUBJECTS]
    monkeypatch.setattr(planner, "SUBJECTS", [Subject(proposes(write), **how), *only_restarters])


def test_a_kind_is_only_a_label(monkeypatch):
    with_subject(monkeypatch, lambda _host, _cluster, draft: draft.change("kubelet_setting", Level.RESTART, "why"))
    assert "RestartKubelet" not in tasks(plan(host("w1")))


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda _host, _cluster, draft: draft.restart("haproxy"), "no step that restarts haproxy"),
        (lambda _host, _cluster, draft: draft.step(Phase.APPLY, PullImages([])), "a step in APPLY, which it never"),
        (lambda _host, _cluster, draft: draft.step(Phase.ADD_ONS, PullImages([])), "a step in ADD_ONS, which it never"),
    ],
)
def test_what_a_subject_asks_for_is_never_dropped_unseen(monkeypatch, write, words):
    with_subject(monkeypatch, write)
    assert words in refusal(plan(host("w1")))


@pytest.mark.parametrize(
    ("role", "asked"),
    [(Role.CONTROL_PLANE, ["cp1"]), (Role.WORKER, ["w1"]), (Role.CLUSTER, ["cluster"]), (Role.ETCD, ["w1"])],
)
def test_a_subject_is_asked_only_for_its_roles(monkeypatch, role, asked):
    with_subject(monkeypatch, lambda _host, _cluster, draft: draft.add(refusals=("asked",)), roles=(role,))
    assert whole_plan([host("cp1"), host("w1", also_in=["etcd"]), host("new")]).refusals == {"asked": asked}


def test_an_unfinished_worker_has_a_round_before_the_control_planes_unless_it_needs_them():
    state = cluster(nodes=[Node("w2", unfinished={})])

    def rounds_of(variables):
        return whole_plan([host(name, variables) for name in ("cp1", "w1", "w2")], state, Goal.UPGRADE)

    assert rounds_of(RESTART).rounds == (
        *(("unfinished", ("w2",)), ("early_add_ons", ()), ("control_planes", ("cp1",))),
        *(("workers", ("w1",)), ("add_ons", ())),
    )
    upgrade = rounds_of({"kube_version": "1.34.3"})
    assert dict(upgrade.rounds)["workers"] == ("w2", "w1")
    assert upgrade.hosts["w2"].notes[-1].startswith("it keeps its slot, and needs the new control plane first")


@pytest.mark.parametrize(
    ("layout", "follow"), [({}, False), ({"kubespray": True}, True), ({"kubespray": True, "package": "deb"}, True)]
)
def test_load_balancers_follow_a_new_control_plane_on_kubesprays_layout_whoever_owns_the_kubelet(layout, follow):
    model, new = host("cp1", kubelet=kubelet(**layout)), host("new", also_in=["kube_control_plane"])
    decided = whole_plan([new], goal=Goal.SCALE, others=[model])
    assert endpoint_updates.load_balancers_follow(decided, cluster(), [model, new]) is follow
    assert any("load balancers follow" in note for note in decided.hosts["new"].notes) is follow


def in_slot(variables, **changes):
    return plan(dataclasses.replace(host("w1", variables), in_slot=True, **changes))


def test_in_its_slot_a_host_may_need_less_than_was_planned_and_never_more():
    promised = plan(host("w1", {"kubelet_max_pods": 200}))
    assert beyond(in_slot({}), promised) == beyond(in_slot({"kubelet_max_pods": 200}), promised) == []
    assert beyond(in_slot({"kubelet_max_pods": 300}), promised) == ["kubelet maxPods: running 110, wanted 300"]
    assert beyond(in_slot({"slotwise_force_level": "drain"}), promised) == ["slotwise_force_level is drain"]
    assert beyond(in_slot(RESTART), plan(host("w1"))) == ["slotwise_force_level is restart"]


def test_a_taint_whose_pods_have_left_meanwhile_is_set_in_the_slot_with_no_drain():
    taint = {"node_taints": ["a:NoExecute"]}
    promised, now = plan(dataclasses.replace(host("w1", taint), pods=(NodePod("ns/p"),))), in_slot(taint)
    assert (promised.drain, now.drain, beyond(now, promised)) == (True, False, [])
    assert [step.phase for step in now.steps] == [Phase.CHECK]


def test_a_pod_that_the_plan_called_broken_is_not_waited_for_though_it_is_ready_just_now():
    assert task_of(in_slot(RESTART, pods=(NodePod("ns/p"),), broken_pods=("ns/p",)), WaitForPods).broken == ("ns/p",)


def test_check_mode_only_shows_the_difference():
    shown = preview(plan(host("w1", {"kube_version": "1.34.3"}), cluster("1.34.3")))
    assert (tasks(shown), shown.drain, shown.downloads) == (["ShowDiff"], False, ())
    assert shown.steps[0].task.diff["after"] == "kubelet: 1.34.3\n"
