"""Puts the observations before the decision function, and shelves its plans for the later plays."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from .._cluster import workloads
from .._cluster.client import Client
from .._errors import SlotwiseError
from .._plan import groups, layouts
from .._plan.decide import Scene, decide
from .._plan.groups import Groups
from .._plan.model import Goal, Host, HostPlan, Level, Plan
from . import session, survey
from .session import Rollout, Sighting

STAGE_STEPS = ("seed", "stage", "tidy", "request_certificate", "install_certificate", "label", "refuse", "preview")
_ONE_BY_ONE = 10
"""Up to this many nodes, reading the pods of each is less work than reading all."""


def plan_for(goal: Goal, inventory: Groups) -> tuple[Plan, Scene]:
    client, cluster = session.LINK.load().client(), session.CLUSTER.load()
    seen = {sighting.host.name: sighting for sighting in session.SIGHTINGS.values()}
    hosts = session.in_play((seen[name] for name in inventory["all"] if name in seen), goal)
    if goal in (Goal.PLAN, Goal.UPGRADE):
        hosts = survey.enrich(client, hosts, cluster)
    chosen = {host.name for host in hosts}
    references = [sighting.host for name, sighting in seen.items() if name not in chosen]
    scene = Scene(cluster, hosts, references, bool(groups.members(inventory, groups.ETCD)))
    plan = decide(goal, scene)
    _note_undrainable(client, plan, seen)
    return plan, scene


def _note_undrainable(client: Client, plan: Plan, seen: Mapping[str, Sighting]) -> None:
    draining = [host for host in plan.hosts.values() if "drain" in host.orders]
    everything = workloads.load(client) if len(draining) > _ONE_BY_ONE else None
    for host in draining:
        snapshot = everything or workloads.load_node(client, host.node)
        host.notes += [
            f"it cannot be drained as things are: {why}" for why in snapshot.never(host.node, seen[host.host].drain)
        ]


def shelve(plan: Plan, scene: Scene, check_mode: bool) -> None:
    """In check mode, and for `plan`, no play gets a host to change."""
    if plan.kube_proxy:
        mover = next(host for host in plan.hosts.values() if host.control_plane and not host.unreachable)
        mover.orders["move_kube_proxy"] = plan.kube_proxy[1]
    for host in plan.hosts.values():
        if check_mode:
            host.orders, host.downloads, host.packages = ({"preview": None} if host.changes else {}), [], []
        if host.unreachable and plan.goal is Goal.SCALE:
            host.orders["refuse"] = session.SIGHTINGS.load(host.host).failure
        session.PLANS.save(host, host.host)
        session.CARRIED.save({}, host.host)
    acting = [] if check_mode else [host for host in plan.hosts.values() if host.changes]
    # A node that a run left cordoned holds a slot that the others may be waiting for.
    slots = sorted((host for host in acting if host.needs_slot), key=lambda host: not _unfinished(host))
    everyone = [*scene.references, *scene.hosts]
    moved = plan.goal in (Goal.SCALE, Goal.REMOVE) and any(host.control_plane for host in acting)
    follow = moved and any(layouts.describe(host.facts) == layouts.Kubespray.name for host in everyone)
    gone = list(plan.hosts) if plan.goal is Goal.REMOVE else []
    plays = {
        "stage": [
            host.host
            for host in plan.hosts.values()
            if host.downloads or host.packages or host.orders.keys() & STAGE_STEPS
        ],
        "slots": [host.host for host in slots],
        "control_planes": [host.host for host in slots if host.control_plane],
        "workers": [host.host for host in slots if not host.control_plane],
        "joins": [host.host for host in acting if host.level is Level.JOIN and not host.control_plane],
        "kube_proxy": [host.host for host in plan.hosts.values() if "move_kube_proxy" in host.orders],
        "balancers": [host.host for host in slots] if plan.goal is Goal.BALANCE else [],
    }
    helpers = [
        host.name for host in everyone if host.groups & {groups.CONTROL_PLANE, groups.ETCD} and host.name not in gone
    ]
    session.ROLLOUT.save(Rollout(plan.goal, plays, helpers, scene.etcd_in_inventory, gone, follow))


def recheck(host: Host) -> HostPlan:
    """Decide again, now that the host has its slot: another run may have done the work meanwhile."""
    rollout, client = session.ROLLOUT.load(), session.LINK.load().client()
    cluster = survey.cluster(client, session.CLUSTER.load().access_ips, only=host.node_name)
    helpers = [session.SIGHTINGS.load(name).host for name in rollout.helpers if name != host.name]
    hosts = survey.enrich(client, [host], cluster) if rollout.goal is Goal.UPGRADE else [host]
    # The certificate that was to be refreshed has been.
    hosts = [
        dataclasses.replace(one, wanted=dataclasses.replace(one.wanted, refresh_etcd_client=False)) for one in hosts
    ]
    plan = decide(rollout.goal, Scene(cluster, hosts, helpers, rollout.etcd_in_inventory)).hosts[host.name]
    if plan.refusals:
        raise SlotwiseError(" ".join(plan.refusals))
    earlier = session.PLANS.load(host.name)
    if not set(plan.downloads) <= set(earlier.downloads) or ("drain" in plan.orders and earlier.level < Level.DRAIN):
        raise SlotwiseError(f"{host.name} has changed since the plan was made, and now needs more. Run again.")
    plan.orders |= {step: order for step, order in earlier.orders.items() if step == "move_kube_proxy"}
    session.PLANS.save(plan, host.name)
    return plan


def _unfinished(host: HostPlan) -> bool:
    return any(change.kind in ("unfinished", "kubelet_stopped") for change in host.changes)
