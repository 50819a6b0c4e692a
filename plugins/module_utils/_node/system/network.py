"""A host's addresses, read from /proc: it may have no `ip` yet."""

from __future__ import annotations

import ipaddress
import re
import sys
from dataclasses import dataclass

from . import files

_TEMPORARY_OR_FAILED = 0x01 | 0x08
_ALL_ZEROS = "00000000"
_ALL_ONES = "FFFFFFFF"


@dataclass(frozen=True)
class Link:
    """An address that is on a network, unlike those that kube-proxy or a DNS cache gives every node."""

    address: str
    network: str
    interface: str


def addresses() -> list[str]:
    local = re.findall(r"\|-- (\S+)\n\s+/32 host LOCAL", files.read("/proc/net/fib_trie") or "")
    ipv4 = sorted({address for address in local if not address.startswith("127.")})
    return ipv4 + [link.address for link in _ipv6()]


def links(of: list[str]) -> list[Link]:
    """Returns the links of the given IPv4 addresses, and those of all the host's IPv6 addresses."""
    routes = _direct_routes()
    ipv4 = [ipaddress.IPv4Address(address) for address in of if ":" not in address]
    ipv4_links = []
    for address in ipv4:
        ipv4_links += [
            Link(str(address), str(network), interface)
            for network, interface in routes
            if address in network and interface != "*"
        ]
    return ipv4_links + [link for link in _ipv6() if not link.network.endswith("/128")]


def _direct_routes() -> list[tuple[ipaddress.IPv4Network, str]]:
    """Returns each IPv4 network that is reached with no gateway, and its interface."""
    routes = []
    for line in (files.read("/proc/net/route") or "").splitlines()[1:]:
        interface, destination, gateway, _flags, _references, _use, _metric, mask, *_rest = line.split()
        if gateway == _ALL_ZEROS and mask not in (_ALL_ZEROS, _ALL_ONES):
            network = ipaddress.IPv4Network(f"{_ipv4(destination)}/{_ipv4(mask)}")
            routes.append((network, interface))
    return routes


def _ipv4(hexadecimal: str) -> ipaddress.IPv4Address:
    return ipaddress.IPv4Address(int(hexadecimal, 16).to_bytes(4, sys.byteorder))


def _ipv6() -> list[Link]:
    global_links = []
    for line in (files.read("/proc/net/if_inet6") or "").splitlines():
        number, _index, prefix, scope, flags, name = line.split()
        if scope == "00" and not int(flags, 16) & _TEMPORARY_OR_FAILED:
            address = ipaddress.IPv6Interface((int(number, 16), int(prefix, 16)))
            global_links.append(Link(str(address.ip), str(address.network), name))
    return global_links
