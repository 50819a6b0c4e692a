"""kubeadm from deb packages, through a node's whole life. The tests run in order, on one cluster."""

import pytest

from tests.cluster.outside import assert_converged, assert_idle, edit_configmap, findings, own_lab, starts, watching
from tools.lab import releases
from tools.lab.inspection import configz
from tools.lab.operations import remove

NEW = {"kube_version": releases.NEW}


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(flavour="packages", workers=1, bare=1)


def test_the_first_plan_is_empty(lab):
    assert {entry["layout"] for entry in lab.plan().values()} == {"kubeadm-deb"}
    assert_idle(lab)


@pytest.mark.long
def test_a_bare_host_gets_a_runtime_and_held_packages_and_runs_pods(lab):
    lab.inventory.add("bare1")
    with watching(lab, "cp1", "w1") as effects:
        lab.playbook("scale")
    assert effects.changes == []
    assert {"kubeadm", "kubelet"} <= set(lab.ssh("bare1", "apt-mark showhold").split())
    assert lab.ssh("bare1", "cat /proc/sys/net/ipv4/ip_forward").strip() == "1"
    lab.workload("first", replicas=1, nodes=["bare1"]).delete()
    assert_converged(lab)


def test_a_setting_restarts_its_host_alone(lab):
    lab.inventory.host_vars("w1", kubelet_max_pods=150)
    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert (effects.restarted, effects.cordons) == (["w1 kubelet"], [])


@pytest.mark.long
def test_the_plan_refuses_packages_that_do_not_exist_and_changes_nothing(lab):
    with watching(lab) as effects:
        absent, present = (findings(lab, kube_version=each) for each in ("1.34.99", NEW["kube_version"]))
    assert "No package source offers kubeadm" in absent["release", "refusal"]
    assert present.keys() == {("runtime", "warning")}
    with lab.only_through_proxy():
        assert "Not checked: whether the packages" in findings(lab, **NEW)["release", "warning"]
    assert (effects.changes, effects.writes) == ([], [])


def test_a_minor_upgrade_restarts_each_kubelet_once_and_installs_no_kube_proxy(lab):
    lab.kubectl("--namespace=kube-system", "delete", "daemonset,configmap", "kube-proxy", "--cascade=foreground")
    flag = {"name": "snapshot-count", "value": "9000"}
    edit_configmap(
        lab, "kubeadm-config", "ClusterConfiguration", lambda c: c["etcd"]["local"]["extraArgs"].append(flag)
    )
    before = starts(lab, "w1")
    output = lab.playbook("upgrade", vars=NEW).output
    assert "etcd --snapshot-count: running 10000, wanted 9000" in output
    assert "--snapshot-count=9000" in lab.ssh("cp1", "cat /proc/$(pidof etcd)/cmdline")
    assert set(lab.versions().values()) == {releases.NEW}
    assert starts(lab, "w1") == before + 1
    assert lab.ssh("w1", "dpkg-query -W -f '${Version} ${db:Status-Want}' kubelet") == f"{releases.NEW}-1.1 hold"
    assert lab.ssh("w1", "ls /usr/sbin/policy-rc.d* || true") == ""
    assert configz(lab, "w1")["maxPods"] == 150
    assert lab.json("get", "daemonsets,deployments", "--namespace=kube-system")["items"] == []
    assert_converged(lab, **NEW)


@pytest.mark.long
def test_a_workers_packages_go_back_a_patch_release(lab):
    back = {"kube_version": releases.NEW_FIRST, "slotwise_allow_patch_downgrade": True}
    lab.playbook("upgrade", "--limit=w1", vars=back)
    assert lab.ssh("w1", "dpkg-query -W -f '${Version} ${db:Status-Want}' kubelet") == f"{releases.NEW_FIRST}-1.1 hold"


@pytest.mark.long
def test_a_worker_is_removed(lab):
    remove(lab, "bare1")
    assert set(lab.nodes()) == {"cp1", "w1"}
