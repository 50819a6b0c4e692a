"""The report of a run: a summary in the terminal, JSON and a web page."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._common import SlotwiseError, redact_document, write_output
from . import timeline

EVENTS = "events.jsonl"


def read(run_dir: Path) -> timeline.Report:
    """Of the whole run so far."""
    file = run_dir / "plan.json"
    plan = json.loads(file.read_bytes()) if file.exists() else {"hosts": {}, "cluster": {"actions": []}}
    plans = [plan, *plan.get("later_steps", ())]
    actions = {(each["kind"], each["reason"]): None for step in plans for each in step["cluster"]["actions"]}
    return timeline.build(_entries(run_dir / "journal.jsonl"), plan["hosts"], _entries(run_dir / EVENTS), actions)


def write(run: timeline.Report, json_path: str | None, html_path: str | None) -> Iterator[tuple[bool, str]]:
    """For each file, whether it was written, and its path or why not. Failing to write one fails no run."""
    if json_path:
        yield _write(json_path, json.dumps(run.document(), indent=1) + "\n")
    if html_path:
        from . import page

        yield _write(html_path, page.render(run))


def _entries(journal: Path) -> list[dict[str, Any]]:
    entries = []
    for line in journal.read_bytes().splitlines() if journal.exists() else ():
        try:
            entries.append(redact_document(json.loads(line)))
        except ValueError:
            # Cut short by a full disk.
            continue
    return entries


def _write(typed: str, content: str) -> tuple[bool, str]:
    try:
        return True, str(write_output(typed, content, f"The report {typed} was not written"))
    except SlotwiseError as error:
        return False, str(error)
