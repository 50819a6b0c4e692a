"""The rounds of a run: which hosts roll together, and in what order."""

from collections.abc import Iterable
from dataclasses import replace

from ...module_utils._node.subjects.kubeadm_upgrade import KubeadmUpgrade
from . import Cluster, Goal, Host, HostPlan, Plan, Round
from .kubelet import layouts
from .verification.node_health import WaitForNode


def arranged(plan: Plan, cluster: Cluster) -> Plan:
    """The plan with its rounds."""
    # An unfinished node holds a slot that the others may be waiting for.
    acting = sorted((host for host in plan.hosts.values() if host.changes), key=lambda host: not host.holds_slot)
    in_slots = [host for host in acting if host.needs_slot]
    planes = [host for host in in_slots if host.control_plane]
    stuck = [host for host in in_slots if host.holds_slot and not host.control_plane] if planes else []
    first = [host for host in stuck if _needs_no_new_control_plane(host, cluster)]
    order = {
        Goal.UPGRADE: {
            "unfinished": first,
            "control_planes": planes,
            "workers": [host for host in in_slots if not host.control_plane and host not in first],
            "add_ons": [plan.cluster] if plan.cluster and plan.cluster.steps else [],
        },
        Goal.SCALE: {"control_planes": planes, "workers": [host for host in acting if not host.needs_slot]},
        Goal.REMOVE: {"removals": in_slots},
        Goal.BALANCE: {"load_balancers": in_slots},
    }.get(plan.goal, {})
    note = (
        "it keeps its slot, and needs the new control plane first; if that fills the window, finish it before, with "
        "`-e kube_version= --limit {}`"
    )
    blocked = [host for host in stuck if host not in first] if any(cp.find(KubeadmUpgrade) for cp in planes) else []
    return replace(
        plan,
        hosts={**plan.hosts, **{host.host: host.with_notes([note.format(host.host)]) for host in blocked}},
        rounds=tuple(Round(name, tuple(host.host for host in hosts)) for name, hosts in order.items()),
    )


def load_balancers_follow(plan: Plan, cluster: Cluster, observed: Iterable[Host]) -> bool:
    """Also where the control plane has come or gone already: that run may have been interrupted before they did."""

    def moved(host: HostPlan) -> bool:
        earlier = plan.goal is Goal.REMOVE or (host.node in cluster.nodes and cluster.nodes[host.node].joined)
        return host.control_plane and bool(host.changes or earlier)

    kubespray = any(layouts.is_kubespray(host.facts) for host in observed)
    return plan.goal in (Goal.SCALE, Goal.REMOVE) and kubespray and any(map(moved, plan.hosts.values()))


def _needs_no_new_control_plane(host: HostPlan, cluster: Cluster) -> bool:
    awaited = host.find(WaitForNode)
    return not (awaited and awaited.version) or awaited.version <= min([cluster.version, *cluster.api_servers.values()])
