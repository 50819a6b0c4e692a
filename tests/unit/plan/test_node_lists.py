"""NO_PROXY and IPAddressAllow follow the nodes that we join."""

import dataclasses

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.containerd.containerd import Containerd
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.component_config import (
    ReconfigureComponents,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.kubelet_change import RestartKubelet
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.labels import Metadata
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.nodes import Node
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal, node_lists
from tests.unit.plan.builders import (
    SYSTEMD_CGROUP,
    UNIT,
    asked,
    cluster,
    control_plane,
    host,
    kubelet,
    plan,
    reasons,
    task_of,
)

ALL = "10.0.0.1 10.0.0.11 10.0.0.12"
WORKER = Node("new", addresses=("10.0.0.21",), joined=True, created="2")
PLANE = dataclasses.replace(WORKER, metadata=Metadata({"node-role.kubernetes.io/control-plane": ""}))
STATE = cluster(nodes=[WORKER])


def extended(text, state=STATE, owner="w1"):
    return node_lists.in_unit_files({UNIT: text}, host(owner), state).texts.get(UNIT, text)


@pytest.mark.parametrize(
    "text",
    [
        f"IPAddressDeny=any\nIPAddressAllow=localhost link-local 10.233.64.0/18 {ALL}< 10.0.0.21>  \r\n",
        "IPAddressAllow=10.0.0.1/32 \\\n 10.0.0.11/32\nIPAddressAllow=10.0.0.12/32< 10.0.0.21>\n",
        'Environment="NO_PROXY=10.0.0.11,10.0.0.12<,10.0.0.21>" "no_proxy=w1, w2,.svc<,new>,"\n',
        "NO_PROXY='w1,10.0.0.11,w2,10.0.0.12<,new,10.0.0.21>'\n",
        f"# IPAddressAllow={ALL}\n#NO_PROXY=10.0.0.11,10.0.0.12\n",
        f"IPAddressAllow={ALL} 10.0.0.0/24\n",
        f"IPAddressAllow={ALL}\nIPAddressAllow=\n",
        "IPAddressAllow=10.0.0.1 10.0.0.11\n",
        "IPAddressAllow=10.0.0.1\n",
    ],
)
def test_only_a_list_of_all_workers_gains_a_new_worker_and_all_other_bytes_stay(text):
    """What is gained stands between < and >."""
    parts = text.replace(">", "<").split("<")
    assert extended("".join(parts[::2])) == "".join(parts)
    assert extended("".join(parts)) == "".join(parts)


def test_a_list_of_the_control_planes_gains_a_new_control_plane():
    assert extended("IPAddressAllow=10.0.0.1\n", cluster(nodes=[PLANE])) == "IPAddressAllow=10.0.0.1 10.0.0.21\n"


def test_a_firewall_that_lets_in_only_control_planes_is_not_opened_to_the_first_worker():
    state = cluster(names=["cp1"], nodes=[WORKER])
    assert extended("IPAddressAllow=10.0.0.1\n", state, "cp1") == "IPAddressAllow=10.0.0.1\n"
    assert extended("NO_PROXY=10.0.0.1\n", state, "cp1") == "NO_PROXY=10.0.0.1,10.0.0.21\n"


def test_a_node_that_someone_else_joined_is_not_added_and_is_no_obstacle_if_it_came_later():
    state = cluster(nodes=[WORKER, Node("later", addresses=("10.0.0.22",), created="3")])
    assert extended(f"IPAddressAllow={ALL}\n", state) == f"IPAddressAllow={ALL} 10.0.0.21\n"


def test_upgrade_restarts_a_hardened_kubelet_with_no_drain_and_scale_leaves_it():
    own = kubelet()
    hardened = host("w1", kubelet=dataclasses.replace(own, files=own.files | {UNIT: f"IPAddressAllow={ALL}\n"}))
    decided = plan(hardened, STATE, Goal.UPGRADE)
    assert reasons(decided) == [f"restart: IPAddressAllow in {UNIT} lists the cluster's nodes, and gets 10.0.0.21"]
    written = {each.path: each.content for each in task_of(decided, RestartKubelet).writes}
    assert (written[UNIT], decided.drain) == (f"IPAddressAllow={ALL} 10.0.0.21\n", False)
    assert reasons(plan(hardened, STATE, Goal.SCALE)) == []


def test_containerds_list_follows_and_its_proxys_password_is_not_shown():
    text = '[Service]\nEnvironment="HTTPS_PROXY=http://me:secret@p" "NO_PROXY=10.0.0.11,10.0.0.12"\n'
    one = host("w1", containerd=Containerd(True, SYSTEMD_CGROUP, no_proxy=["10.0.0.11,10.0.0.12"]))
    decided = asked(one, lambda _question: {"texts": {"/p.conf": text}}, STATE, goal=Goal.UPGRADE)
    assert reasons(decided) == ["restart: NO_PROXY in /p.conf lists the cluster's nodes, and gets 10.0.0.21"]
    (write,) = task_of(decided, RestartKubelet).containerd.writes
    assert (write.content, decided.restarts) == (text.replace('12"', '12,10.0.0.21"'), {"containerd"})


def test_the_api_servers_list_follows():
    plane = control_plane()
    env = "env: [{name: NO_PROXY, value: '10.0.0.11,10.0.0.12'}], image:"
    plane.manifests["kube-apiserver"] = plane.manifests["kube-apiserver"].replace("image:", env)
    decided = plan(host("cp1", control_plane=plane), STATE, Goal.UPGRADE)
    assert reasons(decided) == ["restart: kube-apiserver env.NO_PROXY lists the cluster's nodes, and gets 10.0.0.21"]
    (write,) = task_of(decided, ReconfigureComponents).components[0].writes
    assert yaml.safe_load(write.content)["spec"]["containers"][0]["env"][0]["value"] == "10.0.0.11,10.0.0.12,10.0.0.21"
