"""Which Node a host of a run is, and what the plan says of all that it leaves alone."""

import dataclasses

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.identity import Identity
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.model import Goal, Host
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.plan import Plan
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.rendering import plan_json
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.node_matching import Matcher
from tests.unit.plan.builders import cluster, host, kubelet, plan, printed, refusal, tasks, want


def removing(name, addresses=(), others=("cp1",), stated=""):
    """A host that does not answer, in a cluster of cp1, w1 (10.0.0.11) and w2 (10.0.0.12)."""
    identity = Identity(name, stated, addresses=tuple(addresses))
    matcher = Matcher(cluster(), [name, *others], lambda each: identity if each == name else Identity(each))
    matched = matcher.match(Host(name, want(allow_ungraceful_removal=True), None, name.lower()), Goal.REMOVE)
    return plan(matcher.before_removal(matched, matcher.unlisted([matched])), goal=Goal.REMOVE)


@pytest.mark.parametrize(
    "how",
    [
        {"name": "W1"},
        {"name": "w1.Example.com"},
        {"name": "box", "addresses": ["10.0.0.11"]},
        {"name": "box", "stated": "w1"},
    ],
)
def test_a_dead_host_is_found_by_its_name_its_short_name_or_its_address(how):
    decided = removing(**how)
    assert (decided.node, tasks(decided)) == ("w1", ["DeleteNode"])


def test_nothing_to_remove_is_said_only_if_every_node_is_accounted_for():
    assert "those that the inventory lacks: w1, w2" in refusal(removing("box"))
    assert "nothing to remove" in removing("box", others=["cp1", "W1.example.com", "w2"]).notes[0]


def test_a_name_and_an_address_that_disagree_or_an_address_used_again_remove_nothing():
    assert "not clear which Node w1 is" in refusal(removing("w1", ["10.0.0.12"]))
    assert "another host of the inventory" in refusal(removing("box", ["10.0.0.12"], others=["cp1", "w1", "w2"]))


def test_a_host_of_etcd_alone_is_no_new_worker():
    decided = plan(dataclasses.replace(host("new"), groups=frozenset({"etcd", "k8s_cluster"})))
    assert (decided.steps, decided.notes) == ((), ())


@pytest.mark.parametrize("theirs", [kubelet(flags="--max-pods=30"), kubelet(kubespray=True)])
def test_a_control_plane_with_settings_of_its_own_is_a_workers_model_only_on_request(theirs):
    model = [host("cp1", kubelet=theirs)]
    assert "set slotwise_join_like: cp1" in refusal(plan(host("new"), references=model))
    assert plan(host("new", {"slotwise_join_like": "cp1"}), references=model).refusals == ()


def test_many_variables_that_are_not_compared_are_counted_and_listed_on_request():
    decided = Plan(Goal.PLAN, {}, not_compared=tuple(f"calico_{number}" for number in range(117)))
    assert "117 Kubespray variables are set, and ignored" in printed(decided)
    assert ["calico_116" in printed(decided, lists_ignored=lists) for lists in (False, True)] == [False, True]
    assert len(plan_json.document(decided, cluster(), {})["not_compared"]) == 117
