"""A restore leaves one cluster, which takes writes; and the hosts that it left out can come back."""

import base64
import dataclasses
import time

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.etcd_restore import (
    PrepareEtcdData,
    StopControlPlane,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.host_files import RewriteFiles
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.rejoin import RejoinEtcd
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.restore_record import (
    RestoredEtcd,
    RestoreRecord,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.restored_etcd import OpenRestoredEtcd
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.etcd.etcd_health import EtcdView
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.etcd.etcd_service import (
    EtcdOnHosts,
    EtcdService,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.kubelet import KubeletConf
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.etcd_state import Alarm, EtcdState
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.programs import Program
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import x509
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.backup import backup
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.backup.backup import BackupFile, SavedHost
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.restore import (
    left_out,
    old_cluster,
    rejoin,
    restore,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.restore.snapshot import SnapshotContents
from tests.unit.plan.builders import ADDRESSES, authority, control_plane, having, host, reasons, refusal, task_of, tasks
from tests.unit.plan.test_etcd_health import MIB, PLANES, member, state
from tools.lab.shell import CHECKOUT

MEMBERS = [member(name) for name in PLANES]
BARE = BackupFile("db", 0, 10 * MIB, "sum", time.time())
CONTENTS = SnapshotContents(keys=100, live_size=5 * MIB, members=MEMBERS, version="3.5.0")
DOWN = EtcdState()
ALL_ENDPOINTS = ",".join(each.url for each in MEMBERS)


def with_flags(plane, component, *flags):
    pod = yaml.safe_load(plane.manifests[component])
    pod["spec"]["containers"][0]["command"] += flags
    return dataclasses.replace(plane, manifests={**plane.manifests, component: yaml.safe_dump(pod)})


def kubelet_conf(server="https://api:6443"):
    return KubeletConf(server, authority().certificate_pem, None)


def stacked(name, seen=DOWN, restored=None, version="1.33.4", flags=(), server="https://api:6443"):
    command = ["etcd", f"--name={name}", "--data-dir=/data", *flags]
    command.append(f"--initial-advertise-peer-urls={member(name).peer_urls[0]}")
    container = {"name": "etcd", "image": "r:5000/etcd:3.5.21-0", "command": command}
    container["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    container["livenessProbe"] = {"httpGet": {"port": 2381, "path": "/livez"}}
    spec = {"containers": [container], "volumes": [{"name": "data", "hostPath": {"path": "/var/lib/etcd"}}]}
    plane = with_flags(control_plane(version), "kube-apiserver", "--etcd-servers=https://127.0.0.1:2379")
    plane = dataclasses.replace(plane, manifests={**plane.manifests, "etcd": yaml.safe_dump({"spec": spec})})
    one = host(name, control_plane=plane, kubelet_conf=kubelet_conf(server))
    return having(one, EtcdView(seen, restored=restored))


def on_host(name, endpoints=ALL_ENDPOINTS, restored=None, environment_file="/etc/etcd.env"):
    options = {"name": name, "data-dir": "/var/lib/etcd", "initial-advertise-peer-urls": member(name).peer_urls[0]}
    files = {"/etc/etcd.env": f"ETCD_NAME={name}\nETCD_ADVERTISE_CLIENT_URLS={member(name).url}\n"}
    program = Program("/usr/local/bin/etcd", "3.5.21", "3.5.21")
    service = EtcdService(program, True, options, files, environment_file, has_data=True)
    plane = with_flags(control_plane(), "kube-apiserver", f"--etcd-servers={endpoints}")
    one = host(name, also_in=["etcd"], control_plane=plane, kubelet_conf=kubelet_conf())
    return having(one, EtcdOnHosts(service), EtcdView(DOWN, restored=restored))


def silent(name):
    return dataclasses.replace(host(name), facts=None, failure="timed out")


def restoring(*hosts, unused=(), destroyed=(), source=BARE, listening=None, has=(), **contents):
    contents = dataclasses.replace(CONTENTS, **contents)
    answering = [each for each in hosts if each.facts and each.name not in destroyed]
    absent = {name: left_out.UnusedHost([ADDRESSES[name]], True) for name in (*unused, *destroyed)}
    inspection = restore.Inspection({path: {"content": "its own"} for path in has}, "/bin", listening or {})
    found = left_out.find(answering, absent, source, contents)
    inspections = {each.name: inspection for each in answering}
    return restore.make_plan(restore.RestoreInput(source, hosts, inspections, contents, found, destroyed, "me", 1e9))


def refused(plan):
    return " ".join(text for each in (*plan.hosts.values(), plan.cluster) for text in each.refusals)


def rewritten(plan, name):
    steps = [step.task for step in plan.hosts[name].steps if isinstance(step.task, RewriteFiles)]
    return "".join(text for task in steps for text in task.texts.values())


@pytest.mark.parametrize(
    "how",
    [
        pytest.param({"unused": ["cp2", "cp3"]}, id="by --limit"),
        pytest.param({"unused": ["cp2", "cp3"], "members": []}, id="known only to the inventory"),
        pytest.param({}, id="deleted from the inventory"),
        pytest.param({"unused": ["cp3"], "destroyed": ["cp2"]}, id="only one is named"),
    ],
)
def test_a_majority_is_not_left_out_unless_it_is_named_as_destroyed(how):
    message = refused(restoring(stacked("cp1"), **how))
    assert "leaves out cp2, cp3: 2 of etcd's 3 members" in message
    assert message.endswith("-e slotwise_destroyed_hosts=cp2,cp3")


def test_an_etcd_that_came_up_empty_and_alone_does_not_hide_the_majority():
    alone = state([member("cp1", id="99")])
    assert "which is a majority" in refused(restoring(stacked("cp1", alone)))


def test_members_that_joined_after_the_backup_count_and_those_removed_since_do_not():
    assert "which is a majority" in refused(restoring(stacked("cp1", state()), members=MEMBERS[:1]))
    assert not refused(restoring(stacked("cp1", state(MEMBERS[:1]))))


def test_no_restored_host_is_done_before_it_has_been_started():
    plan = restoring(*map(stacked, PLANES))
    assert [name for name, host in plan.hosts.items() if host.is_done_after(len(host.steps) - 1)] == []


def test_a_minority_needs_only_a_limit():
    plan = restoring(stacked("cp1"), stacked("cp2"), unused=["cp3"])
    assert not refused(plan)
    assert plan.hosts["cp1"].shared.find(OpenRestoredEtcd).record.left_out == {"cp3": [ADDRESSES["cp3"]]}


def test_hosts_that_are_named_as_destroyed_need_no_limit_and_are_recorded():
    hosts = (stacked("cp1"), silent("cp2"), silent("cp3"))
    assert "-e slotwise_destroyed_hosts=cp2,cp3" in refused(restoring(*hosts))
    plan = restoring(*hosts, destroyed=["cp2", "cp3"])
    assert not refused(plan)
    assert tasks(plan.hosts["cp2"]) == []
    assert list(task_of(plan.hosts["cp1"], PrepareEtcdData).peers) == ["cp1"]
    record = plan.hosts["cp1"].shared.find(OpenRestoredEtcd).record
    assert (record.members, sorted(record.left_out)) == (["cp1"], ["cp2", "cp3"])


def test_a_host_that_answers_is_not_taken_for_destroyed():
    plan = restoring(stacked("cp1"), stacked("cp2"), stacked("cp3"), destroyed=["cp3"])
    assert "named in slotwise_destroyed_hosts, and answers" in refusal(plan.hosts["cp3"])
    plan = restoring(stacked("cp1"), destroyed=["cp2", "cp3"], listening={"cp3": "10.0.0.3:2380"})
    assert "cp3 is left out, and still answers" in refused(plan)


def test_a_second_restore_remembers_whom_the_first_left_out():
    plan = restoring(stacked("cp1", RESTORED.state, RESTORED), members=RESTORED.state.members)
    assert plan.hosts["cp1"].shared.find(OpenRestoredEtcd).record.left_out == RECORD.left_out


def test_the_apis_address_must_not_be_a_host_that_is_left_out():
    plan = restoring(stacked("cp1", server=f"https://{ADDRESSES['cp2']}:6443"), destroyed=["cp2", "cp3"])
    assert "which is a host that is left out" in refusal(plan.hosts["cp1"])


@pytest.mark.parametrize("endpoints", [ALL_ENDPOINTS, MEMBERS[1].url])
def test_an_api_server_no_longer_lists_the_members_that_are_left_out(endpoints):
    plan = restoring(on_host("cp1", endpoints), destroyed=["cp2", "cp3"])
    assert f"--etcd-servers={MEMBERS[0].url}\n" in rewritten(plan, "cp1")
    assert MEMBERS[1].url in plan.hosts["cp1"].shared.find(OpenRestoredEtcd).record.dropped_endpoints


def alone(one=None, size=10, **contents):
    one = one or stacked("cp1", flags=[f"--quota-backend-bytes={100 * MIB}"])
    return restoring(one, source=dataclasses.replace(BARE, size=size * MIB), members=MEMBERS[:1], **contents)


@pytest.mark.parametrize(
    ("size", "live", "alarms", "defragments", "quota"),
    [
        (10, 5, [], False, None),
        (10, 5, ["NOSPACE"], True, None),
        (95, 90, [], True, None),
        (120, 20, [], True, None),
        (99, 90, ["NOSPACE"], True, 135),
        (200, 150, [], True, 225),
    ],
)
def test_a_full_etcd_is_defragmented_and_its_quota_is_raised_only_if_objects_fill_it(
    size, live, alarms, defragments, quota
):
    plan = alone(size=size, live_size=live * MIB, alarms=alarms)
    assert plan.hosts["cp1"].shared.find(OpenRestoredEtcd).defragments is defragments
    if quota:
        assert rewritten(plan, "cp1").count("--quota-backend-bytes") == 1
        assert f"--quota-backend-bytes={quota * MIB}" in rewritten(plan, "cp1")
        assert f"--quota-backend-bytes={quota * MIB}" in str(reasons(plan.hosts["cp1"]))
    else:
        assert not rewritten(plan, "cp1")


def test_the_quota_of_an_etcd_on_hosts_is_raised_in_its_environment_file_or_refused():
    full = {"size": 2100, "live_size": 2000 * MIB}
    assert f'ETCD_QUOTA_BACKEND_BYTES="{3000 * MIB}"' in rewritten(alone(on_host("cp1"), **full), "cp1")
    assert "so it would take no writes" in refused(alone(on_host("cp1", environment_file=""), **full))


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ({"damage": "page 7 is damaged"}, "corrupt or truncated: page 7 is damaged"),
        ({"keys": 0}, "The snapshot has no keys"),
        ({"version": "3.6.0"}, "cannot open a snapshot of etcd 3.6.0"),
    ],
)
def test_a_snapshot_that_cannot_work_is_refused(contents, words):
    assert words in refused(alone(**contents))


def test_a_file_with_no_checksum_is_named_and_restored():
    plan = restoring(stacked("cp1"), source=dataclasses.replace(BARE, has_checksum=False), members=MEMBERS[:1])
    assert not refused(plan)
    assert "the file has no checksum" in str(plan.cluster.notes)
    assert not task_of(plan.hosts["cp1"], PrepareEtcdData).has_checksum


def test_the_plan_and_the_question_say_that_revocations_are_undone():
    assert "revocations since the backup are undone" in str(alone().cluster.notes)
    role = yaml.safe_load((CHECKOUT / "roles/restore/tasks/main.yml").read_text())
    (question,) = (task["vars"]["slotwise_question"] for task in role if "vars" in task)
    assert "Revocations since the backup are undone" in question


def entry(text, kind="kubelet"):
    return {"content": base64.b64encode(text.encode()).decode(), "kind": kind}


def from_backup(version="1.34.0", files=None, has=(), missing=None):
    saved = SavedHost("cp1", [ADDRESSES["cp1"]], None, version, version, "/usr/local/bin", files=files or {})
    source = dataclasses.replace(BARE, hosts={"cp1": saved}, missing=missing or {})
    return restoring(stacked("cp1"), source=source, members=MEMBERS[:1], has=has)


def instance_config(plan):
    put = {path: each for step in plan.hosts["cp1"].steps for path, each in getattr(step.task, "entries", {}).items()}
    found = put.get(paths.KUBEADM_INSTANCE_CONFIG)
    return found and yaml.safe_load(base64.b64decode(found["content"]))["containerRuntimeEndpoint"]


def test_kubeadms_instance_configuration_is_written_if_the_backup_and_the_host_lack_it():
    config = {"/config.yaml": entry("containerRuntimeEndpoint: unix:///run/crio.sock\n")}
    flags = {"/flags.env": entry('ARGS="--v=2 --container-runtime-endpoint=unix:///run/other.sock"\n')}
    assert instance_config(from_backup()) == "unix:///run/containerd/containerd.sock"
    assert instance_config(from_backup(files=config)) == "unix:///run/crio.sock"
    assert instance_config(from_backup(files=flags | config)) == "unix:///run/other.sock"
    assert instance_config(from_backup(has=[paths.KUBEADM_INSTANCE_CONFIG])) is None
    assert instance_config(from_backup("1.33.4")) is None


def test_a_file_that_the_api_server_needs_must_be_in_the_backup_or_on_the_host():
    container = {"name": "kube-apiserver", "image": "i", "command": ["kube-apiserver", "--audit-policy-file=/a/policy"]}
    container["volumeMounts"] = [{"name": "a", "mountPath": "/a"}]
    pod = {"spec": {"containers": [container], "volumes": [{"name": "a", "hostPath": {"path": "/a"}}]}}
    files = {f"{paths.MANIFESTS}/kube-apiserver.yaml": entry(yaml.safe_dump(pod), "control plane")}
    missing = {"cp1": ["/a/policy", "/a/other"]}
    assert "does not start without /a/policy," in refused(from_backup(files=files, missing=missing))
    assert not refused(from_backup(files=files, missing=missing, has=["/a/policy"]))


RECORD = RestoreRecord(1e9, ["cp1"], {name: [ADDRESSES[name]] for name in ("cp2", "cp3")}, cluster_id="16")
RESTORED = RestoredEtcd(RECORD, state([member("cp1", id="77")], cluster_id="16", leader="77"))
APART = dataclasses.replace(RESTORED, running_apart=["cp2", "cp3"])


def rejoining(*hosts, encryption=None):
    fingerprints = {each.name: "same" for each in hosts} | (encryption or {})
    return rejoin.make_plan(rejoin.RejoinInput(hosts, fingerprints, "me", 2e9))


def interrupted(one):
    return dataclasses.replace(one, facts=dataclasses.replace(one.facts, records={paths.REJOIN: '{"version": 1}'}))


@pytest.mark.parametrize(
    ("hosts", "old"),
    [
        pytest.param([stacked("cp1", restored=APART)], "cp2, cp3", id="from the restored side"),
        pytest.param([stacked("cp3", state(), APART)], "cp2, cp3", id="from the old side"),
        pytest.param([stacked("cp1", restored=RESTORED), stacked("cp2")], "cp2", id="its etcd does not run yet"),
        pytest.param([on_host("cp1", restored=RESTORED), on_host("cp3")], "cp3", id="etcd on hosts"),
    ],
)
def test_the_old_cluster_is_named_with_the_command_that_ends_it(hosts, old):
    message = old_cluster.problem(hosts).message
    assert "The restored cluster is on cp1" in message
    assert f"The old cluster is on {old}, which" in message
    assert message.endswith(old_cluster.COMMAND)


def test_hosts_that_stay_away_are_reinstalled_or_have_rejoined_are_no_problem():
    reinstalled = host("cp2", control_plane=None, kubelet=None, kubelet_conf=None)
    assert old_cluster.problem([stacked("cp1", restored=RESTORED), reinstalled, silent("cp3")]) is None
    whole = dataclasses.replace(RESTORED, state=state(cluster_id="16"))
    assert old_cluster.problem([stacked(name, restored=whole) for name in PLANES]) is None
    assert rejoining(*(stacked(name, restored=whole) for name in PLANES)).rounds == ()


def test_a_rejoin_stops_the_old_cluster_and_leaves_the_restored_control_plane_alone():
    plan = rejoining(stacked("cp1", restored=APART), stacked("cp2"), stacked("cp3"))
    assert not refused(plan)
    assert tasks(plan.hosts["cp1"]) == []
    for name in ("cp2", "cp3"):
        order = tasks(plan.hosts[name])
        assert order.index("BeginRejoin") < order.index("StopControlPlane") < order.index("RejoinEtcd")
        assert order[-1] == "FinishRejoin"
        assert list(task_of(plan.hosts[name], StopControlPlane).static_pods)[-1] == "etcd"
        task = task_of(plan.hosts[name], RejoinEtcd)
        assert (task.gateway.endpoints, task.data_dir) == ([MEMBERS[0].url], "/var/lib/etcd")
        assert "--initial-cluster-state=existing" in task.config


def test_an_interrupted_rejoin_blocks_other_runs_and_does_not_stop_a_member_that_votes():
    two = dataclasses.replace(RESTORED, state=state(MEMBERS[:2], cluster_id="16"))
    hosts = [stacked("cp1", restored=two), interrupted(stacked("cp2"))]
    assert "A rejoin is under way on cp2" in old_cluster.problem(hosts).message
    plan = rejoining(*hosts, interrupted(stacked("cp3")))
    assert not task_of(plan.hosts["cp2"], StopControlPlane)
    assert task_of(plan.hosts["cp3"], StopControlPlane)


def test_with_etcd_on_hosts_the_restored_api_server_gets_back_the_endpoints_of_those_that_return():
    record = dataclasses.replace(RECORD, dropped_endpoints=[MEMBERS[1].url, MEMBERS[2].url])
    restored = on_host("cp1", MEMBERS[0].url, dataclasses.replace(RESTORED, record=record))
    plan = rejoining(restored, on_host("cp2"), silent("cp3"))
    for name in ("cp1", "cp2"):
        assert f"--etcd-servers={MEMBERS[0].url},{MEMBERS[1].url}\n" in rewritten(plan, name)


def test_a_rejoin_that_cannot_work_is_refused():
    first = stacked("cp1", restored=RESTORED)
    full = dataclasses.replace(RESTORED, state=state(MEMBERS[:1], alarms=[Alarm("NOSPACE", "1")]))
    assert "cannot be told which data to keep" in refused(rejoining(stacked("cp2"), stacked("cp3")))
    assert "also runs on cp3" in refused(rejoining(stacked("cp1", restored=APART), stacked("cp2")))
    assert "is at 1.34.3, and the restored one" in refused(rejoining(first, stacked("cp2", version="1.34.3")))
    assert "has the alarm NOSPACE" in refused(rejoining(stacked("cp1", restored=full), stacked("cp2")))
    encrypts = with_flags(stacked("cp2").facts.control_plane, "kube-apiserver", "--encryption-provider-config=/keys")
    other = having(host("cp2", control_plane=encrypts))
    assert "(/keys) differs from that on cp1" in refused(rejoining(first, other, encryption={"cp2": "other"}))


def test_the_encryption_keys_are_compared_where_the_host_has_them():
    plane = with_flags(stacked("cp2").facts.control_plane, "kube-apiserver", "--encryption-provider-config=/in/keys")
    pod = yaml.safe_load(plane.manifests["kube-apiserver"])
    pod["spec"]["volumes"] = [{"name": "keys", "hostPath": {"path": "/srv/out"}}]
    pod["spec"]["containers"][0]["volumeMounts"] = [{"name": "keys", "mountPath": "/in"}]
    plane = dataclasses.replace(plane, manifests={**plane.manifests, "kube-apiserver": yaml.safe_dump(pod)})
    assert rejoin.encryption_files(host("cp2", control_plane=plane)) == ["/srv/out/keys"]


def test_a_healthy_cluster_that_was_never_restored_has_nothing_to_rejoin():
    decided = rejoining(*(stacked(name, state()) for name in PLANES))
    assert (decided.rounds, decided.cluster.refusals) == ((), ())
    assert "no host has to rejoin" in decided.cluster.notes[0]


PKI = "/etc/kubernetes/pki"
BUNDLES = {
    "ca": ("client-ca-file", f"{PKI}/ca.crt"),
    "etcd_ca": ("etcd-cafile", f"{PKI}/etcd/ca.crt"),
    "front_proxy_ca": ("requestheader-client-ca-file", f"{PKI}/front-proxy-ca.crt"),
    "service_account_key": ("service-account-key-file", f"{PKI}/sa.pub"),
}
OF_A_ROTATION = {paths.ROTATION: entry('{"version": 1}', "system"), paths.ROTATION_KEYS: entry("keys", "system")}


def bundles(**changed):
    """Each bundle has the key `kubernetes`, unless `changed` names its keys."""
    files = {}
    for thing, (_flag, path) in BUNDLES.items():
        certificates = [x509.load(authority(name).certificate_pem)[0] for name in changed.get(thing, ["kubernetes"])]
        blocks = (each.public_key if path.endswith(".pub") else each.pem for each in certificates)
        files[path] = entry("".join(blocks), "credential")
    return files


def with_cp2_reinstalled(in_backup, on_cp1, records=None):
    command = ["kube-apiserver", *(f"--{flag}={path}" for flag, path in BUNDLES.values())]
    container = {
        "name": command[0],
        "image": "i",
        "command": command,
        "volumeMounts": [{"name": "a", "mountPath": PKI}],
    }
    pod = {"spec": {"containers": [container], "volumes": [{"name": "a", "hostPath": {"path": PKI}}]}}
    files = {**in_backup, f"{paths.MANIFESTS}/kube-apiserver.yaml": entry(yaml.safe_dump(pod), "control plane")}
    saved = {
        name: SavedHost(name, [ADDRESSES[name]], backup.member_of(stacked(name)), "1.33.4", "1.33.4", files=files)
        for name in ("cp1", "cp2")
    }
    source = dataclasses.replace(BARE, hosts=saved)
    intact = stacked("cp1")
    intact = dataclasses.replace(intact, facts=dataclasses.replace(intact.facts, records=records or {}))
    hosts = [intact, host("cp2", control_plane=None, kubelet_conf=None)]
    contents = dataclasses.replace(CONTENTS, members=MEMBERS[:2])
    inspections = {"cp1": restore.Inspection(on_cp1), "cp2": restore.Inspection()}
    found = left_out.find(hosts, {}, source, contents)
    return restore.make_plan(restore.RestoreInput(source, hosts, inspections, contents, found, (), "me", 1e9))


def rotation_files_put(plan, name):
    put = {path for step in plan.hosts[name].steps for path in getattr(step.task, "entries", {})}
    return put & OF_A_ROTATION.keys()


@pytest.mark.parametrize("thing", BUNDLES)
@pytest.mark.parametrize(
    ("then", "now"),
    [(["kubernetes"], ["new"]), (["new", "kubernetes"], ["new"]), (["kubernetes"], ["new", "kubernetes"])],
)
def test_a_reinstalled_host_gets_no_key_that_the_others_have_rotated(thing, then, now):
    plan = with_cp2_reinstalled(bundles(**{thing: then}), bundles(**{thing: now}))

    assert f"cp2 would get the backup's {thing}, and cp1 has a later one" in refused(plan)


def test_a_rotation_is_backed_up_and_comes_back_only_on_a_reinstalled_host():
    saved = backup.saved(stacked("cp1"), None, OF_A_ROTATION)
    assert set(OF_A_ROTATION) <= set(backup.files_to_read(stacked("cp1")).roots)
    both = bundles(ca=["new", "kubernetes"])

    plan = with_cp2_reinstalled(both | saved.files, both)

    assert not refused(plan)
    assert (rotation_files_put(plan, "cp1"), rotation_files_put(plan, "cp2")) == (set(), set(OF_A_ROTATION))
    assert "taken during a rotation" in str(plan.hosts["cp2"].notes)
    assert "this stays trusted: the CA kubernetes (sha256:" in str(plan.cluster.notes)


def test_the_backups_rotation_does_not_come_back_beside_another():
    plan = with_cp2_reinstalled(bundles() | OF_A_ROTATION, bundles(), {paths.ROTATION: '{"version": 1, "by": "x"}'})

    assert (refused(plan), rotation_files_put(plan, "cp2")) == ("", set())
