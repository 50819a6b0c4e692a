"""The checks against the API that end a slot, and the record that stands until they have passed."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._cluster import drain, health, records, unfinished
from .._cluster.client import ApiError, Client, Json, Unavailable
from .._cluster.pods import Pod, list_on
from .._errors import SlotwiseError
from .._plan import kubelet, kubelet_settings
from .._plan.model import AwaitPods, HostPlan, Rollback, Verify
from .._plan.wanted import Wanted
from .._wording import names
from . import survey

Result = dict[str, Any]
_STATUS_LAG = 1.0
"""For what a new kubelet has made of a pod to reach the API."""


class KubeletFault(SlotwiseError):
    """The change to the kubelet is to blame, so a rollback may help."""


@dataclass(frozen=True)
class Job:
    client: Client
    plan: HostPlan
    wanted: Wanted


def mark(job: Job, record: Mapping[str, object]) -> Result:
    unfinished.mark(job.client, job.plan.node, **record)
    return {}


def finish(job: Job, _order: None) -> Result:
    return {"changed": unfinished.clear(job.client, job.plan.node)}


def verify(job: Job, order: Verify) -> Result:
    node, timeout = job.plan.node, job.wanted.timeout
    try:
        health.await_ready(
            job.client, node, timeout=timeout, since=order.since, version=order.version and str(order.version)
        )
    except health.WaitTimeout as error:
        if order.was_broken or not _api_answers(job.client):
            raise
        raise KubeletFault(str(error)) from None
    running = survey.configz(job.client, node, 30) if order.settings else None
    if running is not None:
        settings = kubelet_settings.flatten(running)
        wrong = [
            f"{kubelet_settings.name(path)} is {kubelet_settings.show(path, settings.get(path))}"
            for path in kubelet.unmet(dict(order.settings), settings)
        ]
        if wrong:
            raise KubeletFault(
                f"The kubelet on {node} does not run with the wanted settings: {', '.join(wrong)}. Its release may not "
                "have that setting, or may need a feature gate for it."
            )
    return {"changed": False}


def _api_answers(client: Client) -> bool:
    try:
        client.patient(0).get(records.NODES, limit=1)
    except Unavailable:
        return False
    return True


def await_pods(job: Job, order: AwaitPods) -> Result:
    node, began = job.plan.node, time.monotonic()
    # After a quick reboot, a pod still shows the Ready of its container before.
    cordon = records.read(records.get_node(job.client, node), records.CORDON) if "settle" in job.plan.orders else None
    old_starts = (cordon or {}).get("daemon_starts", ())
    order = replace(order, broken=(*order.broken, *job.wanted.ignored_daemonsets))
    well_since: float | None = None

    def obstacle() -> str | None:
        nonlocal well_since
        awaited = [pod for pod in list_on(job.client, node) if _is_awaited(pod, order, job.plan.control_plane)]
        late = list(_late(awaited, order, old_starts))
        if job.plan.control_plane and not any(map(_is_component, awaited)):
            late.append("the control plane's mirror pods")
        probed = [pod for pod in awaited if _probes(pod)] if order.reprobed else []
        if probed and not late:
            late = _unprobed(job.client, node, probed, time.monotonic() - began)
        if late:
            well_since = None
            return f"waiting for {names(late, 12)}"
        well_since = well_since or time.monotonic()
        in_doubt = "kubelet" in job.plan.restarts and (probed or not all(Pod.parse(pod).stays for pod in awaited))
        return "they are not steady" if in_doubt and time.monotonic() - well_since < _STATUS_LAG else None

    advice = (
        "See `kubectl describe pod`. The host stays unfinished until a run finds them Ready or deleted, or steer's "
        "release accepts it as it is."
    )
    health.wait(obstacle, job.wanted.timeout, f"The pods on {node} are not Ready", advice)
    return {"changed": False}


def _is_component(item: Json) -> bool:
    pod = Pod.parse(item)
    return pod.mirror and pod.labels.get("tier") == "control-plane"


def _is_awaited(item: Json, order: AwaitPods, control_plane: bool) -> bool:
    pod = Pod.parse(item)
    if control_plane and _is_component(item):
        return True
    if pod.key in order.broken or (pod.daemon and pod.workload in order.broken):
        return False
    # A pod that the kubelet rejects has a reason. One whose own work has ended has none.
    rejected = pod.phase == "Failed" and bool(item["status"].get("reason"))
    if pod.daemon:
        return not pod.finished
    return pod.key in order.ready and not pod.terminating and (rejected or not pod.finished)


def _late(awaited: list[Json], order: AwaitPods, old_starts: Iterable[str]) -> Iterator[str]:
    pods = [Pod.parse(item) for item in awaited]
    for pod, item in zip(pods, awaited, strict=True):
        if not pod.ready or pod.finished or (pod.daemon and pod.started in old_starts):
            reason = item["status"].get("reason")
            yield f"{pod.key} ({reason})" if reason else pod.key
    yield from (f"{key} (gone)" for key in set(order.static) - {pod.key for pod in pods} - set(order.broken))


def _probes(item: Json) -> dict[str, Json]:
    return {each["name"]: each["readinessProbe"] for each in item["spec"]["containers"] if "readinessProbe" in each}


def _unprobed(client: Client, node: str, pods: list[Json], waited: float) -> list[str]:
    """A new kubelet takes a pod's readiness away until its first probe, and may not have done either yet."""
    try:
        lines = client.patient(0).text(f"{records.node_path(node)}/proxy/metrics/probes").splitlines()
    except ApiError:
        lines = []
    counters = [dict(re.findall(r'(\w+)="([^"]*)"', line)) for line in lines if line.startswith("prober_probe_total{")]
    passed = {
        (each.get("namespace"), each.get("pod"), each.get("container"))
        for each in counters
        if (each.get("probe_type"), each.get("result")) == ("Readiness", "successful")
    }

    def known(metadata: Json, container: str, probe: Json) -> bool:
        # A kubelet that does not say has had its turn after one period.
        return (metadata["namespace"], metadata["name"], container) in passed or waited > probe["periodSeconds"] + 2

    return [
        f"the first probe of {Pod.parse(pod).key}"
        for pod in pods
        if not all(known(pod["metadata"], *entry) for entry in _probes(pod).items())
    ]


def confirm_rollback(job: Job, order: Rollback) -> Result:
    """It always fails the host, with what is true of it now."""
    node, files = job.plan.node, ", ".join(order.previous_files or ()) or "files"
    try:
        version = order.version and str(order.version)
        health.await_ready(job.client, node, timeout=job.wanted.timeout, since=order.since, version=version)
        await_pods(job, order.pods)
    except health.WaitTimeout as error:
        raise SlotwiseError(
            f"The kubelet on {node} has the previous {files} again, but that did not help, and the node stays "
            f"unfinished. {error}"
        ) from None
    if order.uncordon:
        drain.restore(job.client, node, timeout=job.wanted.timeout, since=None, version=None, daemonsets=False)
    if not order.remains:
        unfinished.clear(job.client, node)
    rest = f" But {order.remains}, so the host stays unfinished." if order.remains else ""
    raise SlotwiseError(f"The kubelet on {node} was rolled back. It runs again, with the previous {files}.{rest}")
