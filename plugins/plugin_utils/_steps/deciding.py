"""Puts the observations before the decision function, and shelves its plans for the later plays."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from .._cluster import workloads
from .._cluster.client import Client
from .._plan import groups, layouts
from .._plan.decide import Scene, Whole, decide
from .._plan.groups import Groups
from .._plan.model import Goal, Host, HostPlan, Level, Plan
from . import session, survey
from .session import Rollout, Sighting

STAGE_STEPS = ("seed", "stage", "tidy", "request_certificate", "install_certificate", "label", "refuse", "preview")
_ONE_BY_ONE = 10
"""Up to this many nodes, reading the pods of each is less work than reading all."""


def draft(goal: Goal, inventory: Groups) -> tuple[Plan, Scene]:
    """Only the hosts that it would touch have their pods read."""
    client, cluster = session.LINK.load().client(), session.CLUSTER.load()
    seen = {sighting.host.name: sighting for sighting in session.SIGHTINGS.values()}
    hosts = session.in_play((seen[name] for name in inventory["all"] if name in seen), goal)
    if goal in (Goal.PLAN, Goal.UPGRADE):
        hosts = survey.with_configz(client, hosts, cluster)
    chosen = {host.name for host in hosts}
    references = [sighting.host for name, sighting in seen.items() if name not in chosen]
    scene = Scene(cluster, hosts, references, bool(groups.members(inventory, groups.ETCD)))
    plan = decide(goal, scene)
    touched = {name: seen[name].drain for name, host in plan.hosts.items() if host.orders.keys() & {"finish", "label"}}
    if not touched:
        return plan, scene
    scene = dataclasses.replace(scene, hosts=survey.with_pods(client, hosts, touched))
    for host in (host for host in scene.hosts if host.name in touched):
        session.SIGHTINGS.save(dataclasses.replace(seen[host.name], host=host), host.name)
    return decide(goal, scene), scene


def postpone(plan: Plan, scene: Scene) -> bool:
    """Whether the draft asks for dry runs. One host makes each for all that are alike."""
    asked: dict[str, str] = {}
    for host in plan.hosts.values():
        asked = dict.fromkeys(host.dry_runs, host.host) | asked
    askers = set(asked.values())
    if askers:
        session.DRAFT.save(scene)
        session.ROLLOUT.save(_rollout(plan, scene, {"dry_run": [name for name in plan.hosts if name in askers]}))
    return bool(askers)


def after_dry_runs(goal: Goal) -> tuple[Plan, Scene]:
    scene, outcomes = session.DRAFT.load(), dict(session.DRY_RUNS.values())
    scene = dataclasses.replace(scene, hosts=[dataclasses.replace(host, dry_runs=outcomes) for host in scene.hosts])
    return decide(goal, scene), scene


def annotate(plan: Plan, scene: Scene, not_compared: set[str]) -> Plan:
    """With what a person should know, and that decides nothing."""
    seen = {name: session.SIGHTINGS.load(name) for name in plan.hosts}
    _note_undrainable(session.LINK.load().client(), plan, seen)
    if any(host.control_plane and "upgrade" in host.orders for host in plan.hosts.values()):
        for host in plan.hosts.values():
            if _unfinished(host) and not host.control_plane and not _may_go_first(host, scene):
                host.note(
                    "it keeps its slot, and needs the new control plane first; if that fills the window, finish it "
                    f"before, with `-e kube_version= --limit {host.host}`"
                )
    variables = not_compared.union(*(sighting.not_compared for sighting in seen.values()))
    unlisted = tuple(session.UNLISTED.load())
    return dataclasses.replace(plan, unlisted_nodes=unlisted, not_compared=tuple(sorted(variables)))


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
    # An unfinished node holds a slot that the others may be waiting for.
    slots = sorted((host for host in acting if host.needs_slot), key=lambda host: not _unfinished(host))
    planes = [host.host for host in slots if host.control_plane]
    first = [host.host for host in slots if planes and _unfinished(host) and _may_go_first(host, scene)]
    plays = {
        "stage": [
            host.host
            for host in plan.hosts.values()
            if host.downloads or host.packages or host.orders.keys() & STAGE_STEPS
        ],
        "slots": [host.host for host in slots],
        "unfinished": first,
        "control_planes": planes,
        "workers": [host.host for host in slots if not host.control_plane and host.host not in first],
        "joins": [host.host for host in acting if host.level is Level.JOIN and not host.control_plane],
        "kube_proxy": [host.host for host in plan.hosts.values() if "move_kube_proxy" in host.orders],
        "balancers": [host.host for host in slots] if plan.goal is Goal.BALANCE else [],
    }
    rollout = _rollout(plan, scene, plays)
    session.ROLLOUT.save(
        dataclasses.replace(rollout, balancers_follow=not check_mode and _balancers_follow(plan, scene))
    )


def _rollout(plan: Plan, scene: Scene, plays: dict[str, list[str]]) -> Rollout:
    gone = list(plan.hosts) if plan.goal is Goal.REMOVE else []
    helpers = [
        host.name
        for host in [*scene.references, *scene.hosts]
        if host.groups & {groups.CONTROL_PLANE, groups.ETCD} and host.name not in gone
    ]
    whole = Whole.of(scene.hosts, scene.cluster)
    return Rollout(plan.goal, plays, helpers, scene.etcd_in_inventory, whole, gone, balancers_follow=False)


def _balancers_follow(plan: Plan, scene: Scene) -> bool:
    """Also where the control plane has come or gone already: that run may have been cut off before they followed."""

    def moved(host: Host) -> bool:
        node = scene.cluster.nodes.get(host.node_name)
        earlier = plan.goal is Goal.REMOVE or bool(node and node.joined)
        planned = plan.hosts[host.name]
        return bool(planned.control_plane and (planned.changes or earlier))

    kubespray = any(layouts.is_kubespray(host.facts) for host in [*scene.references, *scene.hosts])
    return plan.goal in (Goal.SCALE, Goal.REMOVE) and kubespray and any(map(moved, scene.hosts))


def _unfinished(host: HostPlan) -> bool:
    return any(change.kind in ("unfinished", "kubelet_stopped") for change in host.changes)


def _may_go_first(host: HostPlan, scene: Scene) -> bool:
    """Whether it is a worker that needs nothing of the control planes' turn."""
    version = host.orders["verify"].version if "verify" in host.orders else None
    oldest = min([scene.cluster.version, *scene.cluster.api_servers.values()])
    return not host.control_plane and (version is None or version <= oldest)
