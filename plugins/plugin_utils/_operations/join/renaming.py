"""Makes a value from a peer's files right for a new host: its name and addresses in place of the peer's."""

import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from ..._common import bracketed, names
from ..._plan import Cluster, Draft, Host, Refusal
from ..._plan.node_lists import NodeList
from . import addresses

_HOST_LIST_KEYS = re.compile(r"(?i)no_proxy|IPAddress(Allow|Deny)")
_OWN_URL_KEYS = re.compile(r"--(listen-[\w-]+|[\w-]*advertise-[\w-]+|etcd-servers)")
"""Any other URL with the peer's address leads to a service on the peer."""
_ITEM = re.compile(
    r"(?P<url>\w+://(?:[^/]*@)?)?(?P<host>\[[^]]+\]|[\da-fA-F:]*:[\da-fA-F]*:[\da-fA-F]*|[\w.-]+)(?P<rest>.*)"
)


@dataclass(frozen=True)
class Renaming:
    host: Host
    peer: Host
    cluster: Cluster
    addresses: list[str]  # Of the new node.
    draft: Draft

    def value(self, where: str, key: str, text: str) -> str:
        """`where` is the file. The plan says what changes, and never quotes the value: it may hold a password."""
        parts = re.split(r"([,\s]+)", text)
        items = {at: match for at in range(0, len(parts), 2) if (match := _ITEM.fullmatch(parts[at]))}
        owners = self._owners()
        listed = {at: owner for at, item in items.items() if (owner := owners.get(_host_of(item)))}
        nodes = set(listed.values())
        place = f"{key} in {where}"
        if _HOST_LIST_KEYS.fullmatch(key) or len(nodes) > 1:
            if self._lists_the_cluster(nodes):
                return self._extended(place, text, parts, [items[at] for at in listed])
            if self.cluster.node_of(self.peer) in self.cluster.control_planes:
                return text
        for at in (at for at, node in listed.items() if node == self.peer.node_name):
            item = items[at]
            is_service = item["url"] and not _OWN_URL_KEYS.fullmatch(key)
            if is_service or key.lower() in ("http_proxy", "https_proxy"):
                self.draft.note(f"{place} leads to {self.peer.name}, and is copied as it is")
            else:
                parts[at] = _with_host(item, self.counterpart(place, _host_of(item)))
                self.draft.note(f"{place} has {self.peer.name}'s {item['host']}, and gets {parts[at]}")
        return "".join(parts)

    def counterpart(self, place: str, theirs: str) -> str:
        """The new host's, for a name or an address of the peer's."""
        if not (parsed := addresses.parse([theirs])):
            return self.host.node_name
        of_node = addresses.node_ips(self.peer) or addresses.parse(self.cluster.node_of(self.peer).addresses)[:1]
        alike = [each for each in self.addresses if (":" in each) == (":" in theirs)] if parsed[0] in of_node else []
        links = self.host.seen.system.links
        nearby = [link.address for link in links if parsed[0] in ipaddress.ip_network(link.network)]
        if not alike and not nearby:
            raise Refusal(
                f"{place} has {theirs}, an address of its peer {self.peer.name}, and it has none on that network. Give "
                "it one, or name another peer in slotwise_join_like."
            )
        return (alike or nearby)[0]

    def _owners(self) -> dict[str, str]:
        """The Node that each name and address is. An address that moves between control planes is nobody's."""
        peer = self.peer
        system = self.peer.seen.system
        owners = {name: node.name for node in self.cluster.nodes.values() for name in (node.name, *node.addresses)}
        own = [peer.seen.hostname.lower(), *map(str, addresses.node_ips(peer)), *(one.address for one in system.links)]
        owners |= dict.fromkeys(filter(None, own), peer.node_name)
        shared = {*self.host.seen.system.addresses, self.host.node_name}
        endpoint = urlsplit(self.cluster.endpoint).hostname
        if endpoint not in self.cluster.node_of(peer).addresses:
            shared.add(endpoint or "")
        return {name: node for name, node in owners.items() if name not in shared}

    def _lists_the_cluster(self, nodes: set[str]) -> bool:
        """Whether these Nodes are a list of the cluster's, and not just the API servers and perhaps the peer."""
        planes = {node.name for node in self.cluster.control_planes}
        workers = set(self.cluster.nodes) - planes
        alike = planes if self.host.is_control_plane or not workers else workers
        return len(nodes & alike) > 1 or (alike <= nodes and (len(nodes) > 1 or nodes <= planes))

    def _extended(self, place: str, text: str, parts: list[str], items: list[re.Match[str]]) -> str:
        kinds = {_ip_version(_host_of(item)): item for item in items}
        mine = {_ip_version(each): each for each in (self.host.node_name, *self.addresses)}
        added = [
            _with_host(item, mine[kind])
            for kind, item in kinds.items()
            if kind in mine and not NodeList(text).covers(mine[kind])
        ]
        if added:
            self.draft.note(
                f"{place} lists the cluster's nodes, and gets {names(added)} too; the existing nodes follow at their "
                "next upgrade"
            )
        usual_separator = " " if place.startswith("IPAddress") else ","
        separator = parts[1] if len(parts) > 1 else usual_separator
        return separator.join([text.rstrip(", "), *added]) if added else text


def _host_of(item: re.Match[str]) -> str:
    """Empty for a network, which is no host though it is written with one's address."""
    host = item["host"].strip("[]").lower()
    if not item["url"] and not re.fullmatch(r"|:\d+|/32|/128", item["rest"]):
        return ""
    return next(map(str, addresses.parse([host])), host)


def _ip_version(name: str) -> int:
    return next((address.version for address in addresses.parse([name])), 0)


def _with_host(item: re.Match[str], name: str) -> str:
    return f"{item['url'] or ''}{bracketed(name) if item['host'].startswith('[') else name}{item['rest']}"
