"""etcd's health and members. The same code serves stacked and external etcd."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass, replace
from typing import Any, Callable, Sequence
from urllib.parse import urlsplit

from ..protocol import NodeError
from . import files
from .commands import wait, wait_out_errors
from .etcd_gateway import Gateway


@dataclass(frozen=True)
class Member:
    id: str
    name: str  # Empty until it has started for the first time.
    url: str | None
    peer_urls: list[str]
    healthy: bool = False  # Not known of one that is only `listed`.
    learner: bool = False

    @classmethod
    def parse(cls, entry: dict[str, Any]) -> Member:
        client_urls = entry.get("clientURLs", [])
        return cls(
            id=entry["ID"],
            name=entry.get("name", ""),
            url=client_urls[0] if client_urls else None,
            peer_urls=entry.get("peerURLs", []),
            learner=entry.get("isLearner", False),
        )

    @property
    def peer_hosts(self) -> list[str]:
        return [urlsplit(url).hostname or "" for url in self.peer_urls]


def listed(gateway: Gateway) -> list[Member]:
    return [Member.parse(entry) for entry in gateway.ask("/v3/cluster/member/list", {})["members"]]


def members(gateway: Gateway | None = None) -> list[Member]:
    """Returns the voting members, with their health."""
    gateway = gateway or Gateway.of_host()
    voters = [member for member in listed(gateway) if not member.learner]
    return [replace(member, healthy=_is_healthy(gateway, member)) for member in voters]


def _is_healthy(gateway: Gateway, member: Member) -> bool:
    if not member.url:
        return False
    try:
        return next(gateway.call(member.url, "/health", None)).get("health") == "true"
    except NodeError:
        return False


def await_health(timeout: float) -> None:
    wait(problem, timeout)


def problem(stopping: Sequence[str] = ()) -> str | None:
    """Why etcd is not whole. `stopping` are the addresses of a host whose member is about to be stopped."""
    try:
        failing = blocking_members(members(), stopping)
    except NodeError as error:
        return str(error).rstrip(".")
    return f"these etcd members are not healthy: {', '.join(failing)}. Fix etcd, then run again" if failing else None


def answers() -> bool:
    try:
        listed(Gateway.of_host())
    except NodeError:
        return False
    return True


def blocking_members(everyone: Sequence[Member], stopping: Sequence[str]) -> list[str]:
    """Returns the names of the unhealthy members.

    A member that is `stopping` is left out if there are three or more, since the restart may be its cure.
    """
    stopped = own(everyone, stopping) if len(everyone) >= 3 else None
    return [member.name or member.id for member in everyone if not member.healthy and member is not stopped]


def own(everyone: Sequence[Member], addresses: Sequence[str]) -> Member | None:
    """Returns the member of the host that has these addresses."""
    return next((member for member in everyone if set(member.peer_hosts) & set(addresses)), None)


def add_learner(gateway: Gateway, peer_urls: Sequence[str]) -> str | None:
    """Tries once to add a learner at these URLs. Returns what stands in the way."""
    if failing := blocking_members(members(gateway), ()):
        return f"these etcd members are not healthy: {', '.join(failing)}. Fix them, or use remove_node first"
    if not own(listed(gateway), [urlsplit(url).hostname or "" for url in peer_urls]):
        gateway.ask("/v3/cluster/member/add", {"peerURLs": list(peer_urls), "isLearner": True})
    return None


def promote(gateway: Gateway, addresses: Sequence[str]) -> str | None:
    """Tries once to promote the learner; etcd refuses until it has caught up. Returns what stands in the way."""
    member = own(listed(gateway), addresses)
    if member and member.learner:
        gateway.ask("/v3/cluster/member/promote", {"ID": member.id})
    voter = own(members(gateway), addresses)
    return None if voter and voter.healthy else "the new etcd member is not healthy"


def transfer_leadership(addresses: Sequence[str], timeout: float, through: Gateway | None = None) -> None:
    """If the member at one of these addresses leads, have another lead.

    A leader that is stopped leaves an election behind, during which every API server stalls or fails.
    """

    def attempt() -> None:
        gateway = through or Gateway.of_host()
        everyone = members(gateway)
        ours = own(everyone, addresses)
        successor = next((member for member in everyone if member is not ours and member.healthy), None)
        if not ours or not ours.url or not successor:
            return
        if gateway.status(ours.url).get("leader") == ours.id:
            next(gateway.call(ours.url, "/v3/maintenance/transfer-leadership", {"targetID": successor.id}))

    wait_out_errors(attempt, timeout)


def require_room(directory: str, size: int) -> None:
    """Raises NodeError unless the disk has room for `size` bytes. etcd may share it, and stops when it is full."""
    free = shutil.disk_usage(directory).free
    needed = size * 1.1
    if free < needed:
        raise NodeError(f"{directory} has {free >> 20} MiB free, and needs {int(needed) >> 20}. Free some space.")


def leaving(everyone: Sequence[Member], node: str, addresses: Sequence[str]) -> Member | None:
    """Returns the member to remove. Raises NodeError unless there is a quorum both before and after its removal."""
    leaver = own(everyone, addresses)
    if leaver is None and node:
        leaver = next((member for member in everyone if member.name == node), None)
    if leaver is None:
        return None

    voters = [member for member in everyone if not member.learner]
    staying = [member for member in voters if member is not leaver]
    healthy_after = sum(member.healthy for member in staying)
    healthy_before = healthy_after + 1 if leaver.healthy else healthy_after
    if healthy_after <= len(staying) // 2 or healthy_before <= len(voters) // 2:
        raise NodeError(
            f"Without {node or leaver.name}, etcd would have {healthy_after} healthy members of {len(staying)}, "
            "which is no quorum. Fix the others first."
        )
    return leaver


def with_learners(gateway: Gateway) -> list[Member]:
    voters = members(gateway)
    learners = [member for member in listed(gateway) if member.learner]
    return voters + learners


def remove_member(node: str, addresses: Sequence[str], timeout: float, gateway: Gateway | None = None) -> None:
    through = gateway or Gateway.of_host()

    def obstacle() -> str | None:
        try:
            everyone = with_learners(through)
        except NodeError as error:
            return str(error).rstrip(".")
        member = leaving(everyone, node, addresses)
        if member is None:
            return None
        try:
            others = [url for url in through.endpoints if url != member.url] or through.endpoints
            replace(through, endpoints=others).ask("/v3/cluster/member/remove", {"ID": member.id})
        except NodeError as error:
            # etcd refuses for some seconds after any member has connected.
            return str(error).rstrip(".")
        return f"etcd still lists {node or member.name}"

    wait(obstacle, timeout)


def remove_learner(gateway: Gateway, is_meant: Callable[[Member], bool], timeout: float) -> bool:
    """Removes the learner that `is_meant`, and returns whether there was one. One that has got its vote stays."""
    removed = False

    def obstacle() -> str | None:
        nonlocal removed
        learner = next((member for member in listed(gateway) if member.learner and is_meant(member)), None)
        if learner is None:
            return None
        gateway.ask("/v3/cluster/member/remove", {"ID": learner.id})
        removed = True
        return f"etcd still lists the learner at {', '.join(learner.peer_urls)}"

    wait_out_errors(obstacle, timeout)
    return removed


def is_restores_copy(name: str) -> bool:
    """Whether an entry of a data directory is the data that a restore replaced, or that it had prepared."""
    return bool(re.fullmatch(r"member\.\d{8}T\d{6}Z|\.slotwise-restored", name))


def erase_data(data_dir: str) -> None:
    """Erases the member's data, and a restore's copies of it. Whatever else is in the directory stays."""
    if not os.path.isdir(data_dir):
        return
    for name in os.listdir(data_dir):
        if name == "member" or is_restores_copy(name):
            files.erase(f"{data_dir}/{name}")
