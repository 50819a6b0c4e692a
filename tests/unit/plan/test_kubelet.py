import dataclasses

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.kubelet_change import RestartKubelet
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import envfile
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.components import kubelet_settings, layouts
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.components.owned_settings import Owned
from tests.unit.plan.builders import host, kubelet, plan, reasons, refusal, task_of

RUNNING = {
    "maxPods": 110,
    "syncFrequency": "1m0s",
    "cgroupDriver": "systemd",
    "kubeReserved": {"cpu": "1"},
    "failSwapOn": True,
}
SOCKET = "unix:///var/run/containerd/containerd.sock"


def wanting(extra, running=RUNNING, **changes):
    return plan(host("w1", {"kubelet_config_extra_args": extra}, configz=running, **changes))


@pytest.mark.parametrize(
    ("key", "one", "other", "equal"),
    [
        ("syncFrequency", "5m", "5m0s", True),
        ("syncFrequency", "300s", "5m0s", True),
        ("syncFrequency", "5m", "5s", False),
        ("kubeReserved/cpu", "1", "1000m", True),
        ("kubeReserved/memory", "1Gi", "1024Mi", True),
        ("kubeReserved/memory", "1G", "1Gi", False),
        ("kubeReserved/pid", "1e3", "1000", True),
        ("evictionHard/memory.available", "5%", "5.0%", True),
        ("evictionHard/memory.available", "5%", "5", False),
        ("reservedSystemCPUs", "0-2", "2,1,0", True),
        ("maxPods", "110", 110, True),
        ("seccompDefault", False, None, True),
        ("failSwapOn", "false", True, False),
        ("clusterDNS", ["10.0.0.1", "10.0.0.2"], ["10.0.0.2", "10.0.0.1"], False),
        ("reservedMemory", [{"numaNode": 0, "limits": {"memory": "1Gi"}}], [{"limits": {"memory": "1024Mi"}}], True),
    ],
)
def test_values_are_compared_by_meaning(key, one, other, equal):
    assert kubelet_settings.same(tuple(key.split("/")), one, other) is equal


def test_a_setting_that_already_runs_needs_nothing():
    assert reasons(wanting({"kubeReserved": {"cpu": "1000m"}, "syncFrequency": 60, "maxPods": "110"})) == []


def test_a_zero_that_the_file_has_already_stands_for_the_default():
    assert reasons(wanting({"syncFrequency": "0s"}, kubelet=kubelet(config="syncFrequency: 0s"))) == []
    assert reasons(wanting({"syncFrequency": "0s"}, kubelet=kubelet(config="syncFrequency: 1m"))) == [
        "restart: kubelet syncFrequency: running 1m0s, wanted 0s"
    ]


@pytest.mark.parametrize(
    ("config", "extra", "level", "state"),
    [
        ("", {"maxPods": 200}, "restart", []),
        ("", {"maxPods": 50}, "drain", []),
        ("", {"clusterDNS": ["10.0.0.10"]}, "drain", []),
        ("", {"kubeReserved": {"cpu": "2"}}, "restart", []),
        ("", {"cpuManagerPolicy": "static"}, "drain", ["cpu"]),
        ("cpuManagerPolicy: static", {"kubeReserved": {"cpu": "2"}}, "drain", ["cpu"]),
        ("cpuManagerPolicy: static", {"kubeReserved": {"memory": "1Gi"}}, "restart", []),
        ("memoryManagerPolicy: Static", {"systemReserved": {"memory": "1Gi"}}, "drain", ["memory"]),
    ],
)
def test_each_setting_gets_the_least_level_that_will_do(config, extra, level, state):
    decided = wanting(extra, kubelet=kubelet(config=config))
    assert str(decided.level) == level
    assert task_of(decided, RestartKubelet).state_files == [f"/var/lib/kubelet/{name}_manager_state" for name in state]
    assert (decided.drain) is (level == "drain")


def test_a_policy_that_someone_wrote_by_hand_is_drained_for_too():
    edited = kubelet(config="cpuManagerPolicy: static", newer=[paths.KUBEADM_KUBELET_CONFIG])
    decided = plan(host("w1", configz={"cpuManagerPolicy": "none"}, kubelet=edited))
    assert "drain: kubelet cpuManagerPolicy: running none, wanted static" in reasons(decided)


@pytest.mark.parametrize(
    ("running", "written", "level"),
    [
        ({"cgroupDriver": "cgroupfs"}, "cgroupDriver: systemd", "drain"),
        ({"cgroupDriver": "cgroupfs"}, "maxPods: 110", "restart"),
        ({"cgroupDriver": "cgroupfs"}, "cgroupRoot: /pods", "drain"),
        ({"containerRuntimeEndpoint": SOCKET}, "containerRuntimeEndpoint: unix:///run/crio/crio.sock", "drain"),
        ({"containerRuntimeEndpoint": SOCKET}, "containerRuntimeEndpoint: /run/containerd/containerd.sock", "restart"),
        ({"containerRuntimeEndpoint": SOCKET}, "containerRuntimeEndpoint: ''", "restart"),
    ],
)
def test_a_hand_edit_after_which_the_kubelet_would_not_find_its_pods_is_drained_for(running, written, level):
    edited = kubelet(config=written, newer=[paths.KUBEADM_KUBELET_CONFIG])
    assert str(plan(host("w1", configz=running, kubelet=edited)).level) == level


