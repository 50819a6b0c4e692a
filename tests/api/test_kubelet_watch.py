"""A drain soon after an outage of the API waits for the kubelet first. The test plays the kubelet's /pods."""

from datetime import UTC, datetime, timedelta

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import records
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import Access, Client, Forbidden
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import kubelet_watch
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.pods import list_on
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.system_objects import SYSTEM_PODS
from tests.api import draining
from tools.lab import audit
from tools.lab.shell import CHECKOUT

node = draining.node
run = draining.run
background = draining.background

WAITING = "its kubelet has yet to reconnect"


@pytest.fixture
def api_server(world):
    """Adds the mirror pod of an API server that started that many seconds ago."""
    paths = []

    def add(seconds):
        labels = {"component": "kube-apiserver", "tier": "control-plane"}
        spec = {"containers": [{"name": "main", "image": "none"}]}
        pod = world.client.post(SYSTEM_PODS, {"metadata": {"generateName": "api-", "labels": labels}, "spec": spec})
        paths.append(f"{SYSTEM_PODS}/{pod['metadata']['name']}")
        started = records.timestamp(datetime.now(UTC) - timedelta(seconds=seconds))
        status = {"name": "main", "state": {"running": {"startedAt": started}}}
        world.client.patch(f"{paths[-1]}/status", {"status": {"containerStatuses": [status]}})

    yield add
    for path in paths:
        world.client.delete(path)


@pytest.fixture
def known(monkeypatch):
    """The pods as the kubelet last saw them."""
    pods = []
    monkeypatch.setattr(kubelet_watch, "_known_to_kubelet", lambda _client, _node: list(pods))
    return pods


def pod_patches(api, since):
    return [event for event in api.audit(since) if audit.describe(event).startswith("patch pods ")]


def test_the_node_is_cordoned_only_once_its_kubelet_is_listening(world, node, background, api_server, known):
    api_server(20)
    world.pod("web-a", node)
    future = background(WAITING)
    assert (world.cordoned(node), world.names()) == (False, ["web-a"])
    known += list_on(world.client, node)
    assert future.result().evicted == [f"{world.namespace}/web-a"]


def test_the_wait_ends_when_the_annotated_pod_is_gone(world, node, background, api_server, known):
    api_server(20)
    world.pod("web-a", node)
    future = background(WAITING)
    world.finish("web-a")
    assert future.result().evicted == []


def test_at_the_deadline_the_annotation_is_removed_and_the_drain_goes_on(world, node, api_server, known, monkeypatch):
    api_server(-600)
    monkeypatch.setattr(kubelet_watch, "_BACK_OFF_SECONDS", 0)
    world.pod("web-a", node)
    (before,) = list_on(world.client, node)
    kubelet_watch.await_watching(world.client, node, [kubelet_watch.Pod.parse(before)], print)
    (after,) = list_on(world.client, node)
    assert after["metadata"]["resourceVersion"] != before["metadata"]["resourceVersion"]
    assert "annotations" not in after["metadata"]


@pytest.mark.parametrize("ages", [[], [600], [20, 600]])
def test_no_pod_is_annotated_unless_every_api_server_is_new(api, world, node, run, api_server, known, ages):
    for seconds in ages:
        api_server(seconds)
    world.pod("web-a", node)
    since = audit.now()
    assert run().evicted
    assert pod_patches(api, since) == []


def test_no_pod_is_annotated_if_the_kubelet_cannot_be_asked(api, world, node, run, api_server, monkeypatch):
    def forbidden(_client, _node):
        raise Forbidden(403, "Forbidden", {}, "get nodes/proxy")

    monkeypatch.setattr(kubelet_watch, "_known_to_kubelet", forbidden)
    api_server(20)
    world.pod("web-a", node)
    since = audit.now()
    assert run().evicted
    assert pod_patches(api, since) == []


def test_a_user_who_may_not_ask_the_kubelet_makes_no_request_that_is_refused(api, world, node, api_server):
    api.kubectl("apply", f"--filename={CHECKOUT / 'rbac'}")
    user = Client(Access(api.kubeconfig_for("drainer", groups=["slotwise:maintenance"])))
    api_server(20)
    world.pod("web-a", node)
    pods = [kubelet_watch.Pod.parse(item) for item in list_on(user.patient(30), node)]
    since = audit.now()
    kubelet_watch.await_watching(user, node, pods, print)
    requests = [event for event in api.audit(since) if event["user"].get("username") == "drainer"]
    assert requests
    assert [audit.describe(event) for event in requests if event["responseStatus"]["code"] == 403] == []
