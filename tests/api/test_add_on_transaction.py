"""The transaction against the real API server. No controller acts there, so an evicted pod never comes back."""

import json
from contextlib import suppress

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import Result
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import records
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import NotFound
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.pods import Pod
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.system_objects import SYSTEM_PODS
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Api
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects import coredns, kube_proxy
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.coredns import coredns_rollout
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.coredns.coredns_rollout import DEPLOYMENT
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.kube_proxy import kube_proxy_rollout
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.kube_proxy.kube_proxy_rollout import (
    CONFIG_MAP,
    DAEMON_SET,
)
from tests.unit.plan.builders import cluster, host, whole_plan

PROXY = "r/kube-proxy:v1.33.4"
DNS = "r/coredns:v1.12.0"
NEW_DNS = "r/coredns:v1.12.1"
CONFIG = "clientConnection:\n  burst: 0\n"
NEW_CONFIG = "clientConnection:\n  burst: 33\n"
ROLLING = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 2, "maxSurge": 0}}
VOLUME = {"name": "kube-proxy", "configMap": {"name": "kube-proxy", "defaultMode": 420}}


class Killed(BaseException):
    """Stands in for the death of the controller."""


def workload(name, image, **pod_spec):
    labels = {"k8s-app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": name, "image": image}], **pod_spec}}
    return {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}}


@pytest.fixture(autouse=True)
def add_ons(client, monkeypatch):
    monkeypatch.setattr(kube_proxy_rollout, "_STEADY_SECONDS_UNCHECKED", 0)
    daemon_set = workload("kube-proxy", PROXY, volumes=[VOLUME])
    daemon_set["spec"]["updateStrategy"] = ROLLING
    deployment = workload("coredns", DNS)
    deployment["spec"] |= {"replicas": 3, "strategy": ROLLING, "minReadySeconds": 5}
    config_map = {"metadata": {"name": "kube-proxy"}, "data": {"config.conf": CONFIG}}
    objects = {DAEMON_SET: daemon_set, DEPLOYMENT: deployment, CONFIG_MAP: config_map}
    for path, body in objects.items():
        client.post(path.rpartition("/")[0], body)
    yield
    for path in (*objects, f"{SYSTEM_PODS}/kube-proxy-a"):
        with suppress(NotFound):
            client.delete(path)


@pytest.fixture
def proxy_pod(client, world):
    pod = client.get(DAEMON_SET)["spec"]["template"]
    pod["metadata"]["name"] = "kube-proxy-a"
    pod["spec"] |= {"nodeName": world.node(), "terminationGracePeriodSeconds": 0}
    client.post(SYSTEM_PODS, pod)


def upgrade(client, **variables):
    state = cluster(of_subjects=(kube_proxy.read_cluster(client), coredns.read_cluster(client)))
    steps = whole_plan([host("cp1", variables)], state).cluster.steps
    api = Api(client, "cp1", 0.2, lambda _tasks: [Result(values={"worked": []})])
    return [step.task.run(api) for step in steps]


def state(client):
    parts = [client.get(path) for path in (DAEMON_SET, DEPLOYMENT)]
    ours = [records.read(part, name) for part in parts for name in (records.ROLLOUT, records.OWNED)]
    return [part["spec"] for part in parts], ours, client.get(CONFIG_MAP)["data"]


def fail_with(error):
    def fail(*_arguments):
        raise error

    return fail


def annotate(client, path, spec, **texts):
    annotations = {records.PREFIX + name: json.dumps({**record, "version": 1}) for name, record in texts.items()}
    client.patch(path, {"metadata": {"annotations": annotations}, "spec": spec})


def test_with_no_pod_a_setting_is_stored_and_the_update_strategy_is_back(client):
    upgrade(client, kube_proxy_client_burst=33)
    daemon_set = client.get(DAEMON_SET)
    assert client.get(CONFIG_MAP)["data"]["config.conf"] == NEW_CONFIG
    assert daemon_set["spec"]["updateStrategy"] == ROLLING
    assert records.read(daemon_set, records.ROLLOUT) is None
    assert upgrade(client, kube_proxy_client_burst=33) == []


@pytest.mark.usefixtures("proxy_pod")
def test_an_operators_on_delete_stays_and_no_pod_is_touched(client):
    client.patch(DAEMON_SET, {"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": None}}})
    (result,) = upgrade(client, kube_proxy_client_burst=33)
    assert "replace its pods yourself" in result.warnings[0]
    assert client.get(CONFIG_MAP)["data"]["config.conf"] == NEW_CONFIG
    assert client.get(DAEMON_SET)["spec"]["updateStrategy"] == {"type": "OnDelete"}
    assert client.find(f"{SYSTEM_PODS}/kube-proxy-a")


