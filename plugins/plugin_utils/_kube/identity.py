"""Which Node is this host? The one answer for when its kubelet cannot be asked. Only `read_*` do I/O."""

from __future__ import annotations

import ipaddress
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._common import InputError, Lookup, Problems, SlotwiseError, names, text

if TYPE_CHECKING:
    from .client import Client

STATED = "rolling_slots_node_name"
OVERRIDE = "kube_override_hostname"
PORTS = ("ansible_port", "ansible_ssh_port")
TARGETS = ("ansible_host", "ansible_ssh_host")
ADDRESSES = (*TARGETS, "ip", "access_ip", "ip6")

_ADDRESS_COLUMNS = ("Internal-IP", "External-IP")


class Ambiguous(SlotwiseError):
    """`candidates` are the Nodes that the host might be."""

    def __init__(self, message: str, candidates: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.candidates = tuple(sorted(candidates))


@dataclass(frozen=True)
class Identity:
    """What the inventory says of one host."""

    host: str
    stated: str = ""  # rolling_slots_node_name. It is final: nothing is matched.
    override: str = ""  # kube_override_hostname. It takes the place of the host's name.
    addresses: tuple[str, ...] = ()

    @classmethod
    def read(cls, host: str, lookup: Lookup, problems: Problems | None = None) -> Identity:
        """Reads the host's variables. A bad name is noted in `problems`, or without them raises InputError.

        An address that cannot be templated is only no evidence: it often needs facts that are absent.
        """
        noted = problems or Problems()
        stated = noted.read(lookup, STATED, text, "").lower()
        override = noted.read(lookup, OVERRIDE, text, "").lower()
        if problems is None:
            noted.check()

        ignored = Problems()
        addresses = {name: ignored.read(lookup, name, text, "") for name in ADDRESSES}
        through_gateway = _through_gateway(lookup)
        for name in TARGETS:
            # In a task, Ansible fills in the host's name, which must not compete with kube_override_hostname.
            if through_gateway or addresses[name] == host:
                del addresses[name]

        distinct = dict.fromkeys(address for address in addresses.values() if address)
        return cls(host, stated, override, tuple(distinct))

    @property
    def default(self) -> str:
        """The Node name that the host goes by if it matches no Node."""
        return (self.stated or self.override or self.host).lower()


class Nodes:
    """An index of the cluster's Nodes by name, by short name and by address."""

    def __init__(self, addresses: Mapping[str, Collection[str]]) -> None:
        self._names = frozenset(addresses)
        self._by_name = {_canonical(node): node for node in addresses}
        self._by_address: dict[str, set[str]] = defaultdict(set)
        self._by_short_name: dict[str, set[str]] = defaultdict(set)
        for node, node_addresses in addresses.items():
            self._by_short_name[short_name(node)].add(node)
            for address in (node, *node_addresses):
                self._by_address[_canonical(address)].add(node)

    def __contains__(self, node: object) -> bool:
        return node in self._names

    def find(self, identity: Identity, rivals: Iterable[Identity] = ()) -> str | None:
        """Returns the host's Node, or None if it has none. `rivals` are read only if a short name has to decide."""
        if identity.stated:
            return identity.default if identity.default in self else None

        evidence = self._strong_evidence(identity)
        similar = self._short_name_matches(identity)
        contenders: list[str] = []
        if similar and similar.isdisjoint(_agreed(evidence)):
            similar, contenders = self._contest(identity, similar, rivals)
        if similar:
            evidence[f"its short name {short_name(identity.default)}"] = similar
        if not evidence:
            return None

        agreed = _agreed(evidence)
        if len(agreed) == 1 and not contenders:
            return agreed.pop()

        clues = [f"{clue} fits {names(sorted(nodes))}" for clue, nodes in evidence.items()]
        if contenders:
            clues.append(f"{names(contenders)} of the inventory has that short name too")
        raise Ambiguous(
            f"It is not clear which Node {identity.host} is: {'; '.join(clues)}. "
            f"Set {STATED} for {identity.host} to the name of its Node.",
            agreed or set.union(*evidence.values()),
        )

    def _strong_evidence(self, identity: Identity) -> dict[str, set[str]]:
        """Returns the Nodes that each clue fits. Nodes behind one NAT share an address, which then only narrows it."""
        evidence = {}
        if node := self._by_name.get(_canonical(identity.default)):
            evidence[f"its name {identity.default}"] = {node}

        addresses = list(identity.addresses)
        if _ip(identity.host):
            addresses.append(identity.host)
        for address in addresses:
            nodes = self._by_address.get(_canonical(address))
            if nodes and not _is_local(address):
                evidence[f"its address {address}"] = nodes
        return evidence

    def _short_name_matches(self, identity: Identity) -> set[str]:
        """Returns the Nodes that match but for a domain. Two names with different domains are different machines."""
        name = _canonical(identity.default)
        short = short_name(identity.default)
        if name in self._by_name or _ip(name):
            return set()
        if name == short:
            return self._by_short_name.get(short, set())
        return {self._by_name[short]} if short in self._by_name else set()

    def _contest(self, identity: Identity, similar: set[str], rivals: Iterable[Identity]) -> tuple[set[str], list[str]]:
        """Returns the `similar` Nodes that no rival has a better claim to, and the rivals whose claim is as good."""
        unclaimed = set(similar)
        weak_claims = {}
        for rival in rivals:
            if rival.host == identity.host:
                continue
            if rival.stated:
                unclaimed.discard(rival.default)
                continue

            by_evidence = _agreed(self._strong_evidence(rival))
            by_short_name = self._short_name_matches(rival)
            by_both = by_evidence & by_short_name
            best_claim = by_both or by_evidence
            if len(best_claim) == 1:
                unclaimed -= best_claim
            if len(by_both) != 1:
                weak_claims[rival.host] = by_short_name

        contenders = sorted(host for host, nodes in weak_claims.items() if nodes & unclaimed)
        return unclaimed, contenders


class Inventory:
    """All hosts of an inventory. Reading a host's variables is slow, so `read` is called only for those that matter."""

    def __init__(self, hosts: Iterable[str], read: Callable[[str], Identity]) -> None:
        self._read = read
        self._by_short_name: dict[str, list[str]] = defaultdict(list)
        for host in hosts:
            self._by_short_name[short_name(host)].append(host)

    def sharing(self, short: str) -> list[str]:
        return self._by_short_name.get(short, [])

    def node_of(self, identity: Identity, nodes: Nodes) -> str:
        """Returns the host's Node, or the host's default name if it matches no Node. Raises Ambiguous."""
        return nodes.find(identity, self._rivals(identity)) or identity.default

    def node_called(self, name: str, nodes: Nodes) -> str:
        """Returns the Node that an operator means by the name or address of a host or a Node. Raises Ambiguous."""
        typed = _canonical(name)
        similar_hosts = self._hosts_like(name)
        named_hosts = [host for host in similar_hosts if host == name]
        if not named_hosts:
            named_hosts = [host for host in similar_hosts if _canonical(host) == typed]

        try:
            meant = {self.node_of(self._read(host), nodes) for host in named_hosts}
        except Ambiguous:
            if typed not in nodes:
                raise
            return typed

        host_has_node = any(node in nodes for node in meant)
        may_name_node = not named_hosts or typed in nodes
        if may_name_node and not host_has_node:
            meant = _nodes_called(name, nodes) or meant
        if not meant:
            meant = {self.node_of(self._read(host), nodes) for host in similar_hosts}

        if len(meant) > 1:
            raise Ambiguous(f"{name} could be any of {names(sorted(meant))}. Give the full name of the Node.", meant)
        return meant.pop() if meant else name.lower()

    def _hosts_like(self, name: str) -> list[str]:
        """Returns the hosts that have this name, but for a domain on one side."""
        typed = _canonical(name)
        short = short_name(name)
        if typed == short:
            return self.sharing(short)
        return [host for host in self.sharing(short) if _canonical(host) in (typed, short)]

    def _rivals(self, identity: Identity) -> Iterator[Identity]:
        for host in self.sharing(short_name(identity.default)):
            if host != identity.host:
                yield self._read(host)


def _nodes_called(name: str, nodes: Nodes) -> set[str]:
    """Returns the Nodes that a name or an address may stand for, with no help from the inventory."""
    try:
        node = nodes.find(Identity(name))
    except Ambiguous as error:
        return set(error.candidates)
    return {node} if node else set()


def _agreed(evidence: Mapping[str, set[str]]) -> set[str]:
    """Returns the Nodes that every clue fits, and none if there is no clue."""
    return set.intersection(*evidence.values()) if evidence else set()


def short_name(name: str) -> str:
    """Returns the name without its domain. An address has no shorter form."""
    canonical = _canonical(name)
    return canonical if _ip(canonical) else canonical.partition(".")[0]


def read_nodes(client: Client) -> Nodes:
    """Reads all Nodes from a Table, which gives only each Node's first internal and first external address."""
    table = read_table(client)
    columns = [index for index, column in enumerate(table["columnDefinitions"]) if column["name"] in _ADDRESS_COLUMNS]
    addresses = {}
    for row in table.get("rows") or ():
        cells = row["cells"]
        addresses[cells[0]] = [cells[index] for index in columns if cells[index] != "<none>"]
    return Nodes(addresses)


def read_table(client: Client, **query: Any) -> dict[str, Any]:
    """Reads all Nodes in one request. A row of a Table is some fifty times smaller than its Node."""
    accept = "application/json;as=Table;v=v1;g=meta.k8s.io"
    return client.get("/api/v1/nodes", accept=accept, includeObject="None", **query)


def _through_gateway(lookup: Lookup) -> bool:
    """Whether the host has an SSH port of its own. Then ansible_host is probably a machine that forwards to many."""
    try:
        return any(str(lookup(name) or 22).strip() != "22" for name in PORTS)
    except InputError:
        return True


def _ip(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    # Parsing is slow, and most names are not addresses.
    if ":" not in name and not name[:1].isdigit():
        return None
    try:
        address = ipaddress.ip_address(name.strip("[]").partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _canonical(name: str) -> str:
    return str(_ip(name) or name.lower().rstrip("."))


def _is_local(address: str) -> bool:
    parsed = _ip(address)
    if parsed:
        return parsed.is_loopback or parsed.is_unspecified
    return _canonical(address) == "localhost"
