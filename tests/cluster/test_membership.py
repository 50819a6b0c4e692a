"""A third control plane joins with an etcd member, is left out of a restore, comes back and leaves. In that order."""

import json

import pytest

from tests import manual
from tests.cluster import bad_day
from tests.cluster.outside import assert_converged, own_lab, running_flags
from tools.lab import archives, wait_for
from tools.lab.operations import remove


@pytest.fixture(scope="module")
def lab():
    for running in own_lab(flavour="kubespray", control_planes=2, workers=1, spares=1):
        archives.publish(running)
        yield running


def etcdctl(lab, host, command):
    return json.loads(lab.ssh(host, f"set -a && . /etc/etcd.env && etcdctl --write-out=json {command}"))


def voters(lab):
    return [member for member in etcdctl(lab, "cp1", "member list")["members"] if not member.get("isLearner")]


def cluster_id(lab, host):
    return etcdctl(lab, host, "endpoint status")[0]["Status"]["header"]["cluster_id"]


def who_lists_new1(lab):
    """The API servers that use its etcd member, and the workers whose load balancer has its API server."""
    address = lab.address("new1")
    lists = {host: str(running_flags(lab, host, "kube-apiserver")) for host in ("cp1", "cp2")}
    lists["w1"] = lab.ssh("w1", "cat /etc/nginx/nginx.conf")
    return [host for host, text in lists.items() if f"{address}:" in text]


def test_a_control_plane_joins_with_an_etcd_member_and_the_others_learn_of_it(lab):
    lab.inventory.add("new1", "kube_control_plane", "etcd", ip=lab.address("new1"), github_url=archives.GITHUB)
    lab.playbook("scale")
    assert len(voters(lab)) == 3
    assert who_lists_new1(lab) == ["cp1", "cp2", "w1"]
    assert_converged(lab)


def test_left_out_of_a_restore_it_stops_every_run_until_it_has_rejoined(lab):
    backup = bad_day.take_backup(lab, lab.directory / "backup.tar")
    old_cluster = cluster_id(lab, "new1")
    lab.stop("new1")
    bad_day.restore(lab, backup, "--limit=all,!new1")
    assert len(voters(lab)) == 2

    lab.start("new1")
    wait_for("the old member", lambda: lab.ssh("new1", "ss -Hltn sport = :2379"))
    refusal = lab.playbook("plan", check=False)
    assert refusal.returncode != 0
    assert "The old cluster is on new1" in refusal.output

    manual.run(lab, "two clusters", vars={"skip_confirmation": True})
    assert len(voters(lab)) == 3
    assert cluster_id(lab, "new1") == cluster_id(lab, "cp1") != old_cluster
    assert lab.get("/api/v1/namespaces/default/secrets/precious")
    assert who_lists_new1(lab) == ["cp1", "cp2", "w1"]
    lab.settle()
    assert_converged(lab)


def test_it_leaves_with_its_member_and_the_others_forget_it(lab):
    remove(lab, "new1")
    lab.inventory.remove("new1")
    assert (len(voters(lab)), set(lab.nodes())) == (2, {"cp1", "cp2", "w1"})
    assert lab.ssh("new1", "pidof etcd kube-apiserver; ls /var/lib/etcd || true") == ""
    assert who_lists_new1(lab) == []
    assert_converged(lab)
