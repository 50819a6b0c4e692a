"""A join, its undoing and a removal delete only what we wrote."""

import json

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.join import JoinNode
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.removal import ResetNode
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal
from tests.unit.plan.builders import UNIT, asked, host, refusal, task_of
from tests.unit.plan.control_plane_joins import PKI, joining, peer

MEMBER = "/var/lib/etcd/member"


def record(done=False, **fields):
    return {paths.JOIN: json.dumps({"version": 1, "done": done, **fields})}


@pytest.mark.parametrize("records", [{}, record(wrote={})])
@pytest.mark.parametrize("name", ["member", "snapshot.db"])
def test_files_in_etcds_directory_are_refused_also_after_a_join_that_failed(name, records):
    decided = joining([peer("cp1")], on_disk={f"/var/lib/etcd/{name}": ""}, records=records)
    assert f"/var/lib/etcd, which holds {name}" in refusal(decided)


def test_the_data_of_a_member_whose_join_had_finished_is_refused():
    decided = joining([peer("cp1")], on_disk={MEMBER: ""}, records=record(done=True, at=1, wrote={MEMBER: None}))
    assert "/var/lib/etcd, which holds member" in refusal(decided)


def test_a_lone_lost_and_found_is_no_obstacle():
    task = task_of(joining([peer("cp1")], on_disk={"/var/lib/etcd/lost+found": ""}), JoinNode)
    assert "DirAvailable--var-lib-etcd" in task.config["nodeRegistration"]["ignorePreflightErrors"]
    assert task.set_aside == []


def test_data_that_an_earlier_releases_join_may_have_failed_on_is_set_aside():
    decided = joining([peer("cp1")], on_disk={MEMBER: ""}, records=record())
    assert (task_of(decided, ResetNode).remove, task_of(decided, JoinNode).set_aside) == ([], [MEMBER])
    assert f"set aside in {paths.DISPLACED}" in " ".join(decided.notes)


def test_undoing_a_join_removes_what_it_wrote_and_spares_the_rest():
    wrote = {MEMBER: None, f"{PKI}/ca.key": None, f"{PKI}/oidc.crt": "ours", f"{PKI}/same.crt": "ours"}
    on_disk = {MEMBER: "", f"{PKI}/ca.key": "k", f"{PKI}/oidc.crt": "edited", f"{PKI}/same.crt": "ours"}
    reset = task_of(
        joining([peer("cp1")], on_disk={**on_disk, f"{PKI}/own.key": "x"}, records=record(wrote=wrote)), ResetNode
    )
    assert sorted(reset.remove) == [f"{PKI}/ca.key", MEMBER]
    assert sorted(reset.spared) == [f"{PKI}/oidc.crt", f"{PKI}/own.key"]


def test_a_worker_has_the_files_set_aside_that_its_join_would_replace():
    replaced = [UNIT, f"{PKI}/ca.crt", "/usr/local/bin/kubelet", "/var/lib/kubelet/pki/kubelet-client-current.pem"]
    decided = asked(host("new"), None, on_disk=dict.fromkeys([*replaced, f"{PKI}/own.key"], "x"))
    assert sorted(task_of(decided, JoinNode).set_aside) == sorted(replaced)


def test_a_removal_sets_aside_what_kubeadm_would_delete_and_did_not_write():
    foreign = [f"{paths.MANIFESTS}/backup.yaml", f"{PKI}/own.key", "/var/lib/kubelet/seccomp"]
    of_kubernetes = [f"{PKI}/ca.crt", paths.KUBELET_KUBECONFIG, "/var/lib/kubelet/pods", paths.KUBEADM_FLAGS]
    decided = asked(host("w1"), None, goal=Goal.REMOVE, on_disk=dict.fromkeys([*foreign, *of_kubernetes], "x"))
    assert sorted(task_of(decided, ResetNode).set_aside) == foreign
    assert all(path in " ".join(decided.notes) for path in (*foreign, paths.DISPLACED))


@pytest.mark.parametrize("path", [f"{PKI}/ca.key", f"{PKI}/apiserver.crt", "/etc/kubernetes/admin.conf"])
def test_on_a_worker_a_file_with_the_name_of_a_control_planes_is_set_aside(path):
    decided = asked(host("w1"), None, goal=Goal.REMOVE, on_disk={path: "x"})
    assert task_of(decided, ResetNode).set_aside == [path]


def test_a_serving_certificate_from_before_the_join_outlasts_its_undoing():
    on_disk = {"/var/lib/kubelet/pki/kubelet.crt": "signed"}
    wrote = task_of(joining([peer("cp1")], on_disk=on_disk), JoinNode).wrote
    assert task_of(joining([peer("cp1")], on_disk=on_disk, records=record(wrote=wrote)), ResetNode).spared == [*on_disk]


def test_a_removal_after_an_earlier_releases_failed_join_leaves_no_credentials_in_place():
    decided = asked(host("w1", records=record()), None, goal=Goal.REMOVE, on_disk={paths.KUBELET_KUBECONFIG: "x"})
    assert (task_of(decided, ResetNode).set_aside, task_of(decided, ResetNode).spared) == (
        [paths.KUBELET_KUBECONFIG],
        [],
    )
