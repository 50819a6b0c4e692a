"""Each record that 0.2.0 added or extended opens whole, and today's code acts on it."""

import base64
import json
from contextlib import suppress
from dataclasses import asdict, replace

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files
from ansible_collections.slotwise.kube.plugins.module_utils._node.undo_log import UndoLog
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import records
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import NotFound
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import surge
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.nodes import parse_node
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.pods import Pod
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.approved_plan import ApprovedPlan
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.recovery import host_lock
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.stores import lease_store
from tests.api.slots import LEASES
from tests.api.test_add_on_transaction import CONFIG_MAP, DAEMON_SET, DEPLOYMENT, coredns_rollout, upgrade
from tests.compatibility import samples
from tests.compatibility.samples import SET_BY_0_2_0
from tests.unit.plan import test_containerd, test_ownership
from tests.unit.plan.builders import cluster, control_plane, having, host, leaf, plan, reasons, whole_plan

DROPPED = "(dropped from the inventory)"
COMPONENTS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
FLAGS = {name: value for name, value in SET_BY_0_2_0.items() if name.endswith("_extra_args")}
NAMES = {"supplementary_addresses_in_ssl_keys": SET_BY_0_2_0["supplementary_addresses_in_ssl_keys"]}


def text(name):
    return samples.text(f"0.2.0/{name}")


def sample(name):
    return json.loads(text(name))


def annotation(name, record):
    """The record in an object's annotation, without its version."""
    stored = json.loads(sample(name)["metadata"]["annotations"][records.PREFIX + record])
    assert stored.pop("version") == 1
    return stored


def file_on_cp1(path):
    """As it was after 0.2.0's upgrade, which the backup followed."""
    return base64.b64decode(sample("backup")["hosts"]["cp1"]["files"][path]["content"]).decode()


def creatable(name):
    stored = sample(name)
    stored.pop("status", None)
    if name in ("kube-proxy-owned", "kube-proxy-rollout"):
        # The bare API server allows no privileged container.
        del stored["spec"]["template"]["spec"]["containers"][0]["securityContext"]
    metadata = stored["metadata"]
    return stored | {"metadata": {key: metadata[key] for key in ("name", "labels", "annotations") if key in metadata}}


@pytest.fixture
def create(client):
    """Puts a sample at that path of the API, until the test ends."""
    created = []

    def create(path, name):
        client.post(path.rpartition("/")[0], creatable(name))
        created.append(path)

    yield create
    for path in created:
        with suppress(NotFound):
            client.delete(path)


@pytest.mark.parametrize("name", ["lease-slot", "lease-zone"])
def test_a_lease_with_a_zone_is_read_whole(name):
    claim = lease_store.parse(sample(name))
    assert annotation(name, "slot").items() <= claim.record().items()


def test_the_zone_that_a_run_has_begun_holds_back_a_host_of_another_zone(client, world, project, roll):
    label = annotation("lease-zone", "slot")["zone_label"]
    inside, outside = world.node(), world.node()
    for node, zone in ((inside, "a"), (outside, "b")):
        client.patch(records.node_path(node), {"metadata": {"labels": {label: zone}}})
    client.post(LEASES, creatable("lease-zone"))
    project.inventory({outside: {}, inside: {}})
    project.run(roll(window=1, zone_label=label, wait_timeout=2), status=2)
    assert project.started() == [inside]


def test_a_surged_pod_is_given_back_to_its_replica_set(client, world):
    stored = annotation("pod-surged", "surge")
    metadata = creatable("pod-surged")["metadata"]
    deployment = creatable("coredns-rollout") | {"metadata": {"name": "lone"}}
    client.post(f"/apis/apps/v1/namespaces/{world.namespace}/deployments", deployment)
    world.pod(metadata["name"], world.node(), owner=None, metadata=metadata)
    path = f"{world.pods}/{metadata['name']}"
    pod = Pod.parse(client.get(path))
    assert stored.items() <= asdict(pod.surge).items()

    surge.give_back(client, surge.abandoned([pod], live_runs=(), claimed=()))
    after = client.get(path)["metadata"]
    assert after["labels"] == {"app": "lone", "pod-template-hash": stored["template_hash"]}
    assert not after.get("annotations")


