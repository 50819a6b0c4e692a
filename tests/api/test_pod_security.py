"""Our reading of the Pod Security Standards, against a real API server's."""

import copy

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import Forbidden
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import DEFAULTS
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.forecast import Forecast
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.pod_security import ENFORCE_LABEL, PodSecurityDefault
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.preflight import pod_security
from tools.lab import releases
from tools.local.harness import eventually

MINOR = int(releases.NEW.split(".")[1])
CONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
NON_ROOT = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
OF_PODS = [
    {},
    {"hostNetwork": True},
    {"hostPID": True},
    {"hostIPC": True},
    {"volumes": [{"name": "v", "hostPath": {"path": "/"}}]},
    {"volumes": [{"name": "v", "nfs": {"server": "a", "path": "/"}}]},
    {"volumes": [{"name": "v", "emptyDir": {}}]},
    {"initContainers": [{"name": "first", "image": "none"}]},
    {"securityContext": {}},
    {"securityContext": {"runAsNonRoot": True}},
    {"securityContext": NON_ROOT | {"runAsUser": 0}},
    {"securityContext": NON_ROOT | {"seccompProfile": {"type": "Unconfined"}}},
    {"securityContext": NON_ROOT | {"sysctls": [{"name": "kernel.msgmax", "value": "1"}]}},
    {"securityContext": NON_ROOT | {"sysctls": [{"name": "net.ipv4.tcp_rmem", "value": "1"}]}},
    {"securityContext": NON_ROOT | {"seLinuxOptions": {"type": "container_engine_t"}}},
]
OF_CONTAINERS = [
    {"securityContext": {}},
    {"securityContext": {"privileged": True}},
    {"securityContext": CONFINED | {"runAsNonRoot": False}},
    {"securityContext": CONFINED | {"appArmorProfile": {"type": "Unconfined"}}},
    {"securityContext": CONFINED | {"seLinuxOptions": {"user": "a"}}},
    *(
        {"securityContext": CONFINED | {"capabilities": {"drop": ["ALL"], "add": [name]}}}
        for name in ("NET_BIND_SERVICE", "CHOWN", "NET_RAW")
    ),
    {"ports": [{"containerPort": 80, "hostPort": 80}]},
    {"livenessProbe": {"tcpSocket": {"port": 80, "host": "192.0.2.1"}}},
]


def pods():
    for of_pod, of_container in [*((each, {}) for each in OF_PODS), *(({}, each) for each in OF_CONTAINERS)]:
        container = {"name": "main", "image": "none", "securityContext": CONFINED, **of_container}
        spec = {"securityContext": NON_ROOT, "containers": [container], **of_pod}
        yield copy.deepcopy({"metadata": {"name": "tried"}, "spec": spec})


def label(world, level, version="latest"):
    labels = {ENFORCE_LABEL: level, f"{ENFORCE_LABEL}-version": version}
    world.client.patch(f"/api/v1/namespaces/{world.namespace}", {"metadata": {"labels": labels}})


@pytest.mark.parametrize("version", ["latest", "v1.30"])
@pytest.mark.parametrize("level", ["baseline", "restricted"])
def test_a_pod_is_named_exactly_if_the_api_server_would_turn_it_away(world, level, version):
    def is_turned_away(pod):
        try:
            world.client.post(f"{world.pods}?dryRun=All", pod)
        except Forbidden as error:
            return "violates PodSecurity" in str(error)
        return False

    label(world, level, version)
    eventually(lambda: any(map(is_turned_away, pods())))
    default = PodSecurityDefault(level, version)
    assert [pod for pod in pods() if bool(default.violations(pod, MINOR)) != is_turned_away(pod)] == []
    assert not all(map(is_turned_away, pods()))


def test_a_new_default_warns_of_every_workload_and_any_default_refuses_the_drain_of_one(client, world):
    drained, other = world.node(), world.node()
    world.pod("web-1", drained, hostPID=True)
    world.pod("db-1", other, hostIPC=True)
    forecast, default = Forecast(client, {drained: DEFAULTS}), PodSecurityDefault("baseline")

    def found(default, is_new):
        findings = pod_security.check(client, default, is_new, MINOR, forecast)
        return {each.message.split()[1].partition("/")[2]: each.refuses for each in findings}

    assert (found(default, True), found(default, False)) == ({"web": True, "db": False}, {"web": True})
    assert found(PodSecurityDefault("baseline", exempt_namespaces=(world.namespace,)), True) == {}
    label(world, "privileged")
    assert found(default, True) == {}
