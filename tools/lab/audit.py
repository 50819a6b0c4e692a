"""The API server's audit log: the record of what really happened, whatever a playbook says."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

Json = dict[str, Any]

NODE_LOG = "var/log/kubernetes/audit.log"
OBSERVER = "lab-observer"
WRITES = ("create", "update", "patch", "delete", "deletecollection")
_PODS = {"group": "", "resources": ["pods", "pods/status", "pods/eviction"]}
_NODES = {"group": "", "resources": ["nodes"]}
_LEASES = {"group": "coordination.k8s.io", "resources": ["leases"]}
POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "omitManagedFields": True,
    "rules": [
        # Whoever writes them: budgets are checked by replaying these.
        {"level": "RequestResponse", "verbs": list(WRITES), "resources": [_PODS, _NODES]},
        {"level": "None", "users": ["system:apiserver", "system:kube-controller-manager", "system:kube-scheduler"]},
        {"level": "None", "userGroups": ["system:nodes", "system:serviceaccounts:kube-system"]},
        {"level": "None", "nonResourceURLs": ["/healthz*", "/livez*", "/readyz*"]},
        {"level": "RequestResponse", "verbs": list(WRITES), "resources": [_LEASES]},
        {"level": "Metadata"},
    ],
}


def events(logs: Iterable[Path], since: str = "") -> list[Json]:
    """Finished requests that arrived at or after `since` (see `now`), in the order in which they finished."""
    # The last piece of a log is empty, or a line that is still being written.
    lines = (line for log in logs if log.exists() for line in log.read_bytes().split(b"\n")[:-1])
    # Parsing is what takes the time, and an event's own stamp is the last one in its line.
    lines = (line for line in lines if line.rpartition(b'"requestReceivedTimestamp":"')[2][:27].decode() >= since)
    finished = (event for event in map(json.loads, lines) if event["stage"] == "ResponseComplete")
    return sorted(finished, key=lambda event: event["stageTimestamp"])


def now() -> str:
    """The present in the log's notation, which sorts as text."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def resource(event: Json) -> str:
    """For example `nodes` or `pods/eviction`."""
    target = event.get("objectRef", {})
    return "/".join(target[part] for part in ("resource", "subresource") if part in target)


def is_write(event: Json) -> bool:
    """Whether the request was a write that took effect. A review of oneself is a POST that stores nothing."""
    if resource(event) in ("selfsubjectaccessreviews", "selfsubjectreviews"):
        return False
    return event["verb"] in WRITES and event["responseStatus"]["code"] < 300 and "dryRun=" not in event["requestURI"]


def is_of_history(event: Json) -> bool:
    return describe(event) == "patch configmaps slotwise-history"


def is_foreign(event: Json) -> bool:
    """Whether the request came neither from a component of the cluster nor from the lab."""
    user = event["user"].get("username", "")
    return user != OBSERVER and not user.startswith("system:") and user != "kube-apiserver-kubelet-client"


def describe(event: Json) -> str:
    return f"{event['verb']} {resource(event)} {event['objectRef'].get('name', '')}".strip()


def cordon_of(event: Json) -> tuple[str, bool] | None:
    """The Node that a request has cordoned (True) or uncordoned (False), if it did either.

    Any write that names the field counts, also one that repeats its value: a run is to make no such write.
    """
    if resource(event) != "nodes" or event["verb"] not in ("patch", "update") or not is_write(event):
        return None
    request = event.get("requestObject")
    spec = request.get("spec") or {} if isinstance(request, dict) else {}
    return (event["objectRef"]["name"], bool(spec["unschedulable"])) if "unschedulable" in spec else None
