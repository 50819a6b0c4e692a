"""The plans that are made from the hosts alone."""

import dataclasses
import time

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.etcd.etcd_service import (
    EtcdOnHosts,
    EtcdService,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.kubelet import KubeletConf
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.programs import Program
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import x509
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations import offline, startup
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.backup.backup import (
    BackupFile,
    EtcdMember,
    SavedHost,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.restore import restore
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.restore.left_out import LeftOut
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.restore.snapshot import SnapshotContents
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal, PlanInput
from tests.unit.plan.builders import (
    authority,
    cluster,
    control_plane,
    having,
    host,
    kubelet,
    leaf,
    plan,
    reasons,
    refusal,
    tasks,
)
from tools.lab import pki

CA = authority().certificate_pem


def plane(name="cp1", authorities=None, signs=("ca",), days=-2, **how):
    found = control_plane(apiserver=leaf("kube-apiserver", days))
    found = dataclasses.replace(found, authorities=authorities or {"ca": CA}, signs=list(signs))
    return host(name, control_plane=found, **how)


def worker(variables=None, days=-2, ca="kubernetes", rotated=None):
    own = leaf("system:node:w1", days, ca=ca).certificate_pem
    return host("w1", variables, kubelet_conf=KubeletConf("https://api", CA, own, "/pki/current.pem", rotated or own))


def renewal(*hosts):
    return startup.make_plan(PlanInput(Goal.UPGRADE, offline.cluster_of(hosts, Goal.UPGRADE), hosts), "me").hosts


def test_only_what_has_expired_is_touched():
    found = renewal(plane(), plane("cp2", days=100), worker(), host("w2"))
    assert reasons(found["cp1"]) == ["restart: certificate apiserver expired 2 days ago"]
    assert [step.on for step in found["w1"].steps] == ["cp1", None, None, None] and not found["w1"].drain
    assert "StartKubelet" not in tasks(found["cp2"]) and tasks(found["w2"]) == []


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({"signs": ()}, "an external CA"),
        ({"authorities": {"ca": CA, "etcd-ca": pki.issue("etcd", days=-5).certificate_pem}}, "etcd-ca expired 5 days"),
        ({"clock": 400 * 86400}, "The clock of cp1 is 400 days ahead of the controller's"),
        ({"clock": 900}, "The clock of cp1 is 15m ahead of that of cp2"),
    ],
)
def test_what_a_renewal_cannot_cure_is_named(how, words):
    assert words in refusal(renewal(plane(**how), plane("cp2"))["cp1"])


def test_a_ca_that_is_nearly_at_its_end_is_named_and_holds_nothing_up():
    found = renewal(plane(authorities={"ca": CA, "etcd-ca": pki.issue("etcd", days=20).certificate_pem}))["cp1"]
    assert reasons(found) and "etcd-ca expires in 19 days" in found.notes[0]


def test_a_kubelets_certificate_is_signed_again_only_if_the_clusters_ca_signed_it():
    assert "has its CA" in refusal(renewal(plane(), worker(ca="other"))["w1"])
    assert "the CA is external" in refusal(renewal(plane(signs=(), days=9), worker())["w1"])
    assert tasks(renewal(plane(), worker(rotated=leaf("system:node:w1").certificate_pem))["w1"]) == []


def test_a_kubelet_that_cannot_be_heard_is_not_drained():
    found = plan(worker({"slotwise_force_level": "drain"}), references=[plane(days=100)])
    assert "restart: the kubelet's certificate expired 2 days ago" in reasons(found) and not found.drain


def test_a_wrong_clock_renews_nothing_while_the_api_answers_either():
    assert "The clock of cp1" in refusal(plan(plane(days=10, clock=355 * 86400)))


MEMBER = EtcdMember("cp1", "https://10.0.0.1:2380", "/var/lib/etcd", binary="/usr/local/bin/etcd")
FILES = {
    "/manifest": {"content": "b2xk", "kind": "control plane"},
    "/certificate": {"content": "b2xk", "kind": "credential"},
    "/kubelet": {"content": "b2xk", "kind": "kubelet"},
    "/removed": {"content": "b2xk", "kind": "system"},
}
SAVED = SavedHost("cp1", ["10.0.0.1"], MEMBER, "1.33.4", "v1.33.4", "/usr/local/bin", None, ["kubelet"], files=FILES)


def restoring(one, *others, saved=SAVED, has=("/manifest", "/certificate", "/kubelet"), tool="/bin", **changes):
    source = BackupFile("b", 0, 1, "sum", time.time() - 3 * 86400, x509.key_hashes(CA), [], "3.5.16", {"cp1": saved})
    inspection = restore.Inspection({path: {"content": "new"} for path in has}, tool)
    source = dataclasses.replace(source, **changes)
    contents = SnapshotContents(keys=100)
    given = restore.RestoreInput(
        source, [one, *others], {"cp1": inspection}, contents, LeftOut(), (), "me", time.time()
    )
    return restore.make_plan(given)


def member(version="3.5.16", **how):
    options = {"name": "etcd1", "initial-advertise-peer-urls": MEMBER.peer_urls, "data-dir": "/var/lib/etcd"}
    service = EtcdService(Program(MEMBER.binary, version, version), True, options)
    return having(host("cp1", also_in=["etcd"], **how), EtcdOnHosts(service))


def put_back(found):
    return {path for step in found.hosts["cp1"].steps for path in getattr(step.task, "entries", ())}


def test_which_files_go_back():
    same = restoring(member())
    assert put_back(same) == {"/manifest"} and same.hosts["cp1"].downloads == ()
    assert "the backup is 3 days old" in same.cluster_changes[0].reason
    assert put_back(restoring(member(), has=["/kubelet"])) == {"/manifest", "/certificate"}
    newer = member(kubelet=kubelet("1.34.3"), control_plane=control_plane("1.34.3"))
    assert put_back(restoring(newer)) == {"/manifest", "/kubelet"}
    reinstalled = host("cp1", also_in=["etcd"], kubelet=None, kubelet_conf=None, control_plane=None)
    assert put_back(found := restoring(reinstalled, has=())) == FILES.keys()
    assert [each.cache.rpartition("/")[2] for each in found.hosts["cp1"].downloads] == [
        "kubelet-1.33.4-amd64",
        "etcd-3.5.16-amd64",
    ]


def test_etcds_tool_is_downloaded_only_where_the_host_has_none():
    assert "etcd 3.5.16 is downloaded for its etcdutl" in str(reasons(restoring(member(), tool=None).hosts["cp1"]))


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({"ca": ["sha256:other"]}, "The backup is of another cluster"),
        ({"etcd": "3.6.4"}, "Its etcd 3.5.16 cannot open a snapshot of etcd 3.6.4"),
        ({"saved": dataclasses.replace(SAVED, addresses=["10.9.9.9"])}, "It had the address 10.9.9.9"),
    ],
)
def test_what_cannot_be_restored_is_refused(how, words):
    assert words in refusal(restoring(member(), **how).hosts["cp1"])


def test_a_patch_release_goes_back_only_with_the_word_and_a_minor_one_never():
    state, allowed = cluster("1.34.3"), {"slotwise_allow_patch_downgrade": True}
    patch, minor = (
        host("w1", allowed | {"kube_version": to}, kubelet=kubelet("1.34.3")) for to in ("1.34.0", "1.33.4")
    )
    assert reasons(plan(patch, state)) == ["restart: kubelet: running 1.34.3, wanted 1.34.0"]
    assert "The way back is the playbook restore" in refusal(plan(minor, state))
