"""Makes the plan from what was observed and what is wanted. It does no I/O."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ...module_utils._node import paths
from ...module_utils._node.facts import Facts
from .._common import x509
from .._operations.join import etcd_join, join
from .._operations.join.join_tasks import FailUnreachable
from .._operations.remove import etcd_removal, removal
from .._operations.rotate import cluster_stages, host_stages, record
from .._operations.rotate.course import Course
from .._plan import (
    Cluster,
    Draft,
    Goal,
    Host,
    HostPlan,
    Phase,
    Plan,
    PlanInput,
    Proposal,
    Refusal,
    Role,
    Step,
    Trait,
    proposes,
    rounds,
)
from .._plan.components import etcd_health, etcd_hosts, serving_certificates
from .._plan.inventory import groups
from .._plan.merge import merge
from .._plan.shared import Shared
from .._subjects import SUBJECTS
from .._subjects.etcd import upkeep
from .._subjects.kubelet import serving_certificate

# The goals that change a member in place. `plan` shows what `upgrade` would do.
_IN_PLACE = {goal: goal for goal in (Goal.UPGRADE, Goal.UPDATE_ENDPOINTS, Goal.ROTATE, Goal.PATCH)}
_IN_PLACE[Goal.PLAN] = Goal.UPGRADE


def make_plan(given: PlanInput) -> Plan:
    # A step that extends a CA is a rotation's, in whichever playbook.
    goal = Goal.ROTATE if given.cluster.of(Course).replaces_plan else given.goal
    observed = (*given.others, *given.hosts)
    staying = members(given.others if goal is Goal.REMOVE else observed, given.cluster)
    cluster = replace(given.cluster, observed=observed, members=tuple(staying), goal=goal)
    cluster = replace(cluster, of_subjects=(etcd_health.assess(observed, cluster), *cluster.of_subjects))
    names = cluster.member_names
    hosts = [replace(host, roles=_roles(host, cluster, goal, host.name in names)) for host in given.hosts]
    plans = {host.name: _plan_this_step(host, cluster, goal, host.name in names) for host in hosts}
    stand_in = next((host for host in hosts if host.is_control_plane and host.name in names), None)
    whole = _plan_cluster(stand_in, cluster, _IN_PLACE[goal]) if stand_in and goal in _IN_PLACE else None
    return rounds.arranged(Plan(given.goal, plans, whole), cluster)


def node_name(inventory_name: str, override: str | None, facts: Facts | None) -> str:
    """A kubelet's certificate says who it is, whatever the inventory calls the host."""
    return certified_name(facts) or override or inventory_name.lower()


def certified_name(facts: Facts | None) -> str | None:
    kubelet_conf = facts.kubelet_conf if facts else None
    certificates = x509.load(kubelet_conf.certificate or kubelet_conf.rotated) if kubelet_conf else []
    subject = certificates[0].common_name if certificates else ""
    return subject.removeprefix("system:node:") if subject.startswith("system:node:") else None


def members(hosts: Sequence[Host], cluster: Cluster) -> list[Host]:
    """Returns the hosts that are sound nodes of this cluster, and so can serve as a model or a helper."""
    sound = []
    for host in hosts:
        with suppress(Refusal):
            if host.facts and join.is_member(host, cluster) and _of_this_cluster(host.facts, cluster):
                sound.append(host)
    return sound


def _of_this_cluster(facts: Facts, cluster: Cluster) -> bool:
    ca = facts.kubelet_conf and facts.kubelet_conf.ca
    return not ca or x509.same_authority(ca, cluster.ca)


def _roles(host: Host, cluster: Cluster, goal: Goal, is_member: bool) -> frozenset[Role]:
    """What a node runs counts, and not its group."""
    etcd = {Role.ETCD} if groups.ETCD in host.groups else set()
    if groups.runs_only_etcd(host.groups) and not (goal is Goal.REMOVE and host.facts and host.facts.kubelet_conf):
        return frozenset(etcd)
    control_plane = groups.CONTROL_PLANE in host.groups
    if is_member or (goal is Goal.REMOVE and removal.has_work(host, cluster)):
        by_node = goal is Goal.REMOVE and cluster.nodes.get(host.node_name) in cluster.control_planes
        control_plane = by_node or bool(host.facts and host.facts.control_plane)
    return frozenset({Role.CONTROL_PLANE if control_plane else Role.WORKER, *etcd})


