"""What the tests of Leases share."""

import json
from urllib.parse import quote

import pytest

from tools.local.harness import Project, play

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
OURS = "slotwise.kube/lease"


@pytest.fixture
def project(tmp_path, client):
    with Project(tmp_path) as directory:
        yield directory
    client.patient(30).delete(f"{LEASES}?labelSelector={quote(OURS, safe='')}")


@pytest.fixture
def roll(api):
    """Makes a play whose slots are Leases."""
    return lambda tasks=None, **settings: play(tasks, **{"kubeconfig": api.kubeconfig, **settings})


def nodes(world, count):
    return [world.node() for _ in range(count)]


def leases(client):
    """The record of each slot and queue Lease, by name."""
    found = client.list(LEASES, labelSelector=f"{OURS} in (slot,queue)")
    return {
        item["metadata"]["name"]: json.loads(item["metadata"]["annotations"]["slotwise.kube/slot"]) for item in found
    }


def foreign_lease(client, node, seconds=600, drains=False, record=None, **spec):
    """The slot of a controller that no longer renews it."""
    usual = {"version": 1, "host": node, "node": node, "groups": [], "window": 9, "limits": {}, "play": "other"}
    annotations = {"slotwise.kube/slot": json.dumps(record or usual | {"drains": drains, "step": "applying"})}
    metadata = {"name": f"slotwise-{node}", "labels": {OURS: "slot"}, "annotations": annotations}
    spec |= {"holderIdentity": "elsewhere", "leaseDurationSeconds": seconds}
    return client.post(LEASES, {"metadata": metadata, "spec": spec})
