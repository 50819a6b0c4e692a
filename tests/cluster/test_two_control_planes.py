"""A patch release on two control planes, whose etcd has no member to spare. The tests run in order, on one cluster."""

import pytest

from tests.cluster.outside import assert_converged, edit_manifests, manifest, notes, own_lab, watching
from tools.lab import releases, wait_for

pytestmark = pytest.mark.long
NEW = {"kube_version": releases.NEW, "rolling_slots_lease_seconds": 10}


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(control_planes=2, workers=1, version=releases.NEW_FIRST)


def test_the_plan_announces_the_outage_of_a_reboot(lab):
    plan = lab.plan(vars={"slotwise_force_level": "reboot"})
    assert "API outage: etcd has two members" in notes(plan, "cp1")
    assert "outage" not in notes(plan, "w1") + notes(lab.plan(vars=NEW), "cp1")


def test_the_same_command_finishes_after_a_kill_while_kubeadm_runs(lab):
    edit_manifests(
        lab, {("cp1", "kube-scheduler"): lambda _spec, main: main["command"].extend(["--v=3", "--profiling=false"])}
    )
    lab.inventory.host_vars("cp1", slotwise_discard_edits=["kube-scheduler --v"])
    with watching(lab) as effects:
        run = lab.start_playbook("upgrade", vars=NEW)
        server = lab.disk("cp1") / "etc/kubernetes/manifests/kube-apiserver.yaml"
        wait_for("kubeadm", lambda: releases.NEW in server.read_text(), 600)
        run.kill()
        lab.playbook("upgrade", vars=NEW, timeout=1800)
    assert set(lab.versions().values()) == {releases.NEW}
    assert not [process for process in effects.restarted if process.endswith("etcd")]
    flags = manifest(lab, "cp1", "kube-scheduler")["spec"]["containers"][0]["command"]
    assert ("--v=3" in flags, "--profiling=false" in flags) == (False, True)
    assert_converged(lab, **NEW)
