"""The report of a run: a summary in the terminal, JSON and a web page."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .._common import SlotwiseError, redact_document, write_output
from . import timeline

EVENTS = "events.jsonl"


class WriteResult(NamedTuple):
    written: bool
    text: str  # The file's path, or why it was not written.


def read(run_dir: Path) -> timeline.Report:
    """Return the report of the whole run so far."""
    plan_file = run_dir / "plan.json"
    plan = json.loads(plan_file.read_bytes()) if plan_file.exists() else {"hosts": {}, "cluster": {"actions": []}}

    cluster_actions: dict[tuple[str, str], None] = {}  # An ordered set, since the steps of an upgrade repeat actions.
    for step in [plan, *plan.get("later_steps", ())]:
        for action in step["cluster"]["actions"]:
            cluster_actions[action["kind"], action["reason"]] = None

    journal = _entries(run_dir / "journal.jsonl")
    events = _entries(run_dir / EVENTS)
    return timeline.build(journal, plan["hosts"], events, cluster_actions)


def write(run: timeline.Report, json_path: str | None, html_path: str | None) -> Iterator[WriteResult]:
    """Write the report to each path that is given, and yield how that went. Failing to write one fails no run."""
    if json_path:
        yield _write(json_path, json.dumps(run.document(), indent=1) + "\n")
    if html_path:
        from . import page

        yield _write(html_path, page.render(run))


def _entries(journal: Path) -> list[dict[str, Any]]:
    if not journal.exists():
        return []
    entries = []
    for line in journal.read_bytes().splitlines():
        try:
            entries.append(redact_document(json.loads(line)))
        except ValueError:
            # Cut short by a full disk.
            continue
    return entries


def _write(typed_path: str, content: str) -> WriteResult:
    try:
        path = write_output(typed_path, content, f"The report {typed_path} was not written")
    except SlotwiseError as error:
        return WriteResult(written=False, text=str(error))
    return WriteResult(written=True, text=str(path))
