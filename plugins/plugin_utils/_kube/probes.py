"""Pods' readiness and startup probes, and what a kubelet has made of them.

Before 1.35, a kubelet that starts takes a container's readiness away until it has probed it, at a random time within
the probe's period. It does so only once it has admitted the pod, mounted its volumes and kept its containers.
"""

import ipaddress
import re
import time
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from ...module_utils._node.subjects.kubelet.container_probes import ContainerProbe
from .client import ApiError, Client, Json
from .health import poll
from .objects.pods import Pod, list_on
from .records import node_path

MARGIN_SECONDS = 2  # For the result of a probe to show.
_LONGEST_PERIOD = 60  # It bounds how long a plan may have to wait for a pod that the last run did not wait for.
_KINDS = ("startupProbe", "readinessProbe")
_HTTP_FIELDS = {"scheme", "host", "port", "path", "httpHeaders"}
_PLAIN_PATH = re.compile(r"(?!//)[\w.~/-]*(\?[\w.~/=&%,:+-]+)?", re.ASCII)
"""A path that the kubelet sends as it stands."""


class Results(NamedTuple):
    """What the running kubelet has counted. Both hold the names of containers, by their pod's namespace/name."""

    ready: dict[str, set[str]]  # A readiness probe has passed.
    failed: dict[str, set[str]]  # A readiness or startup probe has failed.


def read_results(client: Client, node: str) -> Results | None:
    """Returns None if the kubelet does not say."""
    try:
        lines = client.patient(0).text(f"{node_path(node)}/proxy/metrics/probes").splitlines()
    except ApiError:
        return None

    results = Results(defaultdict(set), defaultdict(set))
    for line in lines:
        if not line.startswith("prober_probe_total{"):
            continue
        labels = defaultdict(str, re.findall(r'(\w+)="([^"]*)"', line))
        pod = f"{labels['namespace']}/{labels['pod']}"
        if labels["result"] != "successful" and labels["probe_type"] != "Liveness":
            results.failed[pod].add(labels["container"])
        elif labels["probe_type"] == "Readiness":
            results.ready[pod].add(labels["container"])
    return results


def lost_readiness(item: Json) -> float | None:
    """Returns when the kubelet took the pod's readiness away, if all its containers have been running since before."""
    conditions = {condition["type"]: condition for condition in item["status"].get("conditions") or ()}
    condition = conditions.get("ContainersReady", {})
    if not (condition.get("status") == "False" and condition.get("lastTransitionTime") and Pod.parse(item).active):
        return None
    lost = _seconds(condition["lastTransitionTime"])
    return lost if has_run_since_before(item, lost) else None


def has_run_since_before(item: Json, moment: float) -> bool:
    """Whether each of the pod's containers is running, and started before that time on the node's clock."""
    statuses = [*item["status"].get("initContainerStatuses", ()), *item["status"].get("containerStatuses", ())]
    starts = {status["name"]: status.get("state", {}).get("running", {}).get("startedAt") for status in statuses}
    started = [starts.get(container["name"]) for container in _containers(item)]
    return all(start and _seconds(start) < moment for start in started)


def to_send(item: Json) -> list[ContainerProbe]:
    """Returns the probes that decide the pod's readiness; or none, unless a node can send all as its kubelet does."""
    if item["spec"].get("readinessGates"):
        return []
    pod_ip = item["status"].get("podIP", "")
    try:
        return [_parse(probe, container, pod_ip) for container, probe in _probes(item)]
    except ValueError:
        return []


def list_once_probed(client: Client, node: str) -> list[Json]:
    """Lists the node's pods, once those that only lack a new kubelet's first probe have had it.

    A run may end before that. The next one would take a sound pod for broken, and not notice if it broke it; or
    a broken one for sound, and wait for it in vain.
    """
    listed = list_on(client, node)
    waiting = _unprobed(client, node, listed)
    if not waiting:
        return listed

    def obstacle() -> str | None:
        nonlocal listed
        listed = list_on(client, node)
        return "the kubelet has yet to probe a pod" if _unprobed(client, node, listed) else None

    longest = max(probe["periodSeconds"] for item in waiting for _container, probe in _probes(item))
    # A readiness probe begins only once the startup probe has passed.
    poll(obstacle, 2 * longest + MARGIN_SECONDS)
    return listed


def _unprobed(client: Client, node: str, listed: list[Json]) -> list[Json]:
    unready = [item for item in listed if lost_readiness(item) and to_send(item)]
    newly_ready = [item for item in listed if _has_just_turned_ready(item) and to_send(item)]
    results = read_results(client, node) if unready or newly_ready else None
    if results is None:
        return []
    not_failed = [item for item in unready if Pod.parse(item).key not in results.failed]
    return not_failed + [item for item in newly_ready if Pod.parse(item).key not in results.ready]


def _has_just_turned_ready(item: Json) -> bool:
    """A kubelet that starts shows a pod that was not Ready as Ready, until its readiness probe has failed."""
    if not (Pod.parse(item).active and any("readinessProbe" in container for container in _containers(item))):
        return False
    for condition in item["status"].get("conditions") or ():
        if (condition["type"], condition["status"]) == ("ContainersReady", "True"):
            since = condition.get("lastTransitionTime")
            return bool(since) and time.time() - _seconds(since) < 2 * _LONGEST_PERIOD
    return False


def _containers(item: Json) -> list[Json]:
    """Returns the containers that keep running: sidecars too."""
    spec = item["spec"]
    sidecars = [container for container in spec.get("initContainers", ()) if container.get("restartPolicy") == "Always"]
    return [*sidecars, *spec["containers"]]


def _probes(item: Json) -> list[tuple[Json, Json]]:
    return [(container, container[kind]) for container in _containers(item) for kind in _KINDS if kind in container]


def _parse(probe: Json, container: Json, pod_ip: str) -> ContainerProbe:
    """Raises ValueError for a probe that one request of ours cannot stand in for."""
    action = probe.get("httpGet") or probe.get("tcpSocket")
    if not action or action.keys() - _HTTP_FIELDS or probe["successThreshold"] > 1:
        raise ValueError("it is not one plain request")
    if probe["periodSeconds"] > _LONGEST_PERIOD:
        raise ValueError("the kubelet would be too long in catching up")
    # A host's name may resolve in another way for the kubelet.
    address = str(ipaddress.ip_address(action.get("host") or pod_ip))
    named_ports = {port.get("name"): port["containerPort"] for port in container.get("ports", ())}
    port = int(named_ports.get(action["port"], action["port"]))
    if "tcpSocket" in probe:
        return ContainerProbe("TCP", address, port, probe["timeoutSeconds"])

    path = action["path"]
    headers = tuple((header["name"], header["value"]) for header in action.get("httpHeaders", ()))
    # To the kubelet, an empty value may mean that the header is left out.
    if not (_PLAIN_PATH.fullmatch(path) and all(value for _name, value in headers)):
        raise ValueError("the kubelet may rewrite it")
    absolute = f"/{path.removeprefix('/')}"
    return ContainerProbe(action["scheme"], address, port, probe["timeoutSeconds"], absolute, headers)


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()
