"""The report of a run: a summary in the terminal, JSON and a web page."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._common import SlotwiseError, write_output
from . import summary, timeline


def finish(journal: Path, *, json_path: str | None, html_path: str | None, say: Callable[[str], None]) -> None:
    """Sum up the last play, and write the reports of the whole run so far. Failing to write one fails no run."""
    plan = journal.with_name("plan.json")
    run = timeline.build(_entries(journal), json.loads(plan.read_bytes())["hosts"] if plan.exists() else {})
    if run.plays:
        say(summary.render(run.plays[-1]))
    if json_path:
        _write(json_path, json.dumps(run.document(), indent=1) + "\n", say)
    if html_path:
        from . import page

        _write(html_path, page.render(run), say)


def _entries(journal: Path) -> list[dict[str, Any]]:
    entries = []
    for line in journal.read_bytes().splitlines() if journal.exists() else ():
        try:
            entries.append(json.loads(line))
        except ValueError:
            # Cut short by a full disk.
            continue
    return entries


def _write(typed: str, content: str, say: Callable[[str], None]) -> None:
    try:
        say(f"Report: {write_output(typed, content, f'The report {typed} was not written')}")
    except SlotwiseError as error:
        say(str(error))
