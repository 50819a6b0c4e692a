"""What the plan says of a drain."""

from dataclasses import replace

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import Access, Client, Forbidden
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import DEFAULTS
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.forecast import Forecast
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.records import node_path
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import cost
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.preflight import webhooks
from tools.lab import wait_for


def test_a_local_volume_ties_a_pod_and_a_user_who_may_not_list_volumes_is_refused(api, client, world):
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
    assert Forecast(client, {home: DEFAULTS}).notes == [(home, tied)]

    name = world.namespace
    api.kubectl("create", "clusterrole", name, "--verb=list", "--resource=pods,nodes,poddisruptionbudgets")
    api.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", f"--user={name}")
    wait_for("the role", lambda: "pods" in api.kubectl("auth", "can-i", "--list", f"--as={name}"))
    with pytest.raises(Forbidden, match=r"persistentvolumes.*docs/rbac\.md"):
        Forecast(Client(Access(api.kubeconfig_for(name))), {home: DEFAULTS})


@pytest.mark.parametrize(("record", "why"), [('{"version": 2}', "by a newer"), ('{"version": 1}', "damaged")])
def test_a_pod_whose_surge_record_cannot_be_read_is_not_drained(client, world, record, why):
    node = world.node()
    world.pod("web-1", node, owner=None, metadata={"annotations": {"slotwise.kube/surge": record}})
    (obstacle,) = Forecast(client, {node: DEFAULTS}).obstacles[node]
    assert obstacle.startswith("The annotation slotwise.kube/surge on web-1")
    assert why in obstacle


def test_the_cost_names_what_moves_what_loses_its_last_replica_and_what_loses_data(client, world):
    drained, other = world.node(), world.node()
    for name in ("lone-1", "packed-1", "packed-2", "spread-1", "guarded-1", "guarded-2", "limping-1"):
        world.pod(name, drained)
    for name in ("spread-2", "elsewhere-1"):
        world.pod(name, other)
    world.pod("limping-2", other, ready=False)
    world.daemonset("agent")
    world.pod("agent-1", drained, owner="DaemonSet", volumes=[{"name": "run", "emptyDir": {}}])
    world.pod("bare", drained, owner=None, ready=False, volumes=[{"name": "cache", "emptyDir": {}}])
    world.budget("guarded", healthy=2, desired=1, expected=2)

    def of(options):
        found = cost.of_workloads(Forecast(client, {drained: options}), [drained])
        parts = (found.moving, found.without_ready_replica, found.losing_empty_dir, found.not_replaced)
        return [" ".join(name.removeprefix(f"{world.namespace}/") for name in part) for part in parts]

    assert of(DEFAULTS) == ["guarded limping lone packed spread", "limping lone packed", "bare", "bare"]
    assert of(replace(DEFAULTS, fallback=True))[1] == "guarded limping lone packed"


@pytest.mark.parametrize("kind", ["mutating", "validating"])
def test_a_webhook_is_named_only_if_it_fails_closed_and_one_drain_takes_all_its_pods(api, client, world, kind):
    drained, other, name = world.node(), world.node(), world.namespace
    path = f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
    rules = [{"apiGroups": ["example.com"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]}]
    hooks = []
    for app, second, policy in (("packed", drained, "Fail"), ("spread", other, "Fail"), ("open", drained, "Ignore")):
        world.pod(f"{app}-1", drained)
        world.pod(f"{app}-2", second)
        service = {"metadata": {"name": app}, "spec": {"selector": {"app": app}, "ports": [{"port": 443}]}}
        client.post(f"/api/v1/namespaces/{name}/services", service)
        hook = {"name": f"{app}.example.com", "clientConfig": {"service": {"namespace": name, "name": app}}}
        hooks.append(
            hook | {"rules": rules, "failurePolicy": policy, "admissionReviewVersions": ["v1"], "sideEffects": "None"}
        )
    client.post(path, {"metadata": {"name": name}, "webhooks": hooks})

    def found(asker=client):
        return [finding.message for finding in webhooks.check(asker, Forecast(client, {drained: DEFAULTS}))]

    try:
        (message,) = found()
        assert f"Service {name}/packed, and the webhook packed.example.com" in message
        assert found(Client(Access(api.kubeconfig_for(name))))[0].startswith("Not checked: the admission webhooks")
        world.budget("packed", healthy=2, desired=1, expected=2)
        assert found() == []
    finally:
        client.delete(f"{path}/{name}")
