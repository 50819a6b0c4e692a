"""Planning and admission on 1,000 Nodes, 30,000 pods and 500 budgets, against a tenth of that.

The objects are served by a real API server. No kubelet or controller acts on them, and the play's one task does
nothing, so what is timed is our reading and deciding. There are no hosts, so `plan` stands for its API part alone.
"""

import base64
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from tools.lab import audit
from tools.lab.apiserver import Api
from tools.lab.shell import CHECKOUT, wait_for
from tools.local.harness import Project, hosts, play

from .figures import Figure

sys.path.insert(0, str(CHECKOUT / "playbooks/collections"))
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import records
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import Access, Client
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import workloads

NODES = 1000
PODS_PER_NODE = 30
WINDOW = 10
APP, NODE, POD = "the-app", "the-node", "the-pod"


def originals(client):
    """One Node, pod and budget of a usual size, as the API server stores them."""

    def make(path, name, body, status):
        client.post(path, {**body, "metadata": {"name": name, **body.get("metadata", {})}})
        stored = client.patch(f"{path}/{name}/status", {"status": status})
        client.delete(f"{path}/{name}", {"gracePeriodSeconds": 0})
        stored["metadata"] |= {"resourceVersion": "", "uid": "the-uid"}
        return json.dumps(stored)

    ready = {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": records.timestamp()}]}
    pulled = [{"names": [f"registry.example/team/app-{n}@sha256:{n:064}"], "sizeBytes": 10**8} for n in range(30)]
    container = {
        "name": "main",
        "image": "registry.example/team/app:1",
        "env": [{"name": f"SETTING_{n}", "value": "some value"} for n in range(20)],
        "readinessProbe": {"tcpSocket": {"port": 80}, "initialDelaySeconds": 5},
    }
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": APP, "uid": APP, "controller": True}
    pod = {
        "metadata": {"labels": {"app": APP, "tier": "backend"}, "ownerReferences": [owner]},
        "spec": {"nodeName": NODE, "containers": [container]},
    }
    budget = {"spec": {"selector": {"matchLabels": {"app": APP}}, "maxUnavailable": 6}}
    counts = {"expectedPods": 60, "currentHealthy": 60, "desiredHealthy": 54, "disruptionsAllowed": 6}
    return (
        make(records.NODES, NODE, {"metadata": {"labels": {"pool": "a"}}}, ready | {"images": pulled}),
        make("/api/v1/namespaces/default/pods", POD, pod, ready | {"phase": "Running"}),
        make(
            "/apis/policy/v1/namespaces/default/poddisruptionbudgets", APP, budget, counts | {"observedGeneration": 1}
        ),
    )


def fill(api, size):
    """Copies go straight into etcd, which takes seconds where 60,000 API calls would take many minutes."""
    client = Client(Access(api.kubeconfig))
    node, pod, budget = originals(client)
    api.stop()
    apps = size // 2
    objects = {f"minions/h{n + 1}": node.replace(NODE, f"h{n + 1}") for n in range(size)}
    objects |= {f"poddisruptionbudgets/default/app{n}": budget.replace(APP, f"app{n}") for n in range(apps)}
    for n in range(size * PODS_PER_NODE):
        copy = pod.replace(POD, f"pod{n}").replace(APP, f"app{n % apps}").replace(NODE, f"h{n // PODS_PER_NODE + 1}")
        objects[f"pods/default/pod{n}"] = copy

    def encode(text):
        return base64.b64encode(text.replace("the-uid", str(uuid.uuid4())).encode()).decode()

    opener, items = urllib.request.build_opener(urllib.request.ProxyHandler({})), list(objects.items())
    for start in range(0, len(items), 100):
        batch = items[start : start + 100]
        puts = [{"requestPut": {"key": encode(f"/registry/{key}"), "value": encode(value)}} for key, value in batch]
        opener.open(f"{api.etcd_url}/v3/kv/txn", json.dumps({"success": puts}).encode(), timeout=120).close()
    api.start()
    last = client.patient(180)
    wait_for("the pods", lambda: len(workloads.pods_on(last, f"h{size}")) == PODS_PER_NODE)


def forecast(kubeconfig):
    """What a plan asks of the API: all Nodes, and for each whether it can ever drain and how long its chain is."""
    wall, cpu = time.monotonic(), time.process_time()
    client = Client(Access(kubeconfig))
    nodes = [node["metadata"]["name"] for node in client.list(records.NODES)]
    snapshot = workloads.load(client)
    assert not any(snapshot.never(node) for node in nodes)
    assert all(snapshot.chain_seconds(nodes).values())
    return {
        "plan, s": time.monotonic() - wall,
        "plan: our CPU, s": time.process_time() - cpu,
        "plan: peak memory, MB": peak_megabytes(os.getpid()),
    }


def peak_megabytes(pid):
    try:
        return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    except (OSError, IndexError):
        return 0


def admit(api, size, directory):
    """Every Node through the real strategy, with budget-aware admission, longest-first order and steering."""
    settings = {"kubeconfig": api.kubeconfig, "window": WINDOW, "drains": True, "order": "longest_first"}
    with Project(directory) as project:
        project.inventory(hosts(size))
        since, wall, before = audit.now(), time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
        run, peaks = project.start(play([{"ansible.builtin.debug": {"msg": "done"}}], **settings)), [0]
        while run.process.poll() is None:
            try:
                peaks.append(sum(map(peak_megabytes, (run.process.pid, run.helper()))))
            except (OSError, StopIteration):
                peaks.append(peak_megabytes(run.process.pid))
            time.sleep(0.25)
        wall, after = time.monotonic() - wall, resource.getrusage(resource.RUSAGE_CHILDREN)
        assert f"{size} ok in" in run.ends().output
    ours = [event for event in api.audit(since) if event.get("userAgent") == "slotwise.kube"]
    claims = [event for event in ours if (event["verb"], audit.resource(event)) == ("create", "leases")]
    first = claims[0]["requestReceivedTimestamp"]
    return {
        "admitting all, s": wall,
        "first slot after, s": (datetime.fromisoformat(first) - datetime.fromisoformat(since)).total_seconds(),
        "admitting all: our CPU, s": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime,
        "admitting all: peak memory, MB": max(peaks),
        "per admission, requests": len(ours) / size,
    }


def rounds(size, repeat):
    with tempfile.TemporaryDirectory() as scratch, Api(Path(scratch)) as api:
        fill(api, size)
        for number in range(repeat):
            # In a process of its own, so that the peak is its own.
            command = [sys.executable, "-m", __name__, api.kubeconfig]
            planned = json.loads(subprocess.run(command, cwd=CHECKOUT, stdout=subprocess.PIPE, check=True).stdout)
            yield planned | admit(api, size, Path(scratch) / f"round{number}")


def measure(repeat):
    small, large = (list(rounds(size, repeat)) for size in (NODES // 10, NODES))
    figures = []
    for label in small[0]:
        name, unit = label.rsplit(", ", 1)
        tenth = Figure(f"{NODES // 10} Nodes", unit, [each[label] for each in small])
        values = [each[label] for each in large]
        baseline, target = {"s": (tenth, 11), "MB": (None, 1024), "requests": (tenth, 1.1)}[unit]
        figures += [
            replace(tenth, label=f"{name}, {tenth.label}"),
            Figure(f"{name}, {NODES} Nodes", unit, values, baseline, target),
        ]
    return figures


if __name__ == "__main__":
    print(json.dumps(forecast(sys.argv[1])))
