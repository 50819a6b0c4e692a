"""Which stages a rotation has left, what refuses it, and the encryption key's providers."""

import base64
import json
import math
import time
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations import rotation as on_node
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.credentials import (
    Credential,
    HostCredentials,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.transaction import Confirm
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import Problems, x509
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import DrainOptions
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.pods import Pod
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations import startup
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.backup import backup
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.rotate import (
    cluster_stages,
    course,
    encryption_key,
    holdings,
    host_stages,
    pods,
    published,
    signer,
    signing,
    without_api,
    wording,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.rotate.record import Pair, Rotation, Stage
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.rotate.rotate_options import (
    RotateOptions,
    Thing,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Api, Draft, Goal, Refusal
from tests.unit.plan.builders import authority, cluster, control_plane, having, host, kubelet, leaf, plan, refusal
from tests.unit.plan.test_restore import on_host
from tools.lab import pki

CA = RotateOptions((Thing.CA,))
BACK = RotateOptions(takes_back=True)
OLD = authority().certificate_pem


@cache
def new():
    return signing.new_authority(OLD, time.time()).public


def begun():
    return Rotation({Thing.CA: Pair(OLD, new())}, "someone", "2027-01-01T00:00:00Z")


def bundle(stage):
    return {"begin": OLD, "trust": OLD + new(), "switch": new() + OLD, "drop": new()}[stage]


def at(name, stage, rotation=None, *, has_key=True, interrupted_at=None, trusted=None, **changes):
    trusted, is_plane = trusted or bundle(stage), name.startswith("cp")
    ca = Credential("/etc/kubernetes/pki/ca.crt", trusted, "", "/etc/kubernetes/pki/ca.key" * (is_plane and has_key))
    plane = replace(control_plane(), authorities={"ca": trusted}) if is_plane else None
    one = having(host(name, control_plane=plane, **changes), HostCredentials([ca]))
    records = {paths.ROTATION: rotation.text()} if rotation and is_plane else {}
    if interrupted_at:
        log = {"version": 1, "open": True, "mark": interrupted_at}
        records[f"{paths.PREVIOUS_ROTATION}/index.json"] = json.dumps(log)
    return replace(one, facts=replace(one.facts, records=records))


def decided(hosts, options=CA, names=("cp1", "w1")):
    return course.of_rotation(hosts, [name for name in names if name.startswith("cp")], cluster(names=names), options)


def left(*arguments, **options):
    return " ".join(stage.name.lower() for stage in decided(*arguments, **options).stages)


@pytest.mark.parametrize(
    ("plane", "worker", "stages"),
    [
        ("begin", "begin", "trust switch pods drop finish"),
        ("trust", "begin", "trust switch pods drop finish"),
        ("switch", "begin", "trust switch pods drop finish"),
        ("switch", "trust", "switch pods drop finish"),
        ("drop", "switch", "pods drop finish"),
        ("drop", "drop", "finish"),
    ],
)
def test_the_host_that_is_furthest_behind_decides(plane, worker, stages):
    assert left([at("cp1", plane, begun()), at("w1", worker)]) == stages


@pytest.mark.parametrize(
    ("plane", "worker", "stages"),
    [
        ("begin", "begin", "turn_back finish"),
        ("trust", "begin", "turn_back pods drop finish"),
        ("switch", "begin", "turn_back switch pods drop finish"),
    ],
)
def test_taking_back_goes_through_the_same_stages(plane, worker, stages):
    assert left([at("cp1", plane, begun()), at("w1", worker)], BACK) == stages


def test_a_stage_whose_transaction_is_open_is_taken_again():
    hosts = [at("cp1", "switch", begun(), interrupted_at="SWITCH"), at("w1", "switch")]

    assert left(hosts) == "switch pods drop finish"


def test_keys_that_reached_only_some_hosts_are_made_again():
    hosts = [at("cp1", "begin", begun()), at("cp2", "begin"), at("w1", "begin")]

    assert left(hosts, names=("cp1", "cp2", "w1")).startswith("begin trust")


def test_a_record_that_is_half_removed_begins_no_second_rotation():
    hosts = [at("cp1", "drop"), at("cp2", "drop", begun()), at("w1", "drop")]

    assert left(hosts, names=("cp1", "cp2", "w1")) == "finish"


def test_an_absent_node_and_the_stop_hold_back_the_drop():
    hosts = [at("cp1", "begin"), at("w1", "begin")]

    held = decided(hosts, names=("cp1", "w1", "w2"))

    assert (held.absent, held.stages[-1]) == (("w2",), Stage.PODS)
    assert left(hosts, replace(CA, keeps_old=True)) == "begin trust switch pods"


def test_the_stop_does_not_leave_a_drop_half_done():
    assert left([at("cp1", "drop", begun()), at("w1", "switch")], replace(CA, keeps_old=True)).endswith("drop finish")


def intermediate():
    return pki.issue("kubernetes", authority("corporate"), intermediate=True).certificate_pem


@pytest.mark.parametrize(
    ("hosts", "options", "words"),
    [
        (lambda: [at("w1", "begin")], CA, "cp1 does not answer"),
        (lambda: [at("cp1", "begin")], RotateOptions(), "slotwise_rotate is not set"),
        (lambda: [at("cp1", "begin")], BACK, "none to take back"),
        (lambda: [at("cp1", "begin", has_key=False)], CA, "external CA"),
        (lambda: [at("cp1", "", trusted=intermediate())], CA, "another CA has issued it"),
        (lambda: [at("cp1", "begin")], RotateOptions((Thing.ENCRYPTION_KEY,)), "Nothing is encrypted"),
        (lambda: [at("cp1", "begin"), at("w1", "begin", kubelet=kubelet(newer=["/x"]))], CA, "Run upgrade first"),
        (lambda: [at("cp1", "begin", clock=9000)], CA, "clock"),
        (lambda: [at("cp1", "trust", begun())], RotateOptions((Thing.ETCD_CA,)), "slotwise_rotate=ca"),
        (lambda: [at("cp1", "trust", begun().taken_back())], CA, "is being taken back"),
        (lambda: [at("cp1", "drop", begun()), at("w1", "switch")], BACK, "too late"),
        (lambda: [at("cp1", "switch", begun(), interrupted_at="DROP")], BACK, "too late"),
        (lambda: [at("cp1", "trust", begun(), interrupted_at="SWITCH")], BACK, "half written"),
    ],
)
def test_refusals(hosts, options, words):
    with pytest.raises(Refusal, match=words):
        decided(hosts(), options)


@pytest.mark.parametrize("goal", [Goal.PLAN, Goal.UPGRADE, Goal.SCALE])
@pytest.mark.parametrize("name", ["w1", "new"])
def test_other_playbooks_refuse_meanwhile(goal, name):
    assert "A rotation of ca" in refusal(plan(host(name), goal=goal, references=[at("cp1", "trust", begun())]))


@pytest.mark.parametrize(("days", "window", "is_due"), [(10, "30d", True), (99, "30d", False), (400, "4000d", False)])
def test_a_ca_is_extended_within_the_window_but_no_more_than_a_year_ahead(days, window, is_due):
    variables = {"slotwise_certificate_renewal_window": window}
    plane = at("cp1", "", trusted=pki.ending_in(authority(), days) + "\n", variables=variables)

    stages = course.of_extension([plane], ["cp1"], cluster(names=["cp1"])).stages

    assert stages == ((Stage.BEGIN, Stage.TRUST, Stage.PODS, Stage.FINISH) if is_due else ())


def test_a_backup_is_of_this_cluster_if_its_ca_was_replaced_here():
    def taken_with(pem):
        return backup.BackupFile("", 0, 0, "", 0, ca=x509.key_hashes(pem))

    backup.check_identity(at("cp1", "drop"), taken_with(OLD))

    assert backup.is_from_before_rotation(taken_with(OLD), at("cp1", "drop"))
    with pytest.raises(Refusal, match="another cluster"):
        backup.check_identity(at("cp1", "drop"), taken_with(authority("other").certificate_pem))


@pytest.mark.parametrize("typed", ["- --cluster-signing-cert-file={}", '- "--cluster-signing-cert-file"\n  - "{}"'])
def test_the_signer_gets_its_own_file_and_goes_back(typed):
    manifest = f"- --root-ca-file=/pki/ca.crt\n{typed.format('/pki/ca.crt')}\n"

    during = signer.pointed(manifest, at_own_file=True)

    assert during == f"- --root-ca-file=/pki/ca.crt\n{typed.format('/pki/ca-signer.crt')}\n"
    assert signer.pointed(during, at_own_file=False) == manifest
    assert signer.pointed(typed.format("/pki/mine.crt"), at_own_file=True) == typed.format("/pki/mine.crt")


def providers_through(rotation, text, *stages):
    seen = []
    for stage in stages:
        text = encryption_key.at(stage, "/file", text, rotation, "NEW")
        assert encryption_key.reached(text, rotation) >= stage
        providers = yaml.safe_load(text)["resources"][0]["providers"]
        keys = [
            provider.get("aescbc", {"keys": [{"name": "", "secret": "clear"}]})["keys"][0] for provider in providers
        ]
        seen.append(" ".join(f"{key['name'][:5]}={key['secret']}" for key in keys))
    return text, seen


ENCRYPTING = """\
kind: EncryptionConfiguration
resources:
  - resources: [secrets]
    providers: [{aescbc: {keys: [{name: key, secret: OLD}]}}, {identity: {}}]
"""
OF_THE_KEY = Rotation({Thing.ENCRYPTION_KEY: Pair(*map(encryption_key.hash_of, ["OLD", "NEW"]))}, since="2027")


def test_on_kubespray_the_new_key_ends_with_the_name_that_kubespray_keeps():
    stages = (Stage.TRUST, Stage.SWITCH, Stage.DROP, Stage.RENAME)

    _text, seen = providers_through(replace(OF_THE_KEY, renames_key=True), ENCRYPTING, *stages)

    assert seen == [
        "key=OLD key-2=NEW =clear",
        "key-2=NEW key=OLD =clear",
        "key-2=NEW key=NEW =clear",
        "key=NEW key-2=NEW =clear",
    ]


def test_taken_back_the_original_key_writes_before_the_new_one_goes():
    switched, _seen = providers_through(OF_THE_KEY, ENCRYPTING, Stage.TRUST, Stage.SWITCH)

    _text, seen = providers_through(OF_THE_KEY.taken_back(), switched, Stage.SWITCH, Stage.DROP)

    assert seen == ["key=OLD key-2=NEW =clear", "key=OLD =clear"]


@pytest.mark.parametrize(
    ("old", "changed", "words"),
    [
        ("aescbc: {keys: [{name: key, secret: OLD}]}", "kms: {name: vault}", "KMS"),
        ("[secrets]", "['*.*']", "cannot be proven"),
        ("providers:", "provider:", "damaged"),
    ],
)
def test_encryption_that_is_not_understood_is_refused(old, changed, words):
    with pytest.raises(Refusal, match=words):
        encryption_key.in_use(ENCRYPTING.replace(old, changed))


class Listing:
    def __init__(self, *items):
        self.items = items

    def list(self, _path, **_query):
        return self.items


@pytest.mark.parametrize(
    ("volume", "created", "is_outdated"),
    [
        ({"projected": {"sources": [{"serviceAccountToken": {}}]}}, "2027-01-01T00:00:00Z", True),
        ({"projected": {"sources": [{"serviceAccountToken": {}}]}}, "2027-01-01T00:00:01Z", False),
        ({"configMap": {"name": "kube-root-ca.crt"}}, "2026-01-01T00:00:00Z", True),
        ({"configMap": {"name": "other"}}, "2026-01-01T00:00:00Z", False),
        ({"hostPath": {"path": "/etc/calico"}}, "2026-01-01T00:00:00Z", True),
        ({"hostPath": {"path": "/etc/cal"}}, "2026-01-01T00:00:00Z", False),
    ],
)
def test_which_pods_are_replaced(volume, created, is_outdated):
    metadata = {"namespace": "a", "name": "b", "uid": "c", "creationTimestamp": created}
    pod = {"metadata": metadata, "spec": {"nodeName": "w1", "containers": [{}], "volumes": [{"name": "v", **volume}]}}
    outdated = pods.Outdated(1798761600.5, True, True, ["/etc/calico/certs/cert.crt"])

    assert bool(pods.outdated_pods(Listing(pod), {"w1": outdated}, {}).of_switch) is is_outdated


@pytest.mark.parametrize("typed", ["CA, etcd-ca", ["etcd_ca", "ca", "ca"], "[ca, etcd_ca]", "ca etcd_ca"])
def test_the_list_is_read_as_people_type_it(typed):
    assert Problems().read_fields(RotateOptions, {"slotwise_rotate": typed}.get)["things"] == (Thing.CA, Thing.ETCD_CA)


PKI = "/etc/kubernetes/pki"


def public_key(name):
    return x509.load(leaf(name).certificate_pem)[0].public_key


def with_files(one, *more):
    others = [each for each in one.facts.of_subjects if not isinstance(each, HostCredentials)]
    found = HostCredentials([*holdings.found_on(one).found, *more])
    return replace(one, facts=replace(one.facts, of_subjects=[*others, found]))


def proposal(part, one, hosts, rotation, *stages):
    servers = tuple(each.name for each in course.servers_among(hosts))
    known = {"observed": tuple(hosts), "members": tuple(hosts), "goal": Goal.ROTATE}
    state = cluster(names=[each.name for each in hosts], of_operation=course.Course(rotation, stages, servers), **known)
    proposed = part.propose(one, state)
    assert proposed.refusals == ()
    return proposed


def steps(proposed, kind):
    return [(step.on, step.task) for step in proposed.steps if isinstance(step.task, kind)]


def of_ca_and_account_key():
    account_key = Pair(public_key("old"), public_key("new"))
    return replace(begun(), pairs={**begun().pairs, Thing.SERVICE_ACCOUNT_KEY: account_key})


ACCOUNT_KEY = Credential(f"{PKI}/sa.pub", public_key("old") + public_key("new"), "", f"{PKI}/sa.key")


def test_each_key_is_fetched_from_a_host_that_has_it():
    rotation = of_ca_and_account_key()
    hosts = [at("cp1", "trust", rotation), with_files(at("cp2", "trust", rotation, has_key=False), ACCOUNT_KEY)]

    switch = proposal(host_stages, hosts[1], hosts, rotation, Stage.SWITCH)
    begin = proposal(cluster_stages, hosts[0], hosts, rotation, Stage.BEGIN)

    fetched = [(on, task.things) for on, task in steps(switch, on_node.ReadKeys)]
    assert fetched == [("cp1", ["ca"]), (None, ["service_account_key"])]
    checked = [(on, list(task.key_paths)) for on, task in steps(begin, on_node.ReadAuthorityKeys)]
    assert checked == [(None, ["ca"]), ("cp2", ["service_account_key"])]


def test_a_signers_file_that_no_manifest_names_holds_no_extension_back():
    extended = signing.extended_authority(OLD, authority().key_pem, time.time() + 86400)
    extension = replace(begun(), pairs={Thing.CA: Pair(OLD, extended)}, extends=True)
    plane = with_files(at("cp1", "", extension, trusted=extended), Credential(f"{PKI}/ca-signer.crt", OLD))

    assert course.of_extension([plane], ["cp1"], cluster(names=["cp1"])).stages == (Stage.PODS, Stage.FINISH)


def test_the_first_plan_names_stray_certificates_and_what_stays_trusted():
    trusted = OLD + authority("corporate").certificate_pem
    plane = with_files(at("cp1", "", trusted=trusted), Credential(f"{PKI}/alice.crt", leaf("alice").certificate_pem))

    notes = " ".join(proposal(host_stages, plane, [plane], Rotation({Thing.CA: Pair(OLD)}), Stage.BEGIN).notes)

    assert f"locked out: alice, as {PKI}/alice.crt has no key" in notes
    assert f"{PKI}/ca.crt goes on trusting the CA corporate (sha256:" in notes


def test_every_server_is_checked_before_a_take_back():
    hosts = [at("cp1", "switch", begun()), at("cp2", "switch", begun()), at("w1", "switch")]

    turning = proposal(cluster_stages, hosts[0], hosts, begun().taken_back(), Stage.TURN_BACK)

    order = [(step.on, type(step.task).__name__) for step in turning.steps[1:4]]
    assert order == [(None, "RequireUnchanged"), ("cp2", "RequireUnchanged"), (None, "RecordRotation")]


def test_the_end_clears_the_workers_undo_logs_before_the_record():
    worker = at("w1", "drop")
    records = {f"{paths.PREVIOUS_ROTATION}/index.json": '{"version": 1, "open": false}'}
    hosts = [
        at("cp1", "drop", begun()),
        replace(worker, facts=replace(worker.facts, records=records)),
        at("w2", "drop"),
    ]

    finish = proposal(cluster_stages, hosts[0], hosts, begun(), Stage.FINISH)

    assert [on for on, _task in steps(finish, on_node.EndRotation)] == ["w1", None]


@pytest.mark.parametrize("stage", ["TRUST", "SWITCH"])
def test_a_lone_etcd_host_is_settled_with_no_api(stage):
    rotation = replace(begun(), pairs={Thing.ETCD_CA: Pair(OLD, new())})
    records = at("cp1", "trust", rotation, interrupted_at=stage).facts.records
    member = on_host("cp1")
    facts = replace(member.facts, control_plane=None, kubelet=None, kubelet_conf=None, records=records)
    member = replace(member, facts=facts, groups=frozenset({"etcd"}))

    with Draft() as draft:
        without_api.settle(member, cluster(names=[]), draft)

    assert startup.has_open_change(member)
    assert [task.transaction.restarts_etcd_service for _on, task in steps(draft.proposal, Confirm)] == [True]


def test_the_plan_says_that_snapshots_need_the_key_that_is_dropped():
    assert "every earlier etcd snapshot, which cannot be read" in " ".join(wording.locked_out(OF_THE_KEY, ()))
    assert "snapshot from after the switch" in " ".join(wording.locked_out(OF_THE_KEY.taken_back(), ()))


def test_a_take_back_says_which_credentials_stay_valid():
    said = list(wording.locked_out(of_ca_and_account_key().taken_back(), ()))

    assert said[0].startswith("still valid: every certificate that the new ca has issued")
    assert said[2] == "locked out: every token outside the cluster that the new service-account key has signed"


def pod_with(spec, uid="c", owner=None, ready=True):
    metadata = {"namespace": "a", "name": uid, "uid": uid, "creationTimestamp": "2027-01-01T00:00:00Z"}
    if owner:
        metadata["ownerReferences"] = [{"controller": True, "apiVersion": "apps/v1", "kind": owner, "name": "web"}]
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
    return {"metadata": metadata, "spec": {"nodeName": "w1", "containers": [{}], **spec}, "status": status}


CREATED = 1798761600


@pytest.mark.parametrize(
    "spec",
    [
        {"volumes": [{"name": "v", "secret": {"secretName": "legacy"}}]},
        {"volumes": [{"name": "v", "projected": {"sources": [{"secret": {"name": "legacy"}}]}}]},
        {"containers": [{"env": [{"name": "A"}, {"name": "B", "valueFrom": {"secretKeyRef": {"name": "legacy"}}}]}]},
        {"initContainers": [{"envFrom": [{"secretRef": {"name": "legacy"}}]}]},
    ],
)
def test_a_pod_is_outdated_until_it_is_younger_than_its_legacy_token(spec):
    def found(renewed, has_ca=False):
        by_node = {"w1": pods.Outdated(math.inf, has_ca, not has_ca, [])}
        return [bool(each) for each in pods.outdated_pods(Listing(pod_with(spec)), by_node, renewed)]

    assert found({"a/legacy": math.inf}) == found({"a/legacy": CREATED}) == [False, True]
    assert found({"a/legacy": CREATED - 1}) == found({"b/legacy": math.inf}) == [False, False]
    assert found({"a/legacy": math.inf}, has_ca=True) == [True, False]


def test_a_legacy_token_is_due_until_the_new_key_has_signed_it():
    def secret(name):
        header = base64.urlsafe_b64encode(json.dumps({"kid": published._key_id(public_key(name))}).encode())
        metadata = {
            "namespace": "a",
            "name": name,
            "annotations": {"slotwise.kube/token-renewed": "2027-01-01T00:00:00Z"},
        }
        return {"metadata": metadata, "data": {"token": base64.b64encode(header + b".rest")}}

    renewed = published.legacy_tokens(Listing(secret("old"), secret("new")), [public_key("new")])

    assert renewed == {"a/old": math.inf, "a/new": CREATED}


def test_legacy_tokens_have_a_stage_only_if_a_pod_uses_one_and_not_before_the_stop():
    rotation = of_ca_and_account_key()
    hosts = [with_files(at("cp1", "switch", rotation), ACCOUNT_KEY), at("w1", "switch")]
    whole = decided(hosts, RotateOptions())
    from_pods = replace(whole, stages=whole.stages[1:])
    users = {"w1": course.NodePods([Pod.parse(pod_with({}, owner="ReplicaSet"))])}

    assert from_pods.without_idle_stages(hosts).stages == (Stage.DROP, Stage.FINISH)
    assert replace(from_pods, legacy_token_pods=users).without_idle_stages(hosts).stages[0] is Stage.TOKENS
    assert left(hosts, RotateOptions(keeps_old=True)) == "switch pods"


@pytest.mark.parametrize(
    ("owner", "replacement", "waits"),
    [
        ("ReplicaSet", True, False),
        ("ReplicaSet", False, True),
        ("ReplicaSet", None, True),
        ("DaemonSet", True, False),
        ("DaemonSet", False, True),
        ("DaemonSet", None, False),
        ("Workflow", None, False),
    ],
)
def test_only_a_replacement_that_is_owed_is_waited_for(monkeypatch, owner, replacement, waits):
    """`replacement` is whether the new pod is Ready, and None if there is none."""
    client = Listing(pod_with({}, "old", owner))
    client.find = lambda _path: {"metadata": {}, "spec": {"replicas": 1}}

    def evict(_options):
        client.items = () if replacement is None else (pod_with({}, "new", owner, replacement),)

    obstacles = []
    monkeypatch.setattr(pods, "PodRemover", lambda *_, **__: SimpleNamespace(add=list, run=evict, left=()))
    monkeypatch.setattr(pods.health, "wait", lambda obstacle, *_: obstacles.append(obstacle()))

    pods.ReplacePods(["old"], DrainOptions()).run(Api(client, "w1", 0, None))

    assert [bool(each) for each in obstacles] == [waits]
