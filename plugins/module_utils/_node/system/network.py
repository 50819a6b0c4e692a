"""A host's addresses, read from /proc: it may have no `ip` yet."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from . import files

_TEMPORARY_OR_FAILED = 0x01 | 0x08
_LISTENING = "0A"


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


def listening_addresses(process: Path) -> list[tuple[str, int]]:
    """The addresses and TCP ports at which this host reaches a process, which is given by its directory in /proc."""
    open_files = set()
    with contextlib.suppress(OSError):
        for descriptor in (process / "fd").iterdir():
            with contextlib.suppress(OSError):
                open_files.add(os.readlink(descriptor))
    found = []
    for table in ("tcp", "tcp6"):
        for row in map(str.split, (files.read(f"/proc/net/{table}") or "").splitlines()[1:]):
            if row[3] == _LISTENING and f"socket:[{row[9]}]" in open_files:
                address, _colon, port = row[1].partition(":")
                found.append((_reachable(address), int(port, 16)))
    return found


def _reachable(hexadecimal: str) -> str:
    words = [int(hexadecimal[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(hexadecimal), 8)]
    address = ipaddress.ip_address(b"".join(words))
    # Go listens on both families when it is told to listen on every address of either.
    return "127.0.0.1" if address.is_unspecified else str(address)


def _ipv6() -> list[Link]:
    found = []
    for line in (files.read("/proc/net/if_inet6") or "").splitlines():
        number, _index, prefix, scope, flags, name = line.split()
        if scope == "00" and not int(flags, 16) & _TEMPORARY_OR_FAILED:
            address = ipaddress.IPv6Interface((int(number, 16), int(prefix, 16)))
            found.append(Link(str(address.ip), str(address.network), name))
    return found
