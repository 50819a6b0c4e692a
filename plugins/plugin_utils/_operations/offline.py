"""What the plans that need no API have in common."""

import time
from collections.abc import Mapping, Sequence

from ...module_utils._node import paths
from ...module_utils._node.subjects.control_plane.control_plane import ControlPlane
from .._common import Version
from .._plan import Cluster, Goal, Host, HostPlan, Plan, Proposal, Round
from .._plan.components import kubeadm
from .._plan.inventory import groups

# What a run holds the hosts' lock for.
RENEWAL = "a renewal of expired certificates"
RESTORE = "a restore"
CURE = "the cure of a full etcd"
REJOIN = "a rejoin"

STAMP = "%Y%m%dT%H%M%SZ"
LOCKED = "locked"  # The round of the hosts that have that lock.


def has_lock(host: Host) -> bool:
    return host.facts is not None and groups.runs_control_plane_or_etcd(host.groups)


def locked_for(host: Host) -> str | None:
    """A restore counts once it has stopped something, and from then on until one is complete."""
    record = host.record(paths.RECOVERY_LOCK) or {}
    if record.get("stopped"):
        return RESTORE
    return record["work"] if record.get("work") in (RENEWAL, CURE) else None


def stamp(moment: float) -> str:
    """For the names of what a run sets aside."""
    return time.strftime(STAMP, time.gmtime(moment))


def ca_of(host: Host) -> str:
    if not host.facts:
        return ""
    plane = host.facts.control_plane
    kubelet_conf = host.facts.kubelet_conf
    return (plane and plane.authorities.get("ca")) or (kubelet_conf and kubelet_conf.ca) or ""


def version_of(plane: ControlPlane | None) -> Version | None:
    server = kubeadm.api_server(plane)
    return server.version if server else None


def cluster_of(hosts: Sequence[Host], goal: Goal) -> Cluster:
    """As much as the hosts tell of it. A control plane's word comes first."""
    ordered = sorted((host for host in hosts if host.facts), key=lambda host: host.seen.control_plane is None)
    version = next(filter(None, (version_of(host.seen.control_plane) for host in ordered)), Version(0, 0, 0))
    ca = next(filter(None, map(ca_of, ordered)), "")
    return Cluster({}, {}, version, ca, observed=tuple(hosts), goal=goal)


def plan_of(goal: Goal, hosts: Sequence[Host], proposals: Mapping[str, Proposal], whole: Proposal) -> Plan:
    plans = {
        host.name: HostPlan(
            **vars(proposals[host.name].in_order()),
            host=host.name,
            node=host.node_name,
            control_plane=groups.CONTROL_PLANE in host.groups,
            unreachable=host.facts is None,
        )
        for host in hosts
    }
    # In one order for every run, so that of two runs one gets them all.
    locked = Round(LOCKED, tuple(sorted(host.name for host in hosts if has_lock(host))))
    rounds = () if goal is Goal.PLAN else (locked,)
    return Plan(goal, plans, HostPlan(**vars(whole), host="", node=""), rounds, offline=True)
