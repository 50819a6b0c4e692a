"""A plan as JSON, for scripts and for approval. The same plan gives the same bytes."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ..._kube.draining.consent import Loss
from .. import Cluster, Level, Plan, approval


def document(plan: Plan, cluster: Cluster, layouts: Mapping[str, str | None]) -> dict[str, Any]:
    hosts = {
        name: {
            "level": str(host.whole_level),
            "actions": [
                {
                    "kind": each.kind,
                    "level": str(each.level),
                    "reason": each.reason,
                    "id": approval.id_of(each, cluster),
                }
                for each in (*host.changes, *host.later)
            ],
            "node": host.node,
            "layout": layouts.get(name),
            "slot": not plan.offline and (host.needs_slot or host.whole_level >= Level.RESTART),
            "drain": host.drain,
            "restarts": sorted(host.restarts),
            "terms": {term: value for term, value in host.terms.items() if value is not None},
            "bound": dict(host.bound),
            "incomplete": host.is_incomplete,
            "reachable": not host.unreachable,
            "notes": list(host.notes),
            "losses": list(map(_loss, host.losses)),
            "refusals": list(host.refusals),
        }
        for name, host in plan.hosts.items()
    }
    whole = {
        "ca": approval.identity(cluster),
        "actions": [
            {"kind": each.kind, "reason": each.reason, "id": approval.id_of(each, cluster)}
            for each in plan.cluster_changes
        ],
        "incomplete": any(host.is_incomplete for host in plan.hosts.values() if host.control_plane),
        "unlisted_nodes": list(plan.unlisted_nodes),
        "notes": list(plan.cluster.notes if plan.cluster else ()),
        "refusals": list(plan.cluster.refusals if plan.cluster else ()),
    }
    findings = [
        {"check": finding.check.value, "severity": finding.severity, "message": finding.message, "hosts": some}
        for finding, some in plan.findings.items()
    ]
    return {
        "version": approval.JSON_VERSION,
        "hosts": hosts,
        "cluster": whole,
        "findings": findings,
        "cost": {key: list(each) if isinstance(each, tuple) else each for key, each in asdict(plan.cost).items()},
        "consent": plan.consent_arguments,
        "not_compared": list(plan.not_compared),
    }


def _loss(loss: Loss) -> dict[str, Any]:
    entry = {
        "id": loss.id,
        "kind": loss.kind.value,
        "workload": loss.workload,
        "pods": list(loss.pods),
        "reason": loss.description,
    }
    if not loss.consented:
        entry["refusal"] = loss.refusal
    return entry
