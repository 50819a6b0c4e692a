"""Input past a limit gets a quick, short refusal that names the variable and the limit."""

import json
import time
from types import SimpleNamespace

import pytest
import yaml
from ansible.parsing.dataloader import DataLoader

from ansible_collections.slotwise.kube.plugins.plugin_utils import _subjects
from ansible_collections.slotwise.kube.plugins.plugin_utils._ansible.action import Action
from ansible_collections.slotwise.kube.plugins.plugin_utils._ansible.variables import plain, templating
from ansible_collections.slotwise.kube.plugins.plugin_utils._common.errors import InputError, LimitError
from ansible_collections.slotwise.kube.plugins.plugin_utils._common.values import Problems, show
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import drain_options
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.inventory import wanted
from ansible_collections.slotwise.kube.plugins.plugin_utils._planner import options
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots import settings
from tests.unit.plan.builders import want

MEGABYTE = "x" * 1_000_000
DEEP = "it is nested more than 50 levels deep, which is the limit"
MANY = "with any YAML aliases expanded, it has more than 100,000 items, which is the limit"


def aliases(level):
    levels = (f"a{n}: &a{n} " + level % ", ".join([f"*a{n - 1}"] * 9) for n in range(1, 12))
    return "{a0: &a0 {k: v}, " + ", ".join(levels) + "}"


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def refusal(**variables):
    started = time.process_time()
    with pytest.raises(InputError) as raised:
        want(**variables)
    assert time.process_time() - started < 5
    return str(raised.value)


def variable(name, template=lambda value: value, **variables):
    action = SimpleNamespace(task_vars=variables, _templar=SimpleNamespace(template=template), _loader=DataLoader())
    return Action.variable(action, name)


def never(_value):
    pytest.fail("templated")


# Built on demand, since pytest would print them if a test failed.
STRUCTURES = {
    "aliases": (lambda: yaml.safe_load(aliases("[%s]")), MANY),
    "deep": (lambda: nested(5000), DEEP),
    "cycle": (lambda: yaml.safe_load("&a [*a]"), DEEP),
}
TOO_LARGE = STRUCTURES | {
    "aliases as text": (lambda: aliases("[%s]"), MANY),
    "merges as text": (lambda: aliases("{<<: [%s]}"), MANY),
    "deep as text": (lambda: "{a: " * 5000 + "}" * 5000, DEEP),
    "brackets as text": (lambda: "[" * 5000 + "]" * 5000, DEEP),
    "cycle as text": (lambda: "&a {<<: [*a, *a]}", DEEP),
    "wide": (lambda: [0] * 100_001, MANY),
    "long": (lambda: MEGABYTE * 3, "it has more than 2,000,000 characters, which is the limit"),
    "number": (lambda: {"a": 10**5000}, "it has a number of more than 100 digits, which is the limit"),
    "number as text": (lambda: "a: 1" + ":1" * 400_000, "it has a number of more than 100 digits, which is the limit"),
}


@pytest.mark.parametrize("name", ["node_labels", "kubelet_config_extra_args", "eviction_hard", "kubelet_checksums"])
@pytest.mark.parametrize("case", TOO_LARGE)
def test_a_mapping_past_the_general_limits_is_refused(name, case):
    build, limit = TOO_LARGE[case]
    assert refusal(**{name: build()}) == f"{name} is too large: {limit}."


