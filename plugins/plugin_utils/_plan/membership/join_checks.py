"""What would make a join fail, or do harm, and can be known before anything is touched."""

import re

from ..._common import Version
from .. import Host, Refusal
from ..control_plane import manifests
from ..kubelet import release_rules
from ..kubelet.kubelet_settings import Settings
from ..node_lists import NodeList
from . import foreign_files
from .renaming import Renaming

_OLDEST_CLUSTER = Version(1, 31, 0)  # Before it, kubeadm does not read v1beta4.
_BACKDATED = 300  # The cluster's signer dates a certificate this many seconds back.
_SKEW_WORTH_A_NOTE = 30


def check_host(renaming: Renaming, settings: Settings) -> None:
    """`settings` are those of its kubelet."""
    host, facts, peer, cluster, draft = (
        renaming.host,
        renaming.host.seen,
        renaming.peer,
        renaming.cluster,
        renaming.draft,
    )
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
    if facts.control_plane and not foreign_files.was_interrupted(host):
        refuse(
            f"It runs a control plane, but the cluster has no Node {host.node_name}. "
            "Restart its kubelet to register it."
        )
    release_rules.check_cgroups(host, settings, cluster.version, True, draft)
    release_rules.check_support(cluster.version, "", draft)
    skew = host.clock - peer.clock
    if abs(skew) > _SKEW_WORTH_A_NOTE:
        told = f"clock is {abs(skew):.0f}s {'ahead of' if skew > 0 else 'behind'} that of {peer.name}"
        if abs(skew) >= _BACKDATED:
            refuse(f"Its {told}, so certificates would not be valid. Synchronise it (timedatectl set-ntp true).")
        else:
            draft.note(f"its {told}")
    if cluster.version < _OLDEST_CLUSTER:
        refuse(f"The cluster runs {cluster.version}; slotwise.kube joins nodes from {_OLDEST_CLUSTER} on.")
    if behind := sorted(name for name, version in cluster.api_servers.items() if version != cluster.version):
        refuse(
            f"An upgrade is unfinished: the API server on {', '.join(behind)} is not at {cluster.version}. "
            f"Run upgrade first, with kube_version {max([cluster.version, *cluster.api_servers.values()])}."
        )


def check_proxies(renaming: Renaming) -> bool:
    """Returns whether an API server's NO_PROXY lacks the host only until the next upgrade."""
    host = renaming.host
    cluster = renaming.cluster
    address = renaming.addresses[0]
    others = [node for node in cluster.nodes.values() if node.name != host.node_name]
    awaits_upgrade = False
    for plane in cluster.member_planes:
        exempt = NodeList(_no_proxy_of(plane))
        if exempt.covers(address):
            continue
        problem = f"the API server on {plane.name} has a proxy, and would reach this kubelet only through that"
        older = [node for node in others if exempt.has(node) or not node.joined]
        if exempt.follows(host.is_control_plane, older, plane):
            renaming.draft.note(f"{problem} until the next upgrade adds {address} to its NO_PROXY")
            awaits_upgrade = True
        else:
            renaming.draft.note(f"{problem}: add {address} to its NO_PROXY, which is no list of the nodes")
    return awaits_upgrade


def _no_proxy_of(plane: Host) -> str:
    try:
        text = plane.seen.control_plane.manifests["kube-apiserver"] if plane.seen.control_plane else ""
        variables = manifests.parse("kube-apiserver", text)["main"]["env"]
        environment = {name.upper(): entry.get("value", "") for name, entry in variables.items()}
    except (Refusal, KeyError, AttributeError):
        return "*"
    return str(environment.get("NO_PROXY", "")) if environment.get("HTTPS_PROXY") else "*"