def _plan_this_step(host: Host, cluster: Cluster, goal: Goal, is_member: bool) -> HostPlan:
    """A kubelet gives up its serving certificate in a step after the one in which the API servers stop verifying it."""
    whole = _plan_host(host, cluster, goal, is_member)
    for_now = serving_certificates.held_back(host, cluster)
    if for_now is host or goal in (Goal.ROTATE, Goal.PATCH):
        return whole
    plan = _plan_host(for_now, cluster, goal, is_member)
    if host.in_slot or host.staged:
        return plan
    if any(node.name not in cluster.wanted_versions for node in cluster.control_planes):
        return plan.with_notes(["its kubelet keeps its serving certificate until a run includes every control plane"])
    later = tuple(change for change in whole.changes if change not in plan.changes)
    shared = plan.shared | Shared((Trait.HAS_NEXT_STEP,))
    return replace(plan, later_changes=(*plan.later_changes, *later), shared=shared)


def _plan_host(host: Host, cluster: Cluster, goal: Goal, is_member: bool) -> HostPlan:
    is_node = host.roles != {Role.ETCD}
    unreachable = is_node and not host.facts and _must_answer(host, cluster, goal)
    if goal is Goal.PATCH:
        # Its kubelet starts again as it is, whatever the inventory wants of it.
        host = replace(host, wanted=replace(host.wanted, version=None, settings={}, flags={}))
    is_postponed = host.is_postponed and goal is not Goal.ROTATE
    if is_postponed:
        cluster = cluster.at_the_end

    if is_node:
        proposals = _proposals_for_node(host, cluster, goal, is_member)
    else:
        proposals = _proposals_for_etcd_host(host, cluster, goal)
    restarters = [subject.restarter for subject in SUBJECTS if subject.restarter]
    merged = merge(host, cluster, proposals, _IN_PLACE.get(goal) if is_member and is_node else None, restarters)
    if is_postponed and merged.changes:
        merged = replace(merged.postponed(), notes=(*merged.notes, "it waits for the control planes' last step"))
    node = cluster.node_of(host)
    is_unfinished = is_member and (node.is_unfinished or node.owes_soak)
    return HostPlan(
        **vars(merged),
        host=host.name,
        node=host.node_name,
        is_node=is_node,
        control_plane=host.is_control_plane,
        unreachable=unreachable,
        awaits_join=is_node and bool(host.facts) and not is_member,
        holds_slot=is_unfinished or (is_member and not host.kubelet_runs),
        unfinished=is_unfinished,
        leads_etcd=etcd_hosts.leads(host) or cluster.of(etcd_health.EtcdHealth).is_led_by(host),
    )


def _must_answer(host: Host, cluster: Cluster, goal: Goal) -> bool:
    has_joined_already = goal is Goal.SCALE and host.node_name in cluster.nodes
    return goal is not Goal.REMOVE and not has_joined_already


def _proposals_for_etcd_host(host: Host, cluster: Cluster, goal: Goal) -> Iterator[Proposal]:
    yield etcd_health.check(host, cluster)
    yield _check_records(host, cluster)
    yield _check_rotation(host, cluster)
    if goal is Goal.REMOVE:
        yield etcd_removal.propose(host, cluster)
    elif goal is Goal.ROTATE:
        yield host_stages.propose(host, cluster) if host.facts else Proposal()
    elif goal is not Goal.PATCH:
        yield etcd_join.propose(host, cluster)
    if host.facts:
        yield from _ask_subjects(host, cluster, _IN_PLACE.get(goal))


def _proposals_for_node(host: Host, cluster: Cluster, goal: Goal, is_member: bool) -> Iterator[Proposal]:
    yield etcd_health.check(host, cluster)
    yield _check_identity(host, cluster)
    yield _check_records(host, cluster)
    yield _check_rotation(host, cluster)
    if goal is Goal.REMOVE:
        yield etcd_removal.propose(host, cluster)
        yield removal.propose(host, cluster)
    elif not host.facts:
        yield _proposal_for_unreachable(host, cluster, goal)
    elif is_member:
        yield from _proposals_for_member(host, cluster, goal)
    elif goal in (Goal.PLAN, Goal.SCALE):
        yield join.propose(host, cluster)
        yield from _ask_subjects(host, cluster, Goal.SCALE)
        yield etcd_join.propose(host, cluster)
    elif goal in (Goal.UPGRADE, Goal.ROTATE, Goal.PATCH):
        yield Proposal(notes=("it is not a Node yet; scale joins it",))


