"""Reads the pods of one node for the plan: what they ask of it, and how they are."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from ..client import Client, Json
from ..draining.drain_options import DrainOptions
from ..probes import list_once_probed
from .labels import Placement
from .pod_needs import placement, requests
from .pods import Pod

_BACK_OFF_RESET = timedelta(minutes=10)  # A container that has run this long is no longer crashing, to the kubelet.
_MARGIN = timedelta(seconds=30)


@dataclass(frozen=True)
class NodePod(Placement):
    workload: str = ""
    daemon: bool = False
    static: bool = False
    drainable: bool = True
    ready: bool = True
    containers_ready: bool = True  # The kubelet's last word. `ready` is also taken away when the Node turns NotReady.
    crashing: bool = False  # It may show Ready all the same, for a moment after each start.
    requests: Mapping[str, Decimal] = field(default_factory=dict)
    sysctls: tuple[str, ...] = ()


def read(client: Client, node: str, drain: DrainOptions) -> tuple[NodePod, ...]:
    """Returns the node's pods oldest first, which is the order in which a starting kubelet admits them."""
    listed = sorted(list_once_probed(client, node), key=lambda pod: pod["metadata"]["creationTimestamp"])
    parsed = (parse(item, drain, client.server_time()) for item in listed)
    return tuple(pod for pod in parsed if pod is not None)


def parse(item: Json, drain: DrainOptions, now: datetime) -> NodePod | None:
    """Returns None for a pod that has ended, or is about to."""
    pod = Pod.parse(item)
    spec = item["spec"]
    if not pod.active:
        return None

    status = item["status"]
    conditions = {condition["type"]: condition["status"] for condition in status.get("conditions") or ()}
    sysctls = (spec.get("securityContext") or {}).get("sysctls") or ()
    return NodePod(
        **vars(placement(pod.key, spec)),
        workload=pod.workload,
        daemon=pod.daemon,
        static=pod.mirror,
        drainable=drain.moves(pod),
        ready=pod.ready,
        containers_ready=conditions.get("ContainersReady") == "True",
        crashing=any(_is_crashing(container, now) for container in status.get("containerStatuses") or ()),
        requests=requests(spec),
        sysctls=tuple(entry["name"] for entry in sysctls),
    )


def _is_crashing(status: Mapping[str, Any], now: datetime) -> bool:
    """Whether a container's last run was short, and this run has not outlasted it. One restart alone proves nothing."""
    state = status.get("state") or {}
    if state.get("waiting", {}).get("reason") in ("CrashLoopBackOff", "ImagePullBackOff", "ErrImagePull"):
        return True

    last_run = status.get("lastState", {}).get("terminated") or {}
    if not (last_run.get("startedAt") and last_run.get("finishedAt")) or last_run.get("reason") == "Unknown":
        return False

    lasted = datetime.fromisoformat(last_run["finishedAt"]) - datetime.fromisoformat(last_run["startedAt"])
    began = state.get("running", {}).get("startedAt")
    is_young = began is None or now - datetime.fromisoformat(began) < lasted + _MARGIN
    short_run = _BACK_OFF_RESET if status.get("restartCount", 0) > 1 else _MARGIN
    return is_young and lasted < short_run
