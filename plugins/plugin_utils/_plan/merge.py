"""Merges the proposals for one host: one slot, one drain and one restart of each service, however many ask."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from .._kube.objects.nodes import Node
from . import (
    Cluster,
    Draft,
    Goal,
    Host,
    Level,
    Phase,
    Proposal,
    Refusal,
    Restarter,
    Role,
    TransientRefusal,
    completion,
    node_state,
)
from .preflight import admin_access, checks


def merge(
    host: Host, cluster: Cluster, proposals: Iterable[Proposal], goal: Goal | None, restarters: Sequence[Restarter] = ()
) -> Proposal:
    """`goal` is given for a node that is changed in place, which gets its restarts, its drain and its checks here.

    The first refusal ends it: what follows might only be its consequence.
    """
    with Draft() as draft:
        for proposal in proposals:
            draft.add(**vars(proposal))
            if proposal.refusals:
                break
        else:
            if goal is Goal.UPDATE_ENDPOINTS and completion.belongs_to_upgrade(cluster.node_of(host)):
                # This slot would end by lifting the cordon and the record of a change that it has not checked.
                note = "it is unfinished, so its local load balancer follows when upgrade finishes it"
                return Proposal(notes=(note,) if draft.proposal.changes else ())
            if goal:
                _restart(host, cluster, restarters, draft)
                _drain(host, cluster.node_of(host), draft)
                completion.add_steps(host, cluster, goal, draft)
            if cluster.goal in (Goal.PLAN, Goal.UPGRADE) and (goal or host.roles == {Role.ETCD}):
                checks.run(host, cluster, draft)
            admin_access.check(host, cluster, draft)
            _check_that_all_steps_run(host, draft.proposal)
    merged = checks.with_waivers(host, draft.proposal)
    return replace(
        merged.in_order(),
        notes=tuple(dict.fromkeys(merged.notes)),
        questions={} if draft.proposal.refusals else merged.questions,
    )


def _restart(host: Host, cluster: Cluster, restarters: Sequence[Restarter], draft: Draft) -> None:
    """Restarts the services that subjects have asked for, and that none of their own steps restarts."""
    asked = draft.proposal.restarts.difference(*(step.restarts for step in draft.proposal.steps))
    if unknown := asked.difference(*(restarter.services for restarter in restarters)):
        raise Refusal(f"The plan has no step that restarts {', '.join(sorted(unknown))}. This is a bug.")
    host = replace(host, shared=draft.proposal.shared)
    for restarter in restarters:
        restarter.add_steps(host, cluster, asked, draft)


def _drain(host: Host, node: Node, draft: Draft) -> None:
    if draft.proposal.level < Level.DRAIN:
        return
    if not host.wanted.drain:
        draft.interrupts("it is not drained, as drain_nodes is false")
    elif node_state.is_down(host, node):
        draft.interrupts(
            "it is not drained: with its kubelet down or NotReady, no evicted pod would ever end; "
            "if it is Ready by its turn, it is drained"
        )
    elif node.ready:
        draft.add(drain=True)
    elif host.in_slot:
        raise TransientRefusal("Its Node has just turned NotReady, so it cannot be drained yet. Run again.")
    else:
        draft.add(drain=True)
        draft.note("its Node has just turned NotReady; it is waited for, and drained unless it stays down")


def _check_that_all_steps_run(host: Host, merged: Proposal) -> None:
    """A subject's mistake must not drop a step unseen."""
    is_cluster = Role.CLUSTER in host.roles
    has_slot = host.in_slot or merged.needs_slot_on(host.is_control_plane)
    reached = set(Phase) if has_slot or is_cluster else {Phase.PREPARE, Phase.STAGE, Phase.JOIN, Phase.JOINED}
    for step in merged.steps:
        if step.phase not in reached or step.phase.is_of_cluster != is_cluster:
            raise Refusal(f"Its plan has a step in {step.phase.name}, which it never comes to. This is a bug.")
