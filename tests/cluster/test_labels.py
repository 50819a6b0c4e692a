import pytest

from tests.cluster.outside import assert_converged, levels, watching


def metadata(lab, name):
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
def test_the_plan_names_misplaced_pods_and_the_policy_drains_or_registers_anew(lab, foreign):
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
