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
        """A bad name is noted in `problems`, or without them raises InputError.

        An address that cannot be templated is only no evidence: it often needs facts that are absent.
        """
        noted, ignored = problems or Problems(), Problems()
        stated, override = (noted.read(lookup, name, text, "").lower() for name in (STATED, OVERRIDE))
        if problems is None:
            noted.check()
        addresses = {name: ignored.read(lookup, name, text, "") for name in ADDRESSES}
        through_gateway = _through_gateway(lookup)
        for name in TARGETS:
            # In a task, Ansible fills in the host's name, which must not compete with kube_override_hostname.
            if through_gateway or addresses[name] == host:
                del addresses[name]
        return cls(host, stated, override, tuple(dict.fromkeys(filter(None, addresses.values()))))

    @property
    def default(self) -> str:
        """Its name if it matches no Node."""
        return (self.stated or self.override or self.host).lower()


class Nodes:
    """The cluster's Nodes, from the addresses of each."""

    def __init__(self, addresses: Mapping[str, Collection[str]]) -> None:
        self._names = frozenset(addresses)
        self._by_name = {_canonical(node): node for node in addresses}
        self._by_address: dict[str, set[str]] = defaultdict(set)
        self._by_short_name: dict[str, set[str]] = defaultdict(set)
        for node, own in addresses.items():
            self._by_short_name[short_name(node)].add(node)
            for address in (node, *own):
                self._by_address[_canonical(address)].add(node)

    def __contains__(self, node: object) -> bool:
        return node in self._names

    def find(self, identity: Identity, rivals: Iterable[Identity] = ()) -> str | None:
        """The host's Node; None if there is none. `rivals` are read only if a short name has to decide."""
        if identity.stated:
            return identity.default if identity.default in self else None
        evidence = self._strong_evidence(identity)
        similar, contenders = self._short_name_matches(identity), list[str]()
        if similar and not (evidence and similar & set.intersection(*evidence.values())):
            similar, contenders = self._contest(identity, similar, rivals)
        if similar:
            evidence[f"its short name {short_name(identity.default)}"] = similar
        if not evidence:
            return None
        agreed = set.intersection(*evidence.values())
        if len(agreed) == 1 and not contenders:
            return agreed.pop()
        clues = [f"{clue} fits {names(sorted(nodes))}" for clue, nodes in evidence.items()]
        clues += [f"{names(contenders)} of the inventory has that short name too"] * bool(contenders)
        raise Ambiguous(
            f"It is not clear which Node {identity.host} is: {'; '.join(clues)}. "
            f"Set {STATED} for {identity.host} to the name of its Node.",
            agreed or set.union(*evidence.values()),
        )

    def _strong_evidence(self, identity: Identity) -> dict[str, set[str]]:
        """The Nodes that each clue fits. Nodes behind one NAT share an address, which then only narrows the choice."""
        evidence = {}
        if node := self._by_name.get(_canonical(identity.default)):
            evidence[f"its name {identity.default}"] = {node}
        for address in (*identity.addresses, *([identity.host] if _ip(identity.host) else [])):
            if not _is_local(address) and (nodes := self._by_address.get(_canonical(address))):
                evidence[f"its address {address}"] = nodes
        return evidence

    def _short_name_matches(self, identity: Identity) -> set[str]:
        """Two qualified names with different domains are different machines."""
        name, short = _canonical(identity.default), short_name(identity.default)
        if name in self._by_name or _ip(name):
            return set()
        if name == short:
            return self._by_short_name.get(short, set())
        return {self._by_name[short]} if short in self._by_name else set()

    def _contest(self, identity: Identity, similar: set[str], rivals: Iterable[Identity]) -> tuple[set[str], list[str]]:
        """Those of `similar` that no rival has a better claim to, and the rivals whose claim is as good."""
        left, weak = set(similar), {}
        for rival in rivals:
            if rival.host == identity.host:
                continue
            if rival.stated:
                left.discard(rival.default)
                continue
            strong, short = self._strong_evidence(rival), self._short_name_matches(rival)
            agreed = set.intersection(*strong.values()) if strong else set()
            settled = agreed & short or agreed
            if len(settled) == 1:
                left -= settled
            if len(agreed & short) != 1:
                weak[rival.host] = short
        return left, sorted(host for host, nodes in weak.items() if nodes & left)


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
        """Its default name if it matches no Node. Raises Ambiguous."""
        return nodes.find(identity, self._rivals(identity)) or identity.default

    def node_called(self, name: str, nodes: Nodes) -> str:
        """The Node that an operator means by the name or address of a host or a Node. Raises Ambiguous."""
        typed, short = _canonical(name), short_name(name)
        similar = [host for host in self.sharing(short) if typed == short or _canonical(host) in (typed, short)]
        same = [host for host in similar if host == name] or [host for host in similar if _canonical(host) == typed]
        try:
            meant = {self.node_of(self._read(host), nodes) for host in same}
        except Ambiguous:
            if typed not in nodes:
                raise
            return typed
        if not any(node in nodes for node in meant):
            try:
                found = nodes.find(Identity(name)) if not same or typed in nodes else None
                meant = {found} if found else meant
            except Ambiguous as error:
                meant = set(error.candidates)
        meant = meant or {self.node_of(self._read(host), nodes) for host in similar}
        if len(meant) > 1:
            raise Ambiguous(f"{name} could be any of {names(sorted(meant))}. Give the full name of the Node.", meant)
        return meant.pop() if meant else name.lower()

    def _rivals(self, identity: Identity) -> Iterator[Identity]:
        for host in self.sharing(short_name(identity.default)):
            if host != identity.host:
                yield self._read(host)


def short_name(name: str) -> str:
    """An address has no shorter form."""
    canonical = _canonical(name)
    return canonical if _ip(canonical) else canonical.partition(".")[0]


def read_nodes(client: Client) -> Nodes:
    """A Table gives only each Node's first internal and first external address."""
    table = read_table(client)
    columns = [at for at, column in enumerate(table["columnDefinitions"]) if column["name"] in _ADDRESS_COLUMNS]
    rows = (row["cells"] for row in table.get("rows") or ())
    return Nodes({cells[0]: [cells[at] for at in columns if cells[at] != "<none>"] for cells in rows})


def read_table(client: Client, **query: Any) -> dict[str, Any]:
    """All Nodes in one request. A row of a Table is some fifty times smaller than its Node."""
    accept = "application/json;as=Table;v=v1;g=meta.k8s.io"
    return client.get("/api/v1/nodes", accept=accept, includeObject="None", **query)


def _through_gateway(lookup: Lookup) -> bool:
    """With a port of its own, ansible_host is probably a machine that forwards to many."""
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
    return parsed.is_loopback or parsed.is_unspecified if parsed else _canonical(address) == "localhost"
