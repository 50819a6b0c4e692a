"""A new control plane is its peers' equal, and etcd has room for it."""

import dataclasses

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.join import JoinNode, ShareCertificates
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.removal import (
    RemoveEtcdLearner,
    RemoveEtcdMember,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.etcd.etcd_health import EtcdView
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.etcd import Member
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal
from tests.unit.plan import test_etcd_on_hosts as on_hosts
from tests.unit.plan.builders import cluster, having, host, plan, reasons, refusal, task_of, tasks, whole_plan
from tests.unit.plan.control_plane_joins import PKI, joining, peer
from tests.unit.plan.test_etcd_health import PLANES, THREE, member, state

KEYS = "/etc/keys/encryption.yaml"
EDITS = {
    "flags": {"kube-apiserver": [f"--encryption-provider-config={KEYS}", f"--oidc-ca-file={PKI}/oidc.crt"]},
    "volumes": ["/etc/keys"],
}
FILES = {KEYS: "k", f"{PKI}/oidc.crt": "o"}
OWN_URL = ["https://10.0.0.21:2380"]


def command(decided, component):
    return task_of(decided, JoinNode).manifests[component]["spec"]["containers"][0]["command"]


def test_peers_without_hand_edits_leave_the_manifests_to_kubeadm():
    decided = joining([peer("cp1"), peer("cp2")])
    assert (task_of(decided, JoinNode).manifests, len(reasons(decided))) == ({}, 1)


def test_it_gets_the_edits_that_its_peers_share_with_their_files_and_its_own_address():
    decided = joining([peer("cp1", **EDITS), peer("cp2", **EDITS)], files={**FILES, f"{PKI}/own.key": "x"})
    words = command(decided, "kube-apiserver")
    assert {*EDITS["flags"]["kube-apiserver"], "--advertise-address=10.0.0.21"} <= set(words)
    assert task_of(decided, ShareCertificates).wanted_files == sorted(FILES)
    assert "it gets the hand edits of cp1, cp2: " in reasons(decided)[-1]


def test_an_edit_with_each_peers_own_address_is_one_edit():
    peers = [peer(f"cp{n}", flags={"etcd": [f"--listen-metrics-urls=http://10.0.0.{n}:2381"]}) for n in (1, 2)]
    assert "--listen-metrics-urls=http://10.0.0.21:2381" in command(joining(peers), "etcd")


def test_a_flag_that_would_start_another_etcd_is_never_copied():
    assert task_of(joining([peer("cp1", flags={"etcd": ["--force-new-cluster"]})]), JoinNode).manifests == {}


@pytest.mark.parametrize("edited", ["cp1", "cp2"])
def test_peers_that_disagree_are_refused_until_the_edit_is_discarded(edited):
    peers = [peer(name, flags={"kube-scheduler": ["--v=3"]} if name == edited else {}) for name in ("cp1", "cp2")]
    assert "kube-scheduler --v is " in refusal(joining(peers))
    assert task_of(joining(peers, {"slotwise_discard_edits": ["kube-scheduler --v"]}), JoinNode).manifests == {}


def test_it_never_joins_with_other_encryption_keys_than_its_peers():
    peers = [peer("cp1", **EDITS), peer("cp2", **EDITS)]
    differing = {**FILES, KEYS: {"cp1": "a", "cp2": "b"}}
    assert "differs between cp1 and cp2" in refusal(joining(peers, files=differing, on_disk={KEYS: "a"}))
    discard = {"slotwise_discard_edits": ["kube-apiserver --encryption*"]}
    assert "could not read the other's Secrets" in refusal(joining(peers, discard, files=FILES))


@pytest.mark.parametrize(("writes_with", "refused"), [("aescbc", True), ("identity", False)])
def test_it_is_not_the_only_one_to_encrypt_by_what_kubeadm_config_says(writes_with, refused):
    config = {"apiServer": {"extraArgs": [{"name": "encryption-provider-config", "value": f"{PKI}/keys.yaml"}]}}
    decided = joining([peer("cp1")], config=config, files={f"{PKI}/keys.yaml": writes_with})
    assert ["could not read the other's Secrets" in each for each in decided.refusals] == ([True] if refused else [])


def test_a_file_that_differs_between_the_peers_must_be_on_the_host():
    peers = [peer("cp1", **EDITS), peer("cp2", **EDITS)]
    differing = {**FILES, f"{PKI}/oidc.crt": {"cp1": "a", "cp2": "b"}}
    assert f"{PKI}/oidc.crt (kube-apiserver --oidc-ca-file)" in refusal(joining(peers, files=differing))
    decided = joining(peers, files=differing, on_disk={f"{PKI}/oidc.crt": "c"})
    assert (task_of(decided, ShareCertificates).wanted_files, task_of(decided, JoinNode).set_aside) == ([KEYS], [])


def test_a_hardened_control_plane_gets_each_file_by_the_longest_mount_and_its_directories_whole():
    flags = {
        "admission-control-config-file": "/etc/kubernetes/admission-controls.yaml",
        "encryption-provider-config": "/etc/kubernetes/ssl/secrets_encryption.yaml",
        "kubelet-certificate-authority": "/etc/kubernetes/ssl/ca.crt",
        "audit-log-path": "/var/log/audit/log",
    }
    server = {
        "extraArgs": [{"name": name, "value": value} for name, value in flags.items()],
        "extraVolumes": [{"name": "a", "hostPath": "/etc/kubernetes/admission", "mountPath": "/etc/kubernetes"}],
    }
    config = {"certificatesDir": "/etc/kubernetes/ssl", "apiServer": server}
    needed = [f"/etc/kubernetes/admission/{name}.yaml" for name in ("admission-controls", "podsecurity")]
    needed.append(flags["encryption-provider-config"])
    others = [f"/etc/kubernetes/ssl/{name}" for name in ("ca.crt", "apiserver.key", "own.key")]

    def with_files(files):
        return joining([peer("cp1", config=config)], config=config, files=dict.fromkeys(files, "x"))

    share = task_of(with_files(needed + others), ShareCertificates)
    assert share.wanted_files == needed and '"criSocket": "unix:///run/containerd' in share.documents
    assert f"encryption keys in {needed[-1]}, and cp1 does not have it" in refusal(with_files(needed[:-1]))


def test_a_peers_address_in_kubeadm_config_is_refused():
    config = {"scheduler": {"extraArgs": [{"name": "bind-address", "value": "10.0.0.1"}]}}
    assert "which is the address of cp1" in refusal(joining([peer("cp1")], config=config))


def beside(seen, names=PLANES):
    return [peer(name, seen) for name in names]


def test_a_learner_that_never_started_is_named_and_removed_first():
    decided = joining(beside(state([*THREE, Member("26", "", None, ["https://10.0.0.9:2380"], learner=True)])))
    assert "learner 1a at https://10.0.0.9:2380 never started" in reasons(decided)[1]
    assert (tasks(decided).index("RemoveEtcdLearner"), task_of(decided, RemoveEtcdLearner).member_id) == (0, "26")


@pytest.mark.parametrize(
    "stale",
    [
        Member("26", "new", "https://10.0.0.21:2379", OWN_URL),
        Member("26", "new", "https://10.0.0.8:2379", ["https://10.0.0.8:2380"]),
        Member("26", "", None, OWN_URL, learner=True),
    ],
)
def test_its_own_stale_member_is_replaced(stale):
    decided = joining(beside(state([*THREE, stale], silent=["new"])))
    assert f"its earlier etcd member at {stale.peer_urls[0]} is removed first" in reasons(decided)[1]
    assert task_of(decided, RemoveEtcdMember).addresses == stale.peer_hosts


@pytest.mark.parametrize(
    ("seen", "says"),
    [
        (state(silent=["cp3"]), "its member cp3 does not answer"),
        (state(cut_off=["cp3"]), "its member cp3 is cut off"),
        (state(cut_off=PLANES), "etcd has no quorum"),
        (state([*THREE[:2], member("cp3", learner=True)]), "its member cp3 is a learner"),
        (state([*THREE, Member("26", "", None, ["https://10.0.0.9:2380"])]), "etcdctl member remove 1a"),
        (state([*THREE, Member("26", "new", "https://10.0.0.8:2379", ["https://10.0.0.8:2380"])]), "running member"),
    ],
)
def test_a_join_that_etcd_would_not_take_is_refused_by_the_members_name(seen, says):
    assert says in refusal(joining(beside(seen)))


def test_no_worker_joins_or_leaves_while_etcd_is_two_clusters():
    planes = [peer("cp1", state()), peer("cp2", state(cluster_id="7"))]
    names = cluster(names=("cp1", "cp2", "w1"))
    assert "more than one cluster" in refusal(plan(host("new"), names, Goal.SCALE, planes))
    assert "more than one cluster" in refusal(plan(host("w1"), names, Goal.REMOVE, planes))


@pytest.mark.parametrize(
    ("leaving", "silent", "refused"),
    [(["cp3"], [], False), (["cp3"], ["cp3"], False), (["cp3"], ["cp2"], True), (["cp2", "cp3"], [], False)],
)
def test_a_removal_that_costs_the_quorum_is_refused_by_the_plan(leaving, silent, refused):
    planes = beside(state(silent=silent))
    going = [each for each in planes if each.name in leaving]
    decided = whole_plan(going, cluster(names=PLANES), Goal.REMOVE, [planes[0]]).hosts["cp3"]
    assert ("no quorum" in " ".join(decided.refusals), bool(decided.refusals)) == (refused, refused)


def test_a_member_on_a_host_clears_a_learner_too_and_waits_for_a_silent_member():
    def beside_members(seen):
        model = having(on_hosts.member("cp1"), EtcdView(seen, 1 << 33))
        return plan(on_hosts.only_etcd(), on_hosts.STATE, Goal.SCALE, [model])

    members = [dataclasses.replace(each, id=each.id[2]) for each in on_hosts.MEMBERS]
    learner = Member("26", "", None, ["https://10.0.0.9:2380"], learner=True)
    order = tasks(beside_members(state([*members, learner])))
    assert order.index("RemoveEtcdLearner") < order.index("JoinEtcd")
    assert "its member etcd3 does not answer" in refusal(beside_members(state(members, silent=["etcd3"])))
