"""Writes a plan to the files that the operator has asked for, and to the one that the report is made from."""

import json
import time
from pathlib import Path
from typing import Any

from .._common import redact, redact_document, write_output, write_private
from .._control import metrics
from .._plan import Goal
from .._plan.components import layouts
from .._plan.rendering import plan_json, plan_markdown
from .._plan.rendering.outline import Outline
from .store import RunStore


def write_files(store: RunStore, outline: Outline) -> None:
    plan = outline.plan
    given = outline.given
    options = store.options.load()
    path = store.directory / "plan.json"
    layout_by_host = {host.name: layouts.describe(host.facts) for host in given.hosts}
    document = redact_document(plan_json.document(plan, given.cluster, layout_by_host))
    is_first = not (path.exists() and (plan.goal is Goal.UPDATE_ENDPOINTS or store.is_stepping.find()))
    if not is_first:
        document = _added_to(json.loads(path.read_bytes()), document, plan.goal)
    content = json.dumps(document, indent=1) + "\n"
    write_private(path, content.encode())

    # An inventory may well name one file for both the plan to write and the approved plan.
    if options.plan_file and not (options.approved_plan and _is_same(options.plan_file, options.approved_plan)):
        _write("slotwise_plan_file", options.plan_file, content)
    if options.markdown_file and is_first:
        markdown = plan_markdown.markdown(outline)
        _write("slotwise_plan_markdown_file", options.markdown_file, redact(markdown))
    if options.metrics_file and plan.goal is Goal.PLAN:
        name = redact(outline.cluster_name)
        metrics_text = metrics.text(plan, given.hosts, time.time(), given.others, cluster=name)
        _write("slotwise_metrics_file", options.metrics_file, metrics_text, at_once=True)


def _added_to(earlier: dict[str, Any], document: dict[str, Any], goal: Goal) -> dict[str, Any]:
    if goal is not Goal.UPDATE_ENDPOINTS:
        return earlier | {"later_steps": [*earlier.get("later_steps", ()), document]}
    earlier["cluster"]["actions"] += document["cluster"]["actions"]
    return earlier | {"balancers": document["hosts"]}


def _is_same(one: str, other: str) -> bool:
    return Path(one).expanduser().resolve() == Path(other).expanduser().resolve()


def _write(variable: str, typed: str, content: str, *, at_once: bool = False) -> None:
    write_output(typed, content, f"{variable} ({typed}) cannot be written", at_once=at_once)
