"""What is wrong with etcd, stacked or on hosts, by the word of the hosts that were observed."""

import enum
import ipaddress
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ....module_utils._node.subjects.etcd.etcd_health import EtcdView
from ....module_utils._node.system.etcd import Member
from ....module_utils._node.system.etcd_state import NOSPACE, EtcdState
from ..._common import LOOPBACK, mebibytes, names, x509
from .. import Check, Cluster, Draft, Goal, Host, proposes
from ..inventory import groups
from . import etcd_hosts

NEARLY_FULL = 0.8


class Trouble(enum.Enum):
    UNKNOWN = "unknown"  # etcd could not be asked.
    TWO_CLUSTERS = "two-clusters"
    NO_QUORUM = "no-quorum"
    SILENT = "silent"
    CUT_OFF = "cut-off"
    LEARNER = "learner"
    PEER_URL = "peer-url"
    NO_MEMBER = "no-member"  # A control plane has etcd's manifest, and etcd does not list it.
    FULL = "full"
    ALARM = "alarm"  # Any other than that of a full etcd.
    NEARLY_FULL = "nearly-full"


@dataclass(frozen=True)
class EtcdProblem:
    trouble: Trouble
    message: str  # The cause, and then the way out.
    member: Member | None = None

    @property
    def check(self) -> Check:
        if self.trouble in (Trouble.FULL, Trouble.ALARM):
            return Check.ETCD_ALARM
        if self.trouble is Trouble.NEARLY_FULL:
            return Check.ETCD_SPACE
        return Check.ETCD_HEALTH


@dataclass(frozen=True)
class EtcdHealth:
    """A proposal finds it with `cluster.of(EtcdHealth)`."""

    state: EtcdState = field(default_factory=EtcdState)  # With no members if no host could ask etcd.
    hosts: dict[str, Host] = field(default_factory=dict)  # By member ID, of the members at the address of a known host.
    problems: tuple[EtcdProblem, ...] = ()

    def of_kind(self, *troubles: Trouble) -> list[EtcdProblem]:
        return [problem for problem in self.problems if problem.trouble in troubles]

    def member_on(self, host: Host) -> Member | None:
        ids = [member_id for member_id, owner in self.hosts.items() if owner.name == host.name]
        return next((member for member in self.state.members if member.id in ids), None)

    def is_led_by(self, host: Host) -> bool:
        member = self.member_on(host)
        return member is not None and member == self.state.leader

    def name_of(self, member: Member) -> str:
        """As an operator knows it: Kubespray calls the member on cp1 etcd1, and one that never started has no name."""
        host = self.hosts.get(member.id)
        if host is None:
            return member.name or f"{hexadecimal(member.id)} at {', '.join(member.peer_urls)}"
        if member.name in ("", host.name):
            return host.name
        return f"{member.name} on {host.name}"


def hexadecimal(identifier: str) -> str:
    """A member's or a cluster's ID, as etcdctl and etcd's log show it."""
    return f"{int(identifier):x}"


def view(host: Host) -> EtcdView | None:
    return host.facts.find(EtcdView) if host.facts else None


@proposes
def check(host: Host, cluster: Cluster, draft: Draft) -> None:
    """No run can work under an alarm. Of any other problem, only a join or a removal knows what it means for it."""
    health = cluster.of(EtcdHealth)
    leaving = health.member_on(host) if cluster.goal is Goal.REMOVE else None
    for problem in health.problems:
        if problem.trouble in (Trouble.FULL, Trouble.ALARM):
            draft.refuse(problem.check, problem.message, of_cluster=True)
        elif not (leaving and problem.member == leaving):
            draft.warn(problem.check, problem.message, of_cluster=True)


