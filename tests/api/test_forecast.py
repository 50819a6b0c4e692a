"""What the plan says of a drain."""

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import Access, Client
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import forecast
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import DEFAULTS
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.records import node_path
from tools.lab import wait_for


def test_a_local_volume_ties_a_pod_and_a_user_who_may_not_list_volumes_is_told_so(api, client, world):
    home, other = world.node(), world.node()
    for name in (home, other):
        client.patch(node_path(name), {"metadata": {"labels": {"host": name}}, "spec": {"taints": None}})
    here = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "host", "operator": "In", "values": [home]}]}]}
    volume = {"local": {"path": "/data"}, "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    volume |= {"nodeAffinity": {"required": here}, "claimRef": {"namespace": world.namespace, "name": "data"}}
    client.post("/api/v1/persistentvolumes", {"metadata": {"name": world.namespace}, "spec": volume})
    world.pod("db-1", home, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    world.pod("web-1", home)
    tied = f"{world.namespace}/db-1 may stay Pending until it is back: no other node has its volume"
    assert list(forecast.notes(client, {home: DEFAULTS})) == [(home, tied)]

    name = world.namespace
    api.kubectl("create", "clusterrole", name, "--verb=list", "--resource=pods,nodes,poddisruptionbudgets")
    api.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", f"--user={name}")
    wait_for("the role", lambda: "pods" in api.kubectl("auth", "can-i", "--list", f"--as={name}"))
    ((_node, note),) = forecast.notes(Client(Access(api.kubeconfig_for(name))), {home: DEFAULTS})
    assert note.startswith("not compared: where volumes can be used")


@pytest.mark.parametrize(("record", "why"), [('{"version": 2}', "by a newer"), ('{"version": 1}', "damaged")])
def test_a_pod_whose_surge_record_cannot_be_read_is_not_drained(client, world, record, why):
    node = world.node()
    world.pod("web-1", node, owner=None, metadata={"annotations": {"slotwise.kube/surge": record}})
    ((_node, note),) = forecast.notes(client, {node: DEFAULTS})
    assert note.startswith("it cannot be drained as things are: The annotation slotwise.kube/surge on web-1")
    assert why in note
