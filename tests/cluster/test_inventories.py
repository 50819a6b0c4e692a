"""Inventories as people really keep them: other names than the Nodes', gaps, and variables that we do not read."""

import json

import pytest

from tests.cluster.outside import assert_converged, levels, refused, watching
from tools.lab import releases, wait_for
from tools.lab.inspection import configz
from tools.lab.operations import remove
from tools.lab.snapshot import is_ready

KUBESPRAYS = [
    *("calico_version", "etcd_version", "coredns_version", "kube_proxy_mode", "dns_mode", "kube_log_level"),
    *("kubernetes_audit", "kube_oidc_auth", "kube_encrypt_secret_data", "containerd_version", "helm_enabled"),
    *("metrics_server_enabled", "enable_nodelocaldns", "kube_pods_subnet", "kube_service_addresses", "cluster_name"),
    *("runc_version", "kube_kubeadm_apiserver_extra_args", "containerd_registries_mirrors", "upstream_dns_servers"),
]


def document(lab, *arguments, **variables):
    file = lab.directory / "document.json"
    output = lab.playbook("plan", *arguments, vars={"slotwise_plan_file": file, **variables}).output
    return json.loads(file.read_text()), output


def test_kubesprays_variables_that_we_do_not_act_on_or_cannot_template_are_named(lab):
    lab.inventory.group_vars("kube_node", my_own="x", kubelet_max_pods=110, **dict.fromkeys(KUBESPRAYS[1:], "{{ no }}"))
    plan, output = document(lab, calico_version="3.30.0")
    assert plan["not_compared"] == sorted(KUBESPRAYS)
    assert f"ignored: {', '.join(sorted(KUBESPRAYS))}." in output


def test_input_past_a_limit_gets_a_short_refusal(lab):
    laughs = "{a: &a [x,x,x,x,x,x,x,x,x], " + ", ".join(
        f"{name}: &{name} [{','.join([f'*{before}'] * 9)}]"
        for before, name in zip("abcdefghi", "bcdefghij", strict=True)
    )
    lab.inventory.host_vars("cp1", node_labels=laughs + "}")
    lab.inventory.host_vars("w1", node_labels="{a: " * 5000 + "}" * 5000)
    lab.inventory.host_vars("w2", node_labels={f"label{number}": "x" for number in range(10_000)})
    lab.inventory.host_vars("w3", node_taints=["a=" + "x" * 2**20 + ":NoSchedule"])
    output = refused(lab, "upgrade")
    assert len(output) < 10_000
    assert all(f"{host}: node_" in output for host in ("cp1", "w1", "w2", "w3"))


@pytest.mark.long
def test_a_host_of_etcd_alone_an_empty_group_and_nodes_outside_the_inventory(lab):
    for host in ("w1", "w2", "w3"):
        lab.inventory.remove(host)
    lab.inventory.add("new1", "etcd", "k8s_cluster")
    lab.inventory.host_vars("new1", etcd_memory_limit="1G")
    plan, output = document(lab)
    assert (levels(plan["hosts"]), plan["not_compared"]) == ({}, ["etcd_memory_limit"])
    assert plan["cluster"]["unlisted_nodes"] == ["w1", "w2", "w3"]
    assert "not in the inventory, and left alone: w1, w2, w3" in output
    with watching(lab) as effects:
        lab.playbook("scale")
        lab.playbook("upgrade", vars={"slotwise_force_level": "restart"})
    assert effects.restarted == ["cp1 kubelet"]

    own_play = lab.directory / "own.yml"
    own_play.write_text("- {hosts: all, gather_facts: false, vars: {slotwise_goal: plan}, roles: [slotwise.kube.plan]}")
    output = lab.playbook(own_play).output
    assert ["etcd", "2", "2", "0", "none"] in [line.split() for line in output.splitlines()]
    assert "Nothing to do." in output


def test_a_run_that_skips_the_tag_always_still_makes_its_plan(lab):
    assert "UP TO DATE" in lab.playbook("plan", "--limit=cp1", "--skip-tags=always").output


