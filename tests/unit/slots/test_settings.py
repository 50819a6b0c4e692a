import ast
import re
from datetime import UTC, date, datetime
from pathlib import Path

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.plugin_utils._common.values import Problems
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots import settings

ROOT = Path(__file__).parents[3]
NOON = datetime(2031, 3, 3, 12, tzinfo=UTC).timestamp()


def read(**values):
    problems, lookup = Problems(), {f"rolling_slots_{name}": value for name, value in values.items()}.get
    result = settings.read(lookup, problems, NOON), settings.read_host("W1", lookup, problems)
    settings.check(lookup, problems)
    return result, problems.found


@pytest.mark.parametrize(
    ("name", "clean", "typed"),
    [
        ("window", 3, ["3", " 3 ", 3.0, "3\r"]),
        ("window", "25%", ["25 %", " 25.0%"]),
        ("window_of", "web", [["web"]]),
        ("limits", {"web": 1, "app": "30%"}, ["{web: 1, app: 30%}", '{"web": "1", "app": "30 %"}']),
        ("exempt_nodes", ["a", "b"], ["a,b", "a, b", "['a', 'b']"]),
        ("kured", False, ["no", "false"]),
        ("canary", 1, ["1"]),
        ("max_failures", 0, ["0"]),
        ("order", "longest_first", ["Longest-First", "longest first"]),
        ("steering", False, ["no", "False", 0]),
        ("context", "1", [1]),
        ("api_servers", ["https://a:6443", "https://b"], ["https://a:6443,https://b"]),
        ("namespace", "ops", [" ops "]),
        ("lease_seconds", 120, ["120", "120s", "2m"]),
        ("wait_timeout", 600, ["10m", "10 m", "600s"]),
        ("maintenance_windows", ["Mon-Fri 22:00-06:00", "Sun"], ["monday - friday 22:00 - 6:00; sun"]),
        ("deadline", "2031-03-04T06:00Z", ["18h", datetime(2031, 3, 4, 6, tzinfo=UTC), "2031-03-04 07:00:00+01:00"]),
        ("deadline", "2031-03-04T00:00", [date(2031, 3, 4)]),
        ("report_json", str(Path.home() / "r.json"), ["~/r.json"]),
        ("report_html", str(Path.cwd() / "r.html"), ["r.html"]),
        ("node_name", "node-1", ["Node-1"]),
        ("drains", True, ["yes", "true"]),
        ("duration_hint", 90, ["90", "1m30s"]),
    ],
)
def test_each_way_of_typing_a_value_gives_the_same_as_the_clean_form(name, clean, typed):
    expected = read(**{name: clean})
    assert expected[1] == [] and expected != read()
    assert [read(**{name: value}) for value in typed] == [expected] * len(typed)


BAD = {
    "zone_label": ["a zone", "a/b/c"],
    "limit_per_label": [{"rack": 0}, {"not a key": 1}, "rack"],
    "window": [0, "150%", "0%", -1, 2.5, True, "many", [1]],
    "window_of": [{"a": 1}],
    "group_limit": [0, "101%"],
    "limits": ["web", {"web": 0}, [1]],
    "exempt_nodes": [{"a": 1}],
    "kured": ["kured", "a/b/c", "../x"],
    "canary": [-1, "10%", True],
    "canary_soak": [30, "soon", "8d"],
    "gates": [[{"name": "no command"}]],
    "webhook_url": ["hooks.example/abc", "file:///etc/passwd", "https://hooks.example/a b"],
    "max_failures": ["some"],
    "order": ["random"],
    "steering": ["maybe"],
    "kubeconfig": ["", {"apiVersion": "v1"}],
    "context": [True],
    "api_servers": ["192.0.2.1:6443"],
    "namespace": ["Kube_System", "a/b"],
    "lease_seconds": [0, 1, "2d", "soon"],
    "wait_timeout": [0, -5],
    "maintenance_windows": ["Mon-Fry", "25:00-26:00", "22:00-22:00", 1320, "Mon 22", "s"],
    "timezone": ["Mars/Olympus", "../../etc/passwd", "Europe"],
    "deadline": [1320, "tomorrow", "25:00", "2031-13-01", "99999999d"],
    "report_json": ["/"],
    "report_html": [True],
    "node_name": ["x" * 254],
    "drains": ["perhaps"],
    "duration_hint": ["long"],
}


@pytest.mark.parametrize(("name", "value"), [(name, value) for name, values in BAD.items() for value in values])
def test_bad_value_is_reported_with_its_variable_and_the_fix(name, value):
    (problem,) = read(**{name: value})[1]
    assert re.fullmatch(rf"rolling_slots_{name} is .+: .*(give|is not a time of day).*\.", problem)


def test_kubeconfig_given_as_its_content_is_refused_without_being_shown():
    for content in ({"users": [{"user": {"token": "s3cret"}}]}, "users:\n- user: {token: s3cret}\n"):
        (problem,) = read(kubeconfig=content)[1]
        assert "s3cret" not in problem


def test_all_bad_values_are_reported_at_once():
    assert len(read(**{name: values[0] for name, values in BAD.items()})[1]) == len(settings.VARIABLES) - 1


@pytest.mark.parametrize(("typed", "hosts", "most"), [("20%", 14, 2), ("20%", 4, 1), ("29%", 100, 29), (7, 3, 7)])
def test_percentage_is_rounded_down_to_at_least_one(typed, hosts, most):
    assert settings.limit(typed).of(hosts) == most


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("rolling_slots_windw", "did you mean rolling_slots_window?"),
        ("rolling_slot_window", "did you mean rolling_slots_window?"),
        ("roling_slots_canary", "did you mean rolling_slots_canary?"),
        ("ROLLING_SLOTS_WINDOW", "did you mean rolling_slots_window?"),
        ("slotwise_canary_soak", "did you mean rolling_slots_canary_soak?"),
        ("slotwise_webhook_url", "did you mean rolling_slots_webhook_url?"),
        ("rolling_slots_parallelism", "docs/strategy.md lists them."),
    ],
)
def test_near_miss_of_a_name_is_reported(typed, advice):
    problems = Problems()
    settings.check_names([typed, "role_name", "slotwise_plan_file", "rolling_window", *settings.VARIABLES], problems)
    assert problems.found == [f"{typed} is not a variable of rolling_slots; {advice}"]


def test_every_variable_is_documented():
    source = ast.parse((ROOT / "plugins/strategy/rolling_slots.py").read_text())
    documentation = next(node.value.value for node in source.body if isinstance(node, ast.Assign))
    options = yaml.safe_load(documentation)["options"].values()
    assert {option["vars"][0]["name"] for option in options} == set(settings.VARIABLES)
    assert set(re.findall(r"rolling_slots_\w+", (ROOT / "docs/strategy.md").read_text())) == set(settings.VARIABLES)