def test_an_unfinished_node_is_checked_again_for_the_pods_that_were_ready():
    stored = annotation("node-unfinished", "unfinished")
    node = parse_node(sample("node-unfinished"))
    assert node.unfinished == stored
    decided = plan(host("w1"), cluster(nodes=[node]))
    assert [change.kind for change in decided.changes] == ["unfinished"]
    (wait,) = (step.task for step in decided.steps if type(step.task).__name__ == "WaitForPods")
    assert list(wait.ready) == stored["ready"]


def test_the_kubelets_setting_is_kept_while_it_is_wanted_and_then_reverted():
    disk = test_ownership.Disk(kubespray=False, config="cgroupDriver: systemd\n")
    disk.files[paths.OWNED] = text("owned")
    for path in ("/etc/kubernetes/kubelet.conf.d/99-slotwise.conf", paths.KUBEADM_FLAGS):
        disk.files[path] = file_on_cp1(path)
    disk.apply({"kubelet_max_pods": 120})
    assert disk.settings["maxPods",] == 120
    disk.apply()
    assert ("maxPods",) not in disk.settings
    assert paths.OWNED not in disk.files


def test_the_components_flags_are_kept_while_they_are_wanted_and_then_reverted():
    manifests = {name: file_on_cp1(f"{paths.MANIFESTS}/{name}.yaml") for name in COMPONENTS}
    plane = replace(control_plane(), manifests=manifests)
    owned = {name: text(f"owned-{name}") for name in COMPONENTS}

    def changes(variables):
        return reasons(plan(having(host("cp1", variables, control_plane=plane), **owned)))

    assert changes(FLAGS) == []
    assert sorted(changes({})) == [
        f"restart: kube-apiserver --event-ttl: running 2h, wanted unset {DROPPED}",
        f"restart: kube-controller-manager --v: running 3, wanted unset {DROPPED}",
        f"restart: kube-scheduler --v: running 3, wanted unset {DROPPED}",
    ]


def test_the_api_servers_name_is_kept_while_it_is_wanted_and_then_dropped():
    plane = control_plane(apiserver=leaf("a", hosts=("kubernetes", "api.example.org")))

    def changes(variables):
        return reasons(plan(having(host("cp1", variables, control_plane=plane), certificate=text("owned-certificate"))))

    assert changes(NAMES) == []
    (change,) = changes({})
    assert "api.example.org" in change


def test_containerds_login_and_mirror_are_kept_while_they_are_wanted_and_then_removed():
    mirror = f"{paths.CONTAINERD_HOSTS}/registry.example.org/hosts.toml"
    on_disk = {path: file_on_cp1(path) for path in (paths.CONTAINERD_CONFIG, mirror)}
    on_disk |= {paths.OWNED_OF[name]: text(f"owned-{name}") for name in ("containerd", "mirrors")}
    wanted = {name: value for name, value in SET_BY_0_2_0.items() if name.startswith("containerd_")}
    assert reasons(test_containerd.planned(on_disk, wanted)) == []
    assert '"ana"' in on_disk[paths.CONTAINERD_CONFIG]

    after = test_containerd.applied(on_disk, {}, "restart")
    assert list(after) == [paths.CONTAINERD_CONFIG]
    assert '"ana"' not in after[paths.CONTAINERD_CONFIG]


def test_what_kubeadm_config_got_is_kept_while_it_is_wanted_and_then_taken_out():
    stored = sample("kubeadm-config")
    config = yaml.safe_load(stored["data"]["ClusterConfiguration"])
    state = cluster(config=config, config_record=records.read(stored, records.OWNED))
    manifests = {name: file_on_cp1(f"{paths.MANIFESTS}/{name}.yaml") for name in COMPONENTS}
    plane = replace(control_plane(), manifests=manifests)

    def steps(variables):
        return whole_plan([host("cp1", variables, control_plane=plane)], state).cluster.steps

    assert steps(FLAGS | NAMES) == ()
    owned = annotation("kubeadm-config", "owned")["values"]
    assert steps({})[0].task.changes == {tuple(entry["key"]): None for entry in owned}


