"""A node's soak: it serves, uncordoned, and has to stay healthy. Until it has, a record on the Node says so."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from .._common import SlotwiseError, span
from . import events, health, records
from .client import Client, Json
from .objects.pods import Pod, list_on

RECORD = "soak"
LABEL = records.PREFIX + RECORD  # Its value is the seconds, so that admission needs no more than a Node's labels.
_INTERVAL = 2.0


def owed_seconds(labels: Mapping[str, str]) -> int | None:
    """Returns how long the soak is that the Node has not passed: 0 if it had only gates, and None if it owes none."""
    if LABEL not in labels:
        return None
    return int(labels[LABEL]) if labels[LABEL].isdecimal() else 0


def mark(client: Client, name: str, seconds: int, changed_since: datetime, broken: Sequence[str] = ()) -> None:
    """`broken` are the pods and DaemonSets that were so before the change.

    An earlier record stays, so that what the earlier change broke does not count as broken before.
    """

    def change(node: Json) -> None:
        if records.read(node, RECORD) is None:
            record = {"by": events.operator(), "since": records.timestamp(changed_since), "broken": list(broken)}
            records.write(node, RECORD, record)
        node["metadata"].setdefault("labels", {})[LABEL] = str(seconds)

    records.update_node(client, name, change)


def clear(client: Client, name: str) -> None:
    def change(node: Json) -> None:
        records.write(node, RECORD, None)
        (node["metadata"].get("labels") or {}).pop(LABEL, None)

    records.update_node(client, name, change)


@dataclass(frozen=True)
class PodHealth:
    pod: Pod
    restarts: int
    unready_since: str  # Empty if it is Ready, or does not say.

    @classmethod
    def parse(cls, item: Json) -> "PodHealth":
        status = item.get("status") or {}
        containers = [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]
        unready_since = ""
        for condition in status.get("conditions") or ():
            if condition["type"] == "Ready" and condition["status"] != "True":
                unready_since = condition.get("lastTransitionTime") or ""
        return cls(Pod.parse(item), sum(container.get("restartCount", 0) for container in containers), unready_since)

    def was_unready_before(self, moment: str) -> bool:
        return bool(self.unready_since) and self.unready_since < moment


class PodWatch:
    """Judges a node's pods from one look to the next. Pure."""

    def __init__(self, first_look: list[PodHealth], changed_since: str) -> None:
        self._restarts = {seen.pod.uid: seen.restarts for seen in first_look}
        self._broken_before = {seen.pod.uid for seen in first_look if seen.was_unready_before(changed_since)}
        self.were_ready: set[str] = set()

    def problems(self, look: list[PodHealth]) -> list[tuple[Pod, str]]:
        found = []
        for seen in look:
            pod = seen.pod
            if pod.uid in self._broken_before:
                continue
            if seen.restarts > self._restarts.get(pod.uid, 0):
                found.append((pod, "has restarted"))
            elif pod.ready:
                self.were_ready.add(pod.uid)
            elif pod.uid in self.were_ready:
                found.append((pod, "is no longer Ready"))
        return found

    def never_ready(self, look: list[PodHealth]) -> list[Pod]:
        known = self.were_ready | self._broken_before
        return [seen.pod for seen in look if not seen.pod.ready and seen.pod.uid not in known]


class Soak:
    def __init__(self, client: Client, node: str, ready_timeout: float, ignored: Collection[str] = ()) -> None:
        self._client = client
        self._node = node
        self._ready_timeout = ready_timeout
        self._ignored = set(ignored)  # Pods and workloads, by namespace/name.
        self._crashing_elsewhere: set[str] = set()  # Workloads, whose trouble is not this node's doing.

    def run(self, seconds: float, progress: Callable[[str], None], go_on: Callable[[], object]) -> int:
        """Returns how many pods have served on the node. Raises SlotwiseError as soon as it is not healthy.

        `go_on` is called at each look, and may raise too.
        """
        health.await_ready(self._client, self._node, timeout=self._ready_timeout)
        node = records.get_node(self._client, self._node)
        ready_since = records.ready_condition(node).get("lastTransitionTime")
        record = records.read(node, RECORD) or {}
        self._ignored.update(record.get("broken", ()))
        watch = PodWatch(self._look(), record.get("since", ""))

        def still_soaking() -> str:
            go_on()
            self._check_node(ready_since)
            self._check_pods(watch, self._look())
            return f"{self._node} soaks for {span(seconds)}, and is healthy so far."

        health.poll(still_soaking, seconds, interval=_INTERVAL, progress=progress)
        self._await_starting_pods(watch)
        return len(watch.were_ready)

    def _check_node(self, ready_since: str | None) -> None:
        node = records.get_node(self._client, self._node)
        if why := health.unready(node):
            raise SlotwiseError(f"its Node is not Ready: {why}")
        if records.ready_condition(node).get("lastTransitionTime") != ready_since:
            raise SlotwiseError("its Node was NotReady for a moment")
        if records.cordon_of(node) is not records.Cordon.NONE:
            raise SlotwiseError("it is cordoned, and so gets no pods")

    def _check_pods(self, watch: PodWatch, look: list[PodHealth]) -> None:
        for pod, problem in watch.problems(look):
            if not self._crashes_elsewhere(pod):
                raise SlotwiseError(f"its pod {pod.key} {problem}")

    def _await_starting_pods(self, watch: PodWatch) -> None:
        """A pod that has come late may still be starting. One that never gets Ready may lack its network."""
        starting = {pod.uid for pod in watch.never_ready(self._look())}

        def obstacle() -> str | None:
            look = self._look()
            self._check_pods(watch, look)
            late = [pod for pod in watch.never_ready(look) if pod.uid in starting and not self._crashes_elsewhere(pod)]
            return f"its pod {late[0].key} does not get Ready" if late else None

        if problem := health.poll(obstacle, self._ready_timeout, interval=_INTERVAL):
            raise SlotwiseError(problem)

    def _look(self) -> list[PodHealth]:
        """Leaves out the pods that have ended or are meant to, and the ignored ones."""
        lasting = [item for item in list_on(self._client, self._node) if item["spec"].get("restartPolicy") == "Always"]
        active = [seen for seen in map(PodHealth.parse, lasting) if seen.pod.active]
        return [seen for seen in active if self._ignored.isdisjoint((seen.pod.key, seen.pod.workload))]

    def _crashes_elsewhere(self, pod: Pod) -> bool:
        """Whether the pod's workload has a pod on another node that has restarted and is not Ready."""
        if pod.owner and pod.workload not in self._crashing_elsewhere:
            for other in map(PodHealth.parse, self._client.list(f"/api/v1/namespaces/{pod.namespace}/pods", lean=True)):
                is_sibling = other.pod.workload == pod.workload and other.pod.node not in ("", self._node)
                if is_sibling and other.pod.active and other.restarts and not other.pod.ready:
                    self._crashing_elsewhere.add(pod.workload)
        return pod.workload in self._crashing_elsewhere
