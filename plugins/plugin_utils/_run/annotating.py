"""Adds to a plan what its drains mean for the workloads, and what else its reader should know."""

import math
from dataclasses import replace
from fnmatch import fnmatchcase

from .. import _subjects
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

# These variables say which host is meant, where things are, or how to change them. They ask for no change.
_MEANS = """
    ansible_host ip ip6 access_ip kube_override_hostname *_dir *_download_url dl_k8s_io_url github_url *_checksum
    *_checksums download_localhost http_proxy https_proxy no_proxy drain_nodes kubeadm_join_timeout reset_nodes
    kubeadm_ignore_preflight_errors allow_ungraceful_removal kube_network_plugin slotwise_*
"""
_ALSO_ASK = ("slotwise_reboot", "slotwise_os_updates", "slotwise_etcd_client")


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
        plan = _with_obstacles(plan, given, forecast)
        plan = consenting.with_losses(plan, forecast)
        plan = consenting.with_recreation_checks(client, plan, forecast)
    plan = _with_pod_security(store, plan, given, forecast)
    if plan.goal is Goal.REMOVE and not plan.empty:
        plan = consenting.with_lost_volumes(store, plan, seen)

    if not plan.empty:
        window_size = _window_size(store.options.load().slots.get("window"), inventory)
        soak_seconds = _seconds_of_soaks(store, plan)
        minutes = _minutes(plan, given, window_size, budget_seconds) + math.ceil(soak_seconds / 60)
        # A budget's pods may well move while the canary soaks.
        least_seconds = max(budget_seconds, soak_seconds)
        plan = replace(plan, cost=replace(plan.cost, minutes=minutes), least_seconds=least_seconds)

    if any(host.needs_slot for host in plan.hosts.values()):
        plan = replace(plan, window_closed=store.options.load().window_closed)

    sources: list[Observation | HostPlan] = [*seen.values(), *hosts.values()]
    if plan.cluster:
        sources.append(plan.cluster)
    patterns = store.options.load().ignored_variables
    ignored = {name for source in sources for name in source.not_compared}
    variables = sorted(name for name in ignored if not any(fnmatchcase(name, pattern) for pattern in patterns))
    compared = set(filter(_asks_for_something, {name for each in seen.values() for name in each.variables}))
    return replace(
        plan,
        unlisted_nodes=tuple(store.unlisted_nodes.load()),
        compared=tuple(sorted(compared - ignored)),
        not_compared=tuple(variables),
    )


def _asks_for_something(variable: str) -> bool:
    is_means = any(fnmatchcase(variable, pattern) for pattern in _MEANS.split())
    return variable in _ALSO_ASK or (variable in _subjects.VARIABLES and not is_means)


def _with_forecast(plan: Plan, forecast: Forecast) -> Plan:
    hosts = dict(plan.hosts)
    by_node = {host.node: name for name, host in hosts.items()}
    for node, note in forecast.notes:
        hosts[by_node[node]] = hosts[by_node[node]].with_notes([note])
    return replace(plan, hosts=hosts, cost=cost.of_workloads(forecast, forecast.nodes))


def _with_obstacles(plan: Plan, given: PlanInput, forecast: Forecast) -> Plan:
    """Refuses a run that would change some hosts, and then fail at one that can never be drained."""
    hosts = dict(plan.hosts)
    for host in given.hosts:
        is_waived = Check.EVICTION in host.wanted.waived
        for obstacle in forecast.obstacles.get(host.node_name, ()):
            message = f"It cannot be drained as things are: {obstacle}."
            finding = Finding(Check.EVICTION, message, refuses=True, waived=is_waived)
            planned = replace(hosts[host.name], findings=(*hosts[host.name].findings, finding))
            if is_waived:
                hosts[host.name] = planned.with_notes([f"the run will leave it alone, and fail: {obstacle}"])
            else:
                hosts[host.name] = replace(planned, refusals=(*planned.refusals, finding.refusal))
    return replace(plan, hosts=hosts)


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


def _seconds_of_soaks(store: RunStore, plan: Plan) -> float:
    """The control planes' round has a canary, and so has the workers'."""
    rounds = {host.control_plane or not host.is_node for host in plan.hosts.values() if host.needs_slot}
    seconds: float = store.options.load().slots.get("canary_soak", 0)
    return len(rounds) * seconds


def _minutes(plan: Plan, given: PlanInput, window_size: int, budget_seconds: float) -> int:
    alone = {host.name for host in given.hosts if plan.hosts[host.name].control_plane or groups.ETCD in host.groups}
    final = given.cluster.final
    stop = given.cluster.stop
    steps = final.minor - stop.minor + 1 if final and stop else 1
    rounds = sum(stage.changes_files or stage is Stage.PODS for stage in given.cluster.of(Course).stages)
    others = [host for name, host in plan.hosts.items() if name not in alone]
    minutes = cost.minutes((plan.hosts[name] for name in alone), others, window_size, budget_seconds, steps)
    return minutes * max(1, rounds)
