"""Joining and leaving."""

import dataclasses

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.facts import System
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.join import JoinNode
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.removal import ResetNode
from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.containerd.containerd import Containerd
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.kubelet import KubeletConf
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.load_balancer import LoadBalancer
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import etcd
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.nodes import Node
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal, Phase
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects import load_balancer
from tests.unit.plan.builders import authority, cluster, host, kubelet, plan, reasons, refusal, task_of, tasks

EXTERNAL = {"etcd": {"external": {"endpoints": ["https://10.0.0.1:2379"]}}}
NGINX = "upstream api {\n  server 10.0.0.1:6443;\n  server 10.0.0.9:6443;\n}\nserver {\n  listen 127.0.0.1:6443;\n}\n"
HAPROXY = "backend api\n  default-server rise 2\n  server cp1 10.0.0.1:6443 check\n  server old [fd00::9]:6443 check\n"


def system(**changes):
    return dataclasses.replace(System(["10.0.0.21", "172.17.0.1"], False, "apt", [], ["/usr/local/bin"]), **changes)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"containerd": Containerd(True, "", complaint="bad key")}, "rejects its configuration: bad key"),
        ({"system": system(addresses=["10.0.0.11"])}, "is that of the Node w1"),
        ({"system": system(missing=["ip"], package_manager=None)}, "neither apt nor dnf"),
        ({"clock": -400}, "400s behind that of cp1"),
        ({"containerd": Containerd(True, "")}, "Set SystemdCgroup = true"),
        ({"containerd": Containerd(True, 'disabled_plugins = ["cri"]')}, "CRI plugin disabled"),
        ({"kubelet_conf": KubeletConf("", authority("other").certificate_pem, None)}, "another cluster"),
    ],
)
def test_a_host_that_could_not_join_is_refused_with_the_way_out(changes, words):
    assert words in refusal(plan(host("new", **changes)))


def test_a_host_joins_at_the_clusters_version_and_upgrade_leaves_it_alone():
    newcomer = host("new", {"kube_version": "1.34.3"})
    assert task_of(plan(newcomer, goal=Goal.SCALE), JoinNode).version == "1.33.4"
    assert plan(newcomer, goal=Goal.UPGRADE).steps == ()
    assert plan(host("w1", {"kubelet_max_pods": 5}), goal=Goal.SCALE).steps == ()


@pytest.mark.parametrize("state", [{"swap": True}, {"swap_after_boot": True}])
def test_swap_is_turned_off_only_where_the_kubelet_would_not_allow_it(state):
    decided = plan(host("new", system=system(**state)))
    assert task_of(decided, JoinNode).swap_off and "turned off for good" in reasons(decided)[-1]
    assert "swap turned off" in decided.after_failure(Phase.JOIN) and "swap" not in decided.after_failure(Phase.STAGE)
    assert not task_of(plan(host("new", {"kubelet_fail_swap_on": False}, system=system(**state))), JoinNode).swap_off


@pytest.mark.parametrize(
    ("state", "level", "refused"),
    [
        ({"swap": True}, "restart", True),
        ({"swap_after_boot": True}, "restart", False),
        ({"swap_after_boot": True}, "reboot", True),
        ({"swap": True}, "reboot", False),
    ],
)
def test_a_kubelet_is_not_restarted_into_swap(state, level, refused):
    decided = plan(host("w1", {"slotwise_force_level": level}, system=system(**state)))
    assert ("Its swap" in "".join(decided.refusals)) == refused


