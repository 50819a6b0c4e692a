"""A plan as JSON, for scripts and for approval. The same plan gives the same bytes."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ..._kube.draining.consent import Loss
from .. import Cluster, HostPlan, Level, Plan, approval
from ..shared import OsUpdates


def document(plan: Plan, cluster: Cluster, layouts: Mapping[str, str | None]) -> dict[str, Any]:
    findings = [
        {"check": finding.check.value, "severity": finding.severity, "message": finding.message, "hosts": hosts}
        for finding, hosts in plan.findings.items()
    ]
    return {
        "version": approval.JSON_VERSION,
        "result": plan.result,
        "hosts": {name: _host(host, plan, cluster, layouts.get(name)) for name, host in plan.hosts.items()},
        "cluster": _cluster(plan, cluster),
        "findings": findings,
        "cost": {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(plan.cost).items()},
        "consent": plan.consent_arguments,
        "not_compared": list(plan.not_compared),
    }


def _host(host: HostPlan, plan: Plan, cluster: Cluster, layout: str | None) -> dict[str, Any]:
    actions = [
        {
            "kind": change.kind,
            "level": str(change.level),
            "reason": change.reason,
            "id": approval.id_of(change, cluster),
        }
        for change in host.all_changes
    ]
    os_updates = host.shared.find(OsUpdates)
    return {
        "level": str(host.whole_level),
        "actions": actions,
        "node": host.node,
        "layout": layout,
        "slot": not plan.offline and (host.needs_slot or host.whole_level >= Level.RESTART),
        "drain": host.drain,
        "restarts": sorted(host.restarts),
        "terms": {term: value for term, value in host.terms.items() if value is not None},
        "bound": dict(host.bound),
        "os_packages": dict(os_updates.versions or {}) if os_updates else None,
        "incomplete": host.is_incomplete,
        "reachable": not host.unreachable,
        "notes": list(host.notes),
        "losses": list(map(_loss, host.losses)),
        "refusals": list(host.refusals),
    }


def _cluster(plan: Plan, cluster: Cluster) -> dict[str, Any]:
    actions = [
        {"kind": change.kind, "reason": change.reason, "id": approval.id_of(change, cluster)}
        for change in plan.cluster_changes
    ]
    return {
        "ca": approval.identity(cluster),
        "actions": actions,
        "incomplete": any(host.is_incomplete for host in plan.hosts.values() if host.control_plane),
        "unlisted_nodes": list(plan.unlisted_nodes),
        "notes": list(plan.cluster.notes if plan.cluster else ()),
        "refusals": list(plan.cluster.refusals if plan.cluster else ()),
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
