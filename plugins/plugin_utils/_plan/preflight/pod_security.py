"""The running workloads that the default of Pod Security would not let start again, and the drains that would try."""

from collections import defaultdict
from collections.abc import Iterator

from ..._common import names
from ..._kube.client import ApiError, Client, Json, segment
from ..._kube.draining.forecast import Forecast
from ..._kube.objects.pods import Pod, list_on
from ..._kube.pod_security import ENFORCE_LABEL, PodSecurityDefault
from .. import Check, Finding

_WAYS_OUT = (
    f"Change its pods, label its namespace with {ENFORCE_LABEL}, or list that beside kube-system in "
    "kube_pod_security_exemptions_namespaces."
)


def check(
    client: Client, default: PodSecurityDefault, is_new: bool, release: int, forecast: Forecast | None
) -> list[Finding]:
    """A default that is in force already matters only to the pods that the run's drains evict."""
    evicted = {pod.uid for node in forecast.nodes for pod in forecast.evicted(node)} if forecast else set()
    if not (default.enforces and (is_new or evicted)):
        return []

    violations: dict[str, list[str]] = {}
    drained_from: dict[str, set[str]] = defaultdict(set)
    try:
        for item in _pods(client, default, None if is_new else forecast):
            pod = Pod.parse(item)
            found = default.violations(item, release) if pod.active and not pod.mirror else []
            if found and (is_new or pod.uid in evicted):
                workload = " ".join(pod.lasting_owner)
                violations.setdefault(workload, found)
                if pod.uid in evicted and pod.owner:
                    drained_from[workload].add(pod.node)
    except ApiError as error:
        message = f"It cannot be told which pods Pod Security would turn away, as {error}"
        return [Finding(Check.POD_SECURITY, message, refuses=bool(evicted), of_cluster=True)]

    findings = []
    for workload, found in sorted(violations.items()):
        problem = f"{workload} would not start again under Pod Security's default, {default.level}: {names(found, 4)}."
        if nodes := drained_from.get(workload):
            problem += f" The drain of {names(sorted(nodes))} would evict it."
        findings.append(Finding(Check.POD_SECURITY, f"{problem} {_WAYS_OUT}", refuses=bool(nodes), of_cluster=True))
    return findings


def _pods(client: Client, default: PodSecurityDefault, only_of: Forecast | None) -> Iterator[Json]:
    """Yields the pods in the namespaces that have no level of their own; with `only_of`, those on its nodes."""
    namespaces = {item["metadata"]["name"] for item in client.list("/api/v1/namespaces") if default.applies_to(item)}
    if only_of is None:
        for namespace in sorted(namespaces):
            yield from client.list(f"/api/v1/namespaces/{segment(namespace)}/pods", lean=True)
        return
    for node in only_of.nodes:
        if any(pod.namespace in namespaces for pod in only_of.evicted(node)):
            yield from (item for item in list_on(client, node) if item["metadata"]["namespace"] in namespaces)