@pytest.mark.parametrize(("directory", "level"), [("/data/kubelet", "drain"), ("/var/lib/kubelet/", "restart")])
def test_another_root_directory_is_drained_for(directory, level):
    assert str(plan(host("w1", {"kubelet_custom_flags": [f"--root-dir={directory}"]})).level) == level


@pytest.mark.parametrize(
    ("flags", "extra", "overridden"),
    [
        ("--max-pods=90", {"maxPods": 50}, True),
        ("--max-pods=50", {"maxPods": 50}, False),
        ("--eviction-hard=memory.available<1Gi", {"evictionHard": {"nodefs.available": "5%"}}, True),
        ("--feature-gates=A=true", {"featureGates": {"B": True}}, False),
        ("--feature-gates=A=true", {"featureGates": {"A": False}}, True),
        ("--anonymous-auth=true", {"authentication": {"anonymous": {"enabled": False}}}, True),
    ],
)
def test_a_setting_that_a_flag_overrides_is_refused(flags, extra, overridden):
    decided = wanting(extra, kubelet=kubelet(flags=flags))
    assert any(flags in refused for refused in decided.refusals) is overridden


def test_a_custom_flag_that_a_later_file_overrides_is_refused():
    theirs = kubelet()
    theirs.files["/etc/default/kubelet"] = "KUBELET_EXTRA_ARGS=--v=1"
    assert "gives --v=1 after" in refusal(plan(host("w1", {"kubelet_custom_flags": ["--v=4"]}, kubelet=theirs)))


def test_an_unknown_layout_is_refused_by_name():
    assert "It runs k3s" in refusal(plan(host("w1", kubelet=None, kubelet_conf=None, foreign="k3s")))
    assert "--config=/opt/k.yaml" in refusal(plan(host("w1", kubelet=kubelet(config_path="/opt/k.yaml"))))


@pytest.mark.parametrize("text", ['{"version": 2}', "{"])
def test_a_record_that_we_cannot_read_is_never_overwritten(text):
    assert paths.OWNED in refusal(plan(host("w1", records={paths.OWNED: text})))


def test_the_first_format_of_the_ownership_record_opens():
    stored = '{"version": 1, "flags": {"v": ["2"]}, "settings": [[["maxPods"], 110]]}'
    theirs = kubelet(config="maxPods: 200", flags="--v=4", kubespray=True)
    assert reasons(plan(host("w1", kubelet=theirs, records={paths.OWNED: stored}))) == [
        "drain: kubelet maxPods: running 200, wanted 110 (dropped from the inventory)",
        "restart: kubelet --v: running 4, wanted 2",
    ]


SETTINGS = st.dictionaries(
    st.sampled_from([("maxPods",), ("podsPerCore",), ("logging", "verbosity"), ("eventBurst",)]), st.integers(1, 3)
)
FLAGS = st.dictionaries(
    st.sampled_from(["node-ip", "root-dir", "cert-dir"]), st.lists(st.sampled_from("abc"), min_size=1, max_size=1)
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.booleans(), st.lists(st.tuples(SETTINGS, FLAGS), max_size=4))
def test_any_series_of_edits_takes_effect_and_is_undone_by_wanting_nothing(kubespray, series):
    layout = layouts.Kubespray() if kubespray else layouts.Kubeadm()
    first = now = kubelet(config="maxPods: 2\nlogging: {format: json}\n", flags="--node-ip=a", kubespray=kubespray)
    owned = Owned()
    for wanted, flags in [*series, ({}, {})]:
        edit = layout.edit(now, owned, wanted, flags)
        texts = {path: text for path, text in (now.files | edit.files).items() if text is not None}
        directory = layouts.next_flags(now, texts).get("config-dir", [None])[-1]
        now = dataclasses.replace(now, files=texts, config_dir=directory)
        owned = Owned.of(yaml.safe_load(edit.owned.record() or "{}"))
        assert layouts.next_settings(now, texts) == layouts.next_settings(first, first.files) | wanted
        assert {name: given for name, given in layout.own_flags(now).items() if name != "config-dir"} == {
            "node-ip": ["a"]
        } | flags
        assert layout.edit(now, owned, wanted, flags).files == {}
    assert (now.files.keys(), owned, now.config_dir) == (first.files.keys(), Owned(), None)


def test_an_environment_file_keeps_all_but_the_variable_that_is_set():
    text = '# A="no"\nA="--v=2"\nARGS="--config=/c \\\n--kubeconfig=/k \\\n "\nEMPTY=""\nPATH=/bin\n'
    assert envfile.expand(["k", "$A", "$ARGS", "$EMPTY", "$UNSET", "x${PATH}"], "", [text]) == [
        *("k", "--v=2", "--config=/c", "--kubeconfig=/k", "x/bin")
    ]
    assert envfile.assign(text, "ARGS", "--a=b") == '# A="no"\nA="--v=2"\nARGS="--a=b"\nEMPTY=""\nPATH=/bin\n'
