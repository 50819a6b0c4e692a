"""A plan as a person reads it, and as JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._wording import names
from .model import HostPlan, Level, Plan

JSON_VERSION = 1
_MOST_NAMES = 9


def document(plan: Plan, layouts: Mapping[str, str | None]) -> dict[str, Any]:
    hosts = {
        name: {
            "level": str(host.level),
            "actions": [
                {"kind": change.kind, "level": str(change.level), "reason": change.reason} for change in host.changes
            ],
            "node": host.node,
            "layout": layouts.get(name),
            "slot": host.needs_slot,
            "drain": "drain" in host.orders,
            "reachable": not host.unreachable,
            "notes": host.notes,
            "refusals": host.refusals,
        }
        for name, host in plan.hosts.items()
    }
    cluster = [{"kind": "kube_proxy", "reason": _kube_proxy(plan)}] if plan.kube_proxy else []
    return {"version": JSON_VERSION, "hosts": hosts, "cluster": {"actions": cluster}}


def text(plan: Plan, groups: Mapping[str, Sequence[str]]) -> str:
    alike: dict[tuple[str, ...], list[str]] = {}
    for host in plan.hosts.values():
        lines = [f"{change.level!s:<8} {change.reason}" for change in host.changes]
        lines += [f"{'note':<8} {note}" for note in host.notes]
        if lines:
            alike.setdefault((_state(host), *lines), []).append(host.host)
    parts = [_table(plan, groups)]
    parts += [
        "\n  ".join([f"{names(hosts, _MOST_NAMES)}: {state}", *lines]) for (state, *lines), hosts in alike.items()
    ]
    if plan.kube_proxy:
        parts.append(f"cluster:\n  {'api':<8} {_kube_proxy(plan)}")
    if plan.empty and not plan.refusals:
        unknown = any(host.unreachable for host in plan.hosts.values())
        parts.append("Nothing to do on the hosts that answered." if unknown else "Nothing to do.")
    return "\n\n".join(parts)


def refusals(plan: Plan) -> list[str]:
    return [f"{names(hosts, _MOST_NAMES)}: {refusal}" for refusal, hosts in plan.refusals.items()]


def _state(host: HostPlan) -> str:
    return "refused" if host.refusals else "unknown" if host.unreachable else str(host.level)


def _kube_proxy(plan: Plan) -> str:
    return "kube-proxy: running {}, wanted {}".format(*plan.kube_proxy or ())


def _table(plan: Plan, groups: Mapping[str, Sequence[str]]) -> str:
    rows = [("GROUP", "HOSTS", "READY", "NEEDS UPDATE", "LEVEL")]
    for group in sorted(groups.keys() - {"all", "ungrouped", "k8s_cluster"}):
        hosts = [plan.hosts[name] for name in groups[group] if name in plan.hosts]
        if hosts:
            ready = sum(_state(host) == str(Level.NONE) for host in hosts)
            behind = sum(bool(host.changes) for host in hosts)
            level = "refused" if any(host.refusals for host in hosts) else str(max(host.level for host in hosts))
            rows.append((group, str(len(hosts)), str(ready), str(behind), level))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
