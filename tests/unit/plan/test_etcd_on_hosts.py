import dataclasses

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.etcd_members import JoinEtcd
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.etcd.etcd_client import EtcdCertificates
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.etcd.etcd_service import (
    CheckV2Store,
    EtcdOnHosts,
    EtcdService,
    UpgradeEtcd,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import envfile
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.etcd import Member
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.programs import Program
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.components import etcd_hosts
from tests.unit.plan.builders import (
    ADDRESSES,
    authority,
    cluster,
    having,
    host,
    plan,
    reasons,
    refusal,
    task_of,
    tasks,
    whole_plan,
)

PLANES = ("cp1", "cp2", "cp3")
URLS = [f"https://{ADDRESSES[name]}:2379" for name in PLANES]
MEMBERS = [
    Member(name, f"etcd{name[2]}", url, [url.replace("2379", "2380")]) for name, url in zip(PLANES, URLS, strict=True)
]
STATE = cluster(names=PLANES, config={"etcd": {"external": {"endpoints": URLS}}}, etcd_in_inventory=True)
ENVIRONMENT = """# etcd
ETCD_NAME=etcd1
ETCD_INITIAL_ADVERTISE_PEER_URLS=https://10.0.0.1:2380
ETCD_LISTEN_CLIENT_URLS=https://10.0.0.1:2379,https://127.0.0.1:2379
ETCD_CERT_FILE=/ssl/member-cp1.pem
ETCD_KEY_FILE=/ssl/member-cp1-key.pem
"""


def member(name, runs="3.5.16", others=(), members=MEMBERS, options=None, silent=(), **variables):
    given = {"name": "etcd1", "initial-advertise-peer-urls": f"https://{ADDRESSES[name]}:2380", **(options or {})}
    program, files = Program("/usr/local/bin/etcd", runs, runs), {"/etc/etcd.env": ENVIRONMENT}
    service = EtcdService(
        program, True, given, files, "/etc/etcd.env", name, True, ca=authority("etcd").certificate_pem
    )
    seen = EtcdOnHosts(service, False, members, "cp1", dict(enumerate(others)), list(silent))
    return having(host(name, {"slotwise_etcd_client": False, **variables}, also_in=["etcd"]), seen)


def only_etcd(listens=False, **variables):
    return dataclasses.replace(having(host("new", variables), EtcdOnHosts(None, listens)), groups=frozenset({"etcd"}))


def test_the_leader_is_last_and_only_the_first_takes_a_snapshot():
    decided = whole_plan([member(name, etcd_version="3.5.30") for name in PLANES], STATE, Goal.UPGRADE)
    assert dict(decided.rounds)["control_planes"] == ("cp2", "cp3", "cp1")
    assert (task_of(decided.hosts["cp2"], UpgradeEtcd).snapshot, decided.hosts["cp2"].restarts) == (True, {"etcd"})
    assert not task_of(plan(member("cp1", others=["3.5.30"], etcd_version="3.5.30"), STATE), UpgradeEtcd).snapshot


@pytest.mark.parametrize(
    ("runs", "others", "wanted", "options", "why"),
    [
        ("3.5.32", ["3.5.31"], "3.6.11", {}, "needs 3.5.32 or later, and one has 3.5.31"),
        ("3.6.10", [], "3.7.0", {}, "needs 3.6.11 or later"),
        ("3.5.32", [], "3.7.0", {}, "would skip a minor release"),
        ("3.6.11", [], "3.5.32", {}, "cannot open its data"),
        ("3.5.32", [], "3.6.11", {"enable-v2": "True"}, "option enable-v2"),
        ("3.6.11", [], "3.7.0", {"experimental-x": "1"}, "option experimental-x"),
        ("3.5.32", ["3.6.11"], "3.6.11", {"experimental-x": "1"}, None),
        ("3.4.23", [], "v3.5.16", {}, None),
    ],
)
def test_upstreams_floors_hold(runs, others, wanted, options, why):
    decided = plan(member("cp1", runs, others, options=options, etcd_version=wanted), STATE)
    assert (
        why in refusal(decided)
        if why
        else reasons(decided) == [f"restart: etcd: running {runs}, wanted {wanted.lstrip('v')}"]
    )


def test_a_stacked_etcd_is_not_moved_by_etcd_version():
    decided = plan(host("cp1", {"etcd_version": "3.5.30"}, also_in=["etcd"]))
    assert (reasons(decided), decided.not_compared) == ([], ("etcd_version",))


def test_a_new_member_takes_a_slot_and_has_nothing_that_is_its_models():
    decided = plan(only_etcd(), STATE, Goal.SCALE, [member("cp1")])
    assert decided.needs_slot and decided.downloads[0].url.endswith("/v3.5.16/etcd-v3.5.16-linux-amd64.tar.gz")
    renamed = ENVIRONMENT.replace("etcd1", "etcd4").replace("10.0.0.1:", "10.0.0.21:").replace("cp1", "new")
    assert envfile.parse(task_of(decided, JoinEtcd).environment) == envfile.parse(renamed)
    assert "IP:10.0.0.21" in decided.steps[2].task.names


def test_a_host_with_some_other_etcd_is_not_made_a_member_and_upgrade_adds_none():
    assert plan(only_etcd(listens=True), STATE, Goal.SCALE, [member("cp1")]).steps == ()
    assert plan(only_etcd(), STATE, Goal.UPGRADE, [member("cp1")]).notes == (
        "it is not a member of etcd yet; scale adds it",
    )


def test_a_dead_member_is_found_by_its_address_and_never_by_its_name():
    def removal(name, **variables):
        dead = dataclasses.replace(only_etcd(**variables), name=name, node_name=name, facts=None)
        return plan(dead, STATE, Goal.REMOVE, [helper])

    helper = member("cp1")
    clients = helper.fact(EtcdCertificates).clients
    clients["apiserver"] = clients["node"]
    assert removal("etcd3", allow_ungraceful_removal=True).steps == ()
    assert "allow_ungraceful_removal" in refusal(removal("gone", ansible_host="10.0.0.3"))
    assert tasks(removal("gone", ip="10.0.0.3", allow_ungraceful_removal=True)) == ["RemoveEtcdMember"] * 2


@pytest.mark.parametrize(
    ("listed", "silent", "configured", "wanted"),
    [
        (URLS[:2], [], URLS[:2], URLS),
        (["https://10.0.0.9:2379", *URLS], ["https://10.0.0.9:2379"], URLS, URLS),
        (URLS[:1], [], URLS, URLS[:1]),
        (["https://balancer:2379", URLS[0]], [], URLS[:1], ["https://balancer:2379", URLS[0]]),
    ],
)
def test_api_servers_follow_the_members_unless_their_list_is_somebodys_choice(listed, silent, configured, wanted):
    one = member("cp1", silent=silent)
    manifests = one.facts.control_plane.manifests
    manifests["kube-apiserver"] = manifests["kube-apiserver"].replace(
        "0.1]", f"0.1, '--etcd-servers={','.join(listed)}']"
    )
    state = dataclasses.replace(STATE, config={"etcd": {"external": {"endpoints": configured}}})
    assert etcd_hosts.endpoints(one, state, listed) == wanted


@pytest.mark.parametrize(
    ("complaint", "way_out"),
    [
        ("Error: detected custom content in v2store", "Move or delete that data"),
        ("Error: detected custom v2 content in WAL records", "Move or delete that data"),
        ("Error: wal: file not found", "Make that check pass"),
        ("", None),
    ],
)
def test_3_6_is_refused_with_etcdutls_own_line_whenever_its_check_fails(complaint, way_out):
    one = member("cp1", "3.5.32", etcd_version="3.6.11")
    (key,) = [key for key, asked in plan(one, STATE).questions.items() if isinstance(asked.task, CheckV2Store)]
    decided = plan(dataclasses.replace(one, answers={key: {"complaint": complaint}}), STATE)
    if way_out:
        assert f"fails: {complaint}. {way_out}" in refusal(decided)
    else:
        assert reasons(decided) == ["restart: etcd: running 3.5.32, wanted 3.6.11"]


def test_settings_go_into_the_environment_file_with_the_one_restart_and_come_out_again():
    variables = {"etcd_snapshot_count": 5000, "etcd_log_level": "info", "etcd_extra_vars": {"GOGC": 50}}
    both = plan(member("cp1", etcd_version="3.5.30", **variables), STATE)
    assert (tasks(both).count("UpgradeEtcd"), len(reasons(both))) == (1, 3)
    restart = task_of(plan(member("cp1", **variables), STATE), UpgradeEtcd)
    *_meanwhile, (_path, text), (_record, record) = [(write.path, write.content) for write in restart.writes]
    assert (restart.installs, text) == (False, f'{ENVIRONMENT}ETCD_SNAPSHOT_COUNT="5000"\nGOGC="50"\n')

    changed = having(member("cp1"), etcd=record)
    changed.facts.find(EtcdOnHosts).service.files["/etc/etcd.env"] = text
    assert task_of(plan(changed, STATE), UpgradeEtcd).writes[1].content == ENVIRONMENT