@pytest.mark.usefixtures("proxy_pod")
def test_a_first_pod_that_never_comes_leaves_everything_as_it_was(client):
    before = state(client)
    with pytest.raises(SlotwiseError, match=r"(?s)has no new pod.*kube-proxy was rolled back"):
        upgrade(client, kube_proxy_client_burst=33)
    assert state(client) == before


def test_a_bug_after_the_config_map_is_written_is_rolled_back_too(client, monkeypatch):
    before = state(client)
    monkeypatch.setattr(kube_proxy_rollout, "_next_batch", fail_with(ValueError("oops")))
    with pytest.raises(SlotwiseError, match=r"(?s)oops.*kube-proxy was rolled back"):
        upgrade(client, kube_proxy_client_burst=33)
    assert state(client) == before


def test_the_strategy_comes_back_even_if_the_pods_do_not(client):
    before = state(client)
    with pytest.raises(SlotwiseError, match="CoreDNS was rolled back, but not all of its pods are"):
        upgrade(client, coredns_version="1.12.1")
    assert state(client) == before


@pytest.mark.usefixtures("proxy_pod")
@pytest.mark.parametrize("items", [None, [{"key": "config.conf", "path": "a"}, {"key": "other", "path": "b"}]])
def test_a_trial_stays_out_of_the_config_map_and_is_taken_back_once_its_variable_is_dropped(client, monkeypatch, items):
    volume = {**VOLUME, "configMap": {**VOLUME["configMap"], "items": items}}
    client.patch(DAEMON_SET, {"spec": {"template": {"spec": {"volumes": [volume]}}}})
    before = state(client)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Pod, "eviction", fail_with(Killed()))
        upgrade(client, kube_proxy_client_burst=33)
    spec = client.get(DAEMON_SET)["spec"]
    assert spec["updateStrategy"]["type"] == "OnDelete"
    assert NEW_CONFIG in spec["template"]["metadata"]["annotations"].values()
    assert client.get(CONFIG_MAP)["data"]["config.conf"] == CONFIG
    (result,) = upgrade(client)
    assert "rolled back" in result.message
    assert state(client) == before


def test_coredns_is_held_during_its_trial_and_goes_back_once_its_variable_is_dropped(client, monkeypatch):
    before = state(client)
    monkeypatch.setattr(coredns_rollout, "_pods_with", fail_with(Killed()))
    with pytest.raises(Killed):
        upgrade(client, coredns_version="1.12.1")
    spec = client.get(DEPLOYMENT)["spec"]
    assert spec["minReadySeconds"] > 10**8
    assert spec["strategy"]["rollingUpdate"] == {"maxUnavailable": 1, "maxSurge": 0}
    monkeypatch.setattr(coredns_rollout, "_await_rollout", lambda *_arguments: None)
    upgrade(client)
    assert state(client) == before


@pytest.mark.parametrize("variables", [{"kube_proxy_client_burst": 33}, {}])
def test_kube_proxys_record_of_the_second_release_is_settled(client, variables):
    rollout = {"strategy": ROLLING, "mark": [PROXY, None], "config": CONFIG, "owned": None, "broken": []}
    owned = {"values": [{"key": ["clientConnection", "burst"], "before": 0, "value": 33}]}
    template = {"metadata": {"annotations": {"slotwise.kube/config": "0123456789abcdef"}}}
    held = {"updateStrategy": {"type": "OnDelete", "rollingUpdate": None}, "template": template}
    annotate(client, DAEMON_SET, held, rollout=rollout, owned=owned)
    client.patch(CONFIG_MAP, {"data": {"config.conf": NEW_CONFIG}})
    upgrade(client, **variables)
    assert client.get(CONFIG_MAP)["data"]["config.conf"] == (NEW_CONFIG if variables else CONFIG)
    assert client.get(DAEMON_SET)["spec"]["updateStrategy"] == ROLLING
    assert upgrade(client, **variables) == []


def test_corednss_record_of_the_second_release_is_settled(client, monkeypatch):
    monkeypatch.setattr(coredns_rollout, "_await_rollout", lambda *_arguments: None)
    containers = [{"name": "coredns", "image": NEW_DNS}]
    surge = {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}
    spec = {"replicas": 0, "strategy": surge, "template": {"spec": {"containers": containers}}}
    annotate(client, DEPLOYMENT, spec, rollout={"image": DNS, "strategy": ROLLING})
    upgrade(client)
    spec = client.get(DEPLOYMENT)["spec"]
    assert (coredns_rollout.image_of(spec["template"]), spec["strategy"]) == (NEW_DNS, ROLLING)
    assert spec["minReadySeconds"] == 5
    assert upgrade(client) == []


def test_a_damaged_record_is_named(client):
    annotate(client, DEPLOYMENT, {}, rollout={"image": DNS})
    with pytest.raises(records.RecordError, match=r"slotwise\.kube/rollout on coredns is damaged"):
        upgrade(client)
