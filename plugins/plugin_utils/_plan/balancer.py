"""Keeps the list of API servers in a Kubespray worker's local balancer equal to the cluster's control planes."""

from __future__ import annotations

import hashlib
import re

from ...module_utils._node import orders
from ...module_utils._node.balancer import port
from ...module_utils._node.facts import Balancer
from .addresses import bracketed
from .model import Cluster, Host, HostPlan, Level

_SERVER = re.compile(
    r"(?m)^[ \t]*server[ \t]+(?P<name>\S+[ \t]+)?\[?(?P<address>[\w.:-]+?)\]?:(?P<port>\d+)(?=[;\s]).*\n"
)
_CHECKSUM = re.compile(r"(-cfg-checksum:\s*)\S+")
FOLLOW = "the workers' local balancers follow in slots; those outside --limit do so at their next upgrade"


def servers(config: str) -> list[str]:
    return [line["address"] for line in _SERVER.finditer(config)]


def files(balancer: Balancer, cluster: Cluster) -> dict[str, str]:
    """The configuration, and the manifest with its checksum. An entry that leads to a control plane stays as it is."""
    lines = list(_SERVER.finditer(balancer.config))
    known = {
        node.name: [*filter(None, [cluster.access_ips.get(node.name)]), *node.addresses]
        for node in cluster.control_planes
    }
    kept = [line for line in lines if any(line["address"] in addresses for addresses in known.values())]
    config = balancer.config
    # If no entry is one that we know, the control planes are reached in some way that we do not understand.
    if kept:
        model, listed = kept[0], {line["address"] for line in kept}
        added = [
            model.group()
            .replace(f"{bracketed(model['address'])}:", f"{bracketed(addresses[0])}:")
            .replace(f"server {model['name']}", f"server {name} ")
            for name, addresses in known.items()
            if addresses and not listed.intersection(addresses)
        ]
        block = "".join([*(line.group() for line in kept), *added])
        config = config[: lines[0].start()] + block + _SERVER.sub("", config[lines[0].start() :])
    checksum = hashlib.sha1(config.encode(), usedforsecurity=False).hexdigest()
    return {balancer.config_path: config, balancer.manifest_path: _CHECKSUM.sub(rf'\1"{checksum}"', balancer.manifest)}


def decide(host: Host, balancer: Balancer, cluster: Cluster, plan: HostPlan) -> None:
    wanted = files(balancer, cluster)
    before, after = servers(balancer.config), servers(wanted[balancer.config_path])
    if before != after:
        plan.differs("balancer", Level.RESTART, f"local {balancer.program}", " ".join(before), " ".join(after))
    elif balancer.newer:
        plan.change("balancer", Level.RESTART, f"{balancer.config_path} changed after {balancer.program} started")
    else:
        return
    plan.restarts.add(balancer.program)
    plan.orders["rebalance"] = orders.Rebalance(balancer.program, wanted, port(balancer.config), host.wanted.timeout)
