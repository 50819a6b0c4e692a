from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.disruption_budgets import (
    DisruptionBudget,
    Workloads,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import DrainOptions
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.label_selectors import Selector
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.pods import Pod


def pods(app, nodes, **fields):
    """One pod on each of the space-separated nodes."""
    return [
        Pod("shop", f"{app}-{number}", f"{app}-{number}", node, {"app": app}, owner=app, **fields)
        for number, node in enumerate(nodes.split())
    ]


def budget(app, *, replicas, spare, down=0, **fields):
    healthy, desired = replicas - down, replicas - spare
    selector = Selector.parse(f"app={app}")
    return replace(
        DisruptionBudget("shop", app, selector, max(healthy - desired, 0), healthy, desired, replicas), **fields
    )


@pytest.mark.parametrize(
    ("placement", "spare", "admitted", "blocked"),
    [
        pytest.param("w1 w2", 1, "", False, id="alone"),
        pytest.param("w1 w2", 1, "w2", True, id="an admitted node has first claim"),
        pytest.param("w1 w2", 1, "w1", False, id="its own admission does not count against it"),
        pytest.param("w1 w2", 1, "w9", False, id="an admitted node without such pods claims nothing"),
        pytest.param("w1 w2 w3", 2, "w2", False, id="room for both"),
        pytest.param("w1 w2 w3", 2, "w2 w3", True, id="claims add up"),
        pytest.param("w1 w1 w1 w2", 1, "", False, id="more pods than the budget allows at once"),
        pytest.param("w1 w1 w2", 2, "w2", True, id="two nodes do not split a budget that fits only one"),
    ],
)
def test_admission_counts_the_pods_on_admitted_nodes(placement, spare, admitted, blocked):
    db = pods("db", placement)
    workloads = Workloads(db, [budget("db", replicas=len(db), spare=spare)])
    assert (workloads.blocker("w1", set(admitted.split())) is not None) == blocked


def test_eviction_already_granted_is_not_counted_twice():
    first, second, third = pods("db", "w1 w2 w3")
    granted = budget("db", replicas=3, spare=2, allowed=1, disrupted=frozenset([second.name]))
    assert Workloads([first, second, third], [granted]).blocker("w1", {"w2"}) is None
    leaving = [first, replace(second, terminating=True), third]
    assert Workloads(leaving, [budget("db", replicas=3, spare=2, down=1)]).blocker("w1", {"w2"}) is None


@pytest.mark.parametrize(("node", "state"), [("w3", "on w3 is not Ready"), ("", "is not scheduled")])
def test_exhausted_budget_names_the_pod_that_it_waits_for(node, state):
    first, second = pods("db", "w1 w2")
    workloads = Workloads([first, replace(second, node=node, ready=False)], [budget("db", replicas=2, spare=1, down=1)])
    assert workloads.blocker("w1", set()) == f"PodDisruptionBudget shop/db allows 0 disruptions (db-1 {state})"
    assert workloads.never("w1") == []


@pytest.mark.parametrize(
    "fields", [{"daemon": True}, {"mirror": True}, {"phase": "Succeeded"}, {"terminating": True}, {"namespace": "x"}]
)
def test_pod_that_a_drain_does_not_charge_to_the_budget_blocks_nothing(fields):
    workloads = Workloads([replace(pods("db", "w1")[0], **fields)], [budget("db", replicas=1, spare=0)])
    assert (workloads.blocker("w1", set()), workloads.never("w1")) == (None, [])


def test_unknown_policy_for_unhealthy_pods_is_taken_as_a_no():
    strict = budget("db", replicas=2, spare=1, down=1, unhealthy_policy="Future")
    assert Workloads(pods("db", "w1", ready=False), [strict]).blocker("w1", set())


def test_single_replica_that_must_stay_is_named_with_its_budget():
    workloads = Workloads(pods("db", "w1"), [budget("db", replicas=1, spare=0)])
    assert workloads.never("w1") == [
        "PodDisruptionBudget shop/db never allows evicting db-0: "
        "it needs 1 of 1 pods healthy; add a replica or relax it, "
        "or have slotwise_drain_surge start a Deployment's replacement first"
    ]
    assert workloads.never("w2") == []


def test_budget_that_has_no_status_yet_delays_but_does_not_condemn():
    workloads = Workloads(pods("db", "w1"), [budget("db", replicas=0, spare=0, current=False)])
    assert "has not caught up" in workloads.blocker("w1", set())
    assert workloads.never("w1") == []


@pytest.mark.parametrize(
    "options",
    [
        DrainOptions(enabled=False),
        DrainOptions(fallback=True),
        DrainOptions(required=False),
        DrainOptions(selector=Selector.parse("app!=db")),
        DrainOptions(dynamic_budgets=("shop/d*",)),
    ],
)
def test_settings_that_get_past_a_shut_budget_let_the_node_in(options):
    workloads = Workloads(pods("db", "w1"), [budget("db", replicas=1, spare=0)])
    assert (workloads.blocker("w1", set(), options), workloads.never("w1", options)) == (None, [])


def test_chain_is_the_time_that_a_tight_budget_needs_for_all_its_pods():
    workloads = Workloads(
        pods("db", "w1 w2 w3", startup_seconds=60) + pods("web", "w3 w4 w4 w4", startup_seconds=10) + pods("job", "w5"),
        [budget("db", replicas=3, spare=1), budget("web", replicas=4, spare=2)],
    )
    assert workloads.chain_seconds(["w1", "w2", "w3", "w4", "w5"]) == {
        "w1": 180,
        "w2": 180,
        "w3": 180,
        "w4": 20,
        "w5": 0,
    }
    assert workloads.chain_seconds(["w1"]) == {"w1": 0}


@pytest.mark.parametrize(
    ("spare", "waiting", "joined"),
    [
        pytest.param(1, "w1 w2 w3 w4", {"w3": {"w1", "w2", "w3"}}, id="a tight budget"),
        pytest.param(1, "w2 w3", {"w3": {"w2", "w3"}}, id="only waiting nodes are in the chain"),
        pytest.param(1, "w1 w2", {}, id="the node has had its turn"),
        pytest.param(1, "w3 w4", {}, id="no other pod has yet to move"),
        pytest.param(3, "w1 w2 w3", {}, id="all may move at once"),
    ],
)
def test_node_joins_a_chain_once_when_a_new_pod_starts_on_it(spare, waiting, joined):
    first, second, new = pods("db", "w1 w2 w3")
    workloads = Workloads([first, second], [budget("db", replicas=3, spare=spare, down=1)])
    workloads.set_pod(replace(new, ready=False), exists=True)
    assert workloads.joined_chains(waiting.split()) == joined
    workloads.set_pod(replace(new, ready=False, started="again"), exists=True)
    assert workloads.joined_chains(waiting.split()) == {}


def test_pod_that_was_unready_from_the_start_brings_no_node_into_a_chain():
    workloads = Workloads(pods("db", "w1 w2 w3", ready=False), [budget("db", replicas=3, spare=1, down=3)])
    assert workloads.joined_chains(["w1", "w2", "w3"]) == {}


def test_rereading_a_budgets_pods_moves_them_and_keeps_the_others():
    tight = budget("db", replicas=2, spare=1, down=1)
    workloads = Workloads(pods("db", "w1") + pods("web", "w1"), [tight])
    workloads.set_members(tight, pods("db", "w2"))
    assert [pod.name for pod in workloads.pods_on("w1")] == ["web-0"]
    assert [workloads.blocker(node, set()) is None for node in ("w1", "w2")] == [True, False]


TERMS = ["a=1", "a!=1", "a in (1,2)", "b notin (2)", "b", "!b", "b=2"]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    st.lists(st.none() | st.lists(st.sampled_from(TERMS), max_size=2).map(",".join), max_size=5),
    st.dictionaries(st.sampled_from("ab"), st.sampled_from("123")),
)
def test_index_finds_exactly_the_budgets_whose_selectors_match(selectors, labels):
    budgets = [
        budget(f"b{number}", replicas=2, spare=1, selector=None if typed is None else Selector.parse(typed))
        for number, typed in enumerate(selectors)
    ]
    pod = replace(pods("db", "w1")[0], labels=labels)
    matching = [each.name for each in budgets if each.selector is not None and each.selector.matches(labels)]
    assert sorted(each.name for each in Workloads([pod], budgets).covering(pod)) == matching


def test_a_snapshot_that_follows_events_answers_as_one_made_afresh():
    first, second = pods("db", "w1 w2")
    tight, other = budget("db", replicas=2, spare=1), budget("web", replicas=2, spare=1)
    snapshot = Workloads([first], [other])
    snapshot.set_pod(replace(second, node=""), True)
    snapshot.set_budget(tight, True)
    snapshot.set_pod(second, True)
    assert snapshot.pods_on("") == [] and "needed by w1 first" in snapshot.blocker("w2", {"w1"})
    snapshot.set_pod(first, False)
    assert snapshot.blocker("w2", {"w1"}) is None
    snapshot.set_budget(replace(tight, allowed=0), True)
    assert "allows 0 disruptions" in snapshot.blocker("w2", ())
    snapshot.set_budget(tight, False)
    assert (snapshot.blocker("w2", ()), list(snapshot.budgets)) == (None, [other.key])
