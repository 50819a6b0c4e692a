"""The addresses of a host that joins."""

import ipaddress
from collections.abc import Iterable
from contextlib import suppress

from ..._plan import Cluster, Host, Refusal
from ..._plan.components import layouts

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
_VARIABLES = {4: "ip", 6: "ip6"}


def parse(texts: Iterable[str]) -> list[Address]:
    """Those that are addresses. A Node's list has its names too."""
    found = []
    for text in texts:
        with suppress(ValueError):
            found.append(ipaddress.ip_address(text.strip()))
    return found


def node_ips(peer: Host) -> list[Address]:
    """Those in its kubelet's --node-ip. `::` and 0.0.0.0 only choose a family."""
    given = layouts.next_flags(peer.kubelet, peer.kubelet.files).get("node-ip", [""])[-1]
    return [address for address in parse(given.split(",")) if not address.is_unspecified]


def has_ipv6(cluster: Cluster) -> bool:
    networking = cluster.config.get("networking") or {}
    return any(":" in str(networking.get(key, "")) for key in ("podSubnet", "serviceSubnet"))


def of_node(host: Host, peer: Host, cluster: Cluster) -> list[str]:
    """One of each family that the peer has, in the peer's order: the inventory's, or else the nearest to the peer's."""
    own = parse(host.seen.system.addresses)
    stated = parse(filter(None, (host.wanted.ip6, host.wanted.ip)))
    for address in stated:
        if address not in own:
            name = "ip" if str(address) == host.wanted.ip else "ip6"
            raise Refusal(f"{name} is {address}, but the host has only {', '.join(map(str, own))}. Correct it.")
    chosen = {address.version: address for address in stated}
    theirs = node_ips(peer)
    if not theirs:
        first = parse(filter(None, [host.wanted.ip])) or parse(cluster.node_of(peer).addresses)[:1]
        also = [address for address in stated if has_ipv6(cluster)]
        theirs = list({address.version: address for address in [*first, *also]}.values())
    if not theirs:
        raise Refusal("It cannot be told which of its addresses the node should have. Set ip.")
    for model in theirs:
        candidates = [address for address in own if address.version == model.version]
        if not candidates:
            raise Refusal(
                f"Its peer {peer.name} is a node at {' and '.join(map(str, theirs))}, and it has no IPv{model.version} "
                f"address. Give it one; {_VARIABLES[model.version]} says which, if it has several."
            )
        chosen.setdefault(model.version, min(candidates, key=lambda address: int(address) ^ int(model)))
    return [str(chosen[model.version]) for model in theirs]
