"""A host's addresses, read from /proc: it may have no `ip` yet."""

from __future__ import annotations

import ipaddress
import re
import sys
from dataclasses import dataclass

from . import files

_TEMPORARY_OR_FAILED = 0x01 | 0x08


@dataclass(frozen=True)
class Link:
    """An address that is on a network, unlike those that kube-proxy or a DNS cache gives every node."""

    address: str
    network: str
    interface: str


def addresses() -> list[str]:
    ipv4 = re.findall(r"\|-- (\S+)\n\s+/32 host LOCAL", files.read("/proc/net/fib_trie") or "")
    return [*sorted({address for address in ipv4 if not address.startswith("127.")}), *(one.address for one in _ipv6())]


def links(of: list[str]) -> list[Link]:
    def network(row: list[str]) -> ipaddress.IPv4Network:
        base, mask = (ipaddress.IPv4Address(int(row[column], 16).to_bytes(4, sys.byteorder)) for column in (1, 7))
        return ipaddress.IPv4Network(f"{base}/{mask}")

    rows = [line.split() for line in (files.read("/proc/net/route") or "").splitlines()[1:]]
    direct = [(network(row), row[0]) for row in rows if row[2] == "00000000" and row[7] not in ("0" * 8, "F" * 8)]
    ipv4 = [ipaddress.IPv4Address(address) for address in of if ":" not in address]
    found = [Link(str(one), str(net), name) for one in ipv4 for net, name in direct if one in net and name != "*"]
    return found + [link for link in _ipv6() if not link.network.endswith("/128")]


def _ipv6() -> list[Link]:
    found = []
    for line in (files.read("/proc/net/if_inet6") or "").splitlines():
        number, _index, prefix, scope, flags, name = line.split()
        if scope == "00" and not int(flags, 16) & _TEMPORARY_OR_FAILED:
            address = ipaddress.IPv6Interface((int(number, 16), int(prefix, 16)))
            found.append(Link(str(address.ip), str(address.network), name))
    return found