def assess(observed: Iterable[Host], cluster: Cluster) -> EtcdHealth:
    """Only control planes say which etcd is the cluster's: an etcd host's own may be another cluster's."""
    hosts = [host for host in observed if _may_have_member(host, cluster)]
    planes = [host for host in hosts if host.facts and host.facts.control_plane]
    views = {host.name: seen.state for host in planes if (seen := view(host))}
    if not views:
        return EtcdHealth()
    # Of views that are as good, the last counts. In a slot, that is the fresh one.
    state = max(reversed(views.values()), key=lambda each: (each.has_quorum, _revision(each), len(each.statuses)))
    if not state.members:
        why = (
            f"Not checked: etcd's health ({state.failure}). See whether it runs, and read its log. If its data is "
            "lost, use the playbook restore."
        )
        return EtcdHealth(problems=(EtcdProblem(Trouble.UNKNOWN, why),))

    found = EtcdHealth(state, _hosts_of_members(state, hosts, cluster))
    two_clusters = list(_two_clusters(views))
    problems = two_clusters or [*_of_quorum(found), *_of_members(found, hosts, cluster), *_of_space(found)]
    return EtcdHealth(state, found.hosts, tuple(problems))


def _revision(state: EtcdState) -> int:
    return max((status.revision for status in state.statuses.values()), default=0)


def _may_have_member(host: Host, cluster: Cluster) -> bool:
    """A host of another Kubernetes cluster is refused for that, and its etcd says nothing about this one."""
    plane = host.facts.control_plane if host.facts else None
    if plane is None:
        return groups.runs_control_plane_or_etcd(host.groups)
    ca = plane.authorities.get("ca")
    return not (ca and cluster.ca) or x509.same_authority(ca, cluster.ca)


def has_stacked_etcd(host: Host) -> bool:
    plane = host.facts.control_plane if host.facts else None
    return plane is not None and "etcd" in plane.manifests


def _hosts_of_members(state: EtcdState, hosts: Sequence[Host], cluster: Cluster) -> dict[str, Host]:
    found = {}
    for host in hosts:
        if member := _member_on(host, state, cluster):
            found[member.id] = host
    return found


def _member_on(host: Host, state: EtcdState, cluster: Cluster) -> Member | None:
    service = etcd_hosts.service(host)
    if service and service.member_id:
        return next((member for member in state.members if member.id == service.member_id), None)
    addresses = set(etcd_hosts.addresses(host, cluster))
    by_address = [member for member in state.members if addresses.intersection(member.peer_hosts)]
    # kubeadm names a member after its Node.
    by_name = [member for member in state.members if has_stacked_etcd(host) and member.name == host.node_name]
    return next(iter([*by_address, *by_name]), None)


def _two_clusters(views: dict[str, EtcdState]) -> Iterator[EtcdProblem]:
    """Where both take writes, it is chance which of them a client reaches."""
    places = defaultdict(list)
    for host, state in views.items():
        if state.members:
            places[state.cluster_id].append(host)
    of_hosts = set(places)
    for state in views.values():
        for url, stranger in state.strangers.items():
            if stranger.cluster_id not in of_hosts:
                places[stranger.cluster_id].append(url)
    if len(places) > 1:
        sides = [f"{hexadecimal(cluster_id)} on {names(sorted(set(some)))}" for cluster_id, some in places.items()]
        message = (
            f"etcd is {len(places)} separate clusters, by their IDs: {'; '.join(sides)}. Each has data of its own. "
            "Stop etcd and the API server on the hosts whose data is not to be kept."
        )
        yield EtcdProblem(Trouble.TWO_CLUSTERS, message)


def _of_quorum(health: EtcdHealth) -> Iterator[EtcdProblem]:
    state = health.state
    if state.has_quorum:
        return
    answering = [health.name_of(member) for member in state.voters if member.id in state.statuses]
    message = (
        f"etcd has no leader, and so serves no request: it needs {len(state.voters) // 2 + 1} of its "
        f"{len(state.voters)} members to reach each other, and the answer came from {names(answering) or 'none'}. "
        "Start the others, or open the network between them. If they are lost for good, use the playbook restore."
    )
    yield EtcdProblem(Trouble.NO_QUORUM, message)


