"""What has happened in a lab since a moment that was marked, perhaps by another process."""

import json
from pathlib import Path

from . import audit
from .announced import Verdict
from .audit import Json
from .lab import Lab
from .shell import LabError, write
from .snapshot import Snapshot
from .workload import replay


def mark(lab: Lab) -> None:
    lab.forget_contacts()
    for file in _plan_files(lab):
        file.unlink()
    write(lab.directory / "mark.json", json.dumps({"time": audit.now(), "facts": lab.snapshot().facts}))


def plan_file(lab: Lab) -> Path:
    """Where a run may write its plan, for `since_mark` to hold it to that. Further runs add to the name."""
    return lab.directory / "marked-plan.json"


def _plan_files(lab: Lab) -> list[Path]:
    return sorted(lab.directory.glob(f"{plan_file(lab).stem}*"))


def since_mark(lab: Lab) -> Json:
    file = lab.directory / "mark.json"
    if not file.exists():
        raise LabError(f"The lab {lab.name} has no mark. Set one with `mark` before the run that you want to watch.")
    marked = json.loads(file.read_text())
    events = lab.audit()
    budgets = lab.get("/apis/policy/v1/poddisruptionbudgets")["items"]
    before, after, writes = Snapshot(marked["facts"]), lab.snapshot(), lab.writes(marked["time"])
    verdict = Verdict([json.loads(file.read_text()) for file in _plan_files(lab)], before, after, writes)
    return {
        "unannounced": verdict.unannounced(),
        "announced_and_not_done": verdict.undone(),
        "contacted": sorted(lab.contacted()),
        "changed": before.changes(after),
        "api_writes": [audit.describe(event) for event in writes],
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
