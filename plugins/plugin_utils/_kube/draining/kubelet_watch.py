"""Holds a drain back, before its cordon, until the node's kubelet watches its pods again after an outage of the API.

Such a kubelet pauses for up to a minute before it connects again, and as long again before it lists its pods. It is
Ready meanwhile, and ends no evicted pod. Only a change to one of its pods shows whether it is listening.
"""

import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from .. import permissions, records
from ..client import ApiError, Client, Json
from ..health import poll
from ..objects.pods import Pod, list_on
from ..permissions import Permission
from ..system_objects import API_SERVERS, SYSTEM_PODS

ANNOTATION = f"{records.PREFIX}watch-check"
_BACK_OFF_SECONDS = 130.0  # Both pauses, and the API server's start.


def await_watching(client: Client, node: str, evicted: Sequence[Pod], progress: Callable[[str], None]) -> bool:
    """Annotates a pod that is about to be evicted, and waits until the kubelet shows that.

    This only spares the node time under its cordon. So where it is not allowed or takes too long, the drain goes on.
    Returns whether it may have waited.
    """
    pod = next((pod for pod in evicted if pod.active), None)
    if pod is None:
        return False
    token = uuid.uuid4().hex

    def has_token(items: Iterable[Json]) -> bool:
        return any((item["metadata"].get("annotations") or {}).get(ANNOTATION) == token for item in items)

    def obstacle() -> str | None:
        if has_token(_known_to_kubelet(client, node)) or not has_token(list_on(client, node)):
            return None
        return f"{node} is waiting to drain: its kubelet has yet to reconnect, after the API server's restart"

    with suppress(ApiError):
        # A request that is refused would look like an intruder's in the audit log.
        needed = [Permission("patch", "pods", namespace=pod.namespace), Permission("get", "nodes/proxy", name=node)]
        if not _follows_outage(client) or permissions.lacking(client, needed):
            return False
        # Nothing is written unless the kubelet answers us.
        _known_to_kubelet(client, node)
        _annotate(client, pod, token)
        try:
            poll(obstacle, _BACK_OFF_SECONDS, progress=progress)
        finally:
            _annotate(client, pod, None)
    return True


def _follows_outage(client: Client) -> bool:
    """Whether every API server has only just started."""
    starts = [Pod.parse(item).started for item in client.list(SYSTEM_PODS, labelSelector=API_SERVERS)]
    ages = [(client.server_time() - datetime.fromisoformat(start)).total_seconds() for start in starts if start]
    return bool(starts) and all(age < _BACK_OFF_SECONDS for age in ages)


def _known_to_kubelet(client: Client, node: str) -> list[Json]:
    return list(client.get(f"{records.node_path(node)}/proxy/pods").get("items") or ())


def _annotate(client: Client, pod: Pod, token: str | None) -> None:
    client.patch(pod.path, {"metadata": {"uid": pod.uid, "annotations": {ANNOTATION: token}}})
