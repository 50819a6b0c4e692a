"""Adds to a plan what its reader should know, and what decides nothing."""

from dataclasses import replace

from ...module_utils._node.subjects.version import StageRelease
from .._common import Problems
from .._kube.draining.forecast import Forecast
from .._plan import Check, HostPlan, Plan, cost
from .._plan.inventory import groups
from .._plan.planner import PlanInput
from .._plan.preflight import webhooks
from .._slots import settings
from . import approved_plan
from .store import Observation, RunStore


def annotated(store: RunStore, plan: Plan, given: PlanInput, inventory: groups.Groups) -> Plan:
    # Or each host's facts and pods would be in memory twice.
    seen = {host.name: replace(store.observations.load(host.name), host=host) for host in given.hosts}
    hosts = {name: approved_plan.with_terms(host, seen[name], given.cluster) for name, host in plan.hosts.items()}
    draining, budget_seconds = {host.node: host.host for host in hosts.values() if host.drain}, 0.0
    if draining:
        client = store.connection.load().client()
        forecast = Forecast(client, {node: seen[name].drain for node, name in draining.items()})
        for node, note in forecast.notes:
            hosts[draining[node]] = hosts[draining[node]].with_notes([note])
        plan, budget_seconds = replace(plan, cost=cost.of_workloads(forecast, draining)), forecast.budget_seconds()
        if any(host.find(StageRelease) for host in hosts.values()):
            waived = any(Check.WEBHOOKS in each.host.wanted.waived for each in seen.values())
            found = (replace(finding, waived=waived) for finding in webhooks.check(client, forecast))
            plan = replace(plan, cluster_findings=tuple(found))
    if not plan.empty:
        width = _width(store.options.load().slots.get("window"), inventory)
        plan = replace(plan, cost=replace(plan.cost, minutes=_minutes(plan, given, width, budget_seconds)))
    sources: list[Observation | HostPlan] = [*seen.values(), *hosts.values(), *filter(None, [plan.cluster])]
    variables = sorted({name for source in sources for name in source.not_compared})
    return replace(plan, hosts=hosts, unlisted_nodes=tuple(store.unlisted_nodes.load()), not_compared=tuple(variables))


def _width(typed: object, inventory: groups.Groups) -> int:
    window = Problems().parse("", typed, settings.limit, settings.USUAL_WINDOW)
    return window.of(len(groups.members(inventory, groups.NODE)) or 1)


def _minutes(plan: Plan, given: PlanInput, width: int, budget_seconds: float) -> int:
    alone = {host.name for host in given.hosts if plan.hosts[host.name].control_plane or groups.ETCD in host.groups}
    final, stop = given.cluster.final, given.cluster.stop
    steps = final.minor - stop.minor + 1 if final and stop else 1
    others = [host for name, host in plan.hosts.items() if name not in alone]
    return cost.minutes((plan.hosts[name] for name in alone), others, width, budget_seconds, steps)
