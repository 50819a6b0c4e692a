"""Reads from the API what the decision needs."""

from __future__ import annotations

import base64
import dataclasses
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import yaml

from .._cluster import records, unfinished
from .._cluster.client import ApiError, Client, Forbidden, Json, NotFound
from .._cluster.drain_options import DrainOptions
from .._errors import SlotwiseError
from .._plan import kubelet, manifests
from .._plan.labels import Metadata, TaintKey
from .._plan.model import Cluster, Host, Node
from .._plan.release import Version
from . import node_pods

MANAGED, JOINED = "managed", "joined"
"""Our records on a Node: the labels and taints that we set, and that we saw its join through."""
SYSTEM_PODS = "/api/v1/namespaces/kube-system/pods"
DAEMON_SETS = "/apis/apps/v1/namespaces/kube-system/daemonsets"
_CONFIG_MAPS = "/api/v1/namespaces/{}/configmaps/{}"
_ADVERTISED = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"
_PARALLEL = 8


def cluster(client: Client) -> Cluster:
    return _cluster(client, {node.name: node for node in map(parse_node, client.list(records.NODES))}, {})


def cluster_again(client: Client, known: Cluster, only: str) -> Cluster:
    """Of the workers just that Node is read again, so that the cost does not grow with the cluster."""
    found = [*client.list(records.NODES, labelSelector="node-role.kubernetes.io/control-plane")]
    again = {only, *(node.name for node in known.control_planes)}
    unlabelled = again - {node["metadata"]["name"] for node in found}
    found += filter(None, (client.find(records.node_path(name)) for name in unlabelled))
    nodes = {name: node for name, node in known.nodes.items() if name not in again}
    return _cluster(client, nodes | {node.name: node for node in map(parse_node, found)}, known.access_ips)


def _cluster(client: Client, nodes: Mapping[str, Node], access_ips: Mapping[str, str]) -> Cluster:
    config = _document(client, "kubeadm-config", "ClusterConfiguration")
    version = Version.find(config.get("kubernetesVersion"))
    if version is None:
        raise SlotwiseError(
            "The ConfigMap kube-system/kubeadm-config is missing, or has no kubernetesVersion. slotwise.kube works on "
            "clusters that kubeadm or Kubespray built; if this is one, restore that ConfigMap."
        )
    endpoint, ca = cluster_info(client)
    proxy = client.find(f"{DAEMON_SETS}/kube-proxy")
    servers = _api_server_pods(client, nodes)
    annotations = {node: pod["metadata"].get("annotations") or {} for node, pod in servers.items()}
    return Cluster(
        nodes=nodes,
        config=config,
        version=version,
        ca=ca,
        kubelet_config=_document(client, "kubelet-config", "kubelet"),
        api_servers=_versions(servers),
        api_addresses={node: each[_ADVERTISED] for node, each in annotations.items() if _ADVERTISED in each},
        endpoint=endpoint,
        kube_proxy_image=manifests.own_container("kube-proxy", proxy["spec"]["template"])["image"] if proxy else None,
        etcd_consumers=_etcd_consumers(client),
        access_ips=access_ips,
    )


def cluster_info(client: Client) -> tuple[str, str]:
    """The endpoint and the CA that kubeadm tells new nodes of."""
    try:
        entry = _document(client, "cluster-info", "kubeconfig", "kube-public")["clusters"][0]["cluster"]
        return entry["server"], base64.b64decode(entry["certificate-authority-data"]).decode()
    except (LookupError, TypeError, ValueError):
        raise SlotwiseError(
            "The ConfigMap kube-public/cluster-info is missing or damaged. "
            "`kubeadm init phase bootstrap-token` makes it, and also a join token and anonymous access to it."
        ) from None


def api_servers(client: Client, nodes: Collection[str]) -> dict[str, Version]:
    return _versions(_api_server_pods(client, nodes))


def _api_server_pods(client: Client, nodes: Collection[str]) -> dict[str, Json]:
    """The mirror pod of a Node that was removed stays for a while."""
    pods = client.list(SYSTEM_PODS, labelSelector="component=kube-apiserver,tier=control-plane")
    return {pod["spec"]["nodeName"]: pod for pod in pods if pod["spec"].get("nodeName") in nodes}


