"""Decides again for one host: with the dry runs that it asks for, and in its slot with a fresh look."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Mapping
from typing import Any

from .._errors import SlotwiseError, bullets
from .._plan import render, version
from .._plan.decide import Scene, Whole, decide
from .._plan.model import Cluster, Goal, Host, HostPlan, Level
from .._wording import names
from . import session, survey
from .session import Sighting

Call = Callable[[str, dict[str, Any]], dict[str, Any]]
"""Runs one of our modules on the host."""

_DISRUPTIVE = ("repair", "renew", "upgrade", "relabel", "reregister", "apply", "settle", "rebalance", "reset")
_SPELT_OUT = ("version", "manifest", "etcd", "kubelet_setting", "kubelet_flag", "kubelet_repair", "label", "taint")
"""The kinds of change whose very value the plan has promised."""
_POLL = 2.0


def with_dry_runs(host: Host, call: Call, cluster: Cluster, whole: Whole, staged: bool) -> HostPlan:
    rollout = session.ROLLOUT.load()
    helpers = [session.SIGHTINGS.load(name).host for name in rollout.helpers if name != host.name]
    # What could not be fetched for the plan may be there by now.
    outcomes = {key: outcome for key, outcome in session.DRY_RUNS.values() if not staged or "results" in outcome}
    # The certificate that was to be refreshed has been.
    wanted = dataclasses.replace(host.wanted, refresh_etcd_client=host.wanted.refresh_etcd_client and not staged)
    while True:
        one = dataclasses.replace(host, wanted=wanted, dry_runs=outcomes, staged=staged)
        plan = decide(rollout.goal, Scene(cluster, [one], helpers, rollout.etcd_in_inventory, whole)).hosts[host.name]
        if not plan.dry_runs:
            return plan
        for key, outcome in call("dry_run", _request(host, plan)).items():
            outcomes[key] = outcome
            session.DRY_RUNS.save((key, outcome), key)


def _request(host: Host, plan: HostPlan) -> dict[str, Any]:
    programs = {(order.program, order.version) for order in plan.dry_runs.values()}
    downloads = {" ".join(each): version.download_for_dry_run(host, *each) for each in programs}
    return {
        "orders": {key: dataclasses.asdict(order) for key, order in plan.dry_runs.items()},
        "bin_dir": host.kubelet.binary.rpartition("/")[0],
        "package": host.kubelet.package,
        "downloads": {name: source for name, source in downloads.items() if source},
        "proxies": host.wanted.proxies,
    }


def after_staging(host: Host, call: Call) -> list[str]:
    """Compares what the plan could not. Returns the lines that this adds to it."""
    earlier = session.PLANS.load(host.name)
    plan = with_dry_runs(host, call, session.CLUSTER.load(), session.ROLLOUT.load().whole, staged=True)
    if plan.refusals:
        raise SlotwiseError(bullets("Refused, and no node was disrupted:", plan.refusals))
    _save(plan, earlier)
    added = [line for line in render.lines(plan) if line not in render.lines(earlier)]
    return added + [change.reason for change in plan.cluster_changes if change not in earlier.cluster_changes]


def recheck(sighting: Sighting, look: Callable[[Sighting], Sighting], call: Call) -> HostPlan:
    """Now that the host has its slot: another run may have done the work meanwhile."""
    rollout, client, planned = session.ROLLOUT.load(), session.LINK.load().client(), session.CLUSTER.load()
    earlier, deadline = session.PLANS.load(sighting.host.name), time.monotonic() + sighting.host.wanted.timeout
    while True:
        seen = look(sighting).host if sighting.host.facts else sighting.host
        host = dataclasses.replace(seen, node_name=sighting.host.node_name, configz=None)
        cluster = survey.cluster_again(client, planned, host.node_name)
        if down := _newly_down(host, planned, cluster, rollout.goal):
            why = f"The Node {names(down)} was Ready when the plan was made, and is not. Fix it, and run again."
        else:
            hosts = survey.with_configz(client, [host], cluster) if rollout.goal is Goal.UPGRADE else [host]
            (host,) = survey.with_pods(client, hosts, {host.name: sighting.drain} if "finish" in earlier.orders else {})
            # The API servers count as they are by now, and not as they were meant to be.
            whole = Whole(version.api_servers_after([host], cluster), rollout.whole.claims)
            plan = with_dry_runs(host, call, cluster, whole, staged=True)
            if not plan.refusals:
                break
            why = " ".join(plan.refusals)
        if not (down or plan.transient) or time.monotonic() >= deadline:
            raise SlotwiseError(f"{host.name} was left as it is. {why}")
        time.sleep(_POLL)
    if more := _beyond(plan, earlier):
        raise SlotwiseError(
            f"{host.name} has changed since the plan was made, and now needs more: {names(more, 4)}. It was left as "
            "it is. Run again, for a new plan."
        )
    _spare_the_broken(plan.orders, earlier.orders)
    _save(plan, earlier)
    return plan


def _newly_down(host: Host, planned: Cluster, now: Cluster, goal: Goal) -> list[str]:
    """A moment of NotReady would otherwise cost this node its drain, or fail the run."""
    runs = bool(host.facts and host.facts.kubelet and host.facts.kubelet.version and not _needs_containerd(host))
    matter = [host.node_name] if runs else []
    if goal is Goal.UPGRADE and host.facts and host.facts.control_plane:
        matter += [node.name for node in now.control_planes if node.name != host.node_name]
    both = [(planned.nodes[name], now.nodes[name]) for name in matter if name in planned.nodes and name in now.nodes]
    return [before.name for before, after in both if before.ready and not after.ready]


def _needs_containerd(host: Host) -> bool:
    return bool(host.seen.containerd and not host.seen.containerd.running and not host.seen.other_runtime)


def _beyond(plan: HostPlan, earlier: HostPlan) -> list[str]:
    promised = {change.after for change in earlier.changes}
    more = [change.reason for change in plan.changes if change.kind in _SPELT_OUT and change.after not in promised]
    steps = plan.orders.keys() - earlier.orders.keys()
    drains = "drain" in steps and earlier.level < Level.DRAIN
    if drains or steps & set(_DISRUPTIVE) or not set(plan.downloads) <= set(earlier.downloads):
        return [change.reason for change in plan.changes if change not in earlier.changes] or sorted(steps)
    return more


def _spare_the_broken(orders: dict[str, Any], earlier: Mapping[str, Any]) -> None:
    """A pod that the plan said would not be waited for may happen to be Ready just now."""
    if "await_pods" in orders and "await_pods" in earlier:
        broken = tuple(dict.fromkeys([*orders["await_pods"].broken, *earlier["await_pods"].broken]))
        orders["await_pods"] = dataclasses.replace(orders["await_pods"], broken=broken)


def _save(plan: HostPlan, earlier: HostPlan) -> None:
    plan.orders |= {step: order for step, order in earlier.orders.items() if step == "move_kube_proxy"}
    session.PLANS.save(plan, plan.host)
