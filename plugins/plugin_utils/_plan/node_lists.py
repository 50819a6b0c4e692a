"""Lists of the cluster's nodes in a host's files, NO_PROXY and IPAddressAllow. They follow the nodes that we join."""

import ipaddress
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from .._common import LOOPBACK, names
from .._kube.objects.nodes import Node
from . import Cluster, Draft, Host, Level
from .inventory import groups

FIREWALL = re.compile(r"(?m)^[ \t]*IPAddressAllow[ \t]*=(?P<list>(?:[^\r\n\\]|\\\r?\n)*)")
_NO_PROXY = re.compile(r"""(?i)\bno_proxy=["']?(?P<list>(?:[^\s"',\\]|,(?:[ \t]|\\\r?\n)*)*)""")
_ENTRY = re.compile(r"[^\s,\\]+")
_ONE_HOST = re.compile(r"/(32|128)$")


class NodeList:
    def __init__(self, text: str) -> None:
        self._entries = {_ONE_HOST.sub("", entry).strip("[]").lower() for entry in _ENTRY.findall(text)}
        self._networks = []
        for entry in self._entries:
            if "/" in entry:
                with suppress(ValueError):
                    self._networks.append(ipaddress.ip_network(entry, strict=False))

    def covers(self, name: str) -> bool:
        """Whether the list has that name or address, or a network with it."""
        if not self._entries.isdisjoint((name, "*", "any")):
            return True
        if not (self._networks and _family(name)):
            return False
        return any(ipaddress.ip_address(name) in network for network in self._networks)

    def entries_of(self, node: Node) -> set[str]:
        return self._entries.intersection((node.name, *node.addresses))

    def has(self, node: Node) -> bool:
        return bool(self.entries_of(node)) or any(map(self.covers, node.addresses[:1]))

    def follows(self, control_plane: bool, older: Sequence[Node], owner: Host, *, is_firewall: bool = False) -> bool:
        """Whether it is a list of nodes of that role: it has all such nodes among those that were there before."""
        alike = [node for node in older if node.control_plane == control_plane]
        named = {node.name for node in older if self.entries_of(node)}
        owner_entries = {owner.node_name, *owner.seen.system.addresses}.difference(LOOPBACK)
        owner_is_named = not self._entries.isdisjoint(owner_entries)
        if not alike and not control_plane:
            # Before the first worker, a list of all nodes looks like one of the control planes.
            if not owner_is_named or (is_firewall and groups.NODE not in owner.groups):
                return False
            alike = list(older)
        if named == {owner.node_name} and not owner.seen.control_plane:
            return False
        return any(node.name in named for node in alike) and all(map(self.has, alike))


@dataclass(frozen=True)
class Extension:
    texts: dict[str, str] = field(default_factory=dict)  # The files that change.
    added: dict[str, list[str]] = field(default_factory=dict)  # The new entries, by the list's name and its file.

    def announce(self, draft: Draft) -> None:
        for place, entries in self.added.items():
            announce(place, entries, draft)


def announce(place: str, entries: Sequence[str], draft: Draft) -> None:
    reason = f"{place} lists the cluster's nodes, and gets {names(list(entries), 12)}"
    draft.change("node_list", Level.RESTART, reason, outcome=place, exact=list(entries))


def lacking(text: str, owner: Host, cluster: Cluster, *, is_firewall: bool = False) -> list[str]:
    """The entries that a list on `owner` needs for the nodes that we joined, in the forms that it has for others."""
    if not text:
        return []
    listed = NodeList(text)
    newcomers = {name for name, node in cluster.nodes.items() if node.joined and not listed.has(node)}
    others = [node for name, node in cluster.nodes.items() if name not in newcomers]
    families = {_family(entry) for node in others for entry in listed.entries_of(node)}
    if not families:
        return []

    needed = []
    for name in sorted(newcomers):
        node = cluster.nodes[name]
        older = [other for other in others if other.created <= node.created]
        if listed.follows(node.control_plane, older, owner, is_firewall=is_firewall):
            first_by_family = {_family(entry): entry for entry in reversed((node.name, *node.addresses))}
            needed += [first_by_family[family] for family in sorted(families & first_by_family.keys())]
    return needed


def in_unit_files(texts: Mapping[str, str], owner: Host, cluster: Cluster) -> Extension:
    """`texts` are one service's unit, drop-ins and environment files, in the order in which systemd reads them."""
    result = Extension()
    for path, original in texts.items():
        text = original
        # From the end, so that an insertion moves no list that is still to come.
        for match in reversed(list(_lists(_NO_PROXY, text))):
            if entries := lacking(match["list"], owner, cluster):
                text = _appended(text, match, ",", entries)
                result.texts[path] = text
                result.added[f"NO_PROXY in {path}"] = entries

    edited = dict(texts) | result.texts
    rules = [(path, match) for path, text in edited.items() for match in _lists(FIREWALL, text)]
    # The rules add up, and an empty one drops those before it.
    if empty := [index for index, (_path, match) in enumerate(rules) if not match["list"].strip()]:
        rules = rules[empty[-1] + 1 :]
    allowed = " ".join(match["list"] for _path, match in rules)
    if entries := lacking(allowed, owner, cluster, is_firewall=True):
        path, last = rules[-1]
        result.texts[path] = _appended(last.string, last, " ", entries)
        result.added[f"IPAddressAllow in {path}"] = entries
    return result


def proxy_exemptions(environment: object) -> dict[str, str]:
    """NO_PROXY in each spelling. `environment` is a container's `env`: by name, unless one is given twice."""
    if not isinstance(environment, Mapping):
        return {}
    return {name: str(entry.get("value", "")) for name, entry in environment.items() if name.upper() == "NO_PROXY"}


def _lists(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    for match in pattern.finditer(text):
        line = text[text.rfind("\n", 0, match.start()) + 1 : match.end()]
        if not line.lstrip().startswith(("#", ";")):
            yield match


def _appended(text: str, match: re.Match[str], separator: str, entries: Sequence[str]) -> str:
    """Returns the text with the entries at the end of the matched list. All other bytes stay."""
    end = match.start("list") + len(match["list"].rstrip(", \t\r\n\\"))
    return text[:end] + "".join(separator + entry for entry in entries) + text[end:]


def _family(name: str) -> int:
    """4 or 6 for an address, and 0 for a name."""
    try:
        return ipaddress.ip_address(name).version
    except ValueError:
        return 0
