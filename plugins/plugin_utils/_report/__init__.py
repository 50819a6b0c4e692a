"""What an operator sees of a rollout: the report of a run, and the status of a cluster."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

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
        path = Path(typed).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8", errors="replace")
    except (OSError, RuntimeError) as error:
        say(f"The report {typed} was not written: {error}.")
    else:
        say(f"Report: {path}")
