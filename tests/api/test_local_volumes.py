"""A removal names the volumes that are lost with the node, and needs consent to that."""

from dataclasses import replace

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import Access, Client, Forbidden
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import consent, local_volumes, preconditions
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import DEFAULTS
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.forecast import Forecast
from tests.api.draining import options_of

VOLUMES = "/api/v1/persistentvolumes"
LOCAL = {"local": {"path": "/mnt/a"}}
HOST_PATH = {"hostPath": {"path": "/mnt/a"}}
CSI = {"csi": {"driver": "disks.example.com", "volumeHandle": "a"}}
CLAIM = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


def on(*nodes):
    return {"matchExpressions": [{"key": "disks.example.com/node", "operator": "In", "values": list(nodes)}]}


@pytest.fixture
def new_node(client, world):
    def create(**how):
        name = world.node(**how)
        client.patch(f"/api/v1/nodes/{name}", {"metadata": {"labels": {"disks.example.com/node": name}}})
        return name

    return create


@pytest.fixture
def volume(client, world):
    def create(source, term=None, claimed=True):
        spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], **source}
        if term:
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        if claimed:
            spec["claimRef"] = {"namespace": world.namespace, "name": "data"}
        client.post(VOLUMES, {"metadata": {"name": world.namespace}, "spec": spec})

    yield create
    client.patch(f"{VOLUMES}/{world.namespace}", {"metadata": {"finalizers": None}})
    client.delete(f"{VOLUMES}/{world.namespace}")


def lost(client, *nodes, options=DEFAULTS):
    return [loss for some in local_volumes.losses(client, dict.fromkeys(nodes, options)).values() for loss in some]


@pytest.mark.parametrize("source", [LOCAL, HOST_PATH, CSI], ids=["local", "hostPath", "CSI"])
def test_a_dead_nodes_volume_is_lost_though_no_pod_uses_it(client, world, new_node, volume, source):
    dead, other = new_node(ready=False), new_node()
    volume(source, on(dead))
    (loss,) = lost(client, dead)
    assert f"PersistentVolume {world.namespace}" in loss.refusal and f"claim {world.namespace}/data" in loss.refusal
    assert consent.arguments([loss], [DEFAULTS]) == f"-e slotwise_remove_local_volumes={world.namespace}/data"
    assert (loss.consented, lost(client, other)) == (False, [])


def test_only_its_own_pattern_or_an_approved_plan_that_lists_it_consents(client, world, new_node, volume):
    node = new_node()
    volume(LOCAL, on(node))
    (loss,) = lost(client, node)
    matching = options_of(slotwise_remove_local_volumes=f"{world.namespace}/d*")
    for options in (matching, replace(DEFAULTS, approved_losses=frozenset({loss.id}))):
        preconditions.require_consent_to_remove(client, node, options)
    of_drains = options_of(slotwise_drain_force=True, slotwise_drain_delete_emptydir_data=True)
    for options in (of_drains, replace(matching, approved_losses=frozenset())):
        with pytest.raises(consent.ConsentError, match="would be lost with the node"):
            preconditions.require_consent_to_remove(client, node, options)


def test_a_volume_of_two_nodes_is_lost_only_with_both(client, new_node, volume):
    first, second = new_node(), new_node()
    volume(LOCAL, on(first, second))
    assert (len(lost(client, first)), len(lost(client, first, second))) == (0, 2)


def test_a_zones_disk_outlives_the_zones_last_node(client, world, new_node, volume):
    node = new_node()
    volume(CSI, {"matchExpressions": [{"key": "test", "operator": "In", "values": [world.namespace]}]})
    assert lost(client, node) == []


def test_a_volume_that_was_never_claimed_is_no_loss(client, new_node, volume):
    node = new_node()
    volume(LOCAL, on(node), claimed=False)
    assert lost(client, node) == []


def test_a_host_path_with_no_affinity_is_on_the_node_of_its_pod(client, world, new_node, volume):
    node, other = new_node(), new_node()
    volume(HOST_PATH)
    world.pod("db-0", node, volumes=CLAIM)
    assert [loss.pods for loss in lost(client, node, other)] == [(f"{world.namespace}/db-0",)]


def test_the_plan_does_not_say_that_a_removed_node_comes_back(client, world, new_node, volume):
    node = new_node()
    volume(LOCAL, on(node))
    world.pod("db-0", node, volumes=CLAIM)
    ((_node, note),) = Forecast(client, {node: DEFAULTS}, removes=True).notes
    assert note == f"{world.namespace}/db-0 may stay Pending for good: no other node has its volume"


def test_who_may_not_list_volumes_is_refused(api, new_node):
    stranger = Client(Access(api.kubeconfig_for("stranger")))
    with pytest.raises(Forbidden, match="persistentvolumes"):
        lost(stranger, new_node())
