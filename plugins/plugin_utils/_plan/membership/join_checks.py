"""What would make a join fail, or do harm, and can be known before anything is touched."""

import ipaddress
import re
from urllib.parse import urlsplit

from ....module_utils._node.facts import Facts, System
from ..._common import Version
from .. import Cluster, Draft, Host, Refusal
from ..inventory import groups
from ..kubelet.kubelet_settings import Settings
from ..kubelet.next_start import CGROUP_V1_ADVICE

_OLDEST_CLUSTER = Version(1, 31, 0)  # Before it, kubeadm does not read v1beta4.
_BACKDATED = 300  # The cluster's signer dates a certificate this many seconds back.
_SKEW_WORTH_A_NOTE = 30


def node_address(host: Host, system: System, cluster: Cluster) -> str:
    """`ip`, or else the address that is nearest to those of the Nodes."""
    if host.wanted.ip:
        if ":" not in host.wanted.ip and host.wanted.ip not in system.addresses:
            raise Refusal(f"ip is {host.wanted.ip}, but the host has only {', '.join(system.addresses)}. Correct it.")
        return host.wanted.ip
    nodes = [
        address for node in cluster.control_planes for address in node.addresses if re.fullmatch(r"[\d.]+", address)
    ]
    if not system.addresses or not nodes:
        raise Refusal("It cannot be told which of its addresses the node should have. Set ip.")
    near = int(ipaddress.ip_address(nodes[0]))
    return min(system.addresses, key=lambda address: int(ipaddress.ip_address(address)) ^ near)


def check_host(host: Host, facts: Facts, peer: Host, settings: Settings, cluster: Cluster, draft: Draft) -> None:
    addresses = set(facts.system.addresses)

    def refuse(why: str) -> None:
        draft.add(refusals=(why,))

    if facts.foreign:
        refuse(f"It has {facts.foreign} on it. Uninstall that first.")
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?", host.node_name):
        refuse(f"{host.node_name} is not a legal name for a Node. Set kube_override_hostname.")
    for node in cluster.nodes.values():
        shared = addresses.intersection(node.addresses)
        if node.name != host.node_name and shared:
            refuse(f"Its address {min(shared)} is that of the Node {node.name}. Give it another, or remove that Node.")
        elif node.name == host.node_name and facts.kubelet_conf is None and (node.ready or not shared):
            refuse(
                f"The cluster has a Node {node.name} ({', '.join(node.addresses[:1])}) that is not this host as it is "
                "now. Set kube_override_hostname, or remove that Node with remove_node."
            )
    if facts.control_plane and not facts.records:
        refuse(
            f"It runs a control plane, but the cluster has no Node {host.node_name}. "
            "Restart its kubelet to register it."
        )
    if facts.system.swap and str(settings.get(("failSwapOn",))).lower() != "false":
        refuse(
            "It has swap on, which the kubelet refuses. Turn it off (swapoff -a, and in /etc/fstab), or set "
            "kubelet_fail_swap_on: false."
        )
    if cluster.version.minor >= 35 and not facts.cgroup_v2 and str(settings.get(("failCgroupV1",))).lower() != "false":
        refuse(f"The {cluster.version} kubelet refuses this host's cgroup v1. {CGROUP_V1_ADVICE}")
    skew = host.clock - peer.clock
    if abs(skew) > _SKEW_WORTH_A_NOTE:
        told = f"clock is {abs(skew):.0f}s {'ahead of' if skew > 0 else 'behind'} that of {peer.name}"
        if abs(skew) >= _BACKDATED:
            refuse(f"Its {told}, so certificates would not be valid. Synchronise it (timedatectl set-ntp true).")
        else:
            draft.note(f"its {told}")
    members = {urlsplit(endpoint).hostname for endpoint in cluster.external_etcd}
    if members and groups.ETCD in host.groups and not members & {*addresses, host.name, host.wanted.access_ip}:
        refuse(
            "It is in the group etcd, but is no member of the etcd that runs on hosts, and slotwise.kube does not "
            "change that etcd's members. Take it out of the group, or add the member with the tool that built etcd."
        )
    if cluster.version < _OLDEST_CLUSTER:
        refuse(f"The cluster runs {cluster.version}; slotwise.kube joins nodes from {_OLDEST_CLUSTER} on.")
    if behind := sorted(name for name, version in cluster.api_servers.items() if version != cluster.version):
        refuse(
            f"An upgrade is unfinished: the API server on {', '.join(behind)} is not at {cluster.version}. "
            f"Run upgrade first, with kube_version {max([cluster.version, *cluster.api_servers.values()])}."
        )
