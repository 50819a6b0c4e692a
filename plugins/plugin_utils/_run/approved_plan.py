"""Reads the approved plan, and adds to a plan what its approval binds besides its changes."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._common import SlotwiseError, show
from .._kube.draining.drain_options import DEFAULTS
from .._operations.join import peer
from .._plan import Cluster, Goal, Host, HostPlan, Level, Plan, PlanInput, approval, binding
from .._plan.approval import VARIABLE, Approved, ApprovedPlan
from .._plan.inventory import groups
from .._plan.inventory.wanted import GATES, Wanted
from .._plan.peer_choice import ApprovedPeer
from .._planner.planner import members
from .._subjects import version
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
    """Returns the approved plan. Its file is read once in a run, so that the whole run goes by the same content."""
    typed = store.options.load().approved_plan
    if typed is None:
        return None
    if known := store.approved_plan.find():
        return known
    approved = _load(typed)
    store.approved_plan.save(approved)
    return approved


def _load(typed: str) -> ApprovedPlan:
    try:
        with Path(typed).expanduser().open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except (OSError, RuntimeError) as error:
        raise SlotwiseError(f"{VARIABLE} cannot be read: {error}. Nothing was changed. Correct the path.") from None
    if len(content) > _MOST_BYTES:
        raise SlotwiseError(f"{VARIABLE} ({typed}) is no plan: it has more than {_MOST_BYTES >> 20} MiB.")

    return ApprovedPlan.parse(typed, content)


def with_approved_packages(host: Host, typed: str) -> Host:
    """Fixes the versions of a host's updates before it is observed. A bad file is reported later, once for all."""
    if not (host.os_updates and typed):
        return host
    with suppress(SlotwiseError):
        entry = _load(typed).hosts.get(host.name, Approved())
        return replace(host, os_updates=replace(host.os_updates, versions=entry.os_packages))
    return host


def require_os_updates(host: Host, approved: ApprovedPlan | None) -> None:
    """An upgrade that was given the plan of a patch would do nothing, and report success."""
    entry = approved.hosts.get(host.name) if approved else None
    if entry and entry.os_packages and not host.os_updates:
        raise SlotwiseError(
            f"{VARIABLE} has updates of the operating system for {host.name}, and this run would not install them. "
            "Nothing was changed. Run patch with it, or set slotwise_os_updates as it was for the plan."
        )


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
    cluster_members = members([*given.others, *given.hosts], given.cluster) if may_join else []
    member_names = {host.name for host in cluster_members}
    hosts = dict(plan.hosts)
    for seen in observations:
        host = seen.host
        earlier = approved.binding_of(host.name) if approved else None
        # A plan that was approved while the API was down is still compared once the run has brought it up.
        offline = plan.offline or bool(earlier and earlier.offline)
        host_binding = binding.of_host(host, given.cluster, seen.variables, seen.hooks, offline)
        if may_join and host.facts and host.name not in member_names and not groups.runs_only_etcd(host.groups):
            host_binding = peer.added_to(host_binding, host, given.cluster, cluster_members)

        host_plan = replace(hosts[host.name], bound=host_binding.as_json())
        if approval.runs_hooks(host_plan, plan):
            notes = [f"this plan cannot be approved: {reason}" for reason in host_binding.unbindable]
            host_plan = host_plan.with_notes(notes)
        hosts[host.name] = host_plan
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
    wanted = seen.host.wanted
    is_removal = seen.goal == Goal.REMOVE.value
    terms: dict[str, str | None] = {}
    if plan.whole_level >= Level.DRAIN:
        for name, key in _DRAIN.items():
            terms[name] = _term(getattr(seen.drain, key), default=getattr(DEFAULTS, key))
    if is_removal:
        terms["reset_nodes"] = _term(wanted.reset, default=Wanted().reset)
        terms["allow_ungraceful_removal"] = _term(wanted.ungraceful, default=False)
    if plan.later_changes:
        terms["slotwise_upgrade_path"] = _term([str(release) for release in wanted.path], default=[])

    restarts = plan.whole_level >= Level.RESTART
    if wanted.version and wanted.version != cluster.node_of(seen.host).version and restarts:
        terms["slotwise_version_change"] = _term(wanted.of(version.Variables).version_change, default="auto")
    if restarts and not is_removal:
        terms |= _hook_names(wanted)
    return replace(plan, terms=terms)


def _hook_names(wanted: Wanted) -> Mapping[str, str | None]:
    """Returns only names: a command may hold a secret, and a file's directory differs between controllers."""
    by_variable = {name: [Path(path).name for path in getattr(wanted, key)] for key, name in TASK_FILES.items()}
    by_variable[GATES] = [gate.name for gate in wanted.gates]
    return {name: ", ".join(items) or None for name, items in by_variable.items()}


def _term(value: object, *, default: object) -> str | None:
    """Returns a variable's value as a reviewer sees it, or None if it is the default."""
    if value == default:
        return None
    if isinstance(value, list | tuple):
        return ", ".join(value)
    if isinstance(value, bool):
        return show(value)
    return str(value)
