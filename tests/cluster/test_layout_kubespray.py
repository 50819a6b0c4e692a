"""Kubespray's layout, through a node's whole life. The tests run in order, on one cluster."""

import json

import pytest

from tests.age_keys import age_key
from tests.cluster import bad_day
from tests.cluster.outside import (
    assert_converged,
    assert_idle,
    levels,
    node_code,
    own_lab,
    refused,
    running_flags,
    watching,
)
from tests.cluster.test_certificates import ETCD, etcd_accepts
from tools.lab import archives, audit, disasters, images, releases
from tools.lab.inspection import configz
from tools.lab.operations import remove

NEW = {"kube_version": releases.NEW}


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(flavour="kubespray", workers=1, spares=2, calico_etcd=True)


def test_the_first_plan_is_empty_and_its_certificates_are_left_alone(lab):
    assert {entry["layout"] for entry in lab.plan().values()} == {"kubespray"}
    assert_idle(lab)
    assert_idle(lab)


def test_a_new_worker_gets_a_balancer_and_the_certificate_that_only_the_cluster_asks_for(lab):
    lab.inventory.add("new1", ip=lab.address("new1"), node_taints=["a:PreferNoSchedule"])
    with watching(lab, "cp1", "w1") as effects:
        lab.playbook("scale", "--limit", "new1")
    assert effects.changes == []
    assert etcd_accepts(lab, "new1")
    assert len(set(lab.ssh("new1", f"stat -c %i {ETCD}/node-new1.pem /etc/calico/certs/cert.crt").split())) == 1
    assert "https://localhost:6443" in lab.ssh("new1", "cat /etc/kubernetes/kubelet.conf")
    assert configz(lab, "new1")["address"] == lab.address("new1")
    lab.settle()
    assert_converged(lab)


def test_a_setting_goes_into_kubesprays_own_file(lab):
    lab.inventory.add("cp1", "kube_node")
    lab.inventory.host_vars("w1", kubelet_max_pods=150, kubelet_custom_flags=["--v=3"])
    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert (effects.restarted, effects.cordons) == (["w1 kubelet"], [])
    assert "maxPods: 150" in lab.ssh("w1", "cat /etc/kubernetes/kubelet-config.yaml")
    assert_converged(lab)


@pytest.mark.long
def test_a_host_with_a_member_and_no_api_server_asks_etcd_with_the_members_own_certificate(lab):
    script = "from _node import paths\nfrom _node.system import etcd\npaths.MANIFESTS = '/none'\n"
    script += "print([m.healthy for m in etcd.members()])"
    assert node_code(lab, "cp1", script) == "[True]\n"


@pytest.mark.long
def test_a_minor_upgrade_keeps_kube_proxys_localhost_and_rolls_it_once(lab):
    def proxy():
        return lab.json("get", "daemonset/kube-proxy", "--namespace=kube-system")

    sidecar = {"name": "sidecar", "image": images.BUSYBOX, "command": ["sh", "-c", "trap exit TERM; sleep 9999 & wait"]}
    first = [{"op": "add", "path": "/spec/template/spec/containers/0", "value": sidecar}]
    lab.kubectl("patch", "daemonset/kube-proxy", "-nkube-system", "--type=json", "--patch", json.dumps(first))
    lab.kubectl("rollout", "status", "daemonset/kube-proxy", "-nkube-system", "--timeout=5m")
    strategy = proxy()["spec"]["updateStrategy"]
    with watching(lab) as effects:
        lab.playbook("upgrade", vars=NEW)
    assert set(lab.versions().values()) == {releases.NEW}
    assert "configmap kube-proxy" not in effects.changes
    assert "cp1 etcd" not in effects.restarted
    renewed = [file.rpartition("/")[2] for file in effects.of("file") if file.endswith((".pem", ".crt"))]
    assert renewed == ["apiserver-kubelet-client.crt", "apiserver.crt", "front-proxy-client.crt"]
    evicted = [event["objectRef"]["name"] for event in effects.writes if audit.resource(event) == "pods/eviction"]
    assert len([name for name in evicted if name.startswith("kube-proxy-")]) == len(lab.nodes())
    assert proxy()["spec"]["updateStrategy"] == strategy
    other, own = (container["image"] for container in proxy()["spec"]["template"]["spec"]["containers"])
    assert (other, own.rpartition("/")[2]) == (images.BUSYBOX, f"kube-proxy:v{releases.NEW}")
    assert_converged(lab, **NEW)


