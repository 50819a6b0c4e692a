import json

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.checks import kured

HOUR = 3600 * 10**9
CREATED = "1970-01-01T00:00:00.123456789Z"


@pytest.mark.parametrize(
    ("lock", "nodes"),
    [
        ({"nodeID": "w1", "created": CREATED, "TTL": 0}, ["w1"]),
        ({"nodeID": "w1", "created": CREATED, "TTL": HOUR}, []),
        ({"nodeID": "w1", "created": CREATED, "TTL": 3 * HOUR}, ["w1"]),
        ({"maxOwners": 2, "locks": [{"nodeID": "w1"}, {"nodeID": "w2"}]}, ["w1", "w2"]),
        ({"maxOwners": 2, "locks": []}, []),
        ({"maxOwners": 2, "locks": None}, []),
        ("manual", ["an unknown node"]),
    ],
)
def test_both_formats_are_read_and_what_is_unreadable_counts_as_held(lock, nodes):
    daemon_set = {"metadata": {"annotations": {kured.ANNOTATION: json.dumps(lock)}}}
    assert [claim.node for claim in kured.locks(daemon_set, epoch=7200)] == nodes
