"""Reads the pods of one node for the plan: what they ask of it, and how they are."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from ..client import Client, Json
from ..draining.drain_options import DrainOptions
from ..probes import list_once_probed
from .labels import Placement
from .pod_needs import own_needs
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
    address: str = ""


class Listing(NamedTuple):
    for_planner: tuple[NodePod, ...]  # Without the pods that have ended, or are about to.
    for_forecast: list[Pod]


def read(client: Client, node: str, drain: DrainOptions) -> Listing:
    """Returns the node's pods oldest first, which is the order in which a starting kubelet admits them."""
    listed = sorted(list_once_probed(client, node), key=lambda pod: pod["metadata"]["creationTimestamp"])
    now = client.server_time()
    pods = [Pod.parse(item) for item in listed]
    active = (parse(item, pod, drain, now) for item, pod in zip(listed, pods, strict=True) if pod.active)
    return Listing(tuple(active), sorted(pods, key=lambda pod: pod.key))


def parse(item: Json, pod: Pod, drain: DrainOptions, now: datetime) -> NodePod:
    """`pod` is what `Pod.parse` has made of `item`."""
    spec = item["spec"]
    needs = own_needs(spec)
    status = item["status"]
    conditions = {condition["type"]: condition["status"] for condition in status.get("conditions") or ()}
    sysctls = (spec.get("securityContext") or {}).get("sysctls") or ()
    return NodePod(
        pod=pod.key,
        selector=needs.placement.selector,
        terms=needs.placement.terms,
        tolerations=needs.placement.tolerations,
        workload=sys.intern(pod.workload),
        address=status.get("podIP", ""),
        daemon=pod.daemon,
        static=pod.mirror,
        drainable=drain.moves(pod),
        ready=pod.ready,
        containers_ready=conditions.get("ContainersReady") == "True",
        crashing=any(_is_crashing(container, now) for container in status.get("containerStatuses") or ()),
        requests=needs.requests,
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
