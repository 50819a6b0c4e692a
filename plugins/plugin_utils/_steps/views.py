"""What the playbooks and roles see of a run, as plain data."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._action import plain
from .._cluster.identity import STATED
from .._errors import SlotwiseError
from .._plan import groups
from .._plan.groups import Groups
from .._plan.options import Options
from .._values import near_miss, strings
from . import references, session

GATE_DELAY = 3
Variables = Mapping[str, Any]


def nodes(variables: Variables) -> list[str]:
    inventory = _inventory(variables)
    if not groups.members(inventory, groups.CONTROL_PLANE):
        meant = near_miss(groups.CONTROL_PLANE, inventory.keys() - {groups.CONTROL_PLANE}, 0.6)
        hint = f" Is {meant} meant to be that group?" if meant else " Is -i right?"
        raise SlotwiseError(
            f"The inventory has no host in the group kube_control_plane; workers go in kube_node.{hint}"
        )
    return groups.spellings(inventory, groups.CLUSTER)


def leaving(variables: Variables) -> list[str]:
    """The hosts that `node` names."""
    nodes(variables)
    inventory = _inventory(variables)
    typed = strings(plain(variables.get("node")) or "")
    if not typed:
        raise SlotwiseError("node is not set. Name the hosts to remove: -e node=w3, or -e node=w3,w4.")
    known = groups.members(inventory, groups.CLUSTER) + groups.members(inventory, groups.ETCD)
    for name in typed:
        if name not in known:
            meant = near_miss(name, known)
            advice = f"Did you mean {meant}?" if meant else "Keep a host in the inventory until it has been removed."
            raise SlotwiseError(f"node names {name}, which is no host of kube_node or kube_control_plane. {advice}")
    if set(groups.members(inventory, groups.CONTROL_PLANE)) <= set(typed):
        raise SlotwiseError(
            f"Refused: {', '.join(typed)} includes the last working control plane. Add another with scale first."
        )
    return list(typed)


def play(name: str, variables: Variables) -> list[str]:
    rollout = session.ROLLOUT.find()
    if rollout is None:
        raise SlotwiseError("--limit selects no host of kube_node or kube_control_plane. Add the host to one of them.")
    if name == "balanced":
        others = set(groups.members(_inventory(variables), groups.CONTROL_PLANE)) | set(rollout.gone)
        workers = groups.members(_inventory(variables), groups.CLUSTER) if rollout.balancers_follow else []
        return [host for host in workers if host not in others]
    return rollout.plays.get(name, [])


def undeclared(variables: Variables) -> list[dict[str, Any]]:
    """Of the hosts that this run may contact."""
    inventory = _inventory(variables)
    always = [*groups.members(inventory, groups.CONTROL_PLANE), *groups.members(inventory, groups.ETCD)]
    hosts = [*plain(variables["ansible_play_batch"]), *always, *(session.CALLS.find() or {})]
    sources = [Path(source) for source in plain(variables.get("ansible_inventory_sources")) or ()]
    has_vars = any(
        any(place.glob(f"group_vars/{groups.CLUSTER}*")) for path in sources for place in (path, path.parent)
    )
    # It costs a line of output and some time for each host, so it is done only where it matters.
    skipped = set() if has_vars or groups.CLUSTER in inventory else {groups.CLUSTER}
    missing = {host: sorted(set(names) - skipped) for host, names in groups.undeclared(inventory, hosts).items()}
    return [{"name": host, "groups": names} for host, names in missing.items() if names]


def control_planes(variables: Variables) -> list[str]:
    """Those to ask for the cluster's credentials and layout: none, if a host of the play has given them."""
    seen = {sighting.host.name: sighting for sighting in session.SIGHTINGS.values()}
    if session.MET.find(references.CONTROL_PLANE) or any(sighting.problems for sighting in seen.values()):
        return []
    return [host for host in groups.members(_inventory(variables), groups.CONTROL_PLANE) if host not in seen]


def others(_variables: Variables) -> list[str]:
    return list(session.CALLS.find() or {})


def slots(variables: Variables) -> dict[str, Any]:
    link, inventory = session.LINK.find(), _inventory(variables)
    options = link.options if link else Options()
    workers = [group for group in groups.spellings(inventory, groups.NODE) if inventory[group]]
    # Two etcd members that went down together would each have seen the other healthy.
    members = set(inventory.get(groups.ETCD, ())) - set(groups.members(inventory, groups.CONTROL_PLANE))
    on_workers = any(not members.isdisjoint(inventory[group]) for group in workers)
    one_at_a_time = [groups.CONTROL_PLANE, *([groups.ETCD] if on_workers else [])]
    return {
        "strategy": options.strategy,
        "confirmed": options.confirmed,
        "kubeconfig": link.access.kubeconfig if link else "",
        "api_servers": list(link.access.servers) if link else [],
        "canary": options.slots.get("canary", 1),
        "order": options.slots.get("order", "longest_first"),
        "window_of": list(options.slots.get("window_of") or workers or ["all"]),
        "limits": options.slots.get("limits", {}) | dict.fromkeys(one_at_a_time, 1),
    }


def work(variables: Variables) -> dict[str, Any]:
    host = plain(variables["inventory_hostname"])
    plan, sighting = session.PLANS.find(host), session.SIGHTINGS.find(host)
    if plan is None or sighting is None:
        # The strategy asks for the Node of every host in a limited group, also of those outside --limit.
        # This play's own value of the variable hides the inventory's.
        return {"node": plain(variables["hostvars"][host].get(STATED, "")), "steps": []}
    wanted, facts = sighting.host.wanted, sighting.host.facts
    return {
        "node": plan.node,
        "level": str(plan.level),
        "slot": plan.needs_slot,
        "steps": list(plan.orders),
        "downloads": [download._asdict() for download in plan.downloads],
        "download_here": wanted.download_here,
        "download_cache": wanted.download_cache,
        "packages": plan.packages,
        "package_manager": facts and facts.vacancy.package_manager,
        "proxies": wanted.proxies,
        "deferred": plan.deferred or bool(plan.dry_runs),
        "signer": plan.delegates.get("signer", host),
        "control_plane": plan.delegates.get("control_plane", host),
        "timeout": math.ceil(wanted.timeout),
        "before": list(wanted.before),
        "after": [*wanted.after, *wanted.hooks],
        "gates": [
            dataclasses.asdict(gate)
            | {"delegate_to": gate.delegate_to or host, "limit": math.ceil(gate.timeout)}
            | {"delay": GATE_DELAY, "retries": math.ceil(gate.timeout / GATE_DELAY)}
            for gate in wanted.gates
        ],
    }


def _inventory(variables: Variables) -> Groups:
    inventory: Mapping[str, Sequence[str]] = variables.get("groups", {})
    return inventory


VIEWS: dict[str, Callable[[Variables], Any]] = {
    view.__name__: view for view in (nodes, leaving, undeclared, control_planes, others, slots, work)
}
