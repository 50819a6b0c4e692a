"""What plans and the status say of etcd, and its upkeep."""

import dataclasses

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.etcd.etcd_health import EtcdView
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.etcd.etcd_upkeep import Defragment
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.etcd import Member
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.etcd_state import (
    Alarm,
    EtcdState,
    MemberStatus,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._control import metrics
from ansible_collections.slotwise.kube.plugins.plugin_utils._control.etcd_status import EtcdStatus
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations import offline, startup
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal, Phase, PlanInput
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.approval import Approved, ApprovedPlan
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.components import etcd_health
from ansible_collections.slotwise.kube.plugins.plugin_utils._run import approved_plan
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.recovery import etcd_trouble
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.etcd import upkeep
from tests.unit.plan.builders import ADDRESSES, authority, cluster, control_plane, having, host, task_of, whole_plan

MIB = 1 << 20
PLANES = ("cp1", "cp2", "cp3")
CLUSTER = cluster(names=(*PLANES, "w1"))
NOSPACE = [Alarm("NOSPACE", "2")]
FRAGMENTED = {"size": 900 * MIB, "used": 200 * MIB}


def member(name, **changes):
    found = Member(name[2], name, f"https://{ADDRESSES[name]}:2379", [f"https://{ADDRESSES[name]}:2380"])
    return dataclasses.replace(found, **changes)


def state(members=None, silent=(), cut_off=(), cluster_id="255", leader="1", **status):
    members = members or [member(name) for name in PLANES]
    usual = {"size": 10 * MIB, "used": 8 * MIB, "quota": 2048 * MIB, **status}
    statuses = {
        each.id: MemberStatus(cluster_id, each.id, "" if each.name in cut_off else leader, **usual)
        for each in members
        if each.name and each.name not in silent
    }
    return EtcdState(cluster_id, members, statuses)


def plane(name, seen, free_disk=9000 * MIB, ca=None, **variables):
    own = control_plane()
    authorities = {"ca": (ca or authority()).certificate_pem}
    own = dataclasses.replace(own, manifests={**own.manifests, "etcd": own.manifests["kube-scheduler"]})
    own = dataclasses.replace(own, authorities=authorities)
    return having(host(name, variables, control_plane=own), EtcdView(seen, free_disk))


def planes(seen, **how):
    return [plane(name, seen, **how) for name in PLANES]


def problems(hosts):
    return [(each.trouble.value, each.message) for each in etcd_health.assess(hosts, CLUSTER).problems]


def cure(hosts, others=()):
    given = PlanInput(Goal.UPGRADE, offline.cluster_of([*hosts, *others], Goal.UPGRADE), hosts, others)
    return startup.make_plan(given, "me")


def test_alarms_are_read_from_a_members_status_as_etcd_words_them():
    errors = ["etcdserver: no leader", "memberID:8211 alarm:NOSPACE ", "memberID:7  alarm:CORRUPT", "alarm:NOSPACE "]
    assert MemberStatus.parse({"errors": errors}).alarms == [
        Alarm("NOSPACE", "8211"),
        Alarm("CORRUPT", "7"),
        Alarm("NOSPACE", "0"),
    ]


def test_a_healthy_etcd_adds_nothing_to_a_plan():
    decided = whole_plan(planes(state()), CLUSTER)
    assert (decided.empty, decided.findings, decided.refusals) == (True, {}, {})
    assert [question for each in decided.hosts.values() for question in each.questions] == []


THREE = [member(name) for name in PLANES]
NEW = Member("26", "", None, ["https://10.0.0.21:2380"])


@pytest.mark.parametrize(
    ("seen", "trouble", "says"),
    [
        (state(silent=["cp3"]), "silent", "cp3 does not answer at https://10.0.0.3:2379"),
        (state(cut_off=["cp2"]), "cut-off", "cp2 is cut off from the leader"),
        (state(cut_off=PLANES), "no-quorum", "needs 2 of its 3 members"),
        (state([*THREE, NEW]), "silent", "1a at https://10.0.0.21:2380 never started, and counts for the quorum"),
        (state([*THREE, dataclasses.replace(NEW, learner=True)]), "learner", "1a at https://10.0.0.21:2380 is a"),
        (state([*THREE[:2], member("cp3", learner=True)]), "learner", "cp3 is a learner that was never promoted"),
        (state([*THREE[:2], member("cp3", peer_urls=["http://localhost:2380"])]), "peer-url", "member update 3"),
        (state([*THREE[:2], member("cp3", peer_urls=["https://10.9.9.9:2380"])]), "peer-url", "can reach cp3"),
        (state(THREE[:2]), "no-member", "cp3 has etcd's manifest, and is no member"),
        (state(alarms=NOSPACE), "full", "NOSPACE"),
        (state(alarms=[Alarm("CORRUPT", "2")]), "alarm", "the alarm CORRUPT for cp2"),
        (EtcdState(failure="etcd does not answer at X"), "unknown", "Not checked: etcd's health (etcd does not"),
    ],
)
def test_what_is_wrong_is_named(seen, trouble, says):
    ((kind, message),) = problems(planes(seen))
    assert kind == trouble and says in message


def test_a_peer_url_with_a_name_is_taken_as_it_is():
    assert problems(planes(state([*THREE[:2], member("cp3", peer_urls=["https://cp3.example:2380"])]))) == []


def test_the_view_from_inside_the_quorum_counts():
    alone = state(silent=["cp2", "cp3"], cut_off=["cp1"], alarms=NOSPACE, revision=9)
    others = state(silent=["cp1"], leader="2", revision=5)
    assert [kind for kind, _message in problems([plane("cp2", others), plane("cp1", alone)])] == ["silent"]


def test_two_clusters_stop_any_run_and_a_host_of_another_kubernetes_does_not_count():
    old = state(cluster_id="16")
    found = etcd_health.assess([plane("cp1", state([member("cp1")])), plane("cp2", old), plane("cp3", old)], CLUSTER)
    with pytest.raises(SlotwiseError, match="cp2, cp3"):
        etcd_trouble.refuse_two_clusters(found)
    assert problems([plane("cp1", state()), plane("cp2", old, ca=authority("other"))]) == []


def test_a_plan_for_one_worker_warns_of_a_member_that_is_down():
    decided = whole_plan([host("w1")], CLUSTER, others=[plane("cp1", state(silent=["cp3"]))])
    assert [(each.check.value, each.severity) for each in decided.findings] == [("etcd-health", "warning")]
    assert '\nslotwise_etcd_problems{cluster="prod"} 1\n' in metrics.text(decided, [], 0, cluster="prod")


@pytest.mark.parametrize(("goal", "name"), [(Goal.SCALE, "new"), (Goal.REMOVE, "w1"), (Goal.UPGRADE, "w1")])
@pytest.mark.parametrize("alarm", ["NOSPACE", "CORRUPT"])
def test_nothing_starts_under_an_alarm(goal, name, alarm):
    decided = whole_plan([host(name)], CLUSTER, goal, [plane("cp1", state(alarms=[Alarm(alarm, "1")]))])
    assert alarm in decided.hosts[name].refusals[0]


def test_an_error_of_the_api_is_explained_by_etcd_only_if_that_could_cause_it():
    for seen, is_explained in ((state(cut_off=PLANES), True), (state(silent=["cp3"]), False)):
        with pytest.raises(SlotwiseError) as raised, etcd_trouble.explained(etcd_health.assess(planes(seen), CLUSTER)):
            raise SlotwiseError("No API server answers.")
        assert ("because of etcd" in str(raised.value)) == is_explained


def test_the_status_has_each_members_role():
    found = EtcdStatus.of(etcd_health.assess(planes(state(silent=["cp3"], cut_off=["cp2"])), CLUSTER))
    assert [(each.name, each.role) for each in found.members] == [
        ("cp1", "leader"),
        ("cp2", "no leader"),
        ("cp3", "no answer"),
    ]
    assert (found.cluster_id, [each.kind for each in found.problems]) == ("ff", ["cut-off", "silent"])


@pytest.mark.parametrize(
    ("size", "used", "quota", "pays"),
    [
        (900, 200, 2048, True),
        (1500, 20, 8192, True),
        (90, 5, 2048, False),
        (900, 500, 2048, False),
        (1700, 1400, 2048, True),
        (1700, 1650, 2048, False),
        (1700, 1400, 0, False),
    ],
)
def test_a_defragmentation_pays_for_a_hollow_file_or_near_the_quota(size, used, quota, pays):
    assert upkeep.pays(MemberStatus("", "", size=size * MIB, used=used * MIB, quota=quota * MIB)) == pays


@pytest.mark.parametrize(("leader", "order"), [("1", ("cp2", "cp3", "cp1")), ("2", ("cp1", "cp3", "cp2"))])
def test_members_are_defragmented_in_their_slots_the_leader_last(leader, order):
    decided = whole_plan(planes(state(leader=leader, **FRAGMENTED)), CLUSTER, Goal.UPGRADE)
    assert dict(decided.rounds)["control_planes"] == order
    first = decided.hosts["cp1"]
    assert [change.reason for change in first.changes] == [
        "etcd is defragmented: its file has 900 MiB, with 200 MiB in use"
    ]
    assert (task_of(first, Defragment), first.restarts, first.drain) == (
        Defragment("1", ["1", "2", "3"], 300),
        set(),
        False,
    )


@pytest.mark.parametrize(
    ("hosts", "note"),
    [
        (planes(state(silent=["cp3"], **FRAGMENTED)), "only once etcd is healthy"),
        (planes(state(**FRAGMENTED), free_disk=100 * MIB), "has 100 MiB free, and the copy needs 240 MiB"),
        (planes(state(**FRAGMENTED), slotwise_etcd_defragment=False), ""),
    ],
)
def test_a_defragmentation_waits_for_health_and_room_and_can_be_turned_off(hosts, note):
    decided = whole_plan(hosts, CLUSTER, Goal.UPGRADE)
    assert decided.empty and note in " ".join(decided.hosts["cp1"].notes)


def test_scale_defragments_nothing():
    assert whole_plan(planes(state(**FRAGMENTED)), CLUSTER, Goal.SCALE).empty


def test_only_the_defragmentations_of_an_approved_plan_are_made():
    approved = ApprovedPlan("plan.json", [], {"cp1": Approved(), "cp2": Approved(defragments=True)}, Approved())
    hosts = [approved_plan.with_approved_upkeep(each, approved) for each in planes(state(**FRAGMENTED))]
    assert dict(whole_plan(hosts, CLUSTER, Goal.UPGRADE).rounds)["control_planes"] == ("cp2",)


def cure_steps(decided):
    steps = ((name, step) for name, each in decided.hosts.items() for step in each.steps)
    return [(step.on or name, type(step.task).__name__) for name, step in steps if step.phase is Phase.PREPARE]


def test_a_full_etcd_is_cured_member_by_member_under_the_hosts_lock():
    decided = cure([*planes(state(leader="2", alarms=NOSPACE)), host("w1")])
    assert cure_steps(decided) == [
        *((name, task) for name in ("cp1", "cp3", "cp2") for task in ("HoldLock", "Defragment")),
        ("cp2", "ClearSpaceAlarm"),
    ]
    assert (dict(decided.rounds)["locked"], decided.hosts["w1"].steps) == (PLANES, ())
    assert "cp1, then cp3, then cp2" in decided.cluster.changes[0].reason


def test_a_member_that_is_down_does_not_keep_a_full_etcd_from_its_cure():
    seen = state(silent=["cp3"], alarms=NOSPACE)
    decided = cure([plane("cp1", seen), plane("cp2", seen), dataclasses.replace(host("cp3"), facts=None)])
    assert task_of(decided.hosts["cp1"], Defragment).healthy == ["2", "1"]


@pytest.mark.parametrize(
    ("hosts", "others", "says"),
    [
        (planes(state(alarms=NOSPACE))[:2], [], "has none that answers for cp3"),
        ([host("w1")], planes(state(alarms=NOSPACE))[:1], "has none that answers for cp1, cp2, cp3"),
        (planes(state(cut_off=PLANES, alarms=NOSPACE)), [], "while it has no leader"),
    ],
)
def test_a_cure_that_cannot_work_is_refused(hosts, others, says):
    decided = cure(hosts, others)
    assert says in decided.cluster.refusals[0] and cure_steps(decided) == []


def test_a_cure_that_was_interrupted_after_its_last_step_is_finished():
    record = f'{{"version": 1, "holder": "dead", "work": "{offline.CURE}"}}'
    one = plane("cp1", state())
    one = dataclasses.replace(one, facts=dataclasses.replace(one.facts, records={paths.RECOVERY_LOCK: record}))
    decided = cure([one])
    assert "was interrupted" in decided.hosts["cp1"].changes[0].reason and cure_steps(decided) == []
