"""The state of etcd's members, each by its own word. Reading it needs no quorum, and writes nothing."""

from __future__ import annotations

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Callable, Iterable

from ..protocol import NodeError
from . import etcd
from .commands import wait
from .etcd import Member
from .etcd_gateway import Gateway

NOSPACE = "NOSPACE"
_QUOTA_METRIC = b"etcd_server_quota_backend_bytes "


@dataclass(frozen=True)
class Alarm:
    name: str
    member_id: str  # Of the member that raised it. It holds for all.


@dataclass(frozen=True)
class MemberStatus:
    """What the etcd at one URL says of itself."""

    cluster_id: str
    member_id: str
    leader: str = ""  # The leader's member ID. Empty if the member knows of none, as when it is cut off.
    version: str = ""
    revision: int = 0
    raft_term: int = 0
    raft_index: int = 0  # What it knows to be committed.
    applied_index: int = 0
    size: int = 0  # Of the database file, which is what the quota counts.
    used: int = 0
    quota: int = 0  # 0 if it is not known.
    alarms: list[Alarm] = field(default_factory=list)

    @classmethod
    def parse(cls, answer: dict[str, Any]) -> MemberStatus:
        """Reads a status as the gateway gives it, which leaves out what is zero."""
        header = answer.get("header", {})
        alarms = re.findall(r"(?:memberID:(\d+)\s+)?alarm:(\w+)", "\n".join(answer.get("errors", [])))
        return cls(
            cluster_id=header.get("cluster_id", ""),
            member_id=header.get("member_id", ""),
            leader=answer.get("leader", ""),
            version=answer.get("version", ""),
            revision=int(header.get("revision", 0)),
            raft_term=int(answer.get("raftTerm", 0)),
            raft_index=int(answer.get("raftIndex", 0)),
            applied_index=int(answer.get("raftAppliedIndex", 0)),
            size=int(answer.get("dbSize", 0)),
            used=int(answer.get("dbSizeInUse", 0)),
            quota=int(answer.get("dbSizeQuota", 0)),
            alarms=[Alarm(name, member_id or "0") for member_id, name in alarms],
        )


@dataclass(frozen=True)
class EtcdState:
    """One cluster, as one host reaches it. It has no members if none of that host's endpoints answers."""

    cluster_id: str = ""
    members: list[Member] = field(default_factory=list)
    statuses: dict[str, MemberStatus] = field(default_factory=dict)  # By member ID, of the members that answer.
    strangers: dict[str, MemberStatus] = field(default_factory=dict)
    """By URL, what answers at an endpoint or at a member's address, and belongs to another cluster."""
    failure: str = ""  # Why it has no members.

    @property
    def voters(self) -> list[Member]:
        return [member for member in self.members if not member.learner]

    @property
    def in_quorum(self) -> list[Member]:
        """The voting members that answer, and have a leader."""
        return [member for member in self.voters if member.id in self.statuses and self.statuses[member.id].leader]

    @property
    def leader(self) -> Member | None:
        latest = self._latest()
        if latest is None:
            return None
        return next((member for member in self.members if member.id == latest.leader), None)

    @property
    def has_quorum(self) -> bool:
        """A leader that loses its majority steps down within two election time-outs."""
        return self.leader is not None

    @property
    def alarms(self) -> list[Alarm]:
        """The alarms of the most current member. One that is cut off may list an alarm that the others have cleared."""
        latest = self._latest()
        return latest.alarms if latest else []

    @property
    def is_full(self) -> bool:
        return any(alarm.name == NOSPACE for alarm in self.alarms)

    def _latest(self) -> MemberStatus | None:
        return max(self.statuses.values(), key=_how_current, default=None)


def read(gateway: Gateway) -> EtcdState:
    """Asks all members at once, so that those which do not answer cost one time-out together."""
    answers = _statuses(gateway, gateway.endpoints)
    if not answers:
        return EtcdState(failure=f"etcd does not answer at {', '.join(gateway.endpoints) or 'any known address'}")
    # If the endpoints lead to two clusters, one with a leader counts, then the higher revision: a restore raises it.
    source = max(answers, key=lambda url: (bool(answers[url].leader), answers[url].revision))
    try:
        members = etcd.listed(replace(gateway, endpoints=[source]))
    except NodeError as error:
        return EtcdState(failure=str(error).rstrip("."))

    cluster_id = answers[source].cluster_id
    answered = {status.member_id for status in answers.values() if status.cluster_id == cluster_id}
    other_urls = [member.url for member in members if member.url and member.id not in answered]
    answers.update(_statuses(gateway, [url for url in other_urls if url not in gateway.endpoints]))
    return EtcdState(
        cluster_id=cluster_id,
        members=members,
        statuses={status.member_id: status for status in answers.values() if status.cluster_id == cluster_id},
        strangers={url: status for url, status in answers.items() if status.cluster_id != cluster_id},
    )


def status_of(gateway: Gateway, url: str) -> MemberStatus | None:
    """Returns the status of the etcd at the URL, or None if nothing answers there."""
    answer = gateway.status(url)
    if not answer:
        return None
    status = MemberStatus.parse(answer)
    if status.quota:
        return status
    return replace(status, quota=_quota(gateway, url))


def _statuses(gateway: Gateway, urls: Iterable[str]) -> dict[str, MemberStatus]:
    with ThreadPoolExecutor(max_workers=9) as pool:
        futures = {url: pool.submit(status_of, gateway, url) for url in urls}
    statuses = {url: future.result() for url, future in futures.items()}
    return {url: status for url, status in statuses.items() if status}


def _quota(gateway: Gateway, url: str) -> int:
    """Reads the quota from the metrics, since before etcd 3.6 the status does not have it."""
    try:
        sample = next((line for line in gateway.lines(url, "/metrics") if line.startswith(_QUOTA_METRIC)), None)
    except NodeError:
        return 0
    if not sample:
        return 0
    return max(0, int(float(sample.split()[1])))


def _how_current(status: MemberStatus) -> tuple[bool, int, int]:
    return bool(status.leader), status.raft_term, status.applied_index


def await_members(gateway: Gateway, obstacle: Callable[[EtcdState], str | None], timeout: float) -> EtcdState:
    """Waits until etcd lists its members and `obstacle` finds nothing wrong with them. Returns that state."""
    state = EtcdState()

    def look() -> str | None:
        nonlocal state
        state = read(gateway)
        return obstacle(state) if state.members else state.failure

    wait(look, timeout, interval=1)
    return state
