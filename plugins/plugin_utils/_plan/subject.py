"""What a subject is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ...module_utils._node.protocol import Probe
from .._kube.client import Client
from .draft import Draft
from .model import Cluster, Goal, Host, Role
from .proposal import Proposal

Propose = Callable[[Host, Cluster], Proposal]


def proposes(write: Callable[[Host, Cluster, Draft], None]) -> Propose:
    """Makes a pure `propose(host, cluster)` of a function that writes to a draft of its own."""

    def propose(host: Host, cluster: Cluster) -> Proposal:
        with Draft() as draft:
            write(host, cluster, draft)
        return draft.proposal

    return propose


class Restarter(NamedTuple):
    """Restarts services for whichever subjects ask, once each. It is called after all of them have proposed."""

    services: frozenset[str]
    add_steps: Callable[[Host, Cluster, frozenset[str], Draft], None]
    """It gets all services that are asked for, and the merged draft. It also settles a transaction that is open."""


@dataclass(frozen=True)
class Subject:
    """One thing that can differ between what runs and what is wanted."""

    propose: Propose
    roles: tuple[Role, ...] = (Role.CONTROL_PLANE, Role.WORKER)
    goals: tuple[Goal, ...] = (Goal.UPGRADE,)  # With SCALE, it is also asked for a host that joins.
    variables: type | None = None  # A dataclass of `variable` fields, for `host.wanted.of`.
    probe: Callable[[Host], Probe | None] | None = None  # What to run on a host, for `host.seen.find`.
    read_cluster: Callable[[Client], object] | None = None  # What to read from the API, for `cluster.of`.
    reads_cluster_for: Callable[[Host], bool] | None = None  # If that is read only in a run with such a host.
    restarter: Restarter | None = None
    can_be_postponed: Callable[[Cluster], bool] | None = None
    """For the cluster as a whole: whether it can wait while the control planes stop at a release on the way."""
    name: str = ""  # That of its package, which the list of subjects fills in.