@pytest.mark.parametrize(
    ("directory", "name"),
    [(paths.PREVIOUS, "previous-index"), (paths.PREVIOUS_COMPONENTS, "previous-components-index")],
)
def test_an_open_undo_log_is_settled_by_the_plan_and_can_be_rolled_back(directory, name, request):
    index = f"{directory}/index.json"
    existed = sample(name)["existed"]
    stored = text(name)
    assert "open_transaction" in [change.kind for change in plan(host("cp1", records={index: stored})).changes]

    request.getfixturevalue("fs")
    files.write(index, stored)
    log = UndoLog(directory)
    for path, was_there in existed.items():
        files.write(path, "after")
        if was_there:
            files.write(f"{directory}/{path.replace('/', '%2F')}", "before")
    log.restore()
    assert [files.read(path) for path in existed] == ["before" if was else None for was in existed.values()]


def burst(client):
    return yaml.safe_load(client.get(CONFIG_MAP)["data"]["config.conf"])["clientConnection"]["burst"]


def test_kube_proxys_setting_is_kept_while_it_is_wanted_and_then_reverted(client, create):
    create(DAEMON_SET, "kube-proxy-owned")
    create(CONFIG_MAP, "kube-proxy-config")
    assert upgrade(client, kube_proxy_client_burst=33) == []
    upgrade(client)
    assert (burst(client), records.read(client.get(DAEMON_SET), records.OWNED)) == (0, None)


@pytest.mark.parametrize(("variables", "ends_at"), [({"kube_proxy_client_burst": 33}, 33), ({}, 0)])
def test_kube_proxys_open_rollout_is_finished_or_taken_back(client, create, variables, ends_at):
    create(DAEMON_SET, "kube-proxy-rollout")
    create(CONFIG_MAP, "kube-proxy-config")
    upgrade(client, **variables)
    after = client.get(DAEMON_SET)
    assert (burst(client), records.read(after, records.ROLLOUT)) == (ends_at, None)
    assert after["spec"]["updateStrategy"] == annotation("kube-proxy-rollout", "rollout")["strategy"]


@pytest.mark.parametrize("version", ["1.8.5", "1.8.4"])
def test_corednss_open_rollout_is_finished_or_taken_back(client, create, monkeypatch, version):
    create(DEPLOYMENT, "coredns-rollout")
    # No controller runs here to replace the pods.
    client.patch(DEPLOYMENT, {"spec": {"replicas": 0}})
    monkeypatch.setattr(coredns_rollout, "_await_rollout", lambda *_arguments: None)
    upgrade(client, coredns_version=version)
    after = client.get(DEPLOYMENT)
    assert records.read(after, records.ROLLOUT) is None
    assert after["spec"]["template"]["spec"]["containers"][0]["image"].endswith(f":v{version}")
    assert after["spec"]["strategy"] == annotation("coredns-rollout", "rollout")["strategy"]


def test_a_host_that_a_restore_has_stopped_refuses_other_runs():
    with pytest.raises(SlotwiseError, match="A restore has stopped the control plane on cp1"):
        host_lock.refuse_during_restore([host("cp1", records={paths.RECOVERY_LOCK: text("recovery-lock")})])


def test_a_plan_is_read_and_is_refused_as_an_approval_by_its_release():
    approved = ApprovedPlan.parse("plan.json", text("plan").encode())
    assert (list(approved.hosts), approved.ca) == (["cp1", "w1"], sample("plan")["cluster"]["ca"])
    with pytest.raises(SlotwiseError, match=r"is from slotwise\.kube 0\.2\.0"):
        approved.check(whole_plan([host("w1", {"kubelet_max_pods": 120})]), cluster(), "Nothing was changed")
