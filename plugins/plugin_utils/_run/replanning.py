"""Plans again for one host: once it is staged, and in its slot with a fresh look."""

import time
from dataclasses import replace
from typing import NamedTuple

from .._common import SlotwiseError, bullets, names
from .._common.node_calls import OnNode
from .._kube.health import poll
from .._plan import Cluster, Goal, Host, HostPlan, Level, Trait, beyond, node_state
from .._plan.rendering import outline
from .._plan.shared import LastChecks, OsUpdates
from .._planner.planner import certified_name
from . import approved_plan, asking, cluster_reader, observing
from .store import Observation, RunStore
from .task_files.search import AnsibleView

_POLL = 2.0


def after_staging(store: RunStore, name: str, on_node: OnNode, *, in_full: bool) -> list[str]:
    """Compares what the plan could not. Returns the lines that this adds to it."""
    earlier = store.plans.load(name)
    seen = store.observations.load(name)
    cluster = store.cluster.load()
    plan = asking.plan_host(store, replace(seen.host, staged=True), cluster, on_node)
    if plan.refusals:
        raise SlotwiseError(bullets("Refused, and no node was disrupted:", plan.refusals))
    approved_plan.check_host(store, plan, seen, cluster, "No node was disrupted")
    store.plans.save(plan, name)
    shown = outline.of_host(earlier, in_full=in_full)
    added = [line for line in outline.of_host(plan, in_full=in_full) if line not in shown]
    return added + [change.reason for change in plan.cluster_changes if change not in earlier.cluster_changes]


def recheck(store: RunStore, name: str, on_node: OnNode, ansible: AnsibleView) -> HostPlan:
    """Plans again for a host that has got its slot, since another run may have done the work meanwhile."""
    before = store.observations.load(name)
    earlier = store.plans.load(name)
    host, cluster, plan = _plan_in_slot(store, before, earlier, on_node)
    if more := beyond(plan, earlier):
        raise SlotwiseError(
            f"{name} has changed since the plan was made, and now needs more: {names(more, 4)}. It was left as it is. "
            "Run again, for a new plan."
        )

    now = replace(before, host=host)
    if store.approved_plan.find():
        now = observing.with_hooks(now, before, ansible)
    approved_plan.check_host(store, plan, now, cluster, f"{name} was left as it is")
    store.plans.save(plan, name)
    return plan


class _FreshPlan(NamedTuple):
    host: Host
    cluster: Cluster
    plan: HostPlan


def _plan_in_slot(store: RunStore, before: Observation, earlier: HostPlan, on_node: OnNode) -> _FreshPlan:
    """Observes and plans until no passing obstacle is left. Raises SlotwiseError for one that lasts."""
    name = before.host.name
    goal = store.outline.load().goal
    client = store.connection.load().client()
    planned = store.cluster.load()
    last_checks = earlier.shared.find(LastChecks)
    planned_host = replace(
        before.host,
        staged=True,
        in_slot=True,
        configz=None,
        broken_pods=last_checks.broken_pods if last_checks else (),
        may_defragment=Trait.DEFRAGMENTS_ETCD in earlier.shared,
        os_updates=earlier.shared.find(OsUpdates),
    )
    began = time.monotonic()
    fresh: _FreshPlan

    def passing(obstacle: str) -> str:
        if time.monotonic() - began >= before.host.wanted.timeout:
            raise SlotwiseError(f"{name} was left as it is. {obstacle}")
        return obstacle

    def obstacle() -> str | None:
        nonlocal fresh
        host = _observe_again(store, planned_host, on_node)
        # The other API servers count as they are by now, and not as they were meant to be.
        cluster = cluster_reader.read_again(client, planned, host).for_hosts([host])
        cluster = replace(cluster, node_counts=planned.node_counts, final=planned.final)
        if down := _newly_down(host, planned, cluster, goal):
            return passing(
                f"The Node {names(down)} was Ready when the plan was made, and is not. Fix it, and run again."
            )

        if goal in (Goal.UPGRADE, Goal.ROTATE, Goal.PATCH):
            (host,) = cluster_reader.with_configz(client, [host], cluster)
        if last_checks:
            (host,), _by_node = cluster_reader.with_pods(client, [host], {name: before.drain})
        plan = asking.plan_host(store, host, cluster, on_node)
        if plan.refusals and plan.transient:
            return passing(" ".join(plan.refusals))
        if plan.refusals:
            raise SlotwiseError(f"{name} was left as it is. {' '.join(plan.refusals)}")

        # This wait has a limit of its own, after which the host goes on.
        if time.monotonic() - began < _wait_for_drain(host, cluster, plan, earlier):
            return "its Node may turn Ready again, and can then be drained"
        fresh = _FreshPlan(host, cluster, plan)
        return None

    poll(obstacle, interval=_POLL)
    return fresh


def _observe_again(store: RunStore, planned: Host, on_node: OnNode) -> Host:
    """Observes the host, and refuses it if its name or address has come to lead to another machine during the run.

    That holds with or without an approval.
    """
    if planned.facts is None:
        return planned
    host = observing.observe(store, planned, on_node)
    node = certified_name(host.facts) or planned.node_name
    if host.seen.machine_id != planned.facts.machine_id:
        why = "it is another machine, by its machine ID"
    elif node != planned.node_name:
        why = f"it is the Node {node}, and was the Node {planned.node_name}"
    else:
        return replace(host, node_name=planned.node_name)
    raise SlotwiseError(
        f"{planned.name} is not the host that the plan was made for: {why}. It was left as it is. Check its "
        "ansible_host, and run again."
    )


def _newly_down(host: Host, planned: Cluster, now: Cluster, goal: Goal) -> list[str]:
    """Returns the Nodes that bear on this host's work, and that were Ready for the plan but are not now.

    They are waited for: a moment of NotReady would otherwise cost this node its drain, or fail the run.
    """
    relevant = [host.node_name] if node_state.can_end_pods(host) else []
    if goal in (Goal.UPGRADE, Goal.ROTATE, Goal.PATCH) and host.facts and host.facts.control_plane:
        relevant += [node.name for node in now.control_planes if node.name != host.node_name]
    known = [name for name in relevant if name in planned.nodes and name in now.nodes]
    return [name for name in known if planned.nodes[name].ready and not now.nodes[name].ready]


def _wait_for_drain(host: Host, cluster: Cluster, plan: HostPlan, earlier: HostPlan) -> float:
    """Seconds to wait before a host that needs a drain is changed without one, because it looks to be down."""
    changes_in_place = plan.shared.find(LastChecks) is not None
    if plan.drain or not (changes_in_place and host.wanted.drain):
        return 0
    # With its kubelet down, the plan cannot see that pods would not be admitted again, and so has a lower level.
    needs_drain = plan.level >= Level.DRAIN or (earlier.drain and not node_state.can_end_pods(host))
    if not needs_drain:
        return 0
    return node_state.time_to_recover(host, cluster.node_of(host), was_up=earlier.drain)