def _proposals_for_member(host: Host, cluster: Cluster, goal: Goal) -> Iterator[Proposal]:
    if goal is Goal.ROTATE:
        yield host_stages.propose(host, cluster)
    elif goal is Goal.PATCH:
        yield from _ask_subjects(host, cluster, goal)
    else:
        if groups.CONTROL_PLANE in host.groups and not host.is_control_plane and goal is not Goal.UPDATE_ENDPOINTS:
            advice = "to promote it, use remove_node, then scale"
            yield Proposal(notes=(f"it is a worker, though in kube_control_plane; {advice}",))
        if goal in (Goal.PLAN, Goal.SCALE):
            finishing = join.finish(host, cluster)
            yield finishing
            if finishing.changes and goal is Goal.SCALE:
                yield proposes(serving_certificate.for_a_join)(host, cluster)
        yield etcd_join.propose(host, cluster)
        yield from _ask_subjects(host, cluster, _IN_PLACE.get(goal))


def _proposal_for_unreachable(host: Host, cluster: Cluster, goal: Goal) -> Proposal:
    if not _must_answer(host, cluster, goal):
        return Proposal(notes=("it does not answer, but is a Node already",))
    fail = Step(Phase.PREPARE, FailUnreachable(host.name, host.failure), in_check_mode=True)
    return Proposal(notes=("it does not answer",), steps=(fail,) if goal is Goal.SCALE else ())


def _plan_cluster(stand_in: Host, cluster: Cluster, goal: Goal) -> HostPlan:
    host = replace(stand_in, roles=frozenset({Role.CLUSTER}))
    proposals = [cluster_stages.propose(host, cluster)] if goal is Goal.ROTATE else _ask_subjects(host, cluster, goal)
    merged = merge(host, cluster, proposals, None)
    return HostPlan(**vars(merged), host=host.name, node=host.node_name)


def _ask_subjects(host: Host, cluster: Cluster, goal: Goal | None) -> Iterator[Proposal]:
    if goal is Goal.UPGRADE and host.roles & {Role.CONTROL_PLANE, Role.ETCD}:
        yield upkeep.defragment(host, cluster).under_heading("etcd")
    is_cluster_on_the_way = cluster.final and Role.CLUSTER in host.roles
    for subject in SUBJECTS:
        if goal not in subject.goals or host.roles.isdisjoint(subject.roles):
            continue
        if is_cluster_on_the_way and subject.can_be_postponed and subject.can_be_postponed(cluster):
            proposal = subject.propose(host, cluster.at_the_end).postponed()
        else:
            proposal = subject.propose(host, cluster)
        yield proposal.under_heading(subject.name)
        if proposal.shared.values:
            host = replace(host, shared=host.shared | proposal.shared)


@proposes
def _check_identity(host: Host, cluster: Cluster, _draft: Draft) -> None:
    if host.ambiguity:
        raise Refusal(host.ambiguity)
    if cluster.node_counts.get(host.node_name, 0) > 1:
        raise Refusal(f"More than one host of the inventory is the Node {host.node_name}. Keep one, or rename it.")
    if host.facts and not _of_this_cluster(host.facts, cluster):
        raise Refusal(f"It belongs to another cluster: {paths.KUBELET_KUBECONFIG} has another CA. Check the inventory.")


@proposes
def _check_records(host: Host, _cluster: Cluster, _draft: Draft) -> None:
    for path in paths.RECORDS:
        host.record(path)


@proposes
def _check_rotation(host: Host, cluster: Cluster, _draft: Draft) -> None:
    if refusal := cluster.of(Course).refusal:
        raise Refusal(refusal)
    rotation = record.under_way([host, *cluster.observed_planes])
    # kubeadm would cut a kubeconfig's two CAs down to one, and a host that joined would get only part of the files.
    if rotation and cluster.goal in (Goal.PLAN, Goal.UPGRADE, Goal.SCALE, Goal.PATCH):
        raise Refusal(f"{rotation.description()}. {rotation.way_on()}")
