"""Joins beside a peer that was edited by hand, and on networks that are in the way. Each leaves new1 out again."""

from contextlib import contextmanager

import pytest

from tests.cluster.outside import assert_converged, watching
from tools.lab.inspection import configz
from tools.lab.operations import remove

UNIT = "/etc/systemd/system/kubelet.service.d/20-own.conf"


@contextmanager
def edited(lab, host, files):
    """Adds files without a restart. Once they are deleted, the kubelet matches its files again."""
    for path, text in files.items():
        lab.put(host, path, text)
    try:
        yield
    finally:
        lab.ssh(host, f"rm -f {' '.join(files)} && systemctl daemon-reload")
        lab.ssh("new1", f"rm -f {' '.join(files)}")


def addresses(lab, node):
    return [entry["address"] for entry in lab.nodes()[node]["status"]["addresses"]]


@pytest.mark.long
def test_a_dual_stack_peers_flags_and_lists_are_made_right_and_logs_can_be_read(lab):
    everyone = ",".join(map(lab.address, lab.nodes()))
    flags = f"--node-ip {lab.address('w1')},fd77::21 --hostname-override w1"
    files = {
        "/etc/default/kubelet": f"KUBELET_EXTRA_ARGS='{flags}'\r\n",
        UNIT: f'[Service]\nEnvironment="NO_PROXY={everyone}"\n',
    }
    lab.inventory.add("new1", slotwise_join_like="w1")
    with edited(lab, "w1", files):
        assert "has no IPv6 address" in lab.playbook("scale", "--limit=new1", check=False).output
        lab.ssh("new1", "ip address add fd77::101/64 dev eth0 nodad")
        output = lab.playbook("scale", "--limit=new1").output
        assert "lists the cluster's nodes, and gets 10.77.0.101 too; the existing nodes follow" in output
        assert addresses(lab, "new1") == [lab.address("new1"), "fd77::101", "new1"]
        assert f"NO_PROXY={everyone},10.77.0.101" in lab.ssh("new1", "cat /proc/$(pidof kubelet)/environ")
        lab.settle()
        (pod,) = lab.get("/api/v1/pods?fieldSelector=spec.nodeName%3Dnew1")["items"]
        assert lab.kubectl("logs", "-nkube-system", pod["metadata"]["name"])
        remove(lab, "new1")
        lab.ssh("new1", "ip address delete fd77::101/64 dev eth0")


@pytest.mark.long
def test_a_join_that_the_api_server_cannot_reach_says_what_stays_and_then_succeeds(lab):
    lab.inventory.add("new1")
    firewall = "table ip own { chain in { type filter hook input priority 0; tcp dport 10250 reject; }; }"
    lab.ssh("new1", "nft -f -", stdin=firewall)
    try:
        run = lab.playbook("scale", "--limit=new1", vars={"slotwise_ready_timeout": 20}, check=False)
    finally:
        lab.ssh("new1", "nft delete table ip own")
    assert run.returncode != 0 and "The API server cannot reach the kubelet on new1" in run.output
    assert "this stays on new1: " in run.output and "the Node new1." in run.output
    lab.settle()
    with watching(lab) as effects:
        lab.playbook("scale", "--limit=new1")
    assert effects.changes == []
    assert_converged(lab)
    remove(lab, "new1")


@pytest.mark.long
def test_a_second_runtimes_socket_stops_neither_a_join_nor_a_removal(lab):
    """kubeadm only connects to each socket that it knows, so any listener is a runtime to it."""
    lab.inventory.add("new1")
    listen = "socat UNIX-LISTEN:/run/crio/crio.sock,fork UNIX-CONNECT:/run/containerd/containerd.sock"
    lab.ssh("new1", f"mkdir -p /run/crio && systemd-run --unit=second {listen}")
    try:
        lab.playbook("scale", "--limit=new1")
        assert "multiple CRI endpoints" in lab.ssh("new1", "kubeadm config images pull 2>&1", check=False)
        assert configz(lab, "new1")["containerRuntimeEndpoint"] == "unix:///var/run/containerd/containerd.sock"
        remove(lab, "new1")
    finally:
        lab.ssh("new1", "systemctl stop second; rm -r /run/crio")


@pytest.mark.long
def test_a_run_brings_no_registry_password_to_the_controller(lab, tmp_path):
    """The gate runs on the controller while the run's directory, with all that was observed, is still there."""
    found = tmp_path / "found"
    search = f"find {tmp_path}/ansible-local*/slotwise -type f -exec cat {{}} + >{found}"
    variables = {"slotwise_force_level": "restart", "slotwise_gates": [{"command": search, "delegate_to": "localhost"}]}
    with edited(lab, "w1", {"/etc/containerd/certs.d/r/hosts.toml": "hunter2"}):
        lab.playbook("upgrade", "--limit=w1", vars=variables, env={"ANSIBLE_LOCAL_TEMP": str(tmp_path)})
    seen = found.read_text()
    assert "kubeadm-flags" in seen and not any(
        word in seen for word in ("hunter2", "aHVudGVyM", "restrict_oom_score_adj")
    )
