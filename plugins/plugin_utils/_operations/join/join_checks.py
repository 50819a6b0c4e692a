"""What would make a join fail, or do harm, and can be known before anything is touched."""

import re

from ..._common import Version
from ..._plan import Cluster, Draft, Host, Refusal
from ..._plan.components.kubelet_settings import Settings
from ..._plan.node_lists import NodeList
from ..._subjects.control_plane import manifests
from ..._subjects.kubelet import release_rules
from .. import foreign_files
from .renaming import Renaming

_OLDEST_CLUSTER = Version(1, 31, 0)  # Before it, kubeadm does not read v1beta4.
_BACKDATED = 300  # The cluster's signer dates a certificate this many seconds back.
_SKEW_WORTH_A_NOTE = 30


def check_host(renaming: Renaming, settings: Settings) -> None:
    """`settings` are those of its kubelet."""
    _check_identity(renaming.host, renaming.cluster, renaming.draft)
    version = renaming.cluster.version
    release_rules.check_cgroups(renaming.host, settings, version, runs_preflight=True, draft=renaming.draft)
    release_rules.check_support(version, "", renaming.draft)
    _check_clock(renaming.host, renaming.peer, renaming.draft)
    _check_versions(renaming.cluster, renaming.draft)


def _refuse(draft: Draft, why: str) -> None:
    """Adds a refusal without raising it, so that the plan lists all of them."""
    draft.add(refusals=(why,))


def _check_identity(host: Host, cluster: Cluster, draft: Draft) -> None:
    """Refuses a host that is something else already, or whose name or address is taken."""
    facts = host.seen
    addresses = set(facts.system.addresses)
    if facts.foreign:
        _refuse(draft, f"It has {facts.foreign} on it. Uninstall that first.")
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?", host.node_name):
        _refuse(draft, f"{host.node_name} is not a legal name for a Node. Set kube_override_hostname.")
    for node in cluster.nodes.values():
        shared = addresses.intersection(node.addresses)
        if node.name != host.node_name and shared:
            _refuse(
                draft,
                f"Its address {min(shared)} is that of the Node {node.name}. Give it another, or remove that Node.",
            )
        elif node.name == host.node_name and facts.kubelet_conf is None and (node.ready or not shared):
            _refuse(
                draft,
                f"The cluster has a Node {node.name} ({', '.join(node.addresses[:1])}) that is not this host as it is "
                "now. Set kube_override_hostname, or remove that Node with remove_node.",
            )
    if facts.control_plane and not foreign_files.was_interrupted(host):
        _refuse(
            draft,
            f"It runs a control plane, but the cluster has no Node {host.node_name}. "
            "Restart its kubelet to register it.",
        )


def _check_clock(host: Host, peer: Host, draft: Draft) -> None:
    skew = host.clock - peer.clock
    if abs(skew) <= _SKEW_WORTH_A_NOTE:
        return
    problem = f"clock is {abs(skew):.0f}s {'ahead of' if skew > 0 else 'behind'} that of {peer.name}"
    if abs(skew) >= _BACKDATED:
        _refuse(draft, f"Its {problem}, so certificates would not be valid. Synchronise it (timedatectl set-ntp true).")
    else:
        draft.note(f"its {problem}")


def _check_versions(cluster: Cluster, draft: Draft) -> None:
    if cluster.version < _OLDEST_CLUSTER:
        _refuse(draft, f"The cluster runs {cluster.version}; slotwise.kube joins nodes from {_OLDEST_CLUSTER} on.")
    if behind := sorted(name for name, version in cluster.api_servers.items() if version != cluster.version):
        _refuse(
            draft,
            f"An upgrade is unfinished: the API server on {', '.join(behind)} is not at {cluster.version}. "
            f"Run upgrade first, with kube_version {max([cluster.version, *cluster.api_servers.values()])}.",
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
