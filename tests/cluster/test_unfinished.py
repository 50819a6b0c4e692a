"""A host is unfinished until its last check has passed, for every later run too."""

import pytest

from tests.cluster.outside import assert_converged, status, watching
from tools.lab.inspection import configz, leftovers

WORKERS = ("w1", "w2", "w3")
GATE = {"name": "no such setting", "command": "! grep -rq containerLogMaxFiles /etc/kubernetes", "timeout": 2}


def changed(lab):
    return [host for host in WORKERS if configz(lab, host)["containerLogMaxFiles"] == 9]


def test_a_failing_gate_holds_a_change_at_one_node_however_often_the_command_is_run(lab):
    lab.inventory.group_vars("kube_node", kubelet_logfiles_max_nr=9, slotwise_gates=[GATE])
    for attempt in range(4):
        with watching(lab) as effects:
            run = lab.playbook("upgrade", check=False)
        (first,) = changed(lab)
        assert run.returncode != 0
        assert "Wait for the gate no such setting" in run.output
        assert (effects.slots, effects.restarted) == (
            [(first, True), (first, False)],
            [f"{first} kubelet"] * (not attempt),
        )
    assert [entry["node"] for entry in status(lab)["unfinished"]] == [first]

    run = lab.playbook("upgrade", "--limit", f"kube_node:!{first}", vars={"rolling_slots_wait_timeout": 2}, check=False)
    assert f"{first} is unfinished" in run.output
    assert (run.returncode != 0, changed(lab)) == (True, [first])

    # It goes before the control plane too, which would otherwise wait for its slot.
    lab.inventory.group_vars("kube_node", slotwise_gates=[GATE | {"timeout": 60}])
    lab.inventory.host_vars("cp1", slotwise_force_level="restart")
    with watching(lab) as effects:
        lab.playbook("upgrade", vars={"rolling_slots_wait_timeout": 30})
    assert [host for host, taken in effects.slots if taken] == [first, "cp1"]
    lab.reset_inventory()
    assert_converged(lab)


@pytest.mark.long
def test_release_accepts_a_host_as_it_is_and_no_bad_variable_is_in_the_way(lab):
    variables = {"slotwise_force_level": "restart", "slotwise_gates": [{"command": "false", "timeout": 1}]}
    assert lab.playbook("upgrade", "--limit", "w2", vars=variables, check=False).returncode != 0
    assert leftovers(lab) == ["w2 unfinished"]

    bad = {"kube_version": 1.3, "node_lables": {}, "rolling_slots_window": "many", "slotwise_strategy": "{{ nope }}"}
    lab.inventory.group_vars("all", **bad)
    shown = status(lab)
    assert [entry["node"] for entry in shown["unfinished"]] == ["w2"]
    assert {entry["host"] for entry in shown["certificates"]} == set(lab.nodes())
    lab.playbook("steer", vars={"slotwise_steer": "release", "slotwise_steer_node": "W2"})
    lab.reset_inventory()
    assert_converged(lab)


@pytest.mark.long
def test_a_rollback_that_does_not_bring_the_pods_back_is_not_called_a_cure(lab):
    mount = {"volumeMounts": [{"name": "run", "mountPath": "/host"}]}
    probe = {"readinessProbe": {"exec": {"command": ["sh", "-c", "! test -e /host/ill"]}, "periodSeconds": 1}}
    volume = {"volumes": [{"name": "run", "hostPath": {"path": "/run"}}]}
    workload = lab.workload("frail", replicas=1, nodes=["w1"], container=mount | probe, pod=volume)
    (lab.inventory.path.parent / "ill.yml").write_text("- ansible.builtin.command: touch /run/ill\n")
    variables = {"kubelet_config_extra_args": {"notYet": 1}, "slotwise_kubelet_new_keys": ["notYet"]}
    variables |= {"slotwise_before_tasks": ["ill.yml"], "slotwise_ready_timeout": 20}
    try:
        run = lab.playbook("upgrade", "--limit", "w1", vars=variables, check=False)
        assert run.returncode != 0
        assert "but that did not help, and the node stays unfinished" in run.output
        assert ("It runs again" in run.output, leftovers(lab)) == (False, ["w1 unfinished"])

        run = lab.playbook("upgrade", vars={"slotwise_ready_timeout": 3}, check=False)
        assert "waiting for default/frail-" in run.output
        assert run.returncode != 0
        lab.ssh("w1", "rm /run/ill")
        lab.playbook("upgrade")
    finally:
        workload.delete()
    assert_converged(lab)
