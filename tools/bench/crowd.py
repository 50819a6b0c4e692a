"""Fills a real API server with Nodes, pods and PodDisruptionBudgets of a usual size. No controller acts on them."""

import base64
import json
import sys
import urllib.request
import uuid
from collections.abc import Mapping

from tools.lab import releases
from tools.lab.apiserver import Api
from tools.lab.audit import Json
from tools.lab.shell import CHECKOUT, wait_for

sys.path.insert(0, str(CHECKOUT / "playbooks/collections"))
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import records
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import Access, Client
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.pods import pods_on

APP, NODE, POD = "the-app", "the-node", "the-pod"
BASELINE = "95af6b8"  # The commit of 0.2.0, which the benchmarks of large clusters measure too.


def originals(client: Client) -> tuple[str, str, str]:
    """One Node, pod and budget of a usual size, as the API server stores them."""

    def make(path: str, name: str, body: Json, status: Json) -> str:
        client.post(path, {**body, "metadata": {"name": name, **body.get("metadata", {})}})
        stored = client.patch(f"{path}/{name}/status", {"status": status})
        client.delete(f"{path}/{name}", {"gracePeriodSeconds": 0})
        stored["metadata"] |= {"resourceVersion": "", "uid": "the-uid"}
        return json.dumps(stored)

    ready = {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": records.timestamp()}]}
    pulled = [{"names": [f"registry.example/team/app-{n}@sha256:{n:064}"], "sizeBytes": 10**8} for n in range(30)]
    room = {"cpu": "16", "memory": "64Gi", "pods": "110", "ephemeral-storage": "100Gi"}
    machine = {
        "images": pulled,
        "capacity": room,
        "allocatable": room,
        "nodeInfo": {"kubeletVersion": f"v{releases.OLD}"},
    }
    container = {
        "name": "main",
        "image": "registry.example/team/app:1",
        "env": [{"name": f"SETTING_{n}", "value": "some value"} for n in range(20)],
        "resources": {"requests": {"cpu": "10m", "memory": "8Mi"}},
        "readinessProbe": {"tcpSocket": {"port": 80}, "initialDelaySeconds": 5},
    }
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": APP, "uid": APP, "controller": True}
    pod = {
        "metadata": {"labels": {"app": APP, "pod-template-hash": "abc"}, "ownerReferences": [owner]},
        "spec": {"nodeName": NODE, "containers": [container]},
    }
    budget = {"spec": {"selector": {"matchLabels": {"app": APP}}, "maxUnavailable": 6}}
    counts = {"expectedPods": 60, "currentHealthy": 60, "desiredHealthy": 54, "disruptionsAllowed": 6}
    return (
        make(records.NODES, NODE, {"metadata": {"labels": {"pool": "a"}}}, ready | machine),
        make("/api/v1/namespaces/default/pods", POD, pod, ready | {"phase": "Running"}),
        make(
            "/apis/policy/v1/namespaces/default/poddisruptionbudgets", APP, budget, counts | {"observedGeneration": 1}
        ),
    )


def fill(api: Api, size: int, pods_per_node: int, others: Mapping[str, str] | None = None) -> None:
    """Nodes h1 and up; `others` are more objects, by their keys. All go straight into etcd, which is much faster."""
    client = Client(Access(api.kubeconfig))
    node, pod, budget = originals(client)
    api.stop()
    apps = size * pods_per_node // 60
    objects = {f"minions/h{n + 1}": node.replace(NODE, f"h{n + 1}") for n in range(size)}
    objects |= {f"poddisruptionbudgets/default/app{n}": budget.replace(APP, f"app{n}") for n in range(apps)}
    for n in range(size * pods_per_node):
        copy = pod.replace(POD, f"pod{n}").replace(APP, f"app{n % apps}").replace(NODE, f"h{n // pods_per_node + 1}")
        objects[f"pods/default/pod{n}"] = copy

    objects.update(others or {})

    def encode(text: str) -> str:
        return base64.b64encode(text.replace("the-uid", str(uuid.uuid4())).encode()).decode()

    opener, items = urllib.request.build_opener(urllib.request.ProxyHandler({})), list(objects.items())
    for start in range(0, len(items), 100):
        batch = items[start : start + 100]
        puts = [{"requestPut": {"key": encode(f"/registry/{key}"), "value": encode(value)}} for key, value in batch]
        opener.open(f"{api.etcd_url}/v3/kv/txn", json.dumps({"success": puts}).encode(), timeout=120).close()
    api.start()
    last = client.patient(180)
    wait_for("the pods", lambda: len(pods_on(last, f"h{size}")) == pods_per_node)
