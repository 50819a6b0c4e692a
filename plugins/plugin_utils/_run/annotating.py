"""Adds to a plan what its drains mean for the workloads, and what else its reader should know."""

import math
from dataclasses import replace
from fnmatch import fnmatchcase

from .._common import Problems
from .._kube import permissions
from .._kube.draining.forecast import Forecast
from .._kube.pod_security import PodSecurityDefault
from .._operations.rotate.course import Course
from .._operations.rotate.record import Stage
from .._plan import Check, Finding, Goal, HostPlan, Plan, PlanInput, cost
from .._plan.inventory import groups
from .._plan.preflight import pod_security
from .._slots import settings
from .._subjects.control_plane import component_config
from . import approved_plan, consenting
from .store import Observation, RunStore


def annotated(store: RunStore, plan: Plan, given: PlanInput, inventory: groups.Groups) -> Plan:
    # The planner's hosts replace the stored ones, or each host's facts and pods would be in memory twice.
    seen = {host.name: replace(store.observations.load(host.name), host=host) for host in given.hosts}
    hosts = {name: approved_plan.with_terms(host, seen[name], given.cluster) for name, host in plan.hosts.items()}
    plan = replace(plan, hosts=hosts)

    budget_seconds = 0.0
    forecast = None
    if drains := consenting.drain_options(store, plan, seen):
        client = store.connection.load().client()
        permissions.require(client, permissions.DRAIN_CHECKS)
        forecast = Forecast(client, drains, removes=plan.goal is Goal.REMOVE, known=given.pods)
        budget_seconds = forecast.budget_seconds()
        plan = _with_forecast(plan, forecast)
        plan = consenting.with_losses(plan, forecast)
        plan = consenting.with_recreation_checks(client, plan, forecast)
    plan = _with_pod_security(store, plan, given, forecast)
    if plan.goal is Goal.REMOVE and not plan.empty:
        plan = consenting.with_lost_volumes(store, plan, seen)

    if not plan.empty:
        window_size = _window_size(store.options.load().slots.get("window"), inventory)
        minutes = _minutes(plan, given, window_size, budget_seconds) + _minutes_of_soaks(store, plan)
        plan = replace(plan, cost=replace(plan.cost, minutes=minutes))

    if any(host.needs_slot for host in plan.hosts.values()):
        plan = replace(plan, window_closed=store.options.load().window_closed)

    sources: list[Observation | HostPlan] = [*seen.values(), *hosts.values()]
    if plan.cluster:
        sources.append(plan.cluster)
    patterns = store.options.load().ignored_variables
    ignored = {name for source in sources for name in source.not_compared}
    variables = sorted(name for name in ignored if not any(fnmatchcase(name, pattern) for pattern in patterns))
    return replace(plan, unlisted_nodes=tuple(store.unlisted_nodes.load()), not_compared=tuple(variables))


def _with_forecast(plan: Plan, forecast: Forecast) -> Plan:
    hosts = dict(plan.hosts)
    by_node = {host.node: name for name, host in hosts.items()}
    for node, note in forecast.notes:
        hosts[by_node[node]] = hosts[by_node[node]].with_notes([note])
    return replace(plan, hosts=hosts, cost=cost.of_workloads(forecast, forecast.nodes))


def _with_pod_security(store: RunStore, plan: Plan, given: PlanInput, forecast: Forecast | None) -> Plan:
    new = [default for host in plan.hosts.values() for default in host.shared.every(PodSecurityDefault)]
    planes = [host for host in (*given.hosts, *given.others) if host.facts and host.facts.control_plane]
    if not (new or forecast):
        return plan
    if not planes:
        unknown = "Not checked: the default of Pod Security, as no control plane answers."
        return consenting.with_findings(plan, [Finding(Check.POD_SECURITY, unknown, of_cluster=True)], drained=())
    default = new[0] if new else component_config.running_pod_security(planes[0])
    release = planes[0].final or planes[0].wanted.version or given.cluster.version
    found = pod_security.check(store.connection.load().client(), default, bool(new), release.minor, forecast)

    drained = [host for host in given.hosts if forecast and host.node_name in forecast.nodes]
    is_waived = bool(drained) and all(Check.POD_SECURITY in host.wanted.waived for host in drained)
    findings = [replace(finding, waived=is_waived and finding.refuses) for finding in found]
    return consenting.with_findings(plan, findings, forecast.nodes if forecast else ())


def _window_size(typed: object, inventory: groups.Groups) -> int:
    window = Problems().parse("", typed, settings.limit, settings.USUAL_WINDOW)
    return window.of(len(groups.members(inventory, groups.NODE)) or 1)


def _minutes_of_soaks(store: RunStore, plan: Plan) -> int:
    """The control planes' round has a canary, and so has the workers'."""
    rounds = {host.control_plane or not host.is_node for host in plan.hosts.values() if host.needs_slot}
    seconds: float = store.options.load().slots.get("canary_soak", 0)
    return math.ceil(len(rounds) * seconds / 60)


def _minutes(plan: Plan, given: PlanInput, window_size: int, budget_seconds: float) -> int:
    alone = {host.name for host in given.hosts if plan.hosts[host.name].control_plane or groups.ETCD in host.groups}
    final = given.cluster.final
    stop = given.cluster.stop
    steps = final.minor - stop.minor + 1 if final and stop else 1
    rounds = sum(stage.changes_files or stage is Stage.PODS for stage in given.cluster.of(Course).stages)
    others = [host for name, host in plan.hosts.items() if name not in alone]
    minutes = cost.minutes((plan.hosts[name] for name in alone), others, window_size, budget_seconds, steps)
    return minutes * max(1, rounds)
