"""A plan as a person reads it, and as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._common import names
from . import HostPlan, Level, Plan

JSON_VERSION = 1
_MOST_NAMES = 9
_MOST_LISTED = 30


def document(plan: Plan, layouts: Mapping[str, str | None]) -> dict[str, Any]:
    hosts = {
        name: {
            "level": str(host.whole_level),
            "actions": [
                {"kind": change.kind, "level": str(change.level), "reason": change.reason}
                for change in (*host.changes, *host.later)
            ],
            "node": host.node,
            "layout": layouts.get(name),
            "slot": host.needs_slot or host.whole_level >= Level.RESTART,
            "drain": host.drain,
            "restarts": sorted(host.restarts),
            "reachable": not host.unreachable,
            "notes": list(host.notes),
            "refusals": list(host.refusals),
        }
        for name, host in plan.hosts.items()
    }
    cluster = {
        "actions": [{"kind": change.kind, "reason": change.reason} for change in plan.cluster_changes],
        "unlisted_nodes": list(plan.unlisted_nodes),
        "notes": list(plan.cluster.notes if plan.cluster else ()),
        "refusals": list(plan.cluster.refusals if plan.cluster else ()),
    }
    return {"version": JSON_VERSION, "hosts": hosts, "cluster": cluster, "not_compared": list(plan.not_compared)}


def lines(host: HostPlan) -> list[str]:
    found = [f"{change.level!s:<8} {change.reason}" for change in (*host.changes, *host.later)]
    found += [f"{'restarts':<8} {', '.join(sorted(host.restarts))}"] * bool(host.restarts)
    return found + [f"{'note':<8} {note}" for note in host.notes]


def text(plan: Plan, groups: Mapping[str, Sequence[str]], list_not_compared: bool = False) -> str:
    alike: dict[tuple[str, ...], list[str]] = {}
    for host in plan.hosts.values():
        if said := lines(host):
            alike.setdefault((_state(host), *said), []).append(host.host)
    parts = [_table(plan, groups)]
    parts += ["\n  ".join([f"{names(hosts, _MOST_NAMES)}: {state}", *said]) for (state, *said), hosts in alike.items()]
    cluster = [f"{'api':<8} {change.reason}" for change in plan.cluster_changes]
    cluster += [f"{'note':<8} {note}" for note in (plan.cluster.notes if plan.cluster else ())]
    if plan.unlisted_nodes:
        cluster.append(f"{'note':<8} not in the inventory, and left alone: {names(plan.unlisted_nodes, _MOST_LISTED)}")
    if cluster:
        parts.append("\n  ".join(["cluster:", *cluster]))
    if plan.not_compared:
        parts.append(_not_compared(plan.not_compared, list_not_compared))
    if plan.empty and not plan.refusals:
        unknown = any(host.unreachable for host in plan.hosts.values())
        parts.append("Nothing to do on the hosts that answered." if unknown else "Nothing to do.")
    return "\n\n".join(parts)


def refusals(plan: Plan) -> list[str]:
    return [f"{names(hosts, _MOST_NAMES)}: {refusal}" for refusal, hosts in plan.refusals.items()]


def _state(host: HostPlan) -> str:
    return "refused" if host.refusals else "unknown" if host.unreachable else str(host.whole_level)


def _not_compared(variables: Sequence[str], in_full: bool) -> str:
    if in_full or len(variables) <= _MOST_LISTED:
        return f"Kubespray variables that are set, and not compared: {', '.join(variables)}."
    how = "-e slotwise_list_not_compared=true lists them"
    return f"{len(variables)} Kubespray variables are set, and not compared; {how}."


def _table(plan: Plan, groups: Mapping[str, Sequence[str]]) -> str:
    rows = [("GROUP", "HOSTS", "UP TO DATE", "NEEDS UPDATE", "LEVEL")]
    for group in sorted(groups.keys() - {"all", "ungrouped", "k8s_cluster"}):
        hosts = [plan.hosts[name] for name in groups[group] if name in plan.hosts]
        if hosts:
            current = sum(_state(host) == str(Level.NONE) for host in hosts)
            behind = sum(bool(host.changes or host.later) for host in hosts)
            level = "refused" if any(host.refusals for host in hosts) else str(max(one.whole_level for one in hosts))
            rows.append((group, str(len(hosts)), str(current), str(behind), level))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
