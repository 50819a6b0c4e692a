"""An etcd on hosts, under three control planes in Kubespray's layout. The tests run in order, on one cluster."""

import json

import pytest

from tests.cluster.outside import (
    assert_converged,
    failed,
    killed_and_run_again,
    kubeadm_config,
    levels,
    own_lab,
    restarted_by_us,
    running_flags,
    watching,
)
from tools.lab import archives, wait_for
from tools.lab.flavours.host_etcd import CERTIFICATES
from tools.lab.operations import remove
from tools.lab.probe import Probe

pytestmark = pytest.mark.long
PLANES = ["cp1", "cp2", "cp3"]


@pytest.fixture(scope="module")
def lab():
    for running in own_lab(flavour="kubespray", control_planes=3, workers=0, spares=1, balancer=True):
        running.inventory.group_vars("etcd", github_url=archives.GITHUB)
        yield running


@pytest.fixture(scope="module")
def offered(lab):
    return archives.publish(lab)["etcd"]


def etcdctl(lab, command):
    return json.loads(lab.ssh("cp1", f"set -a && . /etc/etcd.env && etcdctl --write-out=json {command}"))


def members(lab):
    """By host, each with its status."""
    hosts = {f"https://{host.address}:2379": host.name for host in lab.shape.hosts()}
    return {hosts[each["Endpoint"]]: each["Status"] for each in etcdctl(lab, "endpoint status --cluster")}


def assert_followed(lab, *hosts):
    urls = [f"https://{lab.address(host)}:2379" for host in hosts]
    assert (sorted(members(lab)), kubeadm_config(lab)["etcd"]["external"]["endpoints"]) == (list(hosts), urls)
    assert all(f"--etcd-servers={','.join(urls)}" in running_flags(lab, host, "kube-apiserver") for host in PLANES)


def test_a_certificate_near_its_end_is_renewed_with_no_restart(lab):
    def served():
        return lab.ssh(
            "cp2", "openssl s_client -connect 127.0.0.1:2379 </dev/null 2>/dev/null | openssl x509 -noout -serial; true"
        )

    sign = "openssl x509 -in member-cp2.pem -CA ca.pem -CAkey ca-key.pem -days 9 -set_serial 9 -out /run/c"
    lab.ssh("cp2", f"cd {CERTIFICATES} && {sign} && mv /run/c member-cp2.pem")
    assert (levels(lab.plan()), served()) == ({"cp2": "files"}, "serial=09\n")
    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert (effects.hosts, effects.restarted, len(served()) > 20, sorted(members(lab))) == ({"cp2"}, [], True, PLANES)
    assert_converged(lab)


def test_a_new_member_that_does_not_start_is_taken_out_again(lab, offered):
    lab.inventory.add("new1", "etcd", ip=lab.address("new1"))
    lab.put("new1", "/etc/systemd/system/etcd.service.d/bad.conf", "[Service]\nEnvironment=ETCD_LOG_LEVEL=nonesuch\n")
    output, effects = failed(lab, "scale", "--limit=new1")
    assert "etcd does not start" in output and "etcd has the members that it had" in output
    assert (len(etcdctl(lab, "member list")["members"]), effects.restarted) == (3, [])
    lab.ssh("new1", "rm -r /etc/systemd/system/etcd.service.d")


def test_a_host_that_runs_only_etcd_joins_after_a_kill_and_the_api_servers_follow(lab):
    with watching(lab) as effects, Probe(lab) as probe:
        killed_and_run_again(lab, "scale", lambda: len(etcdctl(lab, "member list")["members"]) == 4)
    assert probe.failures == []
    assert restarted_by_us(lab, effects) == [*(f"{host} kube-apiserver" for host in PLANES), "new1 etcd"]
    assert "promote member" in lab.ssh("cp1", "journalctl -u etcd -o cat")
    assert_followed(lab, *PLANES, "new1")
    assert_converged(lab)


def test_a_release_that_does_not_start_stops_at_the_first_member_and_is_taken_back(lab, offered):
    archives.publish_broken(lab, "etcd", "3.5.99")
    with Probe(lab) as probe:
        output, effects = failed(lab, "upgrade", etcd_version="3.5.99")
    assert "error: broken" in output and "The change was rolled back on this host" in output
    assert (len(effects.restarted), probe.failures) == (1, [])
    assert {status["version"] for status in members(lab).values()} == {offered[0]}
    assert_converged(lab)


def test_the_version_moves_after_a_snapshot_one_member_at_a_time_with_the_leader_last(lab, offered):
    status = members(lab)
    (leader,) = (host for host, each in status.items() if each["header"]["member_id"] == each["leader"])
    first = next(host for host in ("new1", *PLANES) if host != leader)
    index = lab.disk(first) / "var/lib/slotwise/previous-etcd/index.json"
    since = index.stat().st_mtime if index.exists() else 0
    with watching(lab) as effects, Probe(lab) as probe:
        killed_and_run_again(
            lab, "upgrade", lambda: index.exists() and index.stat().st_mtime > since, etcd_version=offered[1]
        )
    order = list(dict.fromkeys(host for host, taken in effects.slots if taken))
    assert (sorted(order), order[-1], probe.failures) == ([*PLANES, "new1"], leader, [])
    assert (effects.restarted, effects.cordons) == ([f"{host} etcd" for host in (*PLANES, "new1")], [])
    assert [file.split()[0] for file in effects.of("file") if "/snapshots/" in file] == [first]
    assert {each["version"] for each in members(lab).values()} == {offered[1]}
    assert_converged(lab, etcd_version=offered[1])


def test_a_member_that_has_lost_its_data_is_replaced_and_no_api_server_restarts(lab):
    old = members(lab)["new1"]["header"]["member_id"]
    lab.ssh("new1", "systemctl stop etcd && rm -r /var/lib/etcd/member")
    with watching(lab) as effects:
        lab.playbook("scale")
    assert (effects.restarted, members(lab)["new1"]["header"]["member_id"] != old) == (["new1 etcd"], True)


def test_only_remove_node_removes_a_member(lab):
    lab.inventory.remove("new1")
    assert_converged(lab)
    lab.inventory.add("new1", "etcd", ip=lab.address("new1"))
    with Probe(lab) as probe:
        killed_and_run_again(
            lab,
            "remove_node",
            lambda: len(etcdctl(lab, "member list")["members"]) == 3,
            node="new1",
            skip_confirmation=True,
        )
    assert probe.failures == []
    assert lab.ssh("new1", f"pidof etcd; ls /var/lib/etcd; ls {CERTIFICATES}/*key* || true") == ""
    assert_followed(lab, *PLANES)
    lab.inventory.remove("new1")
    assert_converged(lab)


def test_a_dead_control_planes_member_is_removed_and_another_host_takes_its_place(lab):
    lab.stop("cp3")
    wait_for("etcd to have a leader", lab.nodes)
    remove(lab, "cp3", allow_ungraceful_removal=True, ansible_ssh_timeout=3)
    lab.inventory.remove("cp3")
    lab.inventory.add("new1", "etcd", ip=lab.address("new1"))
    lab.playbook("scale", "--limit=new1")
    assert (sorted(members(lab)), levels(lab.plan())) == (["cp1", "cp2", "new1"], {"cp1": "restart", "cp2": "restart"})
    assert len(kubeadm_config(lab)["etcd"]["external"]["endpoints"]) == 2
