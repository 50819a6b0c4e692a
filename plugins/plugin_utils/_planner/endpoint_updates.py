"""Whether lists of endpoints have to follow a control plane or an etcd member that comes or goes."""

from collections.abc import Iterable, Sequence

from .._plan import Cluster, Goal, Host, HostPlan, Plan, Trait
from .._plan.components import etcd_hosts, layouts
from .._plan.inventory import groups


def load_balancers_follow(plan: Plan, cluster: Cluster, observed: Iterable[Host]) -> bool:
    """Whether workers' local load balancers must follow a control plane that comes or goes.

    That holds too if it came or went in an earlier run, which may have ended before they followed.
    """

    def moved(host: HostPlan) -> bool:
        earlier = plan.goal is Goal.REMOVE or (host.node in cluster.nodes and cluster.nodes[host.node].joined)
        return host.control_plane and bool(host.changes or earlier)

    kubespray = any(layouts.is_kubespray(host.facts) for host in observed)
    return plan.goal in (Goal.SCALE, Goal.REMOVE) and kubespray and any(map(moved, plan.hosts.values()))


def api_servers_follow(plan: Plan, cluster: Cluster, observed: Sequence[Host]) -> bool:
    """Whether the API servers must follow a member of an etcd on hosts that comes or goes.

    kubeadm-config follows last, so it shows an interrupted run.
    """
    ours = [host for host in observed if host.name in plan.hosts and groups.ETCD in host.groups]
    if plan.goal not in (Goal.SCALE, Goal.REMOVE) or not ours:
        return False
    moves = any(Trait.JOINS_ETCD in host.shared or Trait.LEAVES_ETCD in host.shared for host in plan.hosts.values())
    listed = cluster.external_etcd
    return moves or any(etcd_hosts.endpoints(host, cluster, listed) != listed for host in observed)
