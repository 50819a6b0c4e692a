"""What others are told of a run: its entry in the history, and its messages in a chat. Pure."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._common import names, redact
from .outside_slots import NOT_REACHED

_LONGEST_NOTE = 500
_LONGEST_ERROR = 1000
_JOB_URLS = ("CI_JOB_URL", "BUILD_URL", "BUILDKITE_BUILD_URL", "CIRCLE_BUILD_URL")
_BREAK = "\N{ZERO WIDTH SPACE}"


@dataclass(frozen=True)
class Introduction:
    """What is known of a run before it has done anything."""

    playbook: str  # Or the name of an operator's own play.
    operator: str
    cluster_name: str
    note: str
    job: str
    webhook_url: str = field(repr=False)
    has_plan: bool = False


@dataclass(frozen=True)
class PlannedWork:
    """What one step of a run is to change. A change has `kind`, `what`, and perhaps `old` and `new`."""

    nodes: dict[str, str]  # By host.
    changes: dict[str, list[dict[str, Any]]]  # By host.
    of_cluster: list[dict[str, Any]]


def job_of(environment: Mapping[str, str], awx_job: object) -> str:
    """Returns the CI job that runs this, if it is one of GitHub, GitLab, Jenkins, Buildkite, CircleCI or AWX."""
    if "GITHUB_RUN_ID" in environment:
        repository = f"{environment.get('GITHUB_SERVER_URL', '')}/{environment.get('GITHUB_REPOSITORY', '')}"
        return f"{repository}/actions/runs/{environment['GITHUB_RUN_ID']}"
    if awx_job:
        return f"AWX job {awx_job}"
    return next((environment[name] for name in _JOB_URLS if environment.get(name)), "")


def history_entry(
    run: Introduction, steps: Sequence[PlannedWork], outcomes: Mapping[str, str], node_of: Mapping[str, str], error: str
) -> dict[str, Any]:
    """`node_of` has the Nodes of the hosts that no plan names."""
    nodes: dict[str, dict[str, Any]] = {}
    node_by_host = {**node_of, **{host: node for step in steps for host, node in step.nodes.items()}}
    planned_hosts = [host for step in steps for host in step.changes]
    for host in dict.fromkeys([*planned_hosts, *outcomes]):
        changes = [change for step in steps for change in step.changes.get(host, ())]
        outcome = outcomes.get(host, NOT_REACHED)
        nodes[node_by_host.get(host, host)] = {"host": host, "outcome": outcome, "changes": changes}
    return {
        "playbook": run.playbook,
        "operator": run.operator,
        "job": run.job,
        "note": one_line(run.note, _LONGEST_NOTE),
        "error": one_line(error, _LONGEST_ERROR),
        "nodes": nodes,
        "cluster": [change for step in steps for change in step.of_cluster],
    }


def message(run: Introduction, cluster_name: str, news: str, details: Iterable[str] = ()) -> str:
    """`news` completes the sentence that begins with the run, such as `has started`."""
    where = f" on {cluster_name}" if cluster_name else ""
    lines = [f"{run.playbook}{where} {news}.", *(one_line(detail, _LONGEST_ERROR) for detail in details)]
    lines += [one_line(run.note, _LONGEST_NOTE), f"By {run.operator}. {run.job}".strip()]
    return as_plain_text(redact("\n".join(filter(None, lines))))


def summary(outcomes: Mapping[str, str]) -> str:
    by_outcome: dict[str, list[str]] = {}
    for host, outcome in outcomes.items():
        by_outcome.setdefault(outcome, []).append(host)
    return "; ".join(f"{outcome}: {names(hosts)}" for outcome, hosts in sorted(by_outcome.items()))


def as_plain_text(text: str) -> str:
    """Slack takes <!channel> for a mention, and Mattermost also @channel. Both would hide a link behind other words."""
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"@|\](?=\s*[(:\[])", rf"\g<0>{_BREAK}", escaped)


def one_line(text: str, most: int) -> str:
    """Secrets are hidden first, as the part of one that a cut leaves would not be recognised."""
    line = " ".join(redact(text).split())
    return line if len(line) <= most else f"{line[:most]}..."