@pytest.mark.long
def test_the_workers_balancers_follow_a_control_plane_that_comes_and_goes(lab):
    def listed():
        return [lab.address("new2") in lab.ssh(host, "cat /etc/nginx/nginx.conf") for host in ("w1", "new1")]

    lab.inventory.add("new2", "kube_control_plane", ip=lab.address("new2"))
    lab.playbook("scale")
    assert listed() == [True, True]
    assert etcd_accepts(lab, "new2")
    assert lab.ssh("new2", f"readlink {ETCD}/node-cp1.pem").strip() == f"{ETCD}/node-new2.pem"
    assert_converged(lab)

    with watching(lab, "cp1", "w1", "new1") as effects:
        remove(lab, "new2")
    assert listed() == [False, False]
    assert (effects.restarted, effects.cordoned) == (["new1 nginx", "w1 nginx"], ["new2"])
    assert [taken for _host, taken in effects.slots] == [True, False] * 3
    lab.inventory.remove("new2")
    assert levels(lab.plan()) == {}


@pytest.mark.long
def test_a_control_plane_comes_and_goes_with_a_member_of_its_own(lab):
    def members():
        return len(lab.ssh("cp1", "set -a && . /etc/etcd.env && etcdctl member list").splitlines())

    archives.publish(lab)
    lab.inventory.group_vars("kube_control_plane", kube_kubeadm_scheduler_extra_args={"v": 3})
    lab.playbook("upgrade")
    lab.inventory.add("new2", "kube_control_plane", "etcd", ip=lab.address("new2"), github_url=archives.GITHUB)
    output = lab.playbook("scale").output
    assert (members(), "etcd will have two members" in output, "calico has its own list" in output) == (2, True, True)
    assert f"{lab.address('new2')}:2379" in str(running_flags(lab, "cp1", "kube-apiserver"))
    assert "--v=3" in running_flags(lab, "new2", "kube-scheduler")
    assert_converged(lab)
    lab.inventory.group_vars("kube_control_plane")
    assert levels(lab.plan()) == {"cp1": "restart", "new2": "restart"}
    lab.inventory.group_vars("kube_control_plane", kube_kubeadm_scheduler_extra_args={"v": 3})
    for copy in ("snapshots/etcd-20260101T000000Z.db", "set-aside/20260101/ca.key"):
        lab.put("new2", f"/var/lib/slotwise/{copy}", "secret")
    remove(lab, "new2")
    lab.inventory.remove("new2")
    assert (members(), lab.ssh("new2", "pidof etcd; find /var/lib/slotwise || true")) == (1, "")
    assert_converged(lab)


def test_a_worker_is_removed_and_the_last_control_plane_is_not(lab):
    remove(lab, "new1")
    lab.inventory.remove("new1")
    assert set(lab.nodes()) == {"cp1", "w1"}
    assert "last working control plane" in refused(lab, "remove_node", node="cp1", skip_confirmation=True)


def test_a_restore_brings_back_lost_data_though_every_certificate_has_expired_since(lab, tmp_path):
    before, key = bad_day.uids(lab), age_key(tmp_path / "key")
    backup = bad_day.take_backup(lab, tmp_path / "backup.tar.age", slotwise_backup_recipients=key)
    disasters.expire(lab, ["cp1", "w1"])
    disasters.lose_etcd_data(lab, ["cp1"])
    bad_day.restore(lab, backup, slotwise_backup_identity=tmp_path / "key")
    bad_day.assert_restored(lab, before)
