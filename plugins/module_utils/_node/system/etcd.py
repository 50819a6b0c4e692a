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
        url, learner = next(iter(entry.get("clientURLs", [])), None), entry.get("isLearner", False)
        return cls(entry["ID"], entry.get("name", ""), url, entry.get("peerURLs", []), learner=learner)

    @property
    def peer_hosts(self) -> list[str]:
        return [urlsplit(url).hostname or "" for url in self.peer_urls]


def listed(gateway: Gateway) -> list[Member]:
    return [Member.parse(entry) for entry in gateway.ask("/v3/cluster/member/list", {})["members"]]


def members(gateway: Gateway | None = None) -> list[Member]:
    """Those that vote, with their health."""
    gateway = gateway or Gateway.of_host()
    return [replace(each, healthy=_is_healthy(gateway, each)) for each in listed(gateway) if not each.learner]


def _is_healthy(gateway: Gateway, member: Member) -> bool:
    try:
        return bool(member.url) and next(gateway.call(str(member.url), "/health", None)).get("health") == "true"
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
    """One of three or more may be stopped although it is not healthy itself, since that may be its cure."""
    stopped = own(everyone, stopping) if len(everyone) >= 3 else None
    return [member.name or member.id for member in everyone if not member.healthy and member is not stopped]


def own(everyone: Sequence[Member], addresses: Sequence[str]) -> Member | None:
    return next((member for member in everyone if set(member.peer_hosts) & set(addresses)), None)


def add_learner(gateway: Gateway, peer_urls: Sequence[str]) -> str | None:
    """One attempt. Returns what stands in the way."""
    if failing := blocking_members(members(gateway), ()):
        return f"these etcd members are not healthy: {', '.join(failing)}. Fix them, or use remove_node first"
    if not own(listed(gateway), [urlsplit(url).hostname or "" for url in peer_urls]):
        gateway.ask("/v3/cluster/member/add", {"peerURLs": list(peer_urls), "isLearner": True})
    return None


def promote(gateway: Gateway, addresses: Sequence[str]) -> str | None:
    """One attempt: etcd refuses until the learner has caught up. Returns what stands in the way."""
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
        url = ours and successor and ours.url
        if ours and successor and url and gateway.status(url).get("leader") == ours.id:
            next(gateway.call(url, "/v3/maintenance/transfer-leadership", {"targetID": successor.id}))

    wait_out_errors(attempt, timeout)


def require_room(directory: str, size: int) -> None:
    """etcd may share that disk, and stops when it is full."""
    if (free := shutil.disk_usage(directory).free) < (needed := size * 1.1):
        raise NodeError(f"{directory} has {free >> 20} MiB free, and needs {int(needed) >> 20}. Free some space.")


def leaving(everyone: Sequence[Member], node: str, addresses: Sequence[str]) -> Member | None:
    """The member to remove, if those that stay have a quorum both before and after."""
    found = own(everyone, addresses) or next((member for member in everyone if node and member.name == node), None)
    if not found:
        return None
    voters = [member for member in everyone if not member.learner]
    staying = [member for member in voters if member is not found]
    healthy = sum(member.healthy for member in staying)
    if healthy <= len(staying) // 2 or healthy + found.healthy <= len(voters) // 2:
        raise NodeError(
            f"Without {node or found.name}, etcd would have {healthy} healthy members of {len(staying)}, which is no "
            "quorum. Fix the others first."
        )
    return found


def with_learners(gateway: Gateway) -> list[Member]:
    return [*members(gateway), *(each for each in listed(gateway) if each.learner)]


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
    """Returns whether there was such a learner. One that has got its vote meanwhile stays."""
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
    """The member's data, and a restore's copies of it. Whatever else is in the directory stays."""
    if not os.path.isdir(data_dir):
        return
    for name in os.listdir(data_dir):
        if name == "member" or is_restores_copy(name):
            files.erase(f"{data_dir}/{name}")