@pytest.mark.parametrize("case", ["wide", "deep", "cycle", "long", "text", "digits", "brackets"])
def test_no_variable_takes_long_or_gives_a_long_message(case):
    texts = {"text": MEGABYTE, "digits": "1" * 100_000 + "!", "brackets": "[" * 5000 + "]" * 5000}
    value = texts.get(case) or TOO_LARGE[case][0]()
    for name in (*_subjects.VARIABLES, *options.VARIABLES, *drain_options.VARIABLES, *settings.VARIABLES):
        started, problems = time.process_time(), Problems()
        read = wanted.VariableReader({name: value}.get, problems)
        _subjects.read_wanted(read, [name])
        options.parse(read)
        drain_options.DrainOptions.parse(read.lookup, problems)
        settings.check(read.lookup, problems)
        assert time.process_time() - started < 2, name
        assert all(problem.startswith(name) and len(problem) <= 600 for problem in problems.found), name
        assert problems.found or case in texts or name in ("node", settings.STEP), name


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("node_labels", {f"k{n}": "v" for n in range(10_000)}, "it has 10,000 labels, and the limit is 5,000."),
        (
            "node_labels",
            {f"{n:063}": "v" * 63 for n in range(2000)},
            "258 KiB in the annotation that records them, and the limit is 192 KiB.",
        ),
        ("node_labels", {MEGABYTE: "v"}, "has 1,000,000 characters, and the limit is 317."),
        ("node_labels", {"k": MEGABYTE}, "the value of k is not legal; it takes at most 63"),
        ("node_taints", [f"k{n}:NoSchedule" for n in range(1001)], "it has 1,001 taints, and the limit is 1,000."),
        ("node_taints", [f"{n:063}:NoSchedule" for n in range(1000)], "and the limit is 48 KiB."),
        ("node_taints", [MEGABYTE], "a taint has 1,000,000 characters, and the limit is 398."),
        ("node_taints", [{"key": MEGABYTE, "value": "!", "effect": "NoSchedule"}], "and the limit is 317."),
        ("kubelet_config_extra_args", {f"k{n}": 1 for n in range(10_000)}, "10,000 settings, and the limit is 1,000."),
        ("kubelet_config_extra_args", {MEGABYTE: 1}, "has 1,000,000 characters, and the limit is 253."),
        ("kubelet_feature_gates", [f"G{n}=true" for n in range(1001)], "1,001 settings, and the limit is 1,000."),
        ("kubelet_custom_flags", [f"--f{n}" for n in range(1001)], "more than 1,000 flags, which is the limit."),
        ("kube_memory_reserved", "1" * 101, "give a quantity of at most 100 characters."),
        ("slotwise_ready_timeout", "1" * 101, "of at most 100 characters."),
        ("http_proxy", MEGABYTE, "give text of at most 131,072 characters."),
        ("no_proxy", "a," * 100_001, MANY),
        ("node_labels", "{a: !!bool x}", "this is neither JSON nor YAML"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_variable_past_its_own_limit_is_refused(name, value, message):
    said = refusal(**{name: value})
    assert said.startswith(name)
    assert message in said
    assert len(said) < 300


def test_large_sensible_input_is_accepted():
    hosts = [f"10.0.{n // 250}.{n % 250},worker-{n},worker-{n}.rack.example.org" for n in range(5000)]
    table = {arch: {f"1.{n}.0": "sha256:" + "a" * 64 for n in range(500)} for arch in ("amd64", "arm64", "ppc64le")}
    labels = {f"team.example.org/{n:063}": "v" * 63 for n in range(1000)}
    parsed = want(no_proxy=",".join(hosts), kubelet_checksums=json.dumps(table), node_labels=labels)
    assert (len(parsed.no_proxy), parsed.checksums["kubelet"], parsed.labels) == (15_000, table, labels)


def test_harmless_aliases_work():
    typed = "{kubeReserved: &r {cpu: 1}, systemReserved: {<<: *r}}"
    expected = {("kubeReserved", "cpu"): "1", ("systemReserved", "cpu"): "1"}
    assert want(kubelet_config_extra_args=typed).settings == expected
    assert variable("v", v=yaml.safe_load("[&a [1], *a]")) == [[1], [1]]


def test_a_label_without_a_value_can_be_typed_as_text():
    assert want(node_labels="{a:}").labels == {"a": ""}


def test_fifty_levels_are_within_the_limit():
    assert variable("v", v=nested(50)) == nested(50)
    with pytest.raises(InputError, match=DEEP):
        variable("v", v=nested(51))


def test_many_problems_are_counted_and_not_all_shown():
    lines = refusal(kubelet_config_extra_args={f"k{n}": 1 for n in range(1000)}).splitlines()
    assert len(lines) == 22
    assert lines[-1] == "  - And 980 more. Fix these and run again to see the rest."


def test_a_long_problem_keeps_its_variable_and_its_fix():
    said = str(InputError(f"v names {MEGABYTE}. Correct the path."))
    assert (said[:9], said[-17:], len(said) <= 600) == ("v names x", "Correct the path.", True)


@pytest.mark.parametrize("case", STRUCTURES)
def test_a_structure_is_refused_before_and_after_templating(case):
    build, limit = STRUCTURES[case]
    with pytest.raises(InputError, match=f"^v is too large: {limit}"):
        variable("v", never, v=build())
    with pytest.raises(InputError, match=f"^v is too large: {limit}"):
        variable("v", lambda _value: build(), v="{{ made }}")
    with pytest.raises(InputError, match=r"^v is too large: it refers to big, and .* which is the limit"):
        variable("v", never, v={"k": "{{ other | default(1) }}"}, other="{{ big }}", big=build())


def test_a_template_may_pick_from_a_table_larger_than_our_limit():
    assert variable("v", lambda _value: 1, v="{{ table[1] }}", table=list(range(200_000))) == 1


def test_a_name_outside_the_braces_is_not_a_reference():
    assert variable("v", lambda _value: 1, v="big {{ a.big }} big", big=nested(60)) == 1


@pytest.mark.parametrize("case", STRUCTURES)
def test_plain_and_show_end_on_any_structure(case):
    build, limit = STRUCTURES[case]
    assert len(show(build())) == 120
    with pytest.raises(LimitError, match=limit):
        plain(build())


def test_plain_takes_the_groups_of_a_large_inventory():
    groups = {f"g{n}": [f"w{host}" for host in range(20_000)] for n in range(6)}
    assert plain(groups) == groups


def test_recursion_in_ansible_is_bad_input():
    with pytest.raises(InputError, match=r"^v cannot be templated: it refers to itself"), templating("v"):
        raise RecursionError
