"""The controller's one wait, and the waits for a node to be fit for work again that are built on it."""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import datetime

from .._common import SlotwiseError
from .client import Client, Json, Unavailable
from .objects.pods import Pod, pods_on
from .records import get_node, is_ready, node_path, ready_condition

PROGRESS_SECONDS = 30


class WaitTimeout(SlotwiseError):
    pass


def poll(
    obstacle: Callable[[], str | None],
    timeout: float = math.inf,
    *,
    interval: float | None = None,
    progress: Callable[[str], None] | None = None,
    state: Callable[[], object] = lambda: None,
) -> str | None:
    """Asks until `obstacle` names none, and returns None; or until the deadline, and returns the last obstacle.

    `progress` is given the obstacle every PROGRESS_SECONDS. Without a fixed `interval` the pauses grow, and the last
    one ends at the deadline. They start short again whenever a call of `obstacle` has changed `state`.
    """
    start = time.monotonic()
    changed_at = start
    reported_at = start
    while True:
        state_before = state()
        reason = obstacle()
        now = time.monotonic()
        if reason is None or now - start >= timeout:
            return reason

        if state() != state_before:
            changed_at = now
        if progress and now - reported_at >= PROGRESS_SECONDS:
            reported_at = now
            progress(reason)

        if interval is None:
            time.sleep(min(_growing_pause(now - changed_at), timeout - (now - start)))
        else:
            time.sleep(interval)


def wait(obstacle: Callable[[], str | None], timeout: float, failure: str, advice: str) -> None:
    """Polls until there is no obstacle, and raises WaitTimeout at the deadline.

    An API server that is away is one more obstacle, since we restart API servers ourselves.
    """

    def obstacle_or_outage() -> str | None:
        try:
            return obstacle()
        except Unavailable as error:
            return str(error)

    reason = poll(obstacle_or_outage, timeout)
    if reason is not None:
        raise WaitTimeout(f"{failure} after {timeout:g}s: {reason.rstrip('.')}. {advice}")


def _growing_pause(waited: float) -> float:
    """Returns a pause that is short while a quick answer is likely, so that polling adds about a tenth to any wait."""
    return min(max(0.1, waited / 10), 2.0)


def unready(node: Json, since: int | None = None, version: str | None = None) -> str | None:
    """Returns why the Node does not show a Ready kubelet of that version, heard from at or after `since`."""
    condition = ready_condition(node)
    if not condition:
        return "its kubelet has not reported yet"
    if not is_ready(node):
        detail = condition.get("message") or condition.get("reason") or "no reason"
        return f"Ready is {condition['status']} ({detail})"

    running = node["status"].get("nodeInfo", {}).get("kubeletVersion", "")
    if version and _release(running) != _release(version):
        return f"its kubelet reports {running}, not {version}"

    heartbeat = condition.get("lastHeartbeatTime")
    if since is not None and (not heartbeat or datetime.fromisoformat(heartbeat).timestamp() < since):
        return f"its last report ({heartbeat}) is from before the restart"
    return None


def await_ready(
    client: Client, node: str, *, timeout: float, since: int | None = None, version: str | None = None
) -> None:
    """Waits for a Ready report from `since` or later, as an earlier one may come from a kubelet that is gone.

    `since` is in epoch seconds on the node's own clock.
    """

    def obstacle() -> str | None:
        stored = client.find(node_path(node))
        if not stored:
            return "the cluster has no Node of that name"
        return unready(stored, since, version)

    wait(obstacle, timeout, f"{node} is not Ready", "See `journalctl -u kubelet` on the host.")


def await_daemonsets(
    client: Client, node: str, timeout: float, ignore: Collection[str] = (), old_starts: Collection[str] = ()
) -> None:
    """Wait for the DaemonSet pods on the node (network, storage, proxy), except those of the `ignore`d DaemonSets.

    A pod that shows one of `old_starts` is taken to be down: its status is from before a reboot.
    """

    def obstacle() -> str | None:
        pods = [replace(pod, ready=False) if pod.started in old_starts else pod for pod in pods_on(client, node)]
        late = [pod.key for pod in unready_daemons(pods) if pod.workload not in ignore]
        return f"waiting for {', '.join(late)}" if late else None

    wait(obstacle, timeout, f"The DaemonSet pods on {node} are not Ready", "See `kubectl describe pod`.")


def unready_daemons(pods: list[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.daemon and not (pod.ready or pod.finished)]


def await_volumes_detached(client: Client, node: str, timeout: float) -> None:
    """Wait until only the pods that stay have volumes attached. One still attached at a reboot strands its pod."""

    def obstacle() -> str | None:
        status = get_node(client, node).get("status", {})
        attached = {volume["name"] for volume in status.get("volumesAttached") or ()}
        if attached and any(pod.claims and not pod.finished for pod in pods_on(client, node)):
            attached -= set(status.get("volumesInUse") or ())
        return f"waiting for {', '.join(sorted(attached))}" if attached else None

    wait(obstacle, timeout, f"Volumes are still attached to {node}", "See `kubectl get volumeattachments`.")


def _release(version: str) -> str:
    return version.removeprefix("v").partition("+")[0].partition("-")[0]
