"""Every byte that we do not mean to change stays, from the host's disk through the plan and back."""

import dataclasses
import os
import subprocess
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.slotwise.kube.plugins.module_utils._node import codec, paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.load_balancer import LoadBalancer
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import envfile, files, kubeconfig, pki
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Refusal, yaml_edit
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.components import flag_edit, layouts
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.components.owned_settings import Owned
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects import load_balancer
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.containerd import toml_edit
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.control_plane.features import audit_policy
from tests.unit.plan.builders import authority, cluster, host, kubelet, leaf, plan, reasons
from tests.unit.plan.test_containerd import CONFIG, HOSTS, MIRRORS, READY, applied

WAYS_TO_SAVE = {
    "plain": lambda data: data,
    "latin-1": lambda data: b"# Jos\xe9\n" + data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: b"\xef\xbb\xbf# first\n" + data,
    "no final newline": lambda data: data.removesuffix(b"\n"),
    "all at once": lambda data: (b"\xef\xbb\xbf# Jos\xe9\n" + data.removesuffix(b"\n")).replace(b"\n", b"\r\n"),
}


@pytest.fixture(params=WAYS_TO_SAVE)
def saved(request, tmp_path):
    """Saves a text in one way, and returns what the controller gets of that file."""

    def save_and_read(text):
        data = WAYS_TO_SAVE[request.param](text.encode())
        (tmp_path / "read").write_bytes(data)
        read = codec.loads(codec.dumps(files.read(str(tmp_path / "read"))).encode("ascii"))
        files.write(str(tmp_path / "written"), read)
        assert (tmp_path / "written").read_bytes() == data
        return read

    return save_and_read


KUBESPRAY_ENV = 'LEVEL="--v=2"\nKUBELET_ARGS="--config=/c \\\n--max-pods 90 \\\n--root-dir=/r \\\n "\nLAST=bare\n'
KUBESPRAY_CONFIG = """---
kind: KubeletConfiguration
eventBurst: 10  # See the runbook.
clusterDNS:
- 10.0.0.10

# For the system.
kubeReserved:
    cpu: "1"
address: '0.0.0.0'
"""


def test_kubesprays_files_change_in_the_wanted_values_alone_and_come_back_whole(saved):
    layout = layouts.Kubespray()
    before = {layout.flags_path: saved(KUBESPRAY_ENV), layout.config_path: saved(KUBESPRAY_CONFIG)}
    wanted = {("eventBurst",): 20, ("kubeReserved", "memory"): "1Gi", ("logging", "verbosity"): 3}
    edit = layout.edit(kubelet(kubespray=True, files=before), Owned(), wanted, {"root-dir": ["/s"], "node-ip": ["a"]})
    config = KUBESPRAY_CONFIG.replace("10  #", "20  #").replace('"1"\n', '"1"\n    memory: 1Gi\n')
    assert edit.files == {
        layout.flags_path: saved(KUBESPRAY_ENV.replace("=/r", "=/s --node-ip=a")),
        layout.config_path: saved(f"{config}logging:\n  verbosity: 3\n"),
    }
    assert layout.edit(kubelet(kubespray=True, files=edit.files), edit.owned, {}, {}).files == before


def test_a_kubelets_plan_does_not_depend_on_how_its_files_were_saved(saved):
    layout = layouts.Kubespray()
    texts = {layout.flags_path: KUBESPRAY_ENV, layout.config_path: KUBESPRAY_CONFIG}
    variables = {"kubelet_config_extra_args": {"eventBurst": 20, "address": "0.0.0.0"}, "kubelet_max_pods": 90}
    for these in (texts, {path: saved(text) for path, text in texts.items()}):
        one = host("w1", variables, kubelet=kubelet(kubespray=True, flags="--max-pods 90 --root-dir=/r", files=these))
        assert reasons(plan(one)) == ["restart: kubelet eventBurst: running 10, wanted 20"]


@pytest.mark.parametrize(
    ("before", "flags", "after"),
    [
        ('A="--a 1 --b  --c=3"', {"b": ["true"], "c": ["4"]}, 'A="--b  --c=4"'),
        ('A="--a=1 --b -1 --a=2"', {"a": ["3"], "b": ["-1"]}, 'A="--a=3 --b -1"'),
        ('A="--a=\'x y\' --b=\\"z\\""', {"a": ["x y"], "b": ["z"], "c": ["1"]}, 'A="--a=\'x y\' --b=\\"z\\" --c=1"'),
        ("A='--a 1'", {"a": ["1"], "b": ["2"]}, "A='--a 1 --b=2'"),
        ('A="--a=caf\udce9"', {"a": ["caf\ufffd"], "b": ["2"]}, 'A="--a=caf\udce9 --b=2"'),
        ('# x\rA="--a=1"\r', {"a": ["2"]}, '# x\rA="--a=2"\r'),
        ('A=""', {"a": ["1"]}, 'A="--a=1"'),
        ("  A=--a=1", {"a": ["1"], "b": ["2"]}, '  A="--a=1 --b=2"'),
    ],
)
def test_other_flags_stay_as_they_were_typed(before, flags, after):
    assert flag_edit.edited(before, "A", flags) == after


