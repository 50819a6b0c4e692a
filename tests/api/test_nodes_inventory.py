"""The inventory plugin, through `ansible-inventory` and `ansible`, on the real API server."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.records import node_path
from tools.lab.apiserver import free_port
from tools.local.harness import ROOT

ROLE = "node-role.kubernetes.io/control-plane"
ZONE = "topology.kubernetes.io/zone"
SYSTEM_PODS = "/api/v1/namespaces/kube-system/pods"


class Directory:
    """An inventory's directory, with the plugin's file in it."""

    def __init__(self, path, kubeconfig):
        self.path = path / "inventory"
        self.path.mkdir()
        self.kubeconfig = kubeconfig
        self.configure()

    def write(self, name, content):
        (self.path / name).write_text(yaml.safe_dump(content))

    def configure(self, **options):
        self.write("nodes.yml", {"plugin": "slotwise.kube.nodes", "kubeconfig": self.kubeconfig, **options})

    def run(self, program, *arguments):
        environment = {key: value for key, value in os.environ.items() if not key.startswith("ANSIBLE_")}
        environment["ANSIBLE_COLLECTIONS_PATH"] = str(ROOT / "playbooks/collections")
        command = [Path(sys.executable).with_name(program), "-i", self.path, *arguments]
        return subprocess.run(command, env=environment, cwd="/", input="", capture_output=True, text=True)

    def listed(self):
        run = self.run("ansible-inventory", "--list")
        assert run.returncode == 0 and "[WARNING]" not in run.stderr, run.stderr
        # From 2.19, text that is no template is listed in a wrapper.
        return json.loads(run.stdout, object_hook=lambda mapping: mapping.get("__ansible_unsafe", mapping))

    def addresses(self):
        return {host: variables.get("ansible_host") for host, variables in self.listed()["_meta"]["hostvars"].items()}

    def refusal(self):
        self.write("hosts.yml", {"kube_node": {"hosts": {"new": None}}})
        run = self.run("ansible", "all", "--list-hosts")
        assert (run.returncode, run.stdout) == (4, "")
        return " ".join(run.stderr.split())


@pytest.fixture
def directory(api, tmp_path):
    return Directory(tmp_path, api.kubeconfig)


@pytest.fixture
def api_server_pod(client, world):
    def create(node, etcd_servers):
        container = {"name": "main", "image": "none", "command": ["kube-apiserver", "--etcd-servers", etcd_servers]}
        metadata = {"name": node, "labels": {"component": "kube-apiserver", "test": world.namespace}}
        client.post(SYSTEM_PODS, {"metadata": metadata, "spec": {"nodeName": node, "containers": [container]}})

    yield create
    client.delete(SYSTEM_PODS, {"gracePeriodSeconds": 0}, labelSelector=f"test={world.namespace}")


def labelled(world, labels, **more):
    name = world.node(**more)
    world.client.patch(node_path(name), {"metadata": {"labels": labels}})
    return name


def control_plane(world, **more):
    return labelled(world, {ROLE: ""}, taints=[{"key": ROLE, "effect": "NoSchedule"}], **more)


def test_nodes_are_grouped_by_their_roles(directory, world):
    plane = control_plane(world)
    schedulable = labelled(world, {ROLE: ""})
    worker = world.node(ready=False)
    windows = labelled(world, {"kubernetes.io/os": "windows"})
    listed = directory.listed()
    assert listed["kube_control_plane"]["hosts"] == [plane, schedulable]
    assert listed["kube_node"]["hosts"] == [schedulable, worker]
    assert listed["k8s_cluster"] == {"children": ["kube_control_plane", "kube_node"]}
    assert listed["ungrouped"]["hosts"] == [windows]
    assert "etcd" not in listed


def test_the_nodes_that_an_api_server_uses_as_etcd_are_in_that_group(directory, world, api_server_pod):
    plane = control_plane(world, address="192.0.2.11")
    member = world.node(address="2001:db8::21")
    impostor = world.node(address="192.0.2.22")
    api_server_pod(plane, "https://192.0.2.11:2379,https://[2001:db8::21]:2379,https://192.0.2.99:2379")
    api_server_pod(impostor, "https://192.0.2.22:2379")
    assert directory.listed()["etcd"]["hosts"] == [plane, member]


def test_only_another_machines_ip_address_becomes_ansible_host(directory, world):
    reported = {
        (("ExternalIP", "198.51.100.1"), ("InternalIP", "192.0.2.1"), ("InternalIP", "2001:db8::1")): "192.0.2.1",
        (("Hostname", "w2"), ("ExternalIP", "198.51.100.2")): "198.51.100.2",
        (("InternalIP", "-oProxyCommand=false"),): None,
        (("InternalIP", "127.0.0.1"), ("InternalIP", "::ffff:127.0.0.1"), ("ExternalIP", "0.0.0.0")): None,
        (("InternalIP", "2001:db8::1%{{ 1 }}"),): None,
        (): None,
    }
    expected = {}
    for addresses, chosen in reported.items():
        name = world.node()
        world.report(name, addresses=[{"type": kind, "address": address} for kind, address in addresses])
        expected[name] = chosen
    assert directory.addresses() == expected


def test_compose_groups_and_keyed_groups_see_the_node(directory, world):
    east = labelled(world, {ZONE: "east-1", "storage": ""}, address="192.0.2.1")
    unlabelled = world.node(address="192.0.2.2")
    directory.configure(
        compose={"ip": "k8s_node.addresses.InternalIP"},
        groups={"storage": "'storage' in k8s_node.labels", "first": "ip == '192.0.2.1'"},
        keyed_groups=[{"key": f"k8s_node.labels['{ZONE}']", "prefix": "zone"}],
    )
    listed = directory.listed()
    assert [listed[group]["hosts"] for group in ("storage", "first", "zone_east_1")] == [[east]] * 3
    assert unlabelled in listed["kube_node"]["hosts"]


def test_what_a_node_says_of_itself_is_never_a_template(directory, world):
    name = world.node()
    world.client.patch(f"{node_path(name)}/status", {"status": {"nodeInfo": {"osImage": "{{ 6 * 7 }}"}}})
    directory.configure(compose={"image": "k8s_node.info.osImage ~ '!'"})
    run = directory.run("ansible", name, "-m", "debug", "-a", "msg='{{ k8s_node.info.osImage }} {{ image }}'")
    assert '"{{ 6 * 7 }} {{ 6 * 7 }}!"' in run.stdout, run.stderr


@pytest.mark.parametrize("file", ["hosts.yml", "spares.yml"])
def test_a_file_adds_hosts_and_its_variables_win_wherever_it_sorts(directory, world, file):
    moved = world.node(address="192.0.2.1")
    kept = world.node(address="192.0.2.2")
    hosts = {moved: {"ansible_host": "198.51.100.1"}, "new": {"ansible_host": "192.0.2.3"}}
    directory.write(file, {"kube_node": {"hosts": hosts}})
    assert directory.addresses() == {moved: "198.51.100.1", kept: "192.0.2.2", "new": "192.0.2.3"}


def test_a_relative_kubeconfig_starts_at_the_file(directory, world, tmp_path):
    name = world.node()
    shutil.copy(directory.kubeconfig, tmp_path / "admin.conf")
    directory.configure(kubeconfig="../admin.conf")
    assert name in directory.addresses()


def test_one_of_several_contexts_has_to_be_named(directory, world, tmp_path):
    name = world.node()
    config = yaml.safe_load(Path(directory.kubeconfig).read_text())
    (first,) = config["contexts"]
    config["contexts"].append({"name": "other", "context": {"cluster": "missing"}})
    directory.kubeconfig = str(tmp_path / "config")
    Path(directory.kubeconfig).write_text(yaml.safe_dump(config))
    directory.configure()
    assert f"Set context; it has these: {first['name']}, other." in directory.refusal()
    directory.configure(context=first["name"])
    assert name in directory.addresses()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"kubeconfig": None}, "Set kubeconfig to the path"),
        ({"kubeconfig": "/no/such/file"}, "Cannot read the kubeconfig /no/such/file"),
        ({"context": "prod"}, "has no context 'prod'"),
        ({"keyed_group": []}, "did you mean keyed_groups?"),
        ({"vars": {}}, "Variables and further hosts go in another file"),
        ({"groups": ["storage"]}, "groups must be a mapping"),
        ({"strict": True, "groups": {"storage": "labels.storage"}}, "to group storage"),
    ],
)
def test_a_mistake_stops_ansible_before_it_uses_the_rest_of_the_inventory(directory, world, options, said):
    world.node()
    directory.configure(**options)
    assert said in directory.refusal()


def test_so_does_a_file_of_another_name(directory):
    (directory.path / "nodes.yml").rename(directory.path / "cluster.yml")
    assert "a name that ends in nodes.yml" in directory.refusal()


def test_so_does_a_cluster_that_cannot_be_read(api, directory, tmp_path):
    directory.configure(kubeconfig=api.kubeconfig_for("nobody"))
    assert 'User "nobody" cannot list' in directory.refusal()

    closed = tmp_path / "closed"
    closed.write_text(Path(api.kubeconfig).read_text().replace(api.url, f"https://127.0.0.1:{free_port()}"))
    directory.configure(kubeconfig=str(closed))
    assert "no answer from the API server" in directory.refusal()


def test_a_node_called_localhost_does_not_take_the_controllers_place(directory, client):
    client.post("/api/v1/nodes", {"metadata": {"name": "localhost"}})
    try:
        assert "which to Ansible is the controller" in directory.refusal()
    finally:
        client.delete(node_path("localhost"))
