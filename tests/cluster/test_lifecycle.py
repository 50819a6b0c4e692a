"""A worker's life: joins that go wrong, and removal. Each test leaves new1 out of the cluster."""

import base64
import re
import signal

import pytest
import yaml

from tests.cluster.outside import assert_converged, refused, watching
from tests.cluster.test_certificates import etcd_accepts
from tools.lab import audit, releases, wait_for
from tools.lab.inspection import configz, leftovers
from tools.lab.operations import remove
from tools.lab.shell import write


def test_a_worker_joins_with_all_that_the_inventory_says_and_leaves_again(lab, tmp_path):
    lab.inventory.add(
        "new1",
        node_taints=["gpu=yes:NoSchedule"],
        node_labels={"node-role.kubernetes.io/gpu": ""},
        kubelet_max_pods=42,
        slotwise_etcd_client=True,
    )
    since = audit.now()
    with watching(lab) as effects, lab.contacts() as contacted:
        output = lab.playbook("scale", "--limit", "new1", "-vvvv", env={"ANSIBLE_LOCAL_TEMP": str(tmp_path)}).output
    assert (effects.hosts, contacted) == ({"new1"}, {"new1", "cp1"})
    (born,) = [
        e for e in lab.audit(since) if audit.resource(e) == "nodes" and e["verb"] == "create" and audit.is_write(e)
    ]
    assert {"key": "gpu", "value": "yes", "effect": "NoSchedule"} in born["requestObject"]["spec"]["taints"]
    assert lab.nodes()["new1"]["metadata"]["labels"]["node-role.kubernetes.io/gpu"] == ""
    assert configz(lab, "new1")["maxPods"] == 42
    assert etcd_accepts(lab, "new1")

    key = yaml.safe_load(lab.ssh("cp1", "cat /etc/kubernetes/admin.conf"))["users"][0]["user"]["client-key-data"]
    assert key[100:140] not in output
    assert base64.b64decode(key).decode().splitlines()[1] not in output
    assert "PRIVATE KEY" not in output
    assert not re.search(r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b", output)
    assert not re.search(r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b", lab.ssh("new1", "journalctl -o cat"))
    assert lab.ssh("new1", "ls -d /run/slotwise* /etc/kubernetes/bootstrap* || true") == ""
    assert list(tmp_path.iterdir()) == []
    assert_converged(lab)

    assert "Not confirmed" in refused(lab, "remove_node", node="new1")
    with watching(lab) as effects:
        remove(lab, "new1")
    assert (effects.hosts, effects.cordoned) == ({"new1"}, ["new1"])
    assert "new1" not in lab.nodes()
    assert lab.ssh("new1", "ls /etc/kubernetes/kubelet.conf /var/lib/slotwise /etc/ssl/etcd/ssl/*key* || true") == ""
    assert leftovers(lab) == []


@pytest.mark.long
def test_a_join_that_failed_or_was_killed_is_repaired_by_running_again(lab, tmp_path):
    lab.inventory.add("new1")
    corrupt = write(lab.directory / f"mirror/release/v{releases.OLD}/bin/linux/amd64/kubelet", "cut short")
    try:
        run = lab.playbook("scale", "--limit", "new1", check=False)
    finally:
        corrupt.unlink()
    assert run.returncode != 0
    assert "checksum" in run.output and "this stays on new1: the downloads /usr/local/bin/.slotwise-" in run.output
    assert "new1" not in lab.nodes()

    run = lab.start_playbook("scale", "--limit", "new1", env={"ANSIBLE_LOCAL_TEMP": str(tmp_path)})
    wait_for(
        "kubeadm's first file", (lab.disk("new1") / "etc/kubernetes/bootstrap-kubelet.conf").is_file, interval=0.02
    )
    run.kill()
    run.wait(check=False)
    lab.stop("new1")
    lab.start("new1")
    assert any(name.startswith("bootstrap-token-") for name in leftovers(lab))
    wait_for("the killed run's credentials to be removed", lambda: not list(tmp_path.iterdir()))

    assert "an earlier join was interrupted" in lab.playbook("scale").output
    assert_converged(lab)
    remove(lab, "new1")


@pytest.mark.long
def test_two_runs_that_join_one_host_at_once_both_succeed_and_it_joins_once(lab):
    lab.inventory.add("new1")
    since = audit.now()
    runs = [lab.start_playbook("scale", "--limit", "new1", "-v") for _controller in range(2)]
    # However unevenly they are scheduled, both have planned and staged before either joins.
    for run in runs:
        run.kill(signal.SIGSTOP)
    for play in ("Stage", "Join workers"):
        for run in runs:
            run.kill(signal.SIGCONT)
            run.wait_for_output(f"PLAY [{play}]")
            run.kill(signal.SIGSTOP)
    for run in runs:
        run.kill(signal.SIGCONT)
    assert sum("Another run has joined it meanwhile" in run.wait().output for run in runs) == 1
    requests = [e for e in lab.audit(since) if audit.resource(e) == "certificatesigningrequests"]
    assert sum(event["verb"] == "create" for event in requests) == 1
    assert_converged(lab)
    remove(lab, "new1")


def test_a_node_whose_drain_fails_is_not_removed(lab):
    workload = lab.workload("stuck", replicas=2, nodes=["w3"])
    try:
        with watching(lab) as effects:
            variables = {"node": "w3", "skip_confirmation": True, "drain_timeout": 3, "drain_retries": 0}
            run = lab.playbook("remove_node", vars=variables, check=False)
    finally:
        workload.delete()
    assert run.returncode != 0
    assert (effects.restarted, effects.of("file"), effects.cordons) == ([], [], [("w3", True), ("w3", False)])
    assert "w3" in lab.nodes()


@pytest.mark.long
def test_a_node_with_a_local_volume_is_not_removed_without_consent(lab):
    on_w1 = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["w1"]}]}
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/srv/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [on_w1]}},
        "claimRef": {"namespace": "default", "name": "data-db-0"},
    }
    lab.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": spec})
    try:
        output = refused(lab, "remove_node", node="w1", skip_confirmation=True)
    finally:
        lab.kubectl("delete", "persistentvolume", "disk")
    assert "PersistentVolume disk (/srv/data) and its claim default/data-db-0 would be lost" in output
    assert "slotwise_remove_local_volumes=default/data-db-0" in output


