import json
import math
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.slotwise.kube.plugins.module_utils._node import codec
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import Version, yaml_text
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Level
from tests.unit.plan.builders import cluster, host, whole_plan

SCALARS = st.none() | st.booleans() | st.integers() | st.text() | st.sampled_from(["$", "items", math.inf])
KEYS = SCALARS | st.tuples(SCALARS, SCALARS)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.tuples(inner) | st.frozensets(KEYS) | st.dictionaries(KEYS, inner)
)


def carried(value):
    return codec.loads(codec.dumps(value))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(VALUES)
def test_plain_data_comes_back_as_it_was_whatever_its_keys(value):
    assert carried(value) == value


@pytest.mark.parametrize(
    "value", [Decimal("0.1"), Fraction(1, 3), Path("/a b"), ZoneInfo("UTC"), Version(1, 34, 3), Level.DRAIN, {1}]
)
def test_a_value_keeps_its_type(value):
    assert (carried(value), type(carried(value))) == (value, type(value))


def test_hosts_clusters_and_plans_come_back_whole():
    variables = {
        "kube_version": "1.34.3",
        "node_taints": ["a:NoSchedule"],
        "kubelet_max_pods": 5,
        "slotwise_etcd_client": 1,
    }
    hosts = [host(name, variables) for name in ("cp1", "w1", "new")]
    plan = whole_plan(hosts)
    assert not plan.refusals and all(each.steps for each in plan.hosts.values())
    assert carried([hosts, cluster(), plan, Counter("aa")]) == [hosts, cluster(), plan, {"a": 2}]


def test_whatever_yaml_has_in_a_configmap_can_be_carried():
    assert carried(yaml_text.load("{a: 2020-01-01, b: !!binary aGk=, 1: x}")) == {
        "a": "2020-01-01",
        "b": "aGk=",
        1: "x",
    }


@pytest.mark.parametrize(
    "name",
    ["plugin_utils._plan.model:Goal", "module_utils._node.system.commands:run", "module_utils._node.system.files:Path"],
)
def test_a_node_can_make_the_controller_build_only_a_nodes_data(name):
    with pytest.raises(ValueError, match="not a type that may be decoded here"):
        codec.loads(json.dumps({"$": name}), within=codec.NODE_TYPES)
