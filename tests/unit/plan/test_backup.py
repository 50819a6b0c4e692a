"""Which files a backup has, and when it is worse than the one that it would replace."""

from dataclasses import replace

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.system.etcd import Member
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.snapshot_data import Data
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.backup import backup
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.backup.backup import (
    BackupFile,
    EtcdMember,
    SavedHost,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.backup.backup_comparison import (
    Backup,
    losses,
    members_without_files,
)
from tests.unit.plan.builders import ADDRESSES, control_plane, host, kubelet

PLANES = ("cp1", "cp2", "cp3")
CA_KEY = "/etc/kubernetes/pki/ca.key"
POLICY = "/etc/kubernetes/audit/policy.yaml"
FILES = {CA_KEY: {"content": "a2V5"}, POLICY: {"content": "cnVsZXM="}}
DATA = Data(1000, "first")


def saved(name, files=FILES, stacked=True):
    member = EtcdMember(name, f"https://{ADDRESSES[name]}:2380", "/var/lib/etcd", image="etcd:3")
    return SavedHost(name, [ADDRESSES[name]], member if stacked else None, "1.34.3", files=files)


def members(*names):
    return [Member(str(number), name, None, [f"https://{ADDRESSES[name]}:2380"]) for number, name in enumerate(names)]


def taken(data=DATA, hosts=None, **recorded):
    hosts = hosts or {name: saved(name) for name in PLANES}
    return Backup(BackupFile("b.tar", 0, 0, "", 0, hosts=hosts, **recorded), data)


def with_files_of_cp1(files, **recorded):
    return taken(hosts={name: saved(name) for name in PLANES} | {"cp1": saved("cp1", files)}, **recorded)


def lost(new, earlier=None, inventory=PLANES, in_etcd=PLANES):
    return " ".join(losses(new, earlier or taken(), inventory, members(*in_etcd)))


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (taken(Data(200, "first")), "revision went back, from 1000 to 200"),
        (taken(Data(5000, "second")), "etcd has other data"),
        (taken(Data(5000, "", is_empty=True)), "seems to have lost its data"),
        (taken(None), "cannot be opened"),
        (taken(Data(5000, "first"), quorum=False), "etcd had no quorum"),
        (taken(alarms=["CORRUPT"]), "the alarm CORRUPT"),
        (taken(hosts={"cp1": saved("cp1"), "cp3": saved("cp3")}), "none of the files of cp2"),
        (with_files_of_cp1({POLICY: FILES[POLICY]}), f"lacks {CA_KEY} of cp1"),
        (with_files_of_cp1(FILES | {CA_KEY: {"content": ""}}), f"lacks {CA_KEY} of cp1"),
        (with_files_of_cp1({CA_KEY: FILES[CA_KEY]}, missing={"cp1": ["/etc/kubernetes/audit"]}), f"lacks {POLICY}"),
    ],
)
def test_a_worse_backup_does_not_replace_the_earlier_one(new, words):
    assert words in lost(new)


@pytest.mark.parametrize(
    "new",
    [
        pytest.param(taken(quorum=True), id="nothing was written"),
        pytest.param(taken(Data(17_000_000_000_000, "first")), id="after a restore"),
        pytest.param(taken(Data(2000, "")), id="namespaces are now encrypted"),
        pytest.param(taken(alarms=["NOSPACE"]), id="etcd is full"),
        pytest.param(with_files_of_cp1({CA_KEY: FILES[CA_KEY]}), id="a file that nothing names was removed"),
        pytest.param(with_files_of_cp1(FILES, missing={"cp1": ["/etc/kubernetes/huge"]}), id="both lack a file"),
        pytest.param(taken(hosts={f"new-{name}": saved(name) for name in PLANES}), id="the hosts were renamed"),
    ],
)
def test_a_backup_that_is_as_good_replaces_the_earlier_one(new):
    assert lost(new) == ""


def test_a_poor_backup_is_replaced_by_one_that_is_no_worse():
    stale = taken(quorum=False)
    assert lost(taken(Data(1001, "first"), quorum=False), stale) == ""
    assert "revision went back" in lost(taken(Data(999, "first"), quorum=False), stale)
    assert lost(taken(), taken(Data(5000, "second", is_empty=True))) == ""


def test_a_damaged_backup_is_replaced_only_by_a_sound_one():
    assert losses(taken(), None, PLANES, members(*PLANES)) == []
    assert losses(taken(quorum=False), None, PLANES, members(*PLANES)) != []


def test_a_host_is_missed_for_as_long_as_it_belongs_to_the_cluster():
    alone = taken(hosts={"cp1": saved("cp1")})
    assert lost(alone, in_etcd=["cp1"]) == ""
    assert "none of the files of cp2" in lost(alone, inventory=["cp1"])

    with_other_etcd = taken(hosts={name: saved(name, stacked=False) for name in PLANES})
    assert "none of the files of cp2" in lost(alone, with_other_etcd, in_etcd=[])
    assert lost(alone, with_other_etcd, inventory=["cp1"], in_etcd=[]) == ""


def test_a_voting_member_with_no_files_is_named():
    first, second, third = members(*PLANES)
    assert members_without_files([saved("cp1")], [first, second, replace(third, learner=True)]) == ["cp2"]


def test_a_backup_has_what_kubeadm_and_the_kubelet_need_wherever_it_is():
    balancer = """{kind: Pod, metadata: {name: haproxy}, spec: {volumes: [
        {hostPath: {path: /etc/haproxy}}, {hostPath: {path: /etc/ssl/certs}}, {hostPath: {path: /var/lib/etcd}}]}}"""
    agent = kubelet(
        config="tlsCertFile: /opt/tls/node.crt\nresolvConf: /run/systemd/resolve/resolv.conf\n",
        flags="--image-credential-provider-config=/opt/ecr.yaml --lock-file=/var/lock/kubelet",
        static_pods={"/srv/pods/haproxy.yaml": balancer},
    )
    plane = replace(control_plane(), patches="/opt/patches")
    roots = set(backup.files_to_read(host("cp1", kubelet=agent, control_plane=plane), ["/opt/registry.crt"]).roots)
    assert roots >= {
        "/var/lib/kubelet/instance-config.yaml",
        "/opt/patches",
        "/opt/tls/node.crt",
        "/opt/ecr.yaml",
        "/srv/pods/haproxy.yaml",
        "/etc/haproxy",
        "/opt/registry.crt",
    }
    assert roots.isdisjoint(
        {"/etc/ssl/certs", "/var/lib/etcd", "/var/lock/kubelet", "/run/systemd/resolve/resolv.conf"}
    )
