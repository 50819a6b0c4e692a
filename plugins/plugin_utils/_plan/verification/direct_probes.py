"""Proves pods by sending their own probes from the node, where a new kubelet would take up to a period to do so."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache

from ....module_utils._node.subjects.kubelet.container_probes import SendProbes
from ..._common import HostUnreachable, NodeFailure, Version
from ..._common.node_calls import ask
from ..._kube import probes, records
from ..._kube.client import Client, Forbidden, Json, segment
from ..._kube.draining.disruption_budgets import Workloads
from ..._kube.draining.workloads import budgets_in
from ..._kube.objects.pods import Pod
from .. import Api


class DirectProbes:
    """The direct probes of one wait. They can only spare a pod the wait: one that fails them is left to the kubelet."""

    def __init__(self, api: Api, were_ready: Collection[str], since: int) -> None:
        """`since` is when the new kubelet started, on the node's clock."""
        self._api = api
        self._were_ready = were_ready
        self._since = since
        self._sent: set[str] = set()
        self._passed: set[str] = set()
        self._dependents = cache(lambda namespace: _Dependents(api.client, namespace))

    def unproven(self, awaited: Sequence[Json]) -> list[Json]:
        """Returns the pods that are left to the kubelet.

        They are probed together, in one module run, unless one that is not Ready has to be waited for anyway.
        """
        late = [item for item in awaited if not (Pod.parse(item).ready or self._is_proven(item))]
        still_ready = [item for item in awaited if shows_old_readiness(item) and self._may_probe(item)]
        if (late or still_ready) and all(map(self._may_probe, late)):
            self._send([*late, *still_ready])
        return [item for item in awaited if not self._is_proven(item)]

    def _is_proven(self, item: Json) -> bool:
        pod = Pod.parse(item)
        return pod.uid in self._passed and self._is_untouched(item)

    def _is_untouched(self, item: Json) -> bool:
        """Whether the pod has the containers that it had, and at most lacks the new kubelet's first probe."""
        pod = Pod.parse(item)
        if not (pod.active and probes.has_run_since_before(item, self._since)):
            return False
        lost = probes.lost_readiness(item)
        return pod.ready or (lost is not None and lost >= self._since)

    def _send(self, late: Sequence[Json]) -> None:
        by_pod = {item["metadata"]["uid"]: probes.to_send(item) for item in late}
        self._sent.update(by_pod)
        results = probes.read_results(self._api.client, self._api.node)
        if results is None or any(Pod.parse(item).key in results.failed for item in late):
            return
        node = records.get_node(self._api.client, self._api.node)
        version = Version.find(node["status"]["nodeInfo"]["kubeletVersion"])
        if version is None:
            return
        task = SendProbes(by_pod, f"kube-probe/{version.major}.{version.minor}")
        with suppress(HostUnreachable, NodeFailure):
            self._passed.update(ask(self._api.on_node, task)["passed"])

    def _may_probe(self, item: Json) -> bool:
        pod = Pod.parse(item)
        if pod.uid in self._sent or pod.key not in self._were_ready:
            return False
        if not (self._is_untouched(item) and probes.to_send(item)):
            return False
        return not self._dependents(pod.namespace).depend_on(pod)


def shows_old_readiness(item: Json) -> bool:
    """Whether the pod's Ready may be from before the restart until its first probe.

    A new kubelet takes readiness away at a pod's second sync. A static pod has that at once, for its mirror pod.
    """
    pod = Pod.parse(item)
    has_probe = any("readinessProbe" in container for container in item["spec"]["containers"])
    return pod.ready and has_probe and not pod.mirror


class _Dependents:
    """The Services and PodDisruptionBudgets of a namespace. To them, a pod is down until the kubelet says otherwise."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._endpoints: set[str] | None = None
        with suppress(Forbidden):
            self._budgets = Workloads(budgets=budgets_in(client, namespace))
            slices = client.list(f"/apis/discovery.k8s.io/v1/namespaces/{segment(namespace)}/endpointslices")
            endpoints = (endpoint for item in slices for endpoint in item.get("endpoints") or ())
            self._endpoints = {endpoint["targetRef"].get("name") for endpoint in endpoints if "targetRef" in endpoint}

    def depend_on(self, pod: Pod) -> bool:
        """Whether any of them depends on the pod's readiness. Where we may not list them, one might."""
        if self._endpoints is None:
            return True
        return pod.name in self._endpoints or bool(self._budgets.covering(pod))
