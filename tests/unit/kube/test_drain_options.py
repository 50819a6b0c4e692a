import math
from pathlib import Path

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.plugin_utils._common.values import Problems
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import VARIABLES, DrainOptions
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.label_selectors import Selector


def parse(**variables):
    problems = Problems()
    return DrainOptions.parse(variables.get, problems), problems.found


@pytest.mark.parametrize(("typed", "seconds"), [("10m", 600), ("360s", 360), (90, 90), ("0", math.inf)])
def test_timeout_is_read_as_kubespray_users_write_it(typed, seconds):
    assert parse(drain_timeout=typed)[0].eviction.timeout == seconds


@pytest.mark.parametrize(("typed", "seconds"), [(None, None), (-1, None), ("-1", None), (0, 0), ("5m", 300)])
def test_grace_period_is_the_pods_own_unless_given(typed, seconds):
    options, problems = parse(drain_grace_period=typed)
    assert (options.eviction.grace_period, problems) == (seconds, [])


def test_an_empty_value_is_an_unset_one():
    assert parse(**dict.fromkeys(VARIABLES, "")) == parse()


def test_all_bad_values_are_reported_together():
    bad = {"drain_timeout": "soon", "drain_pod_selector": "a=(", "slotwise_drain_dynamic_budgets": "db"}
    assert {problem.split()[0] for problem in parse(**bad)[1]} == set(bad)


@pytest.mark.parametrize(
    ("typed", "matches"),
    [
        ("", True),
        ("app=db", True),
        ("app == db, example.com/tier in (a, b)", True),
        ("app!=db", False),
        ("other!=db", True),
        ("app notin (web,db)", False),
        ("app,!other", True),
        ("!app", False),
        ("app=", False),
    ],
)
def test_selector_matches_as_kubectl_does_and_survives_printing(typed, matches):
    selector = Selector.parse(typed)
    assert selector.matches({"app": "db", "example.com/tier": "b"}) == matches
    assert Selector.parse(str(selector)) == selector


def test_role_documents_every_variable():
    specs = (Path(__file__).parents[3] / "roles/maintenance/meta/argument_specs.yml").read_text()
    options = yaml.safe_load(specs)["argument_specs"]["enter"]["options"]
    assert [name for name in VARIABLES if name not in options and f"C({name})" not in specs] == []