def test_etcds_environment_changes_in_the_assigned_variables_alone(saved):
    before = "ETCD_NAME=etcd1\nETCD_INITIAL_CLUSTER=a\nETCD_DATA_DIR=/d\n"
    after = envfile.assign(envfile.assign(saved(before), "ETCD_INITIAL_CLUSTER", "b"), "STATE", "existing")
    assert after == saved(before.replace("=a", '="b"') + 'STATE="existing"\n')
    assert list(envfile.parse(after).values()) == ["etcd1", "b", "/d", "existing"]


def test_containerds_configuration_changes_in_the_wanted_values_alone_and_comes_back_whole(saved):
    before = READY + '[plugins.\'io.containerd.grpc.v1.cri\']\n  sandbox_image   =   "r/pause:3.8" # "Ours" # too\n'
    login = {"containerd_registry_auth": [{"registry": "r", "auth": "x"}]}
    after = applied({CONFIG: saved(before)}, {"pod_infra_version": "3.10", **login}, "restart")
    added = '\n[plugins."io.containerd.grpc.v1.cri".registry.configs.r.auth]\nauth = "x"\n'
    assert after[CONFIG] == saved(before.replace("3.8", "3.10") + added)
    assert applied(after, {}, "restart") == {CONFIG: saved(before)}


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        (
            "a = {b = 1, c = 2} # x\nd=1\n",
            {("a", "b"): None, ("a", "e", "f"): 3},
            "a = {c = 2, e = {f = 3}} # x\nd=1\n",
        ),
        ("[t]\na.b = 1 # x\n", {("t", "a", "c"): 2}, "[t]\na.b = 1 # x\na.c = 2\n"),
        ('"a=b" = [\n "#", # x\n] # y\n', {("a=b",): []}, '"a=b" = [] # y\n'),
        ("# a\u2028b\x85\na = 1\n", {("a",): 2}, "# a\u2028b\x85\na = 2\n"),
        ("\ufeffa = 1\n", {("version",): 2}, "\ufeffversion = 2\na = 1\n"),
        ("[p.a]\nx = 1\n[q]\n[p.b]\nx = 1\n", {("p", "b", "x"): 2}, "[p.a]\nx = 1\n[q]\n[p.b]\nx = 2\n"),
        ("  [m.a]\n  x = 1\n  [m.b]\n  x = 1\n", {("m", "a", "x"): 2}, "  [m.a]\n  x = 2\n  [m.b]\n  x = 1\n"),
        ("[a]\r\n# b\r\n[a.b]\r\n", {("a", "x"): 1}, "[a]\r\nx = 1\r\n# b\r\n[a.b]\r\n"),
        ("[a]\n\n[m.'r.io']\nx = 1\n\n# z\n[z]\n", {("m", "r.io", "x"): None}, "[a]\n\n# z\n[z]\n"),
    ],
)
def test_toml_is_edited_in_place_however_it_is_written(before, changes, after):
    assert toml_edit.edited("config.toml", before, changes) == after


@pytest.mark.parametrize("before", ["a = 1\n", "[a]\nb = 1\n[[t]]\n[u]\n[[t]]\nx = 1\n"])
def test_a_toml_edit_that_would_change_more_is_refused(before):
    with pytest.raises(Refusal, match=r"config\.toml cannot be edited in place at a\.b"):
        toml_edit.edited("config.toml", before, {("a", "b"): 2})


def test_only_an_edit_of_toml_needs_tomlkit(monkeypatch):
    script = f"import sys, {load_balancer.__name__}, {toml_edit.__name__}; assert 'tomlkit' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], env={"PYTHONPATH": os.pathsep.join(sys.path)}, check=True)
    for name in ("tomlkit", "tomlkit.exceptions"):
        monkeypatch.setitem(sys.modules, name, None)
    assert applied({CONFIG: READY}, MIRRORS, "files")[CONFIG] == READY
    with pytest.raises(Refusal, match="pip install tomlkit"):
        toml_edit.edited("config.toml", "a = 1\n", {("a",): 2})


