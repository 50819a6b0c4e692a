"""A component is not restarted into a flag, a volume or an admission plugin whose file is not there."""

import dataclasses

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.named_files import (
    FindNamedFiles,
)
from tests.unit.plan.builders import plain_questions, plan, reasons, refusal
from tests.unit.plan.test_component_config import ARGS, MANIFEST, disk, plane

PKI = "/etc/kubernetes/pki"
ADMISSION = {ARGS: {"admission-control-config-file": f"{PKI}/admission.yaml"}}
RATE_LIMIT = {"kube_apiserver_enable_admission_plugins": ["EventRateLimit"]}


def volume(path_type, host_path="/srv/auth"):
    return {"apiserver_extra_volumes": [{"name": "a", "hostPath": host_path, "mountPath": "/a", "pathType": path_type}]}


@pytest.fixture
def planned(fs):
    """Plans for a control plane, whose questions the node's own code answers from these files."""

    def decide(variables, files=(), manifest=None):
        for path, text in dict(files).items():
            fs.create_file(path, contents=text)
        one = plane(manifest or disk(), **variables)
        questions = plain_questions(plan(one))
        assert all(isinstance(question.task, FindNamedFiles) for question in questions.values())
        answers = {key: question.task.run().values for key, question in questions.items()}
        return plan(dataclasses.replace(one, answers=answers))

    return decide


@pytest.mark.parametrize(
    "flag",
    [
        *("token-auth-file", "authorization-config", "audit-webhook-config-file", "etcd-cafile", "etcd-keyfile"),
        *("kubelet-certificate-authority", "kubelet-client-key", "kubeconfig", "config", "tls-sni-cert-key"),
    ],
)
def test_a_flag_that_names_a_missing_file_is_refused(planned, flag):
    variables = {ARGS: {flag: f"{PKI}/new"}}
    assert f"--{flag} needs {PKI}/new, which is not on this host" in refusal(planned(variables))
    assert reasons(planned(variables, {f"{PKI}/new": ""}))


@pytest.mark.parametrize("path", ["/etc/tokens.csv", "tokens.csv", f"{PKI}/../tokens.csv"])
def test_a_file_that_is_on_the_host_but_in_no_volume_is_refused(planned, path):
    assert "in none of its volumes" in refusal(planned({ARGS: {"token-auth-file": path}}, {"/etc/tokens.csv": ""}))


def test_a_file_is_looked_for_where_its_volume_has_it_on_the_host(planned):
    variables = {ARGS: {"token-auth-file": "/a/tokens.csv"}, **volume("")}
    assert "needs /srv/auth/tokens.csv" in refusal(planned(variables, {"/a/tokens.csv": ""}))
    assert reasons(planned(variables, {"/srv/auth/tokens.csv": ""}))


def test_a_volume_that_moves_away_from_the_file_of_an_unchanged_flag_is_refused(planned):
    moved = [{"name": "k8s-certs", "hostPath": "/srv/pki", "mountPath": PKI}]
    assert "--client-ca-file needs /srv/pki/ca.crt" in refusal(planned({"apiserver_extra_volumes": moved}))


def test_both_files_of_an_sni_certificate_are_looked_for(planned):
    variables = {ARGS: {"tls-sni-cert-key": f"{PKI}/a.crt,{PKI}/a.key:a.example.com,b.example.com"}}
    (refused,) = planned(variables, {f"{PKI}/a.crt": ""}).refusals
    assert f"{PKI}/a.key, which is not" in refused


@pytest.mark.parametrize(
    "variables",
    [
        {ARGS: {"etcd-prefix": "/registry", "oidc-username-prefix": "/oidc:", "event-ttl": "2h"}},
        {ARGS: {"audit-log-path": "/var/log/new.log", "log-file": "/new.log", "cert-dir": "/new"}},
        {ARGS: {"token-auth-file": "", "cloud-config": "/dev/null"}},
        {"kubernetes_audit": True},
        volume("DirectoryOrCreate"),
        volume(""),
    ],
)
def test_the_host_is_not_asked_where_no_input_file_changes_but_those_that_the_plan_writes(variables):
    decided = plan(plane(disk("--token-auth-file=/elsewhere"), **variables))
    assert reasons(decided)
    assert not plain_questions(decided)


@pytest.mark.parametrize(
    ("path_type", "files", "problem"),
    [
        ("Directory", [], "/srv/auth, which is not on this host"),
        ("File", ["/srv/auth/x"], "/srv/auth, which is a directory and not a file"),
        ("Socket", ["/srv/auth"], "/srv/auth, which is a file and not a socket"),
        ("FileOrCreate", [], "/srv, which is not on this host"),
    ],
)
def test_a_volume_whose_host_path_is_not_what_its_type_says_is_refused(planned, path_type, files, problem):
    assert f"the volume a needs {problem}" in refusal(planned(volume(path_type), dict.fromkeys(files, "")))


def test_a_volume_whose_host_path_is_there_is_accepted(planned):
    assert reasons(planned(volume("Directory"), {"/srv/auth/x": ""}))


@pytest.mark.parametrize("plugin", ["EventRateLimit", "ImagePolicyWebhook"])
def test_an_admission_plugin_with_no_configuration_file_is_refused(planned, plugin):
    refused = refusal(planned({"kube_apiserver_enable_admission_plugins": [plugin]}))
    assert f"{plugin} needs a configuration, and there is no --admission-control-config-file" in refused


@pytest.mark.parametrize(
    ("text", "accepted"),
    [
        ("plugins:\n- name: EventRateLimit\n  path: limits.yaml\n", True),
        ("plugins:\n- name: EventRateLimit\n  configuration: {limits: [{type: Server}]}\n", True),
        ("plugins:\n- name: PodSecurity\n  path: p.yaml\n# - name: EventRateLimit\n", False),
        ("plugins:\n- name: EventRateLimit\n", False),
        ("plugins: [", False),
        ("", False),
    ],
)
@pytest.mark.parametrize("flag_is_new", [True, False])
def test_the_configuration_file_must_have_an_entry_for_the_plugin(planned, text, accepted, flag_is_new):
    manifest = disk() if flag_is_new else disk(f"--admission-control-config-file={PKI}/admission.yaml")
    decided = planned(RATE_LIMIT | ADMISSION, {f"{PKI}/admission.yaml": text}, manifest)
    assert (f"{PKI}/admission.yaml has none" in " ".join(decided.refusals)) is not accepted
    assert (decided.refusals == ()) is accepted


def test_a_plugin_that_runs_is_not_left_without_its_configuration(planned):
    manifest = disk(f"--admission-control-config-file={PKI}/admission.yaml")
    manifest[MANIFEST] = manifest[MANIFEST].replace("=NodeRestriction", "=NodeRestriction,EventRateLimit")
    assert not plain_questions(plan(plane(manifest, **{ARGS: {"v": 3}})))
    assert "EventRateLimit needs" in refusal(planned({ARGS: {"admission-control-config-file": ""}}, (), manifest))


def test_the_refusal_can_be_waived(planned):
    variables = {ARGS: {"token-auth-file": f"{PKI}/new"}, **RATE_LIMIT}
    assert "slotwise_waive_checks=flags" in refusal(planned(variables))
    assert reasons(planned(variables | {"slotwise_waive_checks": "flags"}))
