"""etcd's part of the status, as its JSON has it."""

from dataclasses import dataclass, field
from typing import Self

from ...module_utils._node.system.etcd import Member
from ...module_utils._node.system.etcd_state import MemberStatus
from .._plan.components.etcd_health import EtcdHealth, hexadecimal


@dataclass(frozen=True)
class EtcdMemberStatus:
    name: str
    id: str
    role: str
    peer_urls: list[str]
    version: str
    size: int  # In bytes, as are the next two. 0 if it is not known.
    used: int
    quota: int


@dataclass(frozen=True)
class EtcdFault:
    kind: str
    message: str


@dataclass(frozen=True)
class EtcdStatus:
    cluster_id: str = ""
    members: list[EtcdMemberStatus] = field(default_factory=list)
    alarms: list[str] = field(default_factory=list)
    problems: list[EtcdFault] = field(default_factory=list)

    @classmethod
    def of(cls, etcd: EtcdHealth) -> Self:
        state = etcd.state
        members = [_of_member(etcd, member) for member in state.members]
        return cls(
            cluster_id=hexadecimal(state.cluster_id) if state.cluster_id else "",
            members=sorted(members, key=lambda member: member.name),
            alarms=sorted({alarm.name for alarm in state.alarms}),
            problems=[EtcdFault(problem.trouble.value, problem.message) for problem in etcd.problems],
        )


def _of_member(etcd: EtcdHealth, member: Member) -> EtcdMemberStatus:
    status = etcd.state.statuses.get(member.id) or MemberStatus(etcd.state.cluster_id, member.id)
    return EtcdMemberStatus(
        name=etcd.name_of(member),
        id=hexadecimal(member.id),
        role=_role(etcd, member),
        peer_urls=member.peer_urls,
        version=status.version,
        size=status.size,
        used=status.used,
        quota=status.quota,
    )


def _role(etcd: EtcdHealth, member: Member) -> str:
    if member.learner:
        return "learner"
    if member.id not in etcd.state.statuses:
        return "no answer"
    if member not in etcd.state.in_quorum:
        return "no leader"
    return "leader" if member == etcd.state.leader else "follower"