def test_a_hosts_file_that_ours_replaced_comes_back_whole(saved):
    before = {CONFIG: READY, HOSTS: saved('[host."https://old"]\n  capabilities = ["pull"]\n')}
    assert applied(applied(before, MIRRORS, "files"), {"containerd_registries_mirrors": []}, "files") == before


def test_a_hosts_file_that_says_what_is_wanted_is_left_alone(saved):
    theirs = saved('[host."https://me:swordfish@m"]\n  capabilities = ["pull", "resolve"]\n')
    assert applied({CONFIG: READY, HOSTS: theirs}, MIRRORS, "none")[HOSTS] == theirs


def test_an_audit_policy_changes_in_its_rules_alone(saved):
    before = "apiVersion: audit.k8s.io/v1 # v1\nkind: Policy\nrules:\n- level: None\n\n# Noise.\nomitStages: [Panic]\n"
    assert audit_policy.flaw(saved(before)) is None
    assert audit_policy.with_rules(saved(before), [{"level": "None"}]) == saved(before)
    assert audit_policy.with_rules(saved(before), [{"level": "Request"}]) == saved(before.replace("None", "Request"))


def test_a_kubeconfig_changes_in_its_server_alone(saved):
    before = "clusters:\n- cluster:\n    server: https://old:6443\n"
    assert kubeconfig.value(saved(before), "server") == "https://old:6443"
    assert kubeconfig.repointed(saved(before), "https://new:6443", None) == saved(before.replace("old", "new"))


def test_a_pem_file_is_read_alike_and_changes_in_its_first_certificate_alone(saved):
    old = leaf("old").certificate_pem
    new = leaf("new").certificate_pem
    chain = authority().certificate_pem
    assert pki.certificates_in(saved(old + chain)) == old + chain
    assert pki.with_first_certificate(saved(old + chain), new) == saved(new + chain)


def test_a_load_balancers_configuration_changes_in_its_servers_alone(saved):
    before = "upstream kube_apiserver {\n  server 10.0.0.1:6443;\n  server 10.0.0.9:6443;\n}\n"
    balancer = LoadBalancer("nginx", "/nginx.conf", saved(before), "/manifest", "")
    after = load_balancer.files(balancer, cluster(names=("cp1", "cp2")))
    assert after["/nginx.conf"] == saved(before.replace("0.9", "0.2"))


def test_a_units_lines_are_read_however_it_was_saved(saved):
    assert envfile.service([saved("[Service]\nExecStart=/k \\\n--v=2\n")]) == {"ExecStart": ["/k  --v=2"]}


def test_a_manifest_with_a_byte_that_is_not_utf_8_is_still_understood(saved):
    one = host("cp1", {"kube_kubeadm_scheduler_extra_args": {"v": 3}})
    manifests = {name: saved(f"{text}\n") for name, text in one.facts.control_plane.manifests.items()}
    plane = dataclasses.replace(one.facts.control_plane, manifests=manifests)
    other = dataclasses.replace(one, facts=dataclasses.replace(one.facts, control_plane=plane))
    assert reasons(plan(other)) == reasons(plan(one))


LEAVES = st.sampled_from([1, "x", "two\nlines", True, [], [1, {"k": 2}]])
KEYS = st.sampled_from("abc")
DOCUMENTS = st.dictionaries(KEYS, st.recursive(LEAVES, lambda inner: st.dictionaries(KEYS, inner), max_leaves=5))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(DOCUMENTS, DOCUMENTS, st.sampled_from([False, None, True]), st.sampled_from([2, 4]))
def test_any_yaml_mapping_can_be_edited_into_any_other(before, after, flow_style, indent):
    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, _data):
            return True

    text = f"# head\n{yaml.dump(before, Dumper=Dumper, default_flow_style=flow_style, indent=indent)}# tail\n"
    result = yaml_edit.edited("f", text, lambda _had: yaml.safe_load(yaml.dump(after, Dumper=Dumper)))
    assert yaml.safe_load(result) == after
    assert result.startswith("# head\n") and result.endswith("# tail\n")


def test_yaml_that_cannot_be_edited_in_place_is_refused_and_not_written_anew():
    with pytest.raises(Refusal, match=f"{paths.KUBEADM_KUBELET_CONFIG} cannot be edited in place"):
        yaml_edit.edited(paths.KUBEADM_KUBELET_CONFIG, "a: &n {k: 1}\nb: *n\n", lambda had: {**had, "a": {"k": 2}})
