"""The hosts and groups that a cluster's Nodes stand for. Pure."""

import ipaddress
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from ....module_utils._node.system.commands import flag
from ..._common import LOOPBACK, SlotwiseError
from ..._kube.client import Json
from ..._kube.objects.nodes import CONTROL_PLANE_ROLE
from . import groups


@dataclass(frozen=True)
class NodeHost:
    name: str
    address: str | None
    groups: tuple[str, ...]
    node: dict[str, Any]  # The variable `k8s_node`.


def hosts(nodes: Sequence[Json], api_server_pods: Iterable[Json]) -> list[NodeHost]:
    control_planes = {node["metadata"]["name"] for node in nodes if CONTROL_PLANE_ROLE in _labels(node)}
    # Any kubelet can create a mirror pod with an API server's label.
    trusted = [pod for pod in api_server_pods if pod["spec"].get("nodeName") in control_planes]
    etcd_servers = {server for pod in trusted for server in _etcd_servers(pod)}
    return [_host(node, etcd_servers) for node in nodes]


def _host(node: Json, etcd_servers: Collection[str]) -> NodeHost:
    name = node["metadata"]["name"]
    if name in LOOPBACK:
        raise SlotwiseError(
            f"A Node is called {name}, which to Ansible is the controller. List this cluster's hosts in a file instead."
        )
    status = node.get("status") or {}
    entries = status.get("addresses") or ()
    described = {
        "name": name,
        "labels": _labels(node),
        "taints": node["spec"].get("taints") or [],
        "addresses": {entry["type"]: entry["address"] for entry in reversed(entries)},
        "info": status.get("nodeInfo") or {},
    }
    reachable = [*_ip_addresses(entries, "InternalIP"), *_ip_addresses(entries, "ExternalIP")]
    in_groups = _roles(node)
    if any(known in etcd_servers for known in (name, *reachable)):
        in_groups.append(groups.ETCD)
    return NodeHost(name, next(iter(reachable), None), tuple(in_groups), described)


def _roles(node: Json) -> list[str]:
    labels = _labels(node)
    if labels.get("kubernetes.io/os", "linux") != "linux":
        return []
    if CONTROL_PLANE_ROLE not in labels:
        return [groups.NODE]
    taints = node["spec"].get("taints") or ()
    if any(taint["key"] == CONTROL_PLANE_ROLE for taint in taints):
        return [groups.CONTROL_PLANE]
    return [groups.CONTROL_PLANE, groups.NODE]


def _labels(node: Json) -> dict[str, str]:
    return node["metadata"].get("labels") or {}


def _ip_addresses(entries: Iterable[Json], kind: str) -> list[str]:
    """The API takes any text for an address. Only one that can be another machine's may reach SSH's command line."""
    found = []
    for entry in entries:
        if entry["type"] == kind and "%" not in entry["address"]:
            with suppress(ValueError):
                address = ipaddress.ip_address(entry["address"])
                unmapped = getattr(address, "ipv4_mapped", None) or address
                if not (unmapped.is_loopback or unmapped.is_unspecified or unmapped.is_link_local):
                    found.append(str(address))
    return found


def _etcd_servers(pod: Json) -> list[str]:
    container = pod["spec"]["containers"][0]
    argv = [*container.get("command", ()), *container.get("args", ())]
    urls = (flag(argv, "etcd-servers") or "").split(",")
    return [urlsplit(url).hostname or "" for url in urls]
