"""Three control planes behind a balancer. The tests run in order, on one cluster."""

import json

import pytest

from tests.cluster.outside import assert_converged, own_lab, restarted_by_us, watching
from tools.lab import releases, wait_for
from tools.lab.inspection import configz
from tools.lab.operations import PKI, age, remove
from tools.lab.probe import Probe

pytestmark = pytest.mark.long
PLANES = ["cp1", "cp2", "cp3"]


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(control_planes=3, workers=1, spares=1)


def members(lab):
    files = f"--cacert {PKI}/etcd/ca.crt --cert {PKI}/etcd/peer.crt --key {PKI}/etcd/peer.key"
    listed = lab.ssh("cp1", f"curl -s {files} -d '{{}}' https://127.0.0.1:2379/v3/cluster/member/list")
    return sorted(member["name"] for member in json.loads(listed)["members"])


def assert_one_at_a_time(effects):
    assert [taken for host, taken in effects.slots if host in PLANES] == [True, False] * 3


def test_a_minor_upgrade_has_no_outage_and_keeps_etcd_patches_and_local_settings(lab):
    patch = {"metadata": {"annotations": {"patched": "yes"}}}
    lab.put("cp2", "/etc/kubernetes/patches/kube-scheduler+merge.json", json.dumps(patch))
    lab.ssh("w1", "echo 'maxPods: 77' >>/var/lib/kubelet/config.yaml && systemctl restart kubelet")
    lab.inventory.host_vars("cp3", kubelet_max_pods=133)
    variables = {"kube_version": releases.NEW, "rolling_slots_window": 3}
    with watching(lab) as effects, Probe(lab) as probe:
        lab.playbook("upgrade", vars=variables, timeout=1800)
    assert set(lab.versions().values()) == {releases.NEW}
    assert (probe.failures, probe.answers > 100) == ([], True)
    assert_one_at_a_time(effects)
    # A kubelet of the next minor release replaces all static pods. kubeadm must not have done so for etcd's as well.
    assert not [file for file in effects.of("file") if "etcd" in file and "/snapshots/" not in file and PKI not in file]
    renewed = {
        file.removeprefix(f"cp2 {PKI}/") for file in effects.of("file") if file.startswith("cp2") and ".crt" in file
    }
    leaves = ("apiserver", "apiserver-kubelet-client", "apiserver-etcd-client", "front-proxy-client")
    assert renewed == {f"{name}.crt" for name in (*leaves, "etcd/server", "etcd/peer", "etcd/healthcheck-client")}
    (snapshot,) = [file for file in effects.of("file") if "/snapshots/" in file]
    host, path = snapshot.split()
    assert lab.ssh(host, f"stat -c %a {path}").strip() == "600"
    assert "patched" in lab.get("/api/v1/namespaces/kube-system/pods/kube-scheduler-cp2")["metadata"]["annotations"]
    assert (configz(lab, "w1")["maxPods"], configz(lab, "cp3")["maxPods"]) == (77, 133)
    assert_converged(lab, **variables)


def test_certificates_with_ten_days_left_are_renewed_one_host_at_a_time(lab):
    for host in PLANES:
        age(lab, "apiserver-kubelet-client", "ca", 10, host)
    with watching(lab) as effects:
        lab.playbook("upgrade", vars={"rolling_slots_window": 3})
    assert_one_at_a_time(effects)
    assert (restarted_by_us(lab, effects), effects.cordons) == ([f"{host} kube-apiserver" for host in PLANES], [])
    assert_converged(lab)


def test_a_control_plane_joins_and_leaves_with_its_etcd_member(lab):
    lab.inventory.add("new1", "kube_control_plane")
    lab.playbook("scale", "--limit", "new1")
    assert members(lab) == [*PLANES, "new1"]
    assert "kubeadm-certs" not in lab.kubectl("get", "secrets", "--namespace=kube-system")
    assert_converged(lab)
    remove(lab, "new1")
    assert (members(lab), "new1" in lab.nodes()) == (PLANES, False)
    lab.inventory.remove("new1")


def test_work_goes_on_while_the_first_control_plane_is_down(lab):
    lab.stop("cp1")
    wait_for("etcd to have a leader", lab.nodes)
    lab.inventory.add("new1")
    lab.playbook("scale", "--limit", "new1", vars={"ansible_ssh_timeout": 3})
    assert "new1" in lab.nodes()
    variables = {"kubelet_max_pods": 140, "rolling_slots_exempt_nodes": ["cp1"], "ansible_ssh_timeout": 3}
    lab.playbook("upgrade", "--limit", "new1", vars=variables)
    assert configz(lab, "new1")["maxPods"] == 140
