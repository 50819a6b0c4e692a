"""The control plane's configuration, against a manifest that kubeadm wrote."""

import dataclasses
from pathlib import Path

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.component_config import (
    ReconfigureComponents,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.config_files import (
    ConfigFiles,
    NamedFile,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import pki
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import InputError
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.control_plane import kubeadm_config
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.control_plane.features.audit import POLICY_FILE
from tests.unit.plan.builders import (
    answered,
    cluster,
    control_plane,
    having,
    host,
    plain_questions,
    plan,
    reasons,
    refusal,
    said,
    task_of,
    want,
    whole_plan,
)

SERVER, ARGS = "kube-apiserver", "kube_kubeadm_apiserver_extra_args"
MANIFEST = f"{paths.MANIFESTS}/{SERVER}.yaml"
SAMPLE = yaml.safe_load((Path(__file__).parents[1] / "node/root" / MANIFEST[1:]).read_text())
ENCRYPTED = {
    ARGS: {"encryption-provider-config": "/enc/config"},
    "apiserver_extra_volumes": [{"name": "enc", "hostPath": "/etc/enc", "mountPath": "/enc"}],
}


def disk(*flags):
    pod = yaml.safe_load(yaml.safe_dump(SAMPLE))
    main = pod["spec"]["containers"][0]
    main["command"] = [word for word in main["command"] if "audit" not in word] + list(flags)
    main["volumeMounts"] = [mount for mount in main["volumeMounts"] if "audit" not in mount["name"]]
    pod["spec"]["volumes"] = [volume for volume in pod["spec"]["volumes"] if "audit" not in volume["name"]]
    return {MANIFEST: yaml.safe_dump(pod)}


def plane(files, name="cp1", newer=(), **variables):
    found = control_plane()
    found = dataclasses.replace(found, manifests=found.manifests | {SERVER: files[MANIFEST]})
    looked_at = {POLICY_FILE: NamedFile(POLICY_FILE in files, files.get(POLICY_FILE), POLICY_FILE in newer)}
    others = ("/etc/enc/config", "/etc/kubernetes/pki/admission.yaml")
    policies = ConfigFiles({SERVER: looked_at | dict.fromkeys(others, NamedFile(exists=True, text=""))})
    return having(
        host(name, variables, control_plane=found), policies, kube_apiserver=files.get(paths.OWNED_OF[SERVER])
    )


def applied(files, **variables):
    one = plane(files, **variables)
    answers = {key: {"providers": ["aescbc"]} for key in plain_questions(plan(one))}
    decided = answered(dataclasses.replace(one, answers=answers), lambda _order: said())
    assert (decided.refusals, decided.restarts, decided.drain) == ((), {SERVER}, False)
    files = files | {each.path: each.content for each in task_of(decided, ReconfigureComponents).components[0].writes}
    files = {path: text for path, text in files.items() if text is not None}
    assert reasons(plan(plane(files, **variables))) == []
    return files


def flags(files):
    return set(yaml.safe_load(files[MANIFEST])["spec"]["containers"][0]["command"])


def test_a_flag_goes_back_to_what_it_was_and_one_that_was_there_or_has_been_changed_since_stays():
    before = disk("--event-ttl", "1h", "--v=2")
    after = applied(before, **{ARGS: {"event-ttl": "2h", "--v": 2, "profiling": False, "goaway_chance": 0.01}})
    assert flags(after) - flags(before) == {"--event-ttl=2h", "--profiling=false", "--goaway-chance=0.01"}
    after[MANIFEST] = after[MANIFEST].replace("0.01", "0.02")
    undone = applied(after)
    assert (flags(undone) - flags(before), list(undone)) == ({"--event-ttl=1h", "--goaway-chance=0.02"}, [MANIFEST])


def test_a_repeated_flag_of_ours_loses_the_value_that_the_inventory_drops():
    both = applied(disk(), **{ARGS: {"oidc-required-claim": ["a=b", "c=d"]}})
    one = applied(both, **{ARGS: {"oidc-required-claim": "a=b"}})
    assert flags(both) - flags(one) == {"--oidc-required-claim=c=d"}
    assert flags(applied(one)) == flags(disk())


def test_lists_keep_the_entries_that_the_inventory_does_not_name():
    variables = {"kube_apiserver_feature_gates": "B=yes"}
    variables |= {"kube_apiserver_enable_admission_plugins": ["X"], "kube_apiserver_disable_admission_plugins": ["Y"]}
    before = disk("--feature-gates=C=false", "--disable-admission-plugins=X")
    after = applied(before, **variables)
    assert flags(after) - flags(before) == {
        *("--feature-gates=C=false,B=true", "--disable-admission-plugins=Y"),
        "--enable-admission-plugins=NodeRestriction,X",
    }
    assert flags(applied(after)) == flags(before)


def test_a_components_own_gates_take_the_place_of_the_shared_ones():
    said_ = reasons(plan(plane(disk(), kube_feature_gates=["A=true"], kube_apiserver_feature_gates=["B=true"])))
    gates = [reason.split()[1:4:2] for reason in said_ if "--feature-gates" in reason]
    assert gates == [["kube-scheduler", "A:"], ["kube-controller-manager", "A:"], [SERVER, "B:"]]


def test_what_only_says_off_and_what_kubespray_wrote_change_nothing():
    by_hand = disk("--audit-log-path=-", "--oidc-client-id=x", "--profiling=False", "--v=1", "--v=2")
    off = {"kubernetes_audit": "no", "kube_oidc_auth": False, "apiserver_extra_volumes": {}, "kube_feature_gates": []}
    assert reasons(plan(plane(by_hand, **off, **{ARGS: {"profiling": False, "v": 1}}))) == []


def test_audit_gets_a_policy_its_volumes_and_kubesprays_defaults_and_loses_them_again():
    after = applied(disk(), kubernetes_audit=True)
    assert {f"--audit-policy-file={POLICY_FILE}", "--audit-log-maxage=30"} <= flags(after)
    assert "/var/log/kubernetes/audit" in after[MANIFEST] and "RequestResponse" not in after[POLICY_FILE]
    custom = applied(after, kubernetes_audit=True, audit_policy_custom_rules="# ours\r\n- level: None\r\n")
    assert (custom[MANIFEST], yaml.safe_load(custom[POLICY_FILE])["rules"]) == (after[MANIFEST], [{"level": "None"}])
    undone = applied(custom, kubernetes_audit=False)
    assert (list(undone), flags(undone), "audit" in undone[MANIFEST]) == ([MANIFEST], flags(disk()), False)


def test_a_policy_that_was_edited_by_hand_restarts_the_api_server_unless_it_is_bad():
    files = applied(disk(), kubernetes_audit=True)
    files = {MANIFEST: files[MANIFEST], POLICY_FILE: files[POLICY_FILE]}
    assert reasons(plan(plane(files, newer=[POLICY_FILE]))) == [
        f"restart: {POLICY_FILE} changed after {SERVER} started"
    ]
    files[POLICY_FILE] = files[POLICY_FILE].replace("Metadata", "Everything")
    assert "give each rule a level" in refusal(plan(plane(files, newer=[POLICY_FILE])))


def test_a_variable_that_cannot_be_templated_is_not_taken_for_dropped():
    one = plane(applied(disk(), **{ARGS: {"v": 3}}))
    decided = plan(dataclasses.replace(one, wanted=dataclasses.replace(one.wanted, untemplated=frozenset({ARGS}))))
    assert (reasons(decided), decided.notes) == (
        [],
        (f"{SERVER} keeps v, which we set, since {ARGS} cannot be templated",),
    )


def test_encryption_keys_are_never_dropped_or_changed():
    files = applied(disk(), **ENCRYPTED)
    dropped = plan(plane(files))
    assert (reasons(dropped), "Secrets are encrypted" in dropped.notes[0]) == ([], True)
    elsewhere = [{"name": "enc", "hostPath": "/etc/other", "mountPath": "/enc"}]
    for change in ({ARGS: {"encryption-provider-config": "/enc/other"}}, {"apiserver_extra_volumes": elsewhere}):
        assert "could then read no Secret" in refusal(plan(plane(files, **ENCRYPTED | change)))


@pytest.mark.parametrize(("first", "allowed"), [("aescbc", False), ("identity", True)])
def test_with_several_api_servers_none_may_write_with_a_key_before_all_have_it(first, allowed):
    text = f"resources:\n- providers: # identity\n  - {first}: {{}}\n  - secretbox: {{}}\n"
    one, state = plane(disk(), **ENCRYPTED), cluster(names=("cp1", "cp2"))
    answers = {key: {"providers": pki.first_providers(text)} for key in plain_questions(plan(one, state))}
    assert (plan(dataclasses.replace(one, answers=answers), state).refusals == ()) is allowed


@pytest.mark.parametrize(
    ("more", "lacks_identity", "why"),
    [
        ({}, False, ""),
        ({}, True, "as its last provider"),
        ({"kube_api_runtime_config": ["a=b"]}, False, "nothing else"),
    ],
)
def test_a_lone_api_server_begins_to_encrypt_only_where_nothing_calls_for_a_rollback(more, lacks_identity, why):
    one = plane(disk(), **ENCRYPTED, **more)
    answers = {key: {"providers": ["aescbc"], "lacks_identity": lacks_identity} for key in plain_questions(plan(one))}
    refusals = " ".join(plan(dataclasses.replace(one, answers=answers)).refusals)
    assert (bool(refusals), why in refusals) == (bool(why), True)


@pytest.mark.parametrize(
    ("variables", "why"),
    [
        ({ARGS: {"etcd-prefix": "/elsewhere"}}, "would end every pod"),
        ({ARGS: {"secure-port": 443}}, "neither its probes nor its clients"),
        (
            {"apiserver_extra_volumes": [{"name": "x", "hostPath": "/x", "mountPath": "/etc/kubernetes/pki"}]},
            "two volumes",
        ),
    ],
)
def test_what_would_come_up_and_do_harm_is_refused(variables, why):
    assert why in refusal(plan(plane(disk(), **variables)))


@pytest.mark.parametrize(
    "variables",
    [
        {ARGS: {"a b": "swordfish"}},
        {ARGS: {"token": "swordfish\n--other"}},
        {"scheduler_extra_volumes": [{"name": "Bad", "hostPath": "/a", "mountPath": "/a"}]},
        {"kube_scheduler_feature_gates": ["A"]},
        {"audit_policy_custom_rules": "- level: All"},
    ],
)
def test_bad_values_are_named_and_no_flags_value_is_shown(variables):
    with pytest.raises(InputError, match=next(iter(variables))) as error:
        want(**variables)
    assert "swordfish" not in str(error.value)


@pytest.mark.parametrize("version", ["v1beta3", "v1beta4"])
def test_kubeadm_config_gets_what_all_agree_on_keeps_kubeadms_plugin_and_is_as_it_was_after_the_drop(version):
    config, shared = {"apiVersion": f"kubeadm.k8s.io/{version}"}, {"kube_apiserver_enable_admission_plugins": ["X"]}
    hosts = [plane(disk(), name, **shared, **{ARGS: {"v": name[2]}}) for name in ("cp1", "cp2")]
    state = cluster(names=("cp1", "cp2"), config=config)
    assert whole_plan(hosts[:1], state).cluster.steps == ()
    edit = task_of(whole_plan(hosts, state).cluster, kubeadm_config.EditKubeadmConfig)
    after, flag = (
        kubeadm_config.edited(config, edit.changes),
        {"name": "enable-admission-plugins", "value": "NodeRestriction,X"},
    )
    assert after["apiServer"] == {"extraArgs": [flag] if version == "v1beta4" else {flag["name"]: flag["value"]}}
    state = dataclasses.replace(state, config=after, config_record=edit.owned.record())
    undo = task_of(
        whole_plan([plane(disk(), name) for name in ("cp1", "cp2")], state).cluster, kubeadm_config.EditKubeadmConfig
    )
    assert (kubeadm_config.edited(after, undo.changes)["apiServer"], undo.owned.record()) == ({}, None)


@pytest.mark.parametrize(("controllers", "is_refused"), [("bootstrapsigner,tokencleaner", True), ("*,-ttl", False)])
def test_a_list_of_controllers_must_keep_the_usual_ones(controllers, is_refused):
    decided = plan(plane(disk(), kube_kubeadm_controller_extra_args={"controllers": controllers}))
    assert any("--controllers" in each for each in decided.refusals) is is_refused