def _of_members(health: EtcdHealth, hosts: Sequence[Host], cluster: Cluster) -> Iterator[EtcdProblem]:
    for member in health.state.members:
        if problem := _of_peer_url(health, member, cluster) or _of_member(health, member):
            yield problem
    for host in hosts:
        if has_stacked_etcd(host) and not health.member_on(host):
            message = (
                f"{host.name} has etcd's manifest, and is no member of etcd. To make it one again, use remove_node, "
                "then scale. After a join that failed, scale is enough."
            )
            yield EtcdProblem(Trouble.NO_MEMBER, message)


def _of_member(health: EtcdHealth, member: Member) -> EtcdProblem | None:
    name = health.name_of(member)
    status = health.state.statuses.get(member.id)
    if member.learner:
        state = "was never promoted" if member.name else "never started"
        message = (
            f"etcd's member {name} is a learner that {state}, and no other member can join while it is there. "
            "Run scale for that host again, or remove_node."
        )
        return EtcdProblem(Trouble.LEARNER, message, member)
    if status is None:
        state = f"does not answer at {member.url}" if member.url else "never started, and counts for the quorum"
        message = f"etcd's member {name} {state}. Start it or, if its host is gone, use remove_node."
        return EtcdProblem(Trouble.SILENT, message, member)
    if health.state.has_quorum and not status.leader:
        message = (
            f"etcd's member {name} is cut off from the leader, and its data is stale. Check the network and the peer "
            f"certificates at {', '.join(member.peer_urls)}."
        )
        return EtcdProblem(Trouble.CUT_OFF, message, member)
    return None


def _of_peer_url(health: EtcdHealth, member: Member, cluster: Cluster) -> EtcdProblem | None:
    """A member keeps the peer URL that it first had, whatever its flags say later. A name is not looked up."""
    host = health.hosts.get(member.id)
    if host is None or host.facts is None:
        return None
    own = set(etcd_hosts.addresses(host, cluster)) - set(LOOPBACK)
    if any(peer in own or _is_name(peer) for peer in member.peer_hosts):
        return None
    message = (
        f"etcd's member {health.name_of(member)} has the peer URL {', '.join(member.peer_urls)}, at which no other "
        f"member can reach {host.name}. Correct it with `etcdctl member update {hexadecimal(member.id)} --peer-urls=`."
    )
    return EtcdProblem(Trouble.PEER_URL, message, member)


def _is_name(peer: str) -> bool:
    try:
        ipaddress.ip_address(peer)
    except ValueError:
        return peer not in LOOPBACK
    return False


def _of_space(health: EtcdHealth) -> Iterator[EtcdProblem]:
    state = health.state
    if state.is_full:
        message = f"etcd is full: it has the alarm {NOSPACE}, and takes no writes. The playbook upgrade cures that."
        yield EtcdProblem(Trouble.FULL, message)
    for name in sorted({alarm.name for alarm in state.alarms} - {NOSPACE}):
        raisers = {alarm.member_id for alarm in state.alarms if alarm.name == name}
        members = [health.name_of(member) for member in state.members if member.id in raisers]
        message = (
            f"etcd has the alarm {name}{f' for {names(members)}' if members else ''}, and serves no requests. Replace "
            "the member whose data differs and run `etcdctl alarm disarm`, or use the playbook restore."
        )
        yield EtcdProblem(Trouble.ALARM, message)
    if state.is_full:
        return
    for member in state.members:
        status = state.statuses.get(member.id)
        if status and status.quota and status.size > status.quota * NEARLY_FULL:
            message = (
                f"etcd's database on {health.name_of(member)} has {mebibytes(status.size)} of a quota of "
                f"{mebibytes(status.quota)}, with {mebibytes(status.used)} in use."
            )
            if status.used > status.quota * NEARLY_FULL:
                message += " Delete objects, or raise --quota-backend-bytes."
            yield EtcdProblem(Trouble.NEARLY_FULL, message, member)