@pytest.mark.long
def test_a_dead_host_is_removed_only_on_an_explicit_word(lab):
    lab.inventory.add("new1")
    lab.playbook("scale")
    lab.stop("new1")
    try:
        run = lab.playbook("remove_node", vars={"node": "new1", "skip_confirmation": True}, check=False)
        assert "allow_ungraceful_removal=true" in run.output
        assert "new1" in lab.nodes()
        remove(lab, "new1", allow_ungraceful_removal=True)
        assert "new1" not in lab.nodes()
    finally:
        lab.start("new1")
    remove(lab, "new1")
    assert "new1" not in lab.nodes()


@pytest.mark.long
def test_what_must_not_be_done_is_refused_untouched(lab):
    assert "last working control plane" in refused(lab, "remove_node", node="cp1", skip_confirmation=True)
    assert "nothing to do. Otherwise put it in the inventory. Did you mean w1?" in refused(
        lab, "remove_node", node="w1x"
    )
    lab.inventory.add("new1", kube_override_hostname="w2")
    assert "The cluster has a Node w2" in refused(lab, "scale", "--limit", "new1")
    lab.inventory.add("new1", kube_override_hostname="new1", ip="10.77.0.199")
    assert "ip is 10.77.0.199, but the host has only" in refused(lab, "scale", "--limit", "new1")
    lab.inventory.remove("new1")
    lab.inventory.add("new1", "elsewhere")
    assert "--limit selects no host" in refused(lab, "scale", "--limit", "new1")
