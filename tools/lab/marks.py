"""What has happened in a lab since a moment that was marked, perhaps by another process."""

import json
from pathlib import Path

from . import audit
from .announced import Verdict
from .audit import Json
from .inspection import leftovers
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
        "cordons": [_describe(event, *cordon) for event in writes if (cordon := audit.cordon_of(event))],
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


def _describe(event: Json, node: str, cordoned: bool) -> str:
    version = event["responseObject"]["status"]["nodeInfo"]["kubeletVersion"]
    return f"cordon {node}" if cordoned else f"uncordon {node} at {version}"