def test_a_node_outside_the_inventory_counts_for_version_skew(lab):
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "forgotten"}}
    lab.apply(node)
    try:
        version = json.dumps({"status": {"nodeInfo": {"kubeletVersion": "v1.30.0"}}})
        lab.kubectl("patch", "node", "forgotten", "--subresource=status", f"--patch={version}")
        assert "forgotten (1.30.0) is too old" in refused(lab, "upgrade", "--limit=cp1", kube_version=releases.NEW)
    finally:
        lab.kubectl("delete", "node", "forgotten")


@pytest.mark.long
def test_a_new_worker_is_not_given_a_control_planes_own_settings(lab):
    lab.put("cp1", "/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--max-pods=30\n")
    try:
        lab.inventory.add("new1")
        for host in ("w1", "w2", "w3"):
            lab.inventory.add(host, ansible_port=23)
        output = refused(lab, "scale", "--limit", "new1")
        assert "the kubelet of the control plane cp1 has settings of its own (--max-pods)" in output

        lab.inventory.add("w2", ansible_port=22)
        assert "made like w2" in lab.playbook("scale", "--limit", "new1").output
        assert configz(lab, "new1")["maxPods"] == 110
        remove(lab, "new1")
    finally:
        lab.ssh("cp1", "rm /etc/default/kubelet")


@pytest.mark.long
def test_hosts_with_other_names_than_their_nodes_share_their_groups_limit_and_can_be_removed(lab):
    lab.inventory.add("new1")
    lab.playbook("scale", "--limit", "new1")
    lab.stop("new1")
    try:
        for host in ("w1", "w2", "w3", "new1"):
            lab.inventory.remove(host)
            lab.inventory.add(f"{host}.Example.com", "kube_node", "pool", ansible_host=lab.address(host))
        lab.inventory.group_vars("pool", rolling_slots_group_limit=1, ansible_ssh_timeout=2)
        wait_for("new1 to be NotReady", lambda: not is_ready(lab.nodes()["new1"]), 120)
        variables = {"slotwise_force_level": "drain", "rolling_slots_window": 3, "rolling_slots_wait_timeout": 3}
        with watching(lab) as effects:
            run = lab.playbook("upgrade", "--limit", "w1.Example.com", vars=variables, check=False)
        assert "group pool is at its limit of 1 (new1 is NotReady)" in run.output
        assert (run.returncode != 0, effects.cordons, effects.restarted) == (True, [], [])

        gone = {"skip_confirmation": True, "allow_ungraceful_removal": True}
        lab.inventory.remove("new1.Example.com")
        lab.inventory.add("old", ansible_host="127.0.0.1", ansible_port=23)
        output = refused(lab, "remove_node", node="old", **gone)
        assert "It may be one of those that the inventory lacks: new1" in output
        lab.inventory.remove("old")

        lab.inventory.add("w2.other.org", ansible_host=lab.address("new1"), ansible_ssh_timeout=2)
        lab.inventory.remove("w2.Example.com")
        assert "It is not clear which Node w2.other.org is" in refused(lab, "remove_node", node="w2.other.org", **gone)
        lab.inventory.remove("w2.other.org")

        lab.inventory.add("NEW1.Example.com", "kube_node", "pool", ansible_host=lab.address("new1"))
        lab.playbook("remove_node", vars={"node": "NEW1.Example.com", **gone})
        lab.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "ghost"}})
        lab.inventory.add("old", ansible_host="127.0.0.1", ansible_port=23)
        lab.playbook("remove_node", vars={"node": "old", "rolling_slots_node_name": "Ghost", **gone})
        assert set(lab.nodes()) == {"cp1", "w1", "w2", "w3"}
    finally:
        lab.start("new1")
    lab.reset_inventory()
    lab.inventory.add("new1")
    remove(lab, "new1")
    lab.inventory.remove("new1")
    assert_converged(lab)
