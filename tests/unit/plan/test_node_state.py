"""A node that is NotReady for a moment is drained. One that is really down is not."""

import dataclasses
import time

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.nodes import Node
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal, beyond, node_state
from tests.unit.plan.builders import cluster, host, kubelet, plan, refusal

DRAIN = {"slotwise_force_level": "drain"}
STOPPED = dataclasses.replace(kubelet(), version=None)


def not_ready(seconds, **changes):
    return Node("w1", ready=False, not_ready_since=time.time() - seconds, **changes)


def planned(node, in_slot=False, **facts):
    return plan(dataclasses.replace(host("w1", DRAIN, **facts), in_slot=in_slot), cluster(nodes=[node]))


def test_a_node_that_has_just_turned_not_ready_is_planned_with_its_drain_and_waited_for():
    assert planned(not_ready(5)).drain
    at_its_turn = planned(not_ready(5), in_slot=True)
    assert at_its_turn.transient
    assert "has just turned NotReady" in refusal(at_its_turn)


@pytest.mark.parametrize(
    ("node", "facts"),
    [
        pytest.param(not_ready(600), {}, id="for long"),
        pytest.param(not_ready(-3600), {}, id="by a wrong clock"),
        pytest.param(not_ready(5), {"kubelet": STOPPED}, id="with no kubelet"),
        pytest.param(not_ready(5, cordon="ours", unfinished={}), {}, id="after our drain and our change"),
    ],
)
def test_a_node_that_is_down_is_not_drained(node, facts):
    decided = planned(node, in_slot=True, **facts)
    assert (decided.refusals, decided.drain) == ((), False)


def test_a_node_that_is_back_by_its_turn_is_drained_as_the_plan_said():
    promised = planned(not_ready(600))
    at_its_turn = planned(Node("w1"), in_slot=True)
    assert "if it is Ready by its turn, it is drained" in " ".join(promised.notes)
    assert (at_its_turn.drain, beyond(at_its_turn, promised)) == (True, [])


@pytest.mark.parametrize(
    ("node", "was_up", "seconds"),
    [
        (Node("w1"), True, 90),
        (Node("w1"), False, 15),
        (not_ready(600), True, 0),
        (Node("w1", cordon="ours", unfinished={}), True, 0),
    ],
)
def test_a_kubelet_that_is_away_at_its_turn_gets_time_to_come_back(node, was_up, seconds):
    assert node_state.time_to_recover(host("w1", kubelet=STOPPED), node, was_up=was_up) == seconds


@pytest.mark.parametrize(("seconds", "drained"), [(5, True), (600, False)])
def test_an_ungraceful_removal_still_drains_a_node_that_is_not_down(seconds, drained):
    worker = host("w1", {"allow_ungraceful_removal": True})
    decided = plan(worker, cluster(nodes=[not_ready(seconds)]), Goal.REMOVE)
    assert (decided.refusals, decided.drain) == ((), drained)
