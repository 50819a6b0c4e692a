"""A restore leaves one cluster, which takes writes. The cases share a lab, and take their commands from the manual."""

import json
from dataclasses import replace

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.recovery import backup_file
from tests import manual
from tests.cluster import bad_day
from tests.cluster.bad_day import assert_restored, kill_at, planes
from tests.cluster.outside import assert_converged, node_code, own_lab
from tools.lab import archives, disasters, releases, wait_for
from tools.lab.shell import in_parallel

pytestmark = pytest.mark.long
YES = {"skip_confirmation": True}
LEFT_OUT = ("cp2", "cp3")
QUOTA = 24 << 20
STATE = """
import dataclasses, json
from _node.system import etcd_gateway, etcd_state
print(json.dumps(dataclasses.asdict(etcd_state.read(etcd_gateway.Gateway.of_host()))))
"""
FILL = """
import base64, os
from _node.protocol import NodeError
from _node.system.etcd_gateway import Gateway
from _node.subjects.etcd import etcd_upkeep
from _node.system import etcd_state
gateway = Gateway.of_host()
state = etcd_state.read(gateway)
for member in state.members:
    etcd_upkeep.compact(gateway, member.url, state.statuses[member.id].revision)
    etcd_upkeep.defragment(gateway, member.url)
try:
    for number in range(200):
        pair = {"key": b"/ballast/%d" % number, "value": os.urandom(1 << 20)}
        gateway.ask("/v3/kv/put", {name: base64.b64encode(each).decode() for name, each in pair.items()})
except NodeError as error:
    print(error)
"""


@pytest.fixture(scope="module", params=["binaries", "kubespray"])
def lab(request):
    """kubeadm 1.34 is the first to write an instance config, but it makes no cluster on the lab's etcd on hosts."""
    version = releases.NEW_FIRST if request.param == "binaries" else releases.OLD
    yield from own_lab(flavour=request.param, control_planes=3, workers=1, version=version)


@pytest.fixture(scope="module")
def backup(lab):
    file = lab.directory / "backup.tar"
    return file if file.exists() else bad_day.take_backup(lab, file)


def etcd_of(lab, host):
    return json.loads(node_code(lab, host, STATE))


def assert_one_etcd(lab):
    states = [etcd_of(lab, host) for host in planes(lab)]
    assert len({state["cluster_id"] for state in states}) == 1
    for state in states:
        assert [member["learner"] for member in state["members"]] == [False, False, False]
        assert [status["alarms"] for status in state["statuses"].values()] == [[], [], []]
        assert state["strangers"] == {}


def on_host(lab, host, *arguments):
    """Asks that host's own API server."""
    server = f"--server=https://{lab.address(host)}:6443"
    return lab.kubectl(server, "--request-timeout=10s", *arguments, check=False)


def test_a_majority_is_left_out_only_if_it_is_named_as_destroyed(lab, backup):
    in_parallel(lab.stop, LEFT_OUT)
    output = bad_day.restore(lab, backup, "--limit=all,!cp2,!cp3", check=False).output
    assert "2 of etcd's 3 members, which is a majority" in output
    assert "-e slotwise_destroyed_hosts=cp2,cp3" in output
    assert lab.ssh("cp1", "ls -A /var/lib/etcd").split() == ["member"]

    output = manual.run(lab, "are gone for good", vars=YES).output
    assert "revocations since the backup are undone" in output
    wait_for("the Secret", lambda: lab.get("/api/v1/namespaces/default/secrets/precious"))
    assert "created" in on_host(lab, "cp1", "create", "configmap", "in-the-restored")
    assert len(etcd_of(lab, "cp1")["members"]) == 1


def test_when_they_come_back_every_run_fails_and_names_them(lab):
    in_parallel(lab.start, LEFT_OUT)
    wait_for("the old cluster", lambda: "created" in on_host(lab, "cp2", "create", "configmap", "in-the-old"), 400, 3)
    for playbook, *arguments in (["plan"], ["plan", "--limit=w1"], ["plan", "--limit=cp3"], ["status"]):
        run = lab.playbook(playbook, *arguments, check=False)
        assert run.returncode != 0, run.output
        assert "The old cluster is on cp2, cp3" in run.output, run.output
        assert manual.command("two clusters") in run.output


def test_one_command_brings_them_back_also_after_it_was_killed(lab):
    kill_at(lab, "rejoin", "Run apply", **YES)
    manual.run(lab, "two clusters", vars=YES)
    assert_one_etcd(lab)
    for host in planes(lab):
        listed = on_host(lab, host, "get", "configmaps")
        assert "in-the-restored" in listed
        assert "in-the-old" not in listed
    assert all(lab.ssh(host, "grep -rl in-the-old /var/lib/etcd/member.*") for host in LEFT_OUT)
    assert_restored(lab, bad_day.uids(lab))
    assert "Nothing to do" in manual.run(lab, "two clusters").output


def without_instance_config(file):
    """Makes it a backup as 0.2.0 wrote them."""
    source = backup_file.read(file, str(file))
    hosts = {}
    for name, saved in source.hosts.items():
        files = dict(saved.files)
        files.pop(paths.KUBEADM_INSTANCE_CONFIG, None)
        hosts[name] = replace(saved, files=files)
    contents = {name: getattr(source, name) for name in ("created", "ca", "etcd_ca", "etcd")}
    backup_file.write(file, source.size, backup_file.pieces_of(source), {**contents, "hosts": hosts})


def test_a_reinstalled_control_plane_is_rebuilt_from_an_older_backup_and_can_be_upgraded(lab, backup):
    before = bad_day.uids(lab)
    without_instance_config(backup)
    if lab.shape.flavour == "kubespray":
        archives.publish(lab)
    disasters.reimage(lab, "cp2")
    manual.run(lab, "was reinstalled", vars={**YES, "github_url": archives.GITHUB})
    if lab.shape.version == releases.NEW_FIRST:
        assert "containerd.sock" in lab.ssh("cp2", f"cat {paths.KUBEADM_INSTANCE_CONFIG}")
    assert_one_etcd(lab)
    assert_restored(lab, before)
    lab.playbook("upgrade", vars={"kube_version": releases.NEW}, timeout=1800)
    assert set(lab.versions().values()) == {releases.NEW}
    assert_converged(lab, kube_version=releases.NEW)


def test_a_copy_of_a_full_members_database_gives_a_cluster_that_takes_writes(lab):
    def quotas():
        return [status["quota"] for status in etcd_of(lab, "cp1")["statuses"].values() if status["leader"]]

    before = bad_day.uids(lab)
    bad_day.store_the_secret(lab)
    for host in planes(lab):
        bad_day.limit_the_quota(lab, host, QUOTA)
    wait_for("the quota", lambda: quotas() == [QUOTA] * 3, 300, 3)
    assert "database space exceeded" in node_code(lab, "cp1", FILL)
    lab.ssh("cp1", "sleep 2; pid=$(pidof etcd); kill -STOP $pid; cp /var/lib/etcd/member/snap/db /db; kill -CONT $pid")
    (lab.directory / "db").write_bytes((lab.disk("cp1") / "db").read_bytes())

    output = manual.run(lab, "member/snap/db", vars=YES).output
    assert "the file has no checksum" in output
    assert "the snapshot carries the alarm NOSPACE" in output
    assert "the restored etcd is defragmented" in output
    assert_one_etcd(lab)
    # The ballast still fills most of this small quota, so a few MiB of writes make another defragmentation pay.
    assert_restored(lab, before, slotwise_etcd_defragment=False)
