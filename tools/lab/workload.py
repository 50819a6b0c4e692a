"""A Deployment under a disruption budget, and the check that the budget was kept."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from . import audit, images
from .audit import Json
from .shell import wait_for
from .snapshot import is_ready

if TYPE_CHECKING:
    from .lab import Lab


@dataclass
class Workload:
    lab: "Lab"
    name: str
    replicas: int = 3
    max_unavailable: int = 1
    start_seconds: int = 0
    nodes: Sequence[str] = ()
    namespace: str = "default"
    container: Mapping[str, object] = field(default_factory=dict)
    """Replaces parts of the container, as `pod` does of the pod's spec."""
    pod: Mapping[str, object] = field(default_factory=dict)

    def create(self) -> None:
        selector = {"matchLabels": {"app": self.name}}
        serve = f"trap exit TERM; (sleep {self.start_seconds}; exec httpd -f -p 8080) & wait"
        container = {
            "name": "main",
            "image": images.BUSYBOX,
            "command": ["sh", "-c", serve],
            "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10},
            **self.container,
        }
        spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
        pod: Json = {"containers": [container], "topologySpreadConstraints": [{**spread, "labelSelector": selector}]}
        if self.nodes:
            on_nodes = {"key": "kubernetes.io/hostname", "operator": "In", "values": list(self.nodes)}
            terms = {"nodeSelectorTerms": [{"matchExpressions": [on_nodes]}]}
            pod["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        metadata = {"name": self.name, "namespace": self.namespace}
        template = {"metadata": {"labels": selector["matchLabels"]}, "spec": {**pod, **self.pod}}
        deployment = {"replicas": self.replicas, "selector": selector, "template": template}
        budget = {"minAvailable": self.min_available, "selector": selector}
        self.lab.apply(
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment},
            {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget},
        )
        self.wait()

    @property
    def min_available(self) -> int:
        return self.replicas - self.max_unavailable

    def wait(self, timeout: float = 300) -> None:
        """Wait until the budget counts every replica as healthy."""
        path = f"/apis/policy/v1/namespaces/{self.namespace}/poddisruptionbudgets/{self.name}"
        wait_for(f"{self.name}", lambda: self.lab.get(path)["status"]["currentHealthy"] >= self.replicas, timeout)

    def pods(self) -> list[Json]:
        return list(self.lab.get(f"/api/v1/namespaces/{self.namespace}/pods?labelSelector=app%3D{self.name}")["items"])

    def delete(self) -> None:
        self.lab.kubectl("delete", f"--namespace={self.namespace}", "deployment,pdb", self.name)
        wait_for(f"the pods of {self.name} to go", lambda: not self.pods())

    def disruptions(self, since: str = "") -> list["Disruption"]:
        """Each eviction or deletion of a Ready pod, by replaying the audit log."""
        return [found for found in replay(self.lab.audit(), self.namespace, self.name) if found.time >= since]

    def breaches(self, since: str = "") -> list["Disruption"]:
        return [found for found in self.disruptions(since) if found.ready_left < self.min_available]


@dataclass(frozen=True)
class Disruption:
    time: str
    pod: str
    ready_left: int


def replay(events: Iterable[Json], namespace: str, app: str) -> Iterable[Disruption]:
    def moment(event: Json) -> str:
        # A write happened somewhere between its two stamps. The playbook gets the benefit of the doubt.
        is_status = audit.resource(event) == "pods/status"
        return str(event["requestReceivedTimestamp" if is_status else "stageTimestamp"])

    writes = (event for event in events if audit.resource(event).startswith("pods") and audit.is_write(event))
    ready: set[str] = set()
    gone: set[str] = set()
    for event in sorted(writes, key=moment):
        name = event["objectRef"].get("name")
        if event["objectRef"].get("namespace") != namespace:
            continue
        if audit.resource(event) == "pods/eviction" or event["verb"] == "delete":
            gone.add(name)
            if name in ready:
                ready.remove(name)
                yield Disruption(moment(event), name, len(ready))
        elif audit.resource(event) == "pods/status":
            pod = event["responseObject"]
            if pod["metadata"].get("labels", {}).get("app") == app and is_ready(pod) and name not in gone:
                ready.add(name)
            else:
                ready.discard(name)
