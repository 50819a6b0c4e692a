"""Reads the pods of one node for the plan: what they ask of it, and how they are."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from ..client import Client, Json
from ..draining.drain_options import DrainOptions
from .labels import Placement
from .pod_needs import placement, requests
from .pods import Pod, list_on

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
    """Oldest first, which is the order in which a starting kubelet admits them."""
    listed = sorted(list_on(client, node), key=lambda pod: pod["metadata"]["creationTimestamp"])
    return tuple(filter(None, (parse(pod, drain, client.server_time()) for pod in listed)))


def parse(item: Json, drain: DrainOptions, now: datetime) -> NodePod | None:
    """None for a pod that has ended, or is about to."""
    pod, spec = Pod.parse(item), item["spec"]
    if not pod.active:
        return None
    conditions = item["status"].get("conditions") or ()
    return NodePod(
        **vars(placement(pod.key, spec)),
        workload=pod.workload,
        daemon=pod.daemon,
        static=pod.mirror,
        drainable=drain.moves(pod),
        ready=pod.ready,
        containers_ready=any(each["type"] == "ContainersReady" and each["status"] == "True" for each in conditions),
        crashing=any(_is_crashing(status, now) for status in item["status"].get("containerStatuses") or ()),
        requests=requests(spec),
        sysctls=tuple(entry["name"] for entry in (spec.get("securityContext") or {}).get("sysctls") or ()),
    )


def _is_crashing(status: Mapping[str, Any], now: datetime) -> bool:
    """Its last run was short, and this one has not outlasted that yet. One restart alone proves nothing."""
    last, state = status.get("lastState", {}).get("terminated") or {}, status.get("state") or {}
    if state.get("waiting", {}).get("reason") in ("CrashLoopBackOff", "ImagePullBackOff", "ErrImagePull"):
        return True
    if not (last.get("startedAt") and last.get("finishedAt")) or last.get("reason") == "Unknown":
        return False
    lasted = datetime.fromisoformat(last["finishedAt"]) - datetime.fromisoformat(last["startedAt"])
    began = state.get("running", {}).get("startedAt")
    young = began is None or now - datetime.fromisoformat(began) < lasted + _MARGIN
    return young and lasted < (_BACK_OFF_RESET if status.get("restartCount", 0) > 1 else _MARGIN)
