"""An etcd on hosts, as the observed hosts see it: which member a host is, and which endpoints an API server needs."""

from urllib.parse import urlsplit

from ....module_utils._node.subjects.etcd.etcd_service import EtcdOnHosts, EtcdService
from ....module_utils._node.system import etcd
from ....module_utils._node.system.commands import flag
from ....module_utils._node.system.etcd import Member
from .. import Cluster, Host
from . import kubeadm


def view(host: Host) -> EtcdOnHosts | None:
    return host.facts.find(EtcdOnHosts) if host.facts else None


def service(host: Host) -> EtcdService | None:
    return seen.service if (seen := view(host)) else None


def members(host: Host, cluster: Cluster) -> list[Member]:
    """As a control plane lists them: a host's own etcd may be another cluster's. `host` has the newest facts."""
    planes = (each for each in (host, *cluster.observed_planes) if each.facts and each.facts.control_plane)
    return next((seen.members for each in planes if (seen := view(each)) and seen.members), [])


def addresses(host: Host, cluster: Cluster) -> list[str]:
    unit = service(host)
    wanted = host.wanted
    advertised = unit.options.get("initial-advertise-peer-urls", "").split(",") if unit else []
    known = [*(host.facts.system.addresses if host.facts else ()), *(urlsplit(url).hostname for url in advertised)]
    stated = [wanted.access_ip, wanted.ip, *cluster.node_of(host).addresses, host.name]
    # Many hosts may be reached through one address.
    return list(dict.fromkeys(filter(None, [*known, *stated, None if host.facts else wanted.ssh_address])))


def member(host: Host, cluster: Cluster) -> Member | None:
    """Never by its name: Kubespray calls a member etcd1 for its place in the group."""
    everyone = members(host, cluster)
    unit = service(host)
    if unit and unit.member_id:
        return next((each for each in everyone if each.id == unit.member_id), None)
    return etcd.own(everyone, addresses(host, cluster))


def leads(host: Host) -> bool:
    seen = view(host)
    return bool(seen and seen.service and seen.service.member_id == seen.leader)


def servers_of(host: Host) -> list[str]:
    server = kubeadm.api_server(host.facts.control_plane if host.facts else None)
    return list(filter(None, (flag(server.argv if server else [], "etcd-servers") or "").split(",")))


def endpoints(host: Host, cluster: Cluster, listed: list[str]) -> list[str]:
    """The etcd endpoints `listed`, brought up to date with the members that this control plane sees."""
    seen = view(host) if host.facts and host.facts.control_plane else None
    if not (seen and seen.members and cluster.etcd_in_inventory):
        return listed
    urls = [each.url for each in seen.members if each.url and not each.learner]
    alive = {*urls, *servers_of(host)} - set(seen.silent)
    # A name or a load balancer may lead to any member, and one that is down for now is not gone.
    if not set(listed) & set(urls) or any(url in alive and url not in urls for url in listed):
        return listed
    by_hand = not set(cluster.external_etcd) & set(urls) <= set(listed)
    return [url for url in listed if url in urls] + [url for url in urls if url not in listed and not by_hand]


def listens(host: Host) -> bool:
    """Whether it runs an etcd in some other way than as etcd.service, such as in a container."""
    return bool((seen := view(host)) and seen.listens)
