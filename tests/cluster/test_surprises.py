"""An admin.conf with no rights, a gate that the next run lacks, and a node that is away for a moment."""

import time
from contextlib import contextmanager

import pytest

from tests.cluster.outside import assert_converged, failed, findings, reasons, refused, user_in, watching
from tools.lab import releases, wait_for
from tools.lab.snapshot import is_ready

pytestmark = pytest.mark.long
DRAIN = {"slotwise_force_level": "drain"}
BINDING = "kubeadm:cluster-admins"
BIND = f"create clusterrolebinding {BINDING} --clusterrole=cluster-admin --group={BINDING}"


@contextmanager
def without_the_binding(lab):
    lab.kubectl("delete", "clusterrolebinding", BINDING)
    try:
        yield
    finally:
        lab.kubectl(*BIND.split())


def has_slot(lab, node):
    leases = lab.get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases")["items"]
    return any(lease["metadata"]["name"] == f"slotwise-{node}" for lease in leases)


def assert_drained_once_it_is_back(lab, run, seconds, bring_back):
    try:
        wait_for("the slot of w1", lambda: run.returncode is not None or has_slot(lab, "w1"), 180)
        time.sleep(seconds)
        assert run.returncode is None, run.output
        assert lab.cordoned() == set()
    finally:
        bring_back()
    wait_for("the drain", lambda: run.returncode is not None or lab.cordoned(), 180)
    assert lab.cordoned() == {"w1"}, run.output
    run.wait()


def test_work_that_admin_conf_may_not_do_is_refused_by_the_plan(lab, tmp_path):
    own = {"rolling_slots_kubeconfig": user_in(lab, "slotwise:lifecycle", tmp_path)}
    upgrade = own | {"kube_version": releases.NEW}
    flag = own | {"kube_kubeadm_scheduler_extra_args": {"v": "3"}}
    with without_the_binding(lab):
        output = refused(lab, "upgrade", **upgrade)
        assert "/etc/kubernetes/admin.conf on cp1 may not get configmaps/kubeadm-config" in output
        assert f"kubectl {BIND}" in output
        assert "may not patch configmaps/kubeadm-config" in findings(lab, **flag)["admin-conf", "refusal"]
        assert findings(lab, **own, kubelet_max_pods=120) == {}
    assert findings(lab, **flag) == {}


def test_the_plan_names_a_gate_that_failed_and_is_no_longer_asked_for(lab):
    gates = [{"name": "dns", "command": "true"}, {"name": "storage", "command": "false hunter2", "timeout": 1}]
    failed(lab, "upgrade", "--limit=w1", slotwise_gates=gates, **DRAIN)
    assert lab.cordoned() == {"w1"}
    assert "hunter2" not in str(lab.nodes()["w1"]["metadata"])

    words = "the gate storage failed in an earlier run, and is no longer asked for"
    assert any(words in reason for reason in reasons(lab.plan("--limit=w1"), "w1"))
    assert words in lab.playbook("upgrade", "--limit=w1").output
    assert_converged(lab, "--limit=w1")


def test_a_node_that_is_not_ready_for_a_moment_is_drained(lab):
    lab.ssh("w1", "mkdir /root/cni && mv /etc/cni/net.d/* /root/cni/")
    wait_for("w1 to be NotReady", lambda: not is_ready(lab.nodes()["w1"]), 60)
    run = lab.start_playbook("upgrade", "--limit=w1", vars=DRAIN)
    lab.by_hand("w1")
    # containerd reloads when a file is written, and not when one is moved in.
    mend = "cp /root/cni/* /etc/cni/net.d/ && rm -r /root/cni"
    assert_drained_once_it_is_back(lab, run, 10, lambda: lab.ssh("w1", mend))
    assert "has just turned NotReady" in run.output


def test_a_node_whose_kubelet_is_away_at_its_turn_is_drained(lab):
    lab.playbook("steer", vars={"slotwise_steer": "pause"})
    # Started by its path, so that it is not held to its plan: the pause ends while it runs.
    run = lab.start_playbook("playbooks/upgrade.yml", "--limit=w1", vars=DRAIN)
    try:
        run.wait_for_output("was paused by")
        lab.ssh("w1", "systemctl stop kubelet")
    finally:
        lab.playbook("steer", vars={"slotwise_steer": "resume"})
    assert_drained_once_it_is_back(lab, run, 25, lambda: lab.ssh("w1", "systemctl start kubelet"))


def test_a_node_whose_kubelet_stays_down_is_mended_with_no_drain(lab):
    lab.ssh("w1", "systemctl stop kubelet")
    with watching(lab, "w1") as effects:
        output = lab.playbook("upgrade", "--limit=w1", vars=DRAIN).output
    assert "it is not drained" in output
    assert effects.cordoned == []
    assert_converged(lab, "--limit=w1")
