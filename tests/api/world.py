"""Nodes, pods and budgets as objects on the real API server. No kubelet or controller acts on them."""

import uuid

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.records import node_path, timestamp


class World:
    """One test's objects: a namespace of its own, and Nodes whose names no other test has."""

    def __init__(self, client):
        self.client = client
        self.namespace = f"t{uuid.uuid4().hex[:8]}"
        self.pods = f"/api/v1/namespaces/{self.namespace}/pods"
        self.budgets = f"/apis/policy/v1/namespaces/{self.namespace}/poddisruptionbudgets"
        self._nodes = []
        self._webhooks = []
        client.post("/api/v1/namespaces", {"metadata": {"name": self.namespace}})

    def clean(self):
        for path in self._webhooks:
            self.client.delete(path)
        self.client.delete(self.budgets)
        self.client.delete(self.pods, {"gracePeriodSeconds": 0})
        for name in self._nodes:
            self.client.delete(node_path(name))

    def node(self, ready=True, address=None, **spec):
        name = f"{self.namespace}-w{len(self._nodes) + 1}"
        self.client.post(
            "/api/v1/nodes", {"metadata": {"name": name, "labels": {"test": self.namespace}}, "spec": spec}
        )
        self._nodes.append(name)
        self.report(name, ready, addresses=[{"type": "InternalIP", "address": address}] if address else None)
        return name

    def report(self, node, ready=True, heartbeat=None, version="v1.34.3", **status):
        condition = {"type": "Ready", "status": str(ready), "lastHeartbeatTime": heartbeat or timestamp()}
        status |= {"conditions": [condition], "nodeInfo": {"kubeletVersion": version}}
        self.client.patch(f"{node_path(node)}/status", {"status": status})

    def get(self, node):
        return self.client.get(node_path(node))

    def cordoned(self, node):
        return self.get(node)["spec"].get("unschedulable", False)

    def pod(self, name, node, *, ready=True, phase="Running", owner="ReplicaSet", metadata=(), **spec):
        """Its app is its name up to the dash. It vanishes as soon as it is deleted, unless given a grace period."""
        app = name.partition("-")[0]
        reference = {"apiVersion": "apps/v1", "kind": owner, "name": app, "uid": app, "controller": True}
        own = {"name": name, "labels": {"app": app}, "ownerReferences": [reference] if owner else []}
        containers = [{"name": "main", "image": "none"}]
        spec = {"nodeName": node, "containers": containers, "terminationGracePeriodSeconds": 0} | spec
        pod = self.client.post(self.pods, {"metadata": own | dict(metadata), "spec": spec})
        self.set_pod(name, ready, phase)
        return pod["metadata"]["uid"]

    def set_pod(self, name, ready=True, phase="Running"):
        status = {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]}
        self.client.patch(f"{self.pods}/{name}/status", {"status": status})

    def finish(self, name):
        self.client.delete(f"{self.pods}/{name}", {"gracePeriodSeconds": 0})

    def names(self):
        return sorted(pod["metadata"]["name"] for pod in self.client.list(self.pods))

    def daemonset(self, name):
        labels = {"app": name}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "none"}]}}
        body = {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}}
        self.client.post(f"/apis/apps/v1/namespaces/{self.namespace}/daemonsets", body)

    def controller(self, name, replicas, kind="ReplicaSet", **spec):
        """Only the object: the test creates its pods. Returns its path."""
        labels = {"app": name}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "none"}]}}
        is_core = kind == "ReplicationController"
        spec |= {"replicas": replicas, "selector": labels if is_core else {"matchLabels": labels}, "template": template}
        path = f"{'/api/v1' if is_core else '/apis/apps/v1'}/namespaces/{self.namespace}/{kind.lower()}s"
        self.client.post(path, {"metadata": {"name": name}, "spec": spec})
        return f"{path}/{name}"

    def service(self, name, **spec):
        spec = {"selector": {"app": name}, "ports": [{"port": 443}]} | spec
        self.client.post(f"/api/v1/namespaces/{self.namespace}/services", {"metadata": {"name": name}, "spec": spec})

    def webhook(self, service, rule=(), **more):
        """A webhook on the creation of this namespace's pods, which fails closed. Create the pods first."""
        path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
        on_pods = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
        webhook = {
            "name": f"{service}.example.com",
            "clientConfig": {"service": {"namespace": self.namespace, "name": service}},
            "rules": [on_pods | dict(rule)],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        name = f"{self.namespace}-{service}"
        self.client.post(path, {"metadata": {"name": name}, "webhooks": [webhook | more]})
        self._webhooks.append(f"{path}/{name}")

    def budget(self, name, *, healthy, desired, expected, **spec):
        spec = {"selector": {"matchLabels": {"app": name}}, "minAvailable": desired} | spec
        self.client.post(self.budgets, {"metadata": {"name": name}, "spec": spec})
        self.set_budget(name, healthy=healthy, desired=desired, expected=expected)

    def set_budget(self, name, *, healthy, desired, expected, **more):
        """What the disruption controller would write."""
        status = {"currentHealthy": healthy, "desiredHealthy": desired, "expectedPods": expected}
        status |= {"disruptionsAllowed": max(healthy - desired, 0), "observedGeneration": 1, "disruptedPods": None}
        self.client.patch(f"{self.budgets}/{name}/status", {"status": status | more})
