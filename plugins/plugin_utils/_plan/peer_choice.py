"""Which node a new one is made like."""

from collections.abc import Sequence
from dataclasses import dataclass

from . import Host


@dataclass(frozen=True)
class ApprovedPeer:
    """The peer in the approved plan. Otherwise --limit, or a host that has joined since, would change the choice."""

    name: str = ""


def named(host: Host) -> str:
    """Returns the peer that the inventory or the approved plan names, if any."""
    return host.wanted.join_like or host.wanted.of(ApprovedPeer).name


def choose(host: Host, members: Sequence[Host], control_plane: bool) -> Host | None:
    """Of the same kind if there is one, and then the one with the most groups in common."""

    def likeness(peer: Host) -> tuple[bool, int]:
        return (peer.seen.control_plane is not None) == control_plane, -len(peer.groups ^ host.groups)

    chosen = next((peer for peer in members if peer.name == named(host)), None)
    if chosen or host.wanted.join_like:
        return chosen
    return max(members, key=likeness, default=None)
