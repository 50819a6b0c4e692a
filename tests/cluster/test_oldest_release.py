"""A cluster of 1.31, the oldest that is taken on. The tests run in order."""

import json

import pytest

from tests.cluster.outside import (
    assert_converged,
    edit_manifests,
    kubeadm_config,
    own_lab,
    running_flags,
    watching,
    whole_plan,
)
from tools.lab import releases

pytestmark = pytest.mark.long
ANONYMOUS_BINDING = "kubeadm:bootstrap-signer-clusterinfo"


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(workers=1, spares=1, version=releases.OLDEST, coredns=True)


def test_a_worker_joins_and_settings_change_at_1_31(lab):
    assert_converged(lab)
    lab.inventory.add("new1", "kube_node")
    lab.playbook("scale", "--limit=new1")
    assert lab.versions()["new1"] == releases.OLDEST
    lab.inventory.group_vars("all", kubelet_max_pods=99, kube_kubeadm_scheduler_extra_args={"v": 2})
    lab.playbook("upgrade")
    assert lab.get("/api/v1/nodes/w1")["status"]["capacity"]["pods"] == "99"
    assert "--v=2" in running_flags(lab, "cp1", "kube-scheduler")
    assert_converged(lab)


def test_1_31_moves_to_1_32_with_its_hand_edits_and_without_the_binding_that_was_removed(lab):
    edit_manifests(lab, {("cp1", "kube-apiserver"): lambda _spec, main: main["command"].append("--event-ttl=2h")})
    lab.kubectl("delete", "rolebinding", ANONYMOUS_BINDING, "-nkube-public")
    plan = whole_plan(lab, kube_version=releases.OLDER)
    assert "not compared" not in json.dumps(plan)
    (kept,) = [note for note in plan["hosts"]["cp1"]["notes"] if note.startswith("hand edit kept")]
    assert "--event-ttl" in kept

    with watching(lab) as effects:
        lab.playbook("upgrade", vars={"kube_version": releases.OLDER}, timeout=1800)
    assert set(lab.versions().values()) == {releases.OLDER}
    assert kubeadm_config(lab)["kubernetesVersion"] == f"v{releases.OLDER}"
    assert lab.get("/version")["gitVersion"].startswith(f"v{releases.OLDER}")
    assert sorted(effects.cordoned) == sorted(lab.nodes())
    assert "--event-ttl=2h" in running_flags(lab, "cp1", "kube-apiserver")
    assert ANONYMOUS_BINDING not in lab.kubectl("get", "rolebindings", "-nkube-public")
    assert_converged(lab, kube_version=releases.OLDER)