def test_a_kubespray_worker_is_its_peer_without_what_is_the_peers_own():
    flags = "--node-ip=10.0.0.11 --hostname-override=w1 --provider-id=i-1 --v=4"
    theirs = kubelet(config="address: 10.0.0.11\ncgroupDriver: systemd\nmaxPods: 5\n", flags=flags, kubespray=True)
    owned = '{"version": 1, "settings": [[["maxPods"], 110]], "flags": {}}'
    peer = host("w1", kubelet=theirs, records={paths.OWNED: owned})
    newcomer = host("new", {"node_taints": ["a:NoSchedule"]}, system=system())
    files = task_of(plan(newcomer, references=[host("cp1"), peer]), JoinNode).files
    assert files["/etc/kubernetes/kubelet.env"] == 'KUBELET_ARGS="--node-ip=10.0.0.21 --hostname-override=new --v=4"\n'
    config = yaml.safe_load(files["/etc/kubernetes/kubelet-config.yaml"])
    assert (config["address"], config["maxPods"]) == ("10.0.0.21", 110)
    assert config["registerWithTaints"] == [{"key": "a", "effect": "NoSchedule"}]


def test_a_join_that_was_not_seen_through_is_finished_without_touching_the_host():
    joined = host("w1", records={paths.JOIN: '{"version": 1, "done": true}'})
    assert tasks(plan(joined, goal=Goal.SCALE)) == [
        "DeleteToken",
        "AdoptNode",
        "WaitForNode",
        "ReachKubelet",
        "MarkJoined",
    ]
    assert reasons(plan(joined, cluster(nodes=[Node("w1", joined=True)]), Goal.SCALE)) == []


@pytest.mark.parametrize(
    ("config", "after"),
    [
        (NGINX, NGINX.replace("10.0.0.9", "192.0.2.2")),
        (HAPROXY, HAPROXY.replace("old [fd00::9]", "cp2 192.0.2.2")),
        (NGINX.replace("10.0.0.1:", "api.example:"), NGINX.replace("10.0.0.1:", "api.example:")),
    ],
)
def test_a_balancer_lists_the_control_planes_and_keeps_the_rest_of_its_file(config, after):
    state = cluster(names=("cp1", "cp2"), access_ips={"cp2": "192.0.2.2"})
    assert load_balancer.files(LoadBalancer("nginx", "/c", config, "/m", ""), state)["/c"] == after


def test_a_node_that_is_not_ready_is_removed_only_on_an_explicit_word():
    state = cluster(nodes=[Node("w1", ready=False)])
    assert "allow_ungraceful_removal" in refusal(plan(host("w1"), state, Goal.REMOVE))
    assert not plan(host("w1", {"allow_ungraceful_removal": True}), state, Goal.REMOVE).drain


@pytest.mark.parametrize(
    ("name", "reset", "deleted"), [("cp2", True, True), ("cp2", False, False), ("w1", True, False)]
)
def test_snapshots_are_deleted_with_a_control_plane_and_only_if_the_plan_says_so(name, reset, deleted):
    state = cluster(names=("cp1", "cp2", "w1"))
    decided = plan(host(name, {"reset_nodes": reset}), state, Goal.REMOVE, [host("cp1")])
    removed = task_of(decided, ResetNode).remove if reset else []
    assert (paths.SNAPSHOTS in removed, paths.SNAPSHOTS in " ".join(decided.notes)) == (deleted, deleted)


def test_the_control_plane_that_is_the_endpoint_stays():
    state = cluster(names=("cp1", "cp2"), endpoint="https://10.0.0.2:6443")
    assert "Move that endpoint first" in refusal(plan(host("cp2"), state, Goal.REMOVE))


@pytest.mark.parametrize(
    ("healthy", "allowed"), [("111", True), ("011", True), ("101", False), ("11", True), ("01", False), ("1", False)]
)
def test_the_first_member_leaves_etcd_only_with_a_quorum_before_and_after(healthy, allowed):
    members = [etcd.Member(str(index), f"cp{index}", None, [], state == "1") for index, state in enumerate(healthy)]
    if allowed:
        assert etcd.leaving(members, "cp0", []) is members[0]
    else:
        with pytest.raises(NodeError, match="no quorum"):
            etcd.leaving(members, "cp0", [])
