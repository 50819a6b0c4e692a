"""Whether etcd, stacked or on hosts, lets a host join or leave; and which of its members are in the way."""

from dataclasses import replace

from ...module_utils._node.operations.removal import RemoveEtcdLearner
from ...module_utils._node.protocol import NodeError
from ...module_utils._node.system import etcd
from ...module_utils._node.system.etcd import Member
from .._common import names
from .._plan import Cause, Cluster, Draft, Host, Level, Phase, Refusal, TransientRefusal
from .._plan.components.etcd_health import EtcdHealth, Trouble, hexadecimal
from .._subjects.etcd import etcd_client

_CAUSES = {
    Trouble.NO_QUORUM: "etcd has no quorum",
    Trouble.TWO_CLUSTERS: "etcd is more than one cluster",
    Trouble.UNKNOWN: "etcd's members cannot be listed",
}
_STATES = {
    Trouble.SILENT: "does not answer",
    Trouble.CUT_OFF: "is cut off from the leader",
    Trouble.PEER_URL: "has a peer URL that is not its host's",
}


def require_none_of(cluster: Cluster, work: str, *troubles: Trouble) -> None:
    """The plan's finding about that trouble has the details."""
    if found := cluster.of(EtcdHealth).of_kind(*troubles):
        raise TransientRefusal(f"It cannot {work} while {_CAUSES[found[0].trouble]}. Fix that first: see `status`.")


def clear_the_way(own: Member | None, helper: Host, cluster: Cluster, phase: Phase, draft: Draft) -> None:
    """For a host that is to get a member. `own` is the member that it had, which its join removes."""
    require_none_of(cluster, "join etcd", *_CAUSES)
    health = cluster.of(EtcdHealth)
    for problem in health.of_kind(*_STATES):
        member = problem.member
        if member and not member.learner and not (own and member.id == own.id):
            raise TransientRefusal(
                f"etcd takes no new member while its member {health.name_of(member)} {_STATES[problem.trouble]}. Fix "
                f"that one, or remove it first: {_how_to_remove(health, member)}."
            )
    for member in health.state.members:
        if member.learner and not (own and member.id == own.id):
            _remove_learner(health, member, helper, phase, draft)


def _remove_learner(health: EtcdHealth, learner: Member, helper: Host, phase: Phase, draft: Draft) -> None:
    """etcd allows one learner. One that never started has neither data nor a vote, so nothing is lost with it."""
    name = health.name_of(learner)
    if learner.name:
        raise Refusal(
            f"etcd takes no new member while its member {name} is a learner. Finish that host's join with scale and "
            f"--limit, or remove it first: {_how_to_remove(health, learner)}."
        )
    reason = f"etcd's learner {name} never started and is in its way, so it is removed"
    draft.change("join", Level.JOIN, reason, cause=Cause.INTERRUPTION)
    draft.step(phase, RemoveEtcdLearner(learner.id, helper.wanted.timeout), on=helper.name)


def _how_to_remove(health: EtcdHealth, member: Member) -> str:
    by_hand = f"`etcdctl member remove {hexadecimal(member.id)}`"
    if host := health.hosts.get(member.id):
        return f"with remove_node and -e node={host.name}, or with {by_hand}"
    return f"with remove_node if its host is in the inventory, or else with {by_hand}"


def stale_stacked_member(host: Host, addresses: list[str], is_resumed: bool, cluster: Cluster) -> Member | None:
    """The member that an earlier life of this host has left in etcd. `is_resumed` says that our own join did."""
    health = cluster.of(EtcdHealth)
    at_its_address = etcd.own(health.state.members, addresses)
    namesake = next((member for member in health.state.members if member.name == host.node_name), None)
    member = at_its_address or namesake
    if member and member.id in health.state.statuses and not (is_resumed and at_its_address):
        raise Refusal(
            f"etcd has a running member {member.name} at {', '.join(member.peer_urls)}, with this host's name or "
            "address. Remove that member's host with remove_node, or give this one another name and address."
        )
    if member:
        _require_quorum_without(health, member)
    return member


def check_removal(host: Host, cluster: Cluster) -> None:
    """A dead member can always go, as long as the others have a quorum. In the slot, a step asks etcd again."""
    health = cluster.of(EtcdHealth)
    member = health.member_on(host)
    if host.in_slot or not member or health.of_kind(Trouble.TWO_CLUSTERS):
        return
    _require_quorum_without(health, member)
    leaving = [each for each in health.hosts.values() if each.node_name in cluster.node_counts]
    gone = {its_member.id for each in leaving if (its_member := health.member_on(each))}
    staying = [each for each in _with_health(health) if not each.learner and each.id not in gone]
    healthy = sum(each.healthy for each in staying)
    if healthy <= len(staying) // 2:
        raise Refusal(
            f"Without {names([each.name for each in leaving])}, etcd would have {healthy} healthy members of "
            f"{len(staying)}, which is no quorum. Remove fewer, or fix the others first."
        )


def _require_quorum_without(health: EtcdHealth, member: Member) -> None:
    everyone = _with_health(health)
    try:
        etcd.leaving(everyone, member.name, member.peer_hosts)
    except NodeError as error:
        down = [health.name_of(each) for each in everyone if not (each.healthy or each.learner or each.id == member.id)]
        advice = f" Not healthy: {names(down)}. A member that is dead can be removed in a run of its own."
        raise Refusal(f"{error}{advice if down else ''}") from None


def _with_health(health: EtcdHealth) -> list[Member]:
    healthy = {member.id for member in health.state.in_quorum}
    return [replace(member, healthy=member.id in healthy) for member in health.state.members]


def announce(host: Host, cluster: Cluster, count: int, draft: Draft) -> None:
    """Notes what follows from a join or a removal that leaves `count` members."""
    draft.note("the API servers follow, one at a time; those outside --limit do so at their next upgrade")
    if count == 2:
        draft.note("etcd will have two members, and needs both for its quorum")
    for plugin in etcd_client.consumers(host, cluster):
        draft.note(f"{plugin} has its own list of etcd's members; bring that up to date yourself")
