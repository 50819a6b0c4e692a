"""Which member gives a snapshot. A real member that is cut off is in tests/cluster/test_backup.py."""

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import etcd_snapshots
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.etcd import Member
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.etcd_state import (
    Alarm,
    EtcdState,
    MemberStatus,
)


def status(name, revision, leader="b", cluster="1", alarms=()):
    return MemberStatus(cluster, name, leader, revision=revision, alarms=list(alarms))


def state(*statuses, learners=(), strangers=None):
    by_id = {each.member_id: each for each in statuses}
    members = [Member(name, name, name, [], learner=name in learners) for name in by_id]
    return EtcdState("1", members, by_id, strangers or {})


def order(*states):
    return [source.name for source in etcd_snapshots.sources(*states)]


class Reads:
    """A gateway at which the linearizable reads of some members time out."""

    def __init__(self, seen, failing):
        self._seen = seen
        self._failing = failing

    def call(self, url, _path, _body):
        if url in self._failing:
            raise NodeError("timed out")
        yield {"header": {"revision": str(self._seen.statuses[url].revision)}}


@pytest.fixture
def current(monkeypatch):
    def name_of_source(seen, failing=(), revision=0):
        monkeypatch.setattr(etcd_snapshots.etcd_state, "read", lambda _gateway: seen)
        source = etcd_snapshots.current_source(Reads(seen, failing), revision)
        return source and source.name

    return name_of_source


def test_the_newest_voting_member_comes_first_whichever_host_sees_it():
    assert order(state(status("a", 5)), state(status("b", 9), status("c", 10), learners=["c"])) == ["b", "a"]


def test_a_restored_cluster_comes_before_the_old_one():
    assert order(state(status("a", 5), strangers={"new": status("n", 10**13, cluster="2")})) == ["new", "a"]


def test_a_corrupt_member_counts_only_if_there_is_no_other():
    alarms = [Alarm("CORRUPT", "a"), Alarm("NOSPACE", "a")]
    corrupt = status("a", 9, alarms=alarms)
    (sound,) = etcd_snapshots.sources(state(corrupt, status("b", 5, alarms=alarms)))
    assert (sound.name, sound.alarms) == ("b", ["NOSPACE"])
    (only,) = etcd_snapshots.sources(state(corrupt))
    assert only.alarms == ["CORRUPT", "NOSPACE"]


def test_a_member_that_is_cut_off_is_passed_over_even_while_it_believes_in_a_leader(current):
    assert current(state(status("a", 9, leader=""), status("b", 9))) == "b"
    assert current(state(status("a", 9), status("b", 9)), failing=["a"]) == "b"
    assert current(state(status("a", 9)), failing=["a"]) is None


def test_a_member_that_has_started_empty_and_leads_itself_is_no_quorum(current):
    assert current(state(status("a", 3, leader="a"), status("b", 900, leader=""))) is None
    assert current(state(status("a", 3, leader="a")), revision=900) is None
