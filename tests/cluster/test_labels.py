import pytest

from tests.cluster.outside import assert_converged, levels, watching
from tools.lab.snapshot import is_ready


def metadata(lab, name):
    """The Node's labels, less those under `kubernetes.io/` and `beta.kubernetes.io/`, and its taints."""
    node = lab.nodes()[name]
    taints = {f"{taint['key']}={taint.get('value', '')}:{taint['effect']}" for taint in node["spec"].get("taints", [])}
    return {key: value for key, value in node["metadata"]["labels"].items() if "kubernetes.io/" not in key[:19]}, taints


@pytest.fixture
def foreign(lab):
    lab.kubectl("label", "node", "w1", "owner=other")
    lab.kubectl("taint", "node", "w1", "owner=other:PreferNoSchedule")
    yield
    lab.kubectl("label", "node", "w1", "owner-")
    lab.kubectl("taint", "node", "w1", "owner-")


def test_labels_and_taints_follow_with_no_restart_and_other_owners_keep_theirs(lab, foreign):
    role = "node-role.kubernetes.io/web"
    theirs = "owner=other:PreferNoSchedule"
    with watching(lab) as effects:
        lab.inventory.host_vars(
            "w1", node_labels={"tier": 1, role: None}, node_taints=["a=b:NoSchedule", "c:NoSchedule"]
        )
        lab.playbook("upgrade")
        assert metadata(lab, "w1") == (
            {"owner": "other", "tier": "1", role: ""},
            {theirs, "a=b:NoSchedule", "c=:NoSchedule"},
        )

        lab.inventory.host_vars("w1", node_labels={"tier": True, "owner": "other"}, node_taints=["a=z:NoSchedule"])
        lab.playbook("upgrade")
        assert metadata(lab, "w1") == ({"owner": "other", "tier": "true"}, {theirs, "a=z:NoSchedule"})
        assert_converged(lab)

        lab.inventory.host_vars("w1")
        lab.playbook("upgrade")
    assert metadata(lab, "w1") == ({"owner": "other"}, {theirs})
    assert (effects.changes, effects.slots, effects.cordons) == ([], [], [])
    assert "slotwise.kube/managed" not in lab.nodes()["w1"]["metadata"]["annotations"]


@pytest.mark.long
def test_a_noexecute_taint_is_set_after_a_drain_so_the_budget_holds(lab):
    apart = {"labelSelector": {"matchLabels": {"app": "tainted"}}, "topologyKey": "kubernetes.io/hostname"}
    one_each = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    workload = lab.workload("tainted", pod={"affinity": one_each})
    lab.inventory.group_vars("kube_node", node_taints=["retired:NoExecute"], slotwise_waive_checks="placement")
    try:
        with watching(lab) as effects:
            run = lab.playbook("upgrade", vars={"rolling_slots_wait_timeout": 5}, check=False)
        assert run.returncode != 0
        assert "is not scheduled" in run.output
        tainted = {name for name in ("w1", "w2", "w3") if metadata(lab, name)[1]}
        assert (len(effects.cordoned), tainted) == (1, set(effects.cordoned))
        assert (sum(map(is_ready, workload.pods())), workload.breaches()) == (2, [])
    finally:
        workload.delete()
    lab.reset_inventory()
    lab.playbook("upgrade")


@pytest.mark.long
def test_a_noexecute_taint_is_still_set_if_its_pods_leave_before_the_slot(lab):
    workload = lab.workload("leaving", replicas=1, nodes=["w1"])
    lab.inventory.host_vars("w1", node_taints=["retired:NoExecute"], slotwise_waive_checks="placement")
    lab.playbook("steer", vars={"slotwise_steer": "pause"})
    # Started by its path, so that it is not held to its plan: the announced drain turns out not to be needed.
    run = lab.start_playbook("playbooks/upgrade.yml")
    try:
        run.wait_for_output("was paused by")
    finally:
        workload.delete()
        lab.playbook("steer", vars={"slotwise_steer": "resume"})
    with watching(lab) as effects:
        run.wait()
    assert (metadata(lab, "w1")[1], effects.cordons) == ({"retired=:NoExecute"}, [])
    lab.reset_inventory()
    lab.playbook("upgrade")


@pytest.mark.long
def test_the_plan_names_misplaced_pods_and_the_policy_drains_or_registers_again(lab, foreign):
    workload = lab.workload("placed", replicas=1, nodes=["w1", "w2"])
    try:
        (pod,) = workload.pods()
        host, name = pod["spec"]["nodeName"], pod["metadata"]["name"]
        lab.inventory.host_vars(host, node_taints=["gpu:NoSchedule"])
        plan = lab.plan()
        assert levels(plan) == {host: "api"}
        assert f"default/{name}" in plan[host]["notes"][0]

        with watching(lab) as effects:
            lab.playbook("upgrade", vars={"slotwise_label_change": "drain"})
        assert (effects.cordoned, effects.restarted) == ([host], [])
        assert name not in {pod["metadata"]["name"] for pod in workload.pods()}
    finally:
        workload.delete()

    lab.inventory.host_vars(host)
    lab.inventory.host_vars("w1", node_labels={"zone": "b"})
    before = lab.nodes()["w1"]
    lab.playbook("upgrade", vars={"slotwise_label_change": "reregister"})
    after = lab.nodes()["w1"]
    assert after["metadata"]["uid"] != before["metadata"]["uid"]
    assert after["spec"]["podCIDR"] == before["spec"]["podCIDR"]
    assert metadata(lab, "w1") == ({"owner": "other", "zone": "b"}, {"owner=other:PreferNoSchedule"})
    assert_converged(lab)
    lab.inventory.host_vars("w1")
    lab.playbook("upgrade")