def _versions(pods: Mapping[str, Json]) -> dict[str, Version]:
    images = {node: manifests.own_container("kube-apiserver", pod)["image"] for node, pod in pods.items()}
    return {node: version for node, image in images.items() if (version := Version.of_image(image))}


def parse_node(node: Json) -> Node:
    status, managed = node.get("status") or {}, records.read(node, MANAGED) or {}
    cordon = records.read(node, records.CORDON) or {}
    addresses = sorted(status.get("addresses") or (), key=lambda entry: entry["type"] != "InternalIP")
    return Node(
        name=node["metadata"]["name"],
        ready=records.is_ready(node),
        cordon=records.cordon_of(node).value,
        version=Version.find((status.get("nodeInfo") or {}).get("kubeletVersion")),
        addresses=tuple(entry["address"] for entry in addresses),
        metadata=Metadata(node["metadata"].get("labels") or {}, _taints(node["spec"].get("taints"))),
        ours=Metadata(managed.get("labels") or {}, _taints(managed.get("taints"))),
        joined=records.read(node, JOINED) is not None,
        capacity=status.get("capacity") or {},
        unfinished=unfinished.read(node),
        broken_before_cordon=tuple(cordon.get("unready_daemonsets", ())),
    )


def with_configz(client: Client, hosts: Sequence[Host], known: Cluster) -> list[Host]:
    """Adds the kubelet's own word on its settings, where that bears on the decision."""

    def one(host: Host) -> Host:
        node = known.nodes.get(host.node_name)
        if node and node.ready and kubelet.needs_configz(host):
            return dataclasses.replace(host, configz=configz(client, node.name, 10))
        return host

    with ThreadPoolExecutor(_PARALLEL) as pool:
        return list(pool.map(one, hosts))


def with_pods(client: Client, hosts: Sequence[Host], drains: Mapping[str, DrainOptions]) -> list[Host]:
    """Adds its pods to each of the hosts that `drains` has options for."""

    def one(host: Host) -> Host:
        if host.name not in drains:
            return host
        return dataclasses.replace(host, pods=node_pods.read(client, host.node_name, drains[host.name]))

    with ThreadPoolExecutor(_PARALLEL) as pool:
        return list(pool.map(one, hosts))


def configz(client: Client, node: str, patience: float) -> Json | None:
    """None if the kubelet does not serve it, or cannot be reached; its files then have to speak for it."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return dict(client.patient(0).get(f"{records.node_path(node)}/proxy/configz")["kubeletconfig"])
        except ApiError as error:
            # The kubelet refuses too, for as long as it cannot ask its own API server. That is not a missing right.
            if isinstance(error, Forbidden) and error.body.get("kind") == "Status":
                raise
            if isinstance(error, NotFound) or time.monotonic() >= deadline:
                return None
        time.sleep(0.5)


def _taints(taints: Iterable[Mapping[str, str]] | None) -> dict[TaintKey, str]:
    return {TaintKey(taint["key"], taint["effect"]): taint.get("value", "") for taint in taints or ()}


def _data(client: Client, name: str, namespace: str = "kube-system") -> dict[str, str]:
    return dict((client.find(_CONFIG_MAPS.format(namespace, name)) or {}).get("data") or {})


def _document(client: Client, name: str, key: str, namespace: str = "kube-system") -> dict[str, Any]:
    try:
        return dict(
            yaml.load(_data(client, name, namespace).get(key, ""), getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}
        )
    except (yaml.YAMLError, ValueError, TypeError):
        raise SlotwiseError(
            f"{key} in the ConfigMap {namespace}/{name} is not a YAML mapping. Fix it with kubectl edit."
        ) from None


def _etcd_consumers(client: Client) -> tuple[str, ...]:
    """The network plugins that keep their state in etcd, and take their certificate from the host and not a Secret."""
    cilium = _data(client, "cilium-config")
    uses = {
        "calico": "calico-node" if _data(client, "calico-config").get("etcd_endpoints") else None,
        "cilium": "cilium" if cilium.get("identity-allocation-mode") == "kvstore" else None,
    }

    def from_secret(daemon_set: str) -> bool:
        found = client.find(f"{DAEMON_SETS}/{daemon_set}")
        volumes = found["spec"]["template"]["spec"].get("volumes") or () if found else ()
        return any("secret" in volume and "etcd" in volume["name"] for volume in volumes)

    return tuple(plugin for plugin, daemon_set in uses.items() if daemon_set and not from_secret(daemon_set))
