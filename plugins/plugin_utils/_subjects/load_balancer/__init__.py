"""Keeps the list of API servers in a Kubespray worker's local load balancer equal to the cluster's control planes."""

import hashlib
import re

from ....module_utils._node import paths
from ....module_utils._node.subjects.control_plane.control_plane_checks import KubeletIsLetIn
from ....module_utils._node.subjects.load_balancer import FindLoadBalancer, LoadBalancer, RestartLoadBalancer, port
from ....module_utils._node.system.files import Write
from ..._common import bracketed
from ..._plan import Cluster, Draft, Goal, Host, Level, Phase, Subject, open_transactions, proposes

_SERVER = re.compile(
    r"(?m)^[ \t]*server[ \t]+(?P<name>\S+[ \t]+)?\[?(?P<address>[\w.:-]+?)\]?:(?P<port>\d+)(?=[;\s]).*\n"
)
_CHECKSUM = re.compile(r"(-cfg-checksum:\s*)\S+")
FOLLOW = "the workers' local load balancers follow in slots; those outside --limit do so at their next upgrade"


def servers(config: str) -> list[str]:
    return [line["address"] for line in _SERVER.finditer(config)]


def files(balancer: LoadBalancer, cluster: Cluster) -> dict[str, str]:
    """Returns the wanted configuration, and the manifest with its checksum, by their paths."""
    config = _with_control_planes(balancer.config, cluster)
    checksum = hashlib.sha1(config.encode(errors="surrogateescape"), usedforsecurity=False).hexdigest()
    return {balancer.config_path: config, balancer.manifest_path: _CHECKSUM.sub(rf'\1"{checksum}"', balancer.manifest)}


def _with_control_planes(config: str, cluster: Cluster) -> str:
    """Returns the configuration with an entry for each control plane. An entry that leads to one stays as it is."""
    addresses_by_node = {}
    for node in cluster.control_planes:
        access_ip = cluster.access_ips.get(node.name)
        addresses_by_node[node.name] = [access_ip, *node.addresses] if access_ip else list(node.addresses)

    lines = list(_SERVER.finditer(config))
    kept = [line for line in lines if any(line["address"] in addresses for addresses in addresses_by_node.values())]
    if not kept:
        # The control planes are reached in some way that we do not understand.
        return config

    model = kept[0]
    listed = {line["address"] for line in kept}
    entries = [line.group() for line in kept]
    for name, addresses in addresses_by_node.items():
        if addresses and listed.isdisjoint(addresses):
            entry = model.group().replace(f"{bracketed(model['address'])}:", f"{bracketed(addresses[0])}:")
            entries.append(entry.replace(f"server {model['name']}", f"server {name} "))
    start = lines[0].start()
    return config[:start] + "".join(entries) + _SERVER.sub("", config[start:])


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    balancer = host.seen.find(LoadBalancer)
    if balancer is None:
        return
    wanted = files(balancer, cluster)
    program = balancer.program
    before = " ".join(servers(balancer.config))
    after = " ".join(servers(wanted[balancer.config_path]))
    if before != after:
        draft.differs("balancer", Level.RESTART, f"local {program}", before, after, binding=False)
    elif balancer.newer:
        draft.change("balancer", Level.RESTART, f"{balancer.config_path} changed after {program} started")
    checks = host.wanted.unless_waived(KubeletIsLetIn(host.node_name, f"https://127.0.0.1:{port(balancer.config)}"))
    writes = [Write(path, content) for path, content in wanted.items()]
    restart = RestartLoadBalancer(checks, program, writes, port(balancer.config), host.wanted.timeout)
    if draft.proposal.changes:
        draft.step(Phase.RESTARTED, restart, restarts=frozenset({program}))
    elif open_transactions.is_open(host, paths.PREVIOUS_BALANCER):
        open_transactions.settle(draft, Level.RESTART, Phase.RESTARTED, restart)


SUBJECT = Subject(propose, goals=(Goal.UPGRADE, Goal.UPDATE_ENDPOINTS), probe=lambda _host: FindLoadBalancer())
