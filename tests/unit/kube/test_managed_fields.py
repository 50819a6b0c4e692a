import json

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.managed_fields import without_managed_fields

FIELDS = [{"manager": "kubelet", "fieldsV1": {"f:spec": {}}}]


@pytest.mark.parametrize(
    "item",
    [
        {"metadata": {"name": "a", "managedFields": FIELDS, "uid": "1"}, "spec": {}},
        {"metadata": {"name": "a", "managedFields": FIELDS, "ownerReferences": [{"name": "b"}]}, "spec": {}},
        {"metadata": {"name": "a", "managedFields": FIELDS}, "data": {}},
        {"metadata": {"name": "a"}, "spec": {}},
    ],
)
def test_json_in_another_order_than_the_api_servers_is_left_as_it_is(item):
    document = json.dumps({"items": [item, item]}, separators=(",", ":")).encode()
    assert without_managed_fields(document) == document
