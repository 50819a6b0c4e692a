"""The history of a cluster as text, the newest run first."""

from collections import defaultdict
from collections.abc import Sequence

from .._common import names
from .._kube.client import Json
from .._report.outside_slots import OK

_MOST_CHANGES = 12  # For each group of nodes, unless the history is narrowed to some.


def of_nodes(runs: Sequence[Json], wanted: Sequence[str]) -> list[Json]:
    """Returns the runs that had work for those nodes, without the other nodes. A host's name counts too."""
    lower = {name.lower() for name in wanted}
    narrowed = []
    for run in runs:
        nodes = {name: node for name, node in run["nodes"].items() if lower & {name, node["host"].lower()}}
        if nodes:
            narrowed.append(run | {"nodes": nodes})
    return narrowed


def render(runs: Sequence[Json], *, in_full: bool) -> str:
    text = "\n\n".join("\n".join(_run(run, in_full)) for run in runs)
    # Whoever may write to the ConfigMap must not be able to write to a terminal.
    return "".join(character for character in text if character.isprintable() or character == "\n")


def _run(run: Json, in_full: bool) -> list[str]:
    outcome = run["outcome"] if run["ended"] else "still running, or killed"
    who = f"{run['user']} ({run['operator']})" if run["user"] else run["operator"]
    lines = [f"{run['began']}  {run['playbook']} by {who}: {outcome}"]
    labels = {"note": "note", "job": "CI job", "approved_plan": "approved plan (SHA-256)", "error": "error"}
    lines += [f"  {label}: {run[key]}" for key, label in labels.items() if run[key]]

    alike = defaultdict(list)
    for name, node in run["nodes"].items():
        alike[node["outcome"], _changes(node["changes"], node["more_changes"], in_full)].append(name)
    for (node_outcome, changes), nodes in alike.items():
        caveat = "; this was planned" if changes and node_outcome != OK else ""
        lines.append(f"  {names(nodes, 12)}: {node_outcome}{caveat}")
        lines += changes
    if run["cluster"]:
        lines += ["  cluster:", *_changes(run["cluster"], 0, in_full)]
    return lines


def _changes(changes: Sequence[Json], not_stored: int, in_full: bool) -> tuple[str, ...]:
    shown = changes if in_full else changes[:_MOST_CHANGES]
    lines = [_change(change) for change in shown]
    if len(shown) < len(changes):
        lines.append(f"and {len(changes) - len(shown)} more; -e node=NAME shows them")
    if not_stored:
        lines.append(f"and {not_stored} more, for which the entry had no room")
    return tuple(f"    {line}" for line in lines)


def _change(change: Json) -> str:
    if change["new"] is None:
        return str(change["what"])
    return f"{change['what']}: {change['old']} -> {change['new']}"
