"""Reads the approved plan, and adds to a plan what its approval binds besides its changes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from .._common import SlotwiseError, show
from .._kube.draining.drain_options import DEFAULTS
from .._plan import Cluster, Goal, Host, HostPlan, Level, Plan, approval, binding
from .._plan.approval import VARIABLE, ApprovedPlan
from .._plan.inventory import groups
from .._plan.inventory.wanted import GATES, Wanted
from .._plan.membership.peer import ApprovedPeer
from .._plan.planner import PlanInput, members
from .._plan.subjects import version
from .bound_inputs import TASK_FILES
from .store import Observation, RunStore

_MOST_BYTES = 64 << 20
_DRAIN = {
    "drain_nodes": "enabled",
    "drain_pod_selector": "selector",
    "drain_fallback_enabled": "fallback",
    "upgrade_node_fail_if_drain_fails": "required",
    "slotwise_drain_surge": "surge",
}


def read(store: RunStore) -> ApprovedPlan | None:
    """Once in a run, so that all of it goes by the same content."""
    typed = store.options.load().approved_plan
    if typed is None:
        return None
    if known := store.approved_plan.find():
        return known
    try:
        with Path(typed).expanduser().open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except (OSError, RuntimeError) as error:
        raise SlotwiseError(f"{VARIABLE} cannot be read: {error}. Nothing was changed. Correct the path.") from None
    if len(content) > _MOST_BYTES:
        raise SlotwiseError(f"{VARIABLE} ({typed}) is no plan: it has more than {_MOST_BYTES >> 20} MiB.")
    store.approved_plan.save(approved := ApprovedPlan.parse(typed, content))
    return approved


def with_approved_peer(host: Host, approved: ApprovedPlan | None) -> Host:
    earlier = approved.binding_of(host.name) if approved else None
    if not (earlier and earlier.peer):
        return host
    of_subjects = (*host.wanted.of_subjects, ApprovedPeer(earlier.peer))
    return replace(host, wanted=replace(host.wanted, of_subjects=of_subjects))


def with_approved_upkeep(host: Host, approved: ApprovedPlan | None) -> Host:
    """A defragmentation that has come to pay since the approval waits for another run, and does not stop this one."""
    if approved is None or not groups.runs_control_plane_or_etcd(host.groups):
        return host
    entry = approved.hosts.get(host.name)
    return replace(host, may_defragment=entry is not None and entry.defragments)


def with_bindings(store: RunStore, plan: Plan, given: PlanInput) -> Plan:
    """Adds what an approval binds, if the run writes a plan that can be approved or is held to one."""
    options = store.options.load()
    if not (options.plan_file or options.markdown_file or options.approved_plan):
        return plan
    # One at a time, or each host's facts and pods would be in memory twice.
    seen = (replace(store.observations.load(host.name), host=host) for host in given.hosts)
    return bound(plan, given, seen, store.approved_plan.find())


def bound(plan: Plan, given: PlanInput, observations: Iterable[Observation], approved: ApprovedPlan | None) -> Plan:
    may_join = plan.goal in (Goal.PLAN, Goal.SCALE) and not plan.offline
    sound = members([*given.others, *given.hosts], given.cluster) if may_join else []
    member_names = {host.name for host in sound}
    hosts = dict(plan.hosts)
    for seen in observations:
        host = seen.host
        earlier = approved.binding_of(host.name) if approved else None
        # A plan that was approved while the API was down is still compared once the run has brought it up.
        offline = plan.offline or bool(earlier and earlier.offline)
        found = binding.of_host(host, given.cluster, seen.variables, seen.hooks, offline)
        if may_join and host.facts and host.name not in member_names and not groups.runs_only_etcd(host.groups):
            found = binding.with_peer(found, host, given.cluster, sound)
        own = replace(hosts[host.name], bound=found.as_json())
        if approval.runs_hooks(own, plan):
            own = own.with_notes(f"this plan cannot be approved: {reason}" for reason in found.unbindable)
        hosts[host.name] = own
    return replace(plan, hosts=hosts)


def check_host(store: RunStore, plan: HostPlan, seen: Observation, cluster: Cluster, state: str) -> None:
    """Checks a plan that was made again later in the run, from that observation and that state of the cluster."""
    approved = store.approved_plan.find()
    if approved is None:
        return
    outline = store.outline.load()
    helpers = [store.observations.load(name).host for name in outline.helpers if name != plan.host]
    whole = Plan(outline.goal, {plan.host: with_terms(plan, seen, cluster)})
    given = PlanInput(outline.goal, cluster, [seen.host], helpers)
    approved.check(bound(whole, given, [seen], approved), cluster, state)


def with_terms(plan: HostPlan, seen: Observation, cluster: Cluster) -> HostPlan:
    """Adds the variables that a reviewer should see. They are bound as all others are."""
    wanted, usual = seen.host.wanted, Wanted()
    pairs: dict[str, tuple[object, object]] = {}
    if plan.whole_level >= Level.DRAIN:
        pairs |= {name: (getattr(seen.drain, key), getattr(DEFAULTS, key)) for name, key in _DRAIN.items()}
    if seen.goal == Goal.REMOVE.value:
        pairs |= {"reset_nodes": (wanted.reset, usual.reset), "allow_ungraceful_removal": (wanted.ungraceful, False)}
    if plan.later:
        pairs["slotwise_upgrade_path"] = ([str(release) for release in wanted.path], [])
    if wanted.version and wanted.version != cluster.node_of(seen.host).version and plan.whole_level >= Level.RESTART:
        pairs["slotwise_version_change"] = (wanted.of(version.Variables).version_change, "auto")
    terms = {name: None if value == default else _text(value) for name, (value, default) in pairs.items()}
    has_slot = plan.whole_level >= Level.RESTART and seen.goal != Goal.REMOVE.value
    return replace(plan, terms=terms | dict(_hooks(wanted) if has_slot else {}))


def _hooks(wanted: Wanted) -> Mapping[str, str | None]:
    """A command may hold a secret, and a file's directory differs from one controller to the next."""
    found = {name: [Path(path).name for path in getattr(wanted, key)] for key, name in TASK_FILES.items()}
    found[GATES] = [gate.name for gate in wanted.gates]
    return {name: ", ".join(items) or None for name, items in found.items()}


def _text(value: object) -> str:
    return (
        ", ".join(value) if isinstance(value, list | tuple) else show(value) if isinstance(value, bool) else str(value)
    )
