"""Ways to the API, and inventories as Kubespray's users have them."""

import json
import shlex

import pytest

from tests.cluster.outside import levels, refused, watching
from tools.lab import pki
from tools.lab.operations import delete_pods_of
from tools.lab.shell import run


def test_a_kubeconfig_is_used_only_if_it_is_for_the_hosts_cluster(lab, tmp_path):
    ca = pki.issue("another cluster")
    other = tmp_path / "kubeconfig"
    other.write_text(pki.kubeconfig("https://10.77.0.11:6443", ca, pki.issue("admin", ca)))
    assert "is for another cluster" in refused(lab, "upgrade", rolling_slots_kubeconfig=other, kubelet_max_pods=120)
    assert levels(lab.plan(vars={"rolling_slots_kubeconfig": lab.kubeconfig})) == {}


@pytest.mark.long
def test_a_controller_that_has_only_ssh_through_a_bastion_reaches_the_api(lab):
    jump = shlex.join(["ssh", "-F", str(lab.ssh_config), "-W", "%h:%p", f"root@{lab.address('w3')}"])
    arguments = shlex.join(["-F", str(lab.ssh_config), "-o", f"ProxyCommand={jump}"])
    closed = [("10.77.0.0/24", "6443"), *((lab.address(host), "22") for host in ("cp1", "w1", "new1"))]
    variables = {"ansible_ssh_common_args": arguments, "ansible_control_path_dir": lab.directory / "jump"}

    def rules(verb):
        for to, port in closed:
            run(*lab.inside("ip", "rule", verb, "iif", "lo", "to", to, "ipproto", "tcp", "dport", port, "prohibit"))

    def behind_the_bastion(playbook, limit, **more):
        lab.settle()
        lab.open_window()
        rules("add")
        try:
            started = lab.start_playbook(playbook, f"--limit={limit}", vars=variables | more)
            started.process.wait(900)
        finally:
            rules("delete")
        started.wait()

    with watching(lab) as effects:
        behind_the_bastion("upgrade", "w1", slotwise_force_level="drain")
    assert (effects.restarted, effects.slots) == (["w1 kubelet"], [("w1", True), ("w1", False)])
    lab.inventory.add("new1")
    behind_the_bastion("scale", "new1")
    assert "new1" in lab.nodes()
    behind_the_bastion("remove_node", "new1", node="new1", skip_confirmation=True)
    assert "new1" not in lab.nodes()
    delete_pods_of(lab, "new1")


@pytest.mark.long
def test_a_legacy_inventory_with_implied_groups_works_under_limit(lab):
    inventory = lab.inventory.path
    inventory.write_text(
        inventory.read_text().replace("kube_control_plane", "kube-master").replace("kube_node", "kube-node")
    )
    lab.inventory.group_vars(
        "k8s_cluster",
        kube_version="v1.33.4",
        kubelet_max_pods=200,
        kube_apiserver_ip="{{ kube_service_subnets | ansible.utils.ipaddr(1) }}",
        kubeadm_certificate_key=f"{{{{ lookup('password', '{lab.directory}/never') }}}}",
        upgrade_node_confirm=True,
    )
    output = lab.playbook("plan", "--limit", "w1").output
    assert "kubelet maxPods: running 110, wanted 200" in output
    assert "Kubespray's upgrade_node_confirm is not honoured" in output
    assert not (lab.directory / "never").exists()

    # The control plane is put in its implied groups too. That must not make it one of the hosts to remove.
    file = lab.directory / "removal.json"
    lab.playbook("remove_node", "--check", vars={"node": "w1", "slotwise_plan_file": file})
    assert list(json.loads(file.read_text())["hosts"]) == ["w1"]
