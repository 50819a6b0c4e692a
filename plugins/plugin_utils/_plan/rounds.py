"""The rounds of a run: which hosts roll together, and in what order."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from . import Cause, Cluster, Goal, HostPlan, Level, Phase, Plan, Round, Trait
from .shared import LastChecks

_BLOCKED_NOTE = (
    "it keeps its slot, and needs the new control plane first; if that fills the window, finish it before, with "
    "`-e kube_version= --limit {}`"
)


def arranged(plan: Plan, cluster: Cluster) -> Plan:
    """Returns the plan with its rounds."""
    # An unfinished node holds a slot that the others may be waiting for.
    acting = sorted((host for host in plan.hosts.values() if host.changes), key=lambda host: not host.holds_slot)
    in_slots = [host for host in acting if host.needs_slot]
    planes = [host for host in in_slots if host.control_plane or _goes_with_etcd(host, cluster)]
    if any(Trait.INTERRUPTS_ETCD in plane.shared for plane in planes):
        # The leader last, so that the lead changes hands once.
        planes.sort(key=lambda host: (not host.holds_slot, host.leads_etcd, host.control_plane))
    plane_names = {host.host for host in planes}
    workers = [host for host in in_slots if host.host not in plane_names]
    early_workers = _ahead_of_control_planes(workers, cluster) if planes else []

    hosts = dict(plan.hosts)
    if any(Trait.UPGRADES_CONTROL_PLANE in plane.shared for plane in planes):
        for worker in workers:
            if worker.holds_slot and worker not in early_workers:
                hosts[worker.host] = worker.with_notes([_BLOCKED_NOTE.format(worker.host)])

    add_ons = _cluster_round(plan, Phase.ADD_ONS)
    in_place = {
        "unfinished": early_workers,
        "early_add_ons": _cluster_round(plan, Phase.EARLY_ADD_ONS),
        "control_planes": planes,
        "workers": [worker for worker in workers if worker not in early_workers],
        "add_ons": add_ons,
    }
    rounds_by_goal = {
        Goal.UPGRADE: in_place,
        Goal.ROTATE: in_place,
        # An update is tried on a worker first. A control plane that holds a slot may be what the workers wait for.
        Goal.PATCH: {
            "unfinished": [plane for plane in planes if plane.holds_slot],
            "workers": workers,
            "control_planes": [plane for plane in planes if not plane.holds_slot],
        },
        Goal.SCALE: {"control_planes": planes, "workers": [host for host in acting if not host.needs_slot]},
        Goal.REMOVE: {"removals": in_slots},
        Goal.UPDATE_ENDPOINTS: {"with_endpoints": in_slots, "add_ons": add_ons},
    }
    order = rounds_by_goal.get(plan.goal, {})
    rounds = tuple(Round(name, tuple(host.host for host in members)) for name, members in order.items())
    return replace(plan, hosts=hosts, rounds=rounds)


def _ahead_of_control_planes(workers: Sequence[HostPlan], cluster: Cluster) -> list[HostPlan]:
    """Returns the workers that can free a slot without the new control plane, and those that go back a release."""
    early = [worker for worker in workers if worker.holds_slot and _needs_no_new_control_plane(worker, cluster)]
    return early + [worker for worker in workers if Trait.GOES_BACK in worker.shared and worker not in early]


def _cluster_round(plan: Plan, phase: Phase) -> list[HostPlan]:
    if plan.cluster and any(step.phase is phase for step in plan.cluster.steps):
        return [plan.cluster]
    return []


def first_to_stage(hosts: Sequence[HostPlan]) -> list[str]:
    """The hosts that get a change with no slot before all others, one by one.

    That is the first with each kind of change, and the first with each value that several get.
    """
    by_kind: dict[str, list[str]] = defaultdict(list)
    by_value: dict[str, list[str]] = defaultdict(list)
    for host in hosts:
        for change in host.changes:
            if change.level in (Level.API, Level.FILES) and change.cause is Cause.DIFFERENCE:
                by_kind[change.kind].append(host.host)
                by_value[change.exact or change.kind].append(host.host)
    sharing = (*by_kind.values(), *by_value.values())
    return list(dict.fromkeys(names[0] for names in sharing if len(set(names)) > 1))


def _goes_with_etcd(host: HostPlan, cluster: Cluster) -> bool:
    if not host.is_node or Trait.JOINS_ETCD in host.shared:
        return True
    return Trait.INTERRUPTS_ETCD in host.shared and _needs_no_new_control_plane(host, cluster)


def _needs_no_new_control_plane(host: HostPlan, cluster: Cluster) -> bool:
    awaited = host.shared.find(LastChecks)
    if not (awaited and awaited.version):
        return True
    return awaited.version <= min([cluster.version, *cluster.api_servers.values()])
