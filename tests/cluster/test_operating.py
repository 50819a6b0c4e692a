"""The commands of docs/steering.md and docs/rbac.md on a real cluster."""

import json
import re
import shlex
from datetime import UTC, datetime

import pytest

from tests.cluster.checked import CheckedLab
from tests.cluster.outside import refusals, user_in, watching
from tools.lab import Shape, audit, releases, wait_for
from tools.lab.shell import CHECKOUT


def test_runbooks_commands_work_as_printed_with_borrowed_credentials(lab):
    manual = (CHECKOUT / "docs/steering.md").read_text()
    printed = re.findall(r"`ansible-playbook slotwise\.kube\.(\w+) -i inventory(.*?)`", manual)
    status, *pauses, stop, resume, release = ([name, *shlex.split(arguments)] for name, arguments in printed)
    for command in (*pauses, stop):
        lab.playbook(*command)
    try:
        with lab.contacts() as fleet:
            shown = lab.playbook(*status).output
        with lab.contacts() as limited:
            lab.playbook(*status, "--limit=kube_control_plane")
    finally:
        resumed = lab.playbook(*resume).output
    assert (set(fleet), set(limited)) == ({"cp1", "w1", "w2", "w3"}, {"cp1"})
    assert "PAUSED: all, by" in shown and "(sale until noon)" in shown and "told to stop" in shown
    assert "Resumed: all, kube_node." in resumed
    assert "w3: nothing of ours to release." in lab.playbook(*release).output
    assert lab.get("/apis/coordination.k8s.io/v1/leases?labelSelector=slotwise.kube/lease")["items"] == []


@pytest.mark.long
def test_a_dead_runs_lease_that_is_in_nobodys_way_is_removed_after_the_work(lab):
    metadata = {"name": "slotwise-w2", "namespace": "kube-system", "labels": {"slotwise.kube/lease": "slot"}}
    spec = {"holderIdentity": "dead", "leaseDurationSeconds": 40}
    lab.apply({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
    lab.inventory.host_vars("w1", slotwise_force_level="restart")
    with watching(lab) as effects:
        lab.playbook("upgrade", vars={"rolling_slots_window": 2})
    assert (effects.slots[0], sorted(effects.slots[1:])) == (("w1", True), [("w1", False), ("w2", False)])


def test_status_agrees_with_kubeadm_on_expiry_and_writes_nothing(lab, tmp_path):
    start = audit.now()
    lab.playbook("status", "--limit=w1", vars={"slotwise_status_file": tmp_path / "status.json"})
    assert lab.writes(start) == []
    status = json.loads((tmp_path / "status.json").read_text())
    assert status["kubelets"] == {releases.OLD: ["cp1", "w1", "w2", "w3"]}
    ours = {each["name"]: each for each in status["certificates"] if each["host"] == "cp1"}
    theirs = json.loads(lab.ssh("cp1", "kubeadm certs check-expiration -o json"))["certificates"]
    assert {each["name"]: ours[each["name"]]["expires"] for each in theirs} == {
        each["name"]: each["expirationDate"] for each in theirs
    }
    assert ours["apiserver"]["days"] == (datetime.fromisoformat(ours["apiserver"]["expires"]) - datetime.now(UTC)).days


@pytest.mark.long
def test_lifecycle_role_is_enough_to_add_change_and_remove_a_worker(lab, tmp_path):
    limited = {"rolling_slots_kubeconfig": user_in(lab, "slotwise:lifecycle", tmp_path)}
    lab.inventory.add("new1")
    lab.playbook("scale", "--limit=new1", vars=limited)
    try:
        lab.inventory.host_vars("new1", kubelet_config_extra_args={"maxPods": 77}, node_labels={"pool": "blue"})
        lab.playbook("upgrade", "--limit=new1", vars=limited)
        wait_for("the new setting", lambda: lab.nodes()["new1"]["status"]["capacity"]["pods"] == "77", 30)
        assert lab.nodes()["new1"]["metadata"]["labels"]["pool"] == "blue"
    finally:
        lab.playbook("remove_node", vars=limited | {"node": "new1", "skip_confirmation": True})
    assert "new1" not in lab.nodes()
    assert refusals(lab) == []


@pytest.mark.long
def test_lifecycle_role_is_enough_for_a_minor_upgrade(tmp_path):
    with CheckedLab.up("rbac", Shape(workers=1)) as lab:
        limited = {"rolling_slots_kubeconfig": user_in(lab, "slotwise:lifecycle", tmp_path)}
        lab.playbook("upgrade", vars=limited | {"kube_version": releases.NEW})
        assert set(lab.versions().values()) == {releases.NEW}
        assert refusals(lab) == []
