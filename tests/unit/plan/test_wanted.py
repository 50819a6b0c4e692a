import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common.errors import InputError
from ansible_collections.slotwise.kube.plugins.plugin_utils._common.values import Problems
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.inventory import groups
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.inventory.wanted import VariableReader
from ansible_collections.slotwise.kube.plugins.plugin_utils._planner import options
from tests.unit.plan.builders import want


@pytest.mark.parametrize(
    ("name", "clean", "typed"),
    [
        ("kube_version", "1.34.3", ["v1.34.3", " 1.34.3\r", "V1.34.3"]),
        ("slotwise_reboot", True, ["yes", "true", "True", "on", 1]),
        ("slotwise_ready_timeout", 600, ["600", "600s", "10m", "10 m", "0h10m"]),
        (
            "node_labels",
            {"a": "1", "b": "true", "c": ""},
            [{"a": 1, "b": True, "c": None}, '{"a": 1, "b": true, "c": ""}'],
        ),
        ("node_taints", ["a:NoSchedule"], ["a:NoSchedule", ["a=:noschedule"], [{"key": "a", "effect": "NoSchedule"}]]),
        ("kubelet_custom_flags", ["--v=2", "--a=true"], ["--v 2 --a", ["--v 2", "--a"], '["--v=2", "--a"]']),
        ("kubelet_max_pods", 50, ["50", 50.0]),
        ("kubelet_config_extra_args", {"failSwapOn": False}, ["{failSwapOn: no}", {"failSwapOn": "False"}]),
        ("kubelet_feature_gates", ["A=true", "B=false"], ["A=True, B=False"]),
        ("kubeadm_ignore_preflight_errors", ["A", "B"], ["A,B", "[A, B]"]),
        ("kube_cpu_reserved", "1", [1]),
        ("kube_version", None, [""]),
    ],
)
def test_input_as_people_type_it_gives_the_same_as_the_clean_form(name, clean, typed):
    assert clean is None or want(**{name: clean}) != want()
    assert all(want(**{name: value}) == want(**{name: clean}) for value in typed)


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("kube_version", 1.30, "YAML reads 1.30 as the number 1.3"),
        ("kube_version", "1.34", "all three parts"),
        ("node_labels", {"a b": "c"}, "not a legal key"),
        ("node_labels", {"a": "x" * 64}, "at most 63"),
        ("node_labels", {"a": 1.10}, "in quotes"),
        ("node_labels", ["a=b"], "give a mapping"),
        ("node_taints", ["a=b"], "key=value:Effect"),
        ("node_taints", ["a=b:NoSchedule", "a=c:NoSchedule"], "two values"),
        ("kubelet_config_extra_args", {"maxpods": 1}, "did you mean maxPods?"),
        ("kubelet_config_extra_args", {"evictionHard": {"memory.availble": "1Gi"}}, "did you mean memory.available?"),
        ("kubelet_config_extra_args", {"maxPods": "many"}, "whole number"),
        ("kubelet_config_extra_args", {"kubeReserved": "cpu=1"}, "give a mapping"),
        ("kube_memory_reserved", "1GB", "quantity"),
        ("kubelet_custom_flags", ["--a=$(reboot)"], "cannot hold"),
        ("kubelet_custom_flags", ["v=2"], "is not a flag"),
        ("kube_override_hostname", "a_b", "letters, digits"),
        ("slotwise_certificate_renewal_window", 30, "such as 30d"),
        ("slotwise_gates_ceph", [{"cmd": "true"}], "give each gate a command"),
    ],
)
def test_bad_input_names_the_variable_and_the_fix(name, value, fix):
    with pytest.raises(InputError) as raised:
        want(**{name: value})
    assert str(raised.value).startswith(name)
    assert fix in str(raised.value)


def test_all_bad_input_is_reported_at_once():
    with pytest.raises(InputError) as raised:
        want(kube_version="x", node_labels={"": ""}, kubelet_config_extra_args={"a": 1, "b": 2})
    assert len(raised.value.problems) == 4


def test_extra_args_win_over_named_variables_and_gates_of_several_groups_add_up():
    wanted = want(
        kubelet_max_pods=1, kubelet_config_extra_args={"maxPods": 2}, slotwise_gates=["a"], slotwise_gates_db="b, c"
    )
    assert (wanted.settings, [gate.command for gate in wanted.gates]) == ({("maxPods",): 2}, ["a", "b, c"])


def test_near_misses_of_our_names_are_problems_and_kubesprays_own_names_are_not():
    problems = Problems()
    theirs = [
        "kube_vip_version",
        "kubeadm_version",
        "node_pod_range",
        "drain_nodes",
        "kube_major_version",
        "slotwise_work",
    ]
    options.check_names(VariableReader({}.get, problems), [*theirs, "kube_versoin", "node_label", "slotwise_rebot"], ())
    assert [problem.split()[-1] for problem in problems.found] == ["kube_version?", "node_labels?", "slotwise_reboot?"]


def test_kubesprays_upgrade_variables_that_we_ignore_get_a_warning_unless_they_are_off():
    variables = {"serial": "20%", "upgrade_node_confirm": False, "upgrade_node_pause_seconds": 0}
    assert options.check_names(VariableReader(variables.get, Problems()), variables, ()) == [
        "Kubespray's serial is not honoured: set rolling_slots_window."
    ]


def test_legacy_groups_resolve_whatever_the_limit():
    inventory = {"kube-master": ["m"], "kube-node": ["m", "w"], "k8s-cluster": ["m", "w"]}
    assert groups.members(inventory, groups.CONTROL_PLANE) == ["m"]
    assert groups.undeclared(inventory, ["w"]) == {"w": ["kube_node", "k8s_cluster"]}
