"""Gives each host of a run its Node, and finds the Nodes that the inventory does not have."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from .._common import names
from .._kube.identity import STATED, Ambiguous, Identity, Inventory, Nodes
from .._plan import Cluster, Goal, Host
from .._planner.planner import certified_name


class Matcher:
    def __init__(self, cluster: Cluster, hosts: Sequence[str], read: Callable[[str], Identity]) -> None:
        """`hosts` are all those of the inventory that are nodes. `read` is slow, and is called for few of them."""
        self._cluster = cluster
        self._hosts = hosts
        self._read = read
        self._nodes = Nodes({name: node.addresses for name, node in cluster.nodes.items()})
        self._inventory = Inventory(hosts, read)

    def match(self, host: Host, goal: Goal) -> Host:
        """Returns the host with the name of its Node, or with the reason why that cannot be told.

        A kubelet's certificate has the last word. A host that has yet to join keeps the name it will get.
        """
        is_new = host.facts is not None and host.facts.kubelet_conf is None
        if certified_name(host.facts) or (is_new and goal is not Goal.REMOVE):
            return host
        identity = self._read(host.name)
        if host.facts:
            identity = dataclasses.replace(identity, addresses=(*identity.addresses, *host.facts.system.addresses))
        try:
            node = self._inventory.node_of(identity, self._nodes)
        except Ambiguous as error:
            return dataclasses.replace(host, ambiguity=str(error))
        # An address may have been given to another machine since.
        owners = [other for other in self._inventory.sharing(node.partition(".")[0]) if other.lower() == node]
        if node != identity.default and owners and owners != [host.name]:
            ambiguity = f"Its address is that of the Node {node}, which is another host of the inventory. Set {STATED}."
            return dataclasses.replace(host, ambiguity=ambiguity)
        return dataclasses.replace(host, node_name=node)

    def node_of(self, host: str) -> str:
        """Returns the Node of a host that was not observed, and that the run does not act on."""
        identity = self._read(host)
        with suppress(Ambiguous):
            return self._inventory.node_of(identity, self._nodes)
        return identity.default

    def unlisted(self, seen: Collection[Host]) -> list[str]:
        """Returns the Nodes that no host of the inventory stands for."""
        left = set(self._cluster.nodes) - {host.node_name for host in seen}
        known = {host.name for host in seen}
        unseen = [host for host in self._hosts if host not in known]
        # A host's name is tried first, since reading its variables is slow.
        for read in (Identity, self._read):
            if not left:
                break
            node_by_host = {}
            for host in unseen:
                with suppress(Ambiguous):
                    node_by_host[host] = self._nodes.find(read(host))
            left -= set(node_by_host.values())
            unseen = [host for host in unseen if not node_by_host.get(host)]
        return sorted(left)

    def before_removal(self, host: Host, unlisted: Sequence[str]) -> Host:
        """Marks a host that does not answer and matches no Node as ambiguous, unless every Node is accounted for."""
        if host.facts or host.ambiguity or host.node_name in self._nodes:
            return host
        if not unlisted or self._read(host.name).stated:
            return host
        ambiguity = (
            f"It does not answer, and neither its name nor its address is that of a Node. It may be one of those that "
            f"the inventory lacks: {names(unlisted)}. Say which with -e {STATED}=NAME; if it is none of them, there is "
            "nothing to remove."
        )
        return dataclasses.replace(host, ambiguity=ambiguity)
