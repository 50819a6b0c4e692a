"""What has happened in a lab since a moment that was marked, perhaps by another process."""

import json

from . import audit
from .audit import Json
from .lab import Lab
from .shell import LabError, write
from .snapshot import Snapshot
from .workload import replay


def mark(lab: Lab) -> None:
    lab.forget_contacts()
    write(lab.directory / "mark.json", json.dumps({"time": audit.now(), "facts": lab.snapshot().facts}))


def since_mark(lab: Lab) -> Json:
    file = lab.directory / "mark.json"
    if not file.exists():
        raise LabError(f"The lab {lab.name} has no mark. Set one with `mark` before the run that you want to watch.")
    marked = json.loads(file.read_text())
    events = lab.audit()
    budgets = lab.get("/apis/policy/v1/poddisruptionbudgets")["items"]
    return {
        "contacted": sorted(lab.contacted()),
        "changed": Snapshot(marked["facts"]).changes(lab.snapshot()),
        "api_writes": [_describe(event) for event in lab.writes(marked["time"])],
        "cordons": cordons(events, marked["time"]),
        "ready_after_each_eviction": {
            budget["name"]: [
                found.ready_left
                for found in replay(events, budget["namespace"], budget["name"])
                if found.time >= marked["time"]
            ]
            for budget in (item["metadata"] for item in budgets)
        },
        "now": {"versions": lab.versions(), "cordoned": sorted(lab.cordoned()), "leftovers": leftovers(lab)},
    }


def _describe(event: Json) -> str:
    return f"{event['verb']} {audit.resource(event)} {event['objectRef'].get('name', '')}".strip()


def cordons(events: list[Json], since: str = "") -> list[str]:
    """In order, for example: `cordon w1`, `uncordon w1 at v1.34.3`."""
    cordoned: set[str] = set()
    story = []
    for event in events:
        node = event.get("responseObject", {})
        if node.get("kind") != "Node" or not audit.is_write(event):
            continue
        name = node["metadata"]["name"]
        if (
            node["spec"].get("unschedulable", False) != (name in cordoned)
            and event["user"]["username"][:7] != "system:"
        ):
            cordoned ^= {name}
            version = node["status"]["nodeInfo"]["kubeletVersion"]
            if event["requestReceivedTimestamp"] >= since:
                story.append(f"cordon {name}" if name in cordoned else f"uncordon {name} at {version}")
    return story


def leftovers(lab: Lab) -> list[str]:
    """What no finished run may leave in the API."""
    paths = {
        "lease": "/apis/coordination.k8s.io/v1/leases?labelSelector=slotwise.kube/lease%20in%20(slot,queue)",
        "token": "/api/v1/secrets?fieldSelector=type%3Dbootstrap.kubernetes.io/token",
    }
    return [f"{kind} {item['metadata']['name']}" for kind, path in paths.items() for item in lab.get(path)["items"]]
