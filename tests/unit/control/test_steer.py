import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common.values import Problems
from ansible_collections.slotwise.kube.plugins.plugin_utils._control import steer


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, 'slotwise_steer is "": give one of pause, resume, stop, release.'),
        ({"order": "halt"}, "give one of pause, resume, stop, release."),
        ({"order": "pause", "group": "wbe"}, "Did you mean web?"),
        ({"order": "pause", "group": ""}, "no group of the inventory"),
        ({"order": "pause", "node": "w1"}, "slotwise_steer_node goes with release, not with pause"),
        ({"order": "release"}, "slotwise_steer_node is not set"),
        ({"order": "release", "node": "w1", "force": "maybe"}, "give true or false"),
    ],
)
def test_order_that_could_be_misread_is_refused(options, problem):
    problems = Problems()
    steer.parse(options, ["all", "web"], problems)
    assert len(problems.found) == 1 and problem in problems.found[0]


def test_group_that_has_left_the_inventory_can_still_be_resumed():
    problems = Problems()
    request = steer.parse({"order": " Resume ", "group": "old"}, ["all"], problems)
    assert (request.order, request.group, problems.found) == ("resume", "old", [])
