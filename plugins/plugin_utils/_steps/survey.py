"""Reads from the API what the decision needs."""

from __future__ import annotations

import base64
import dataclasses
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import yaml

from .._cluster import records
from .._cluster.client import ApiError, Client, Forbidden, Json, NotFound
from .._cluster.pods import PODS, Pod
from .._errors import SlotwiseError
from .._plan import kubelet, labels
from .._plan.labels import Metadata, Placement, TaintKey
from .._plan.model import Cluster, Host, Node
from .._plan.release import Version

MANAGED, JOINED = "managed", "joined"
"""Our records on a Node: the labels and taints that we set, and that we saw its join through."""
SYSTEM_PODS = "/api/v1/namespaces/kube-system/pods"
DAEMON_SETS = "/apis/apps/v1/namespaces/kube-system/daemonsets"
_CONFIG_MAPS = "/api/v1/namespaces/{}/configmaps/{}"
_PARALLEL = 8


def cluster(client: Client, access_ips: Mapping[str, str], only: str | None = None) -> Cluster:
    """With `only`, of the workers just that Node is read, so that the cost does not grow with the cluster."""
    config = _document(client, "kubeadm-config", "ClusterConfiguration")
    version = Version.find(config.get("kubernetesVersion"))
    if version is None:
        raise SlotwiseError(
            "The cluster has no ConfigMap kube-system/kubeadm-config, so neither kubeadm nor Kubespray built it."
        )
    if only:
        found = [*client.list(records.NODES, labelSelector="node-role.kubernetes.io/control-plane")]
        found += filter(None, [client.find(records.node_path(only))])
    nodes = {node.name: node for node in map(parse_node, found if only else client.list(records.NODES))}
    endpoint, ca = cluster_info(client)
    proxy = client.find(f"{DAEMON_SETS}/kube-proxy")
    return Cluster(
        nodes=nodes,
        config=config,
        version=version,
        ca=ca,
        kubelet_config=_document(client, "kubelet-config", "kubelet"),
        api_servers=api_servers(client, nodes),
        endpoint=endpoint,
        kube_proxy_image=proxy["spec"]["template"]["spec"]["containers"][0]["image"] if proxy else None,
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
            "`kubeadm init phase bootstrap-token` makes it."
        ) from None


def api_servers(client: Client, nodes: Iterable[str]) -> dict[str, Version]:
    """The mirror pod of a Node that was removed stays for a while."""
    pods = client.list(SYSTEM_PODS, labelSelector="component=kube-apiserver,tier=control-plane")
    images = {pod["spec"].get("nodeName"): pod["spec"]["containers"][0]["image"] for pod in pods}
    found = {node: Version.of_image(images[node]) for node in nodes if node in images}
    return {node: version for node, version in found.items() if version}


def parse_node(node: Json) -> Node:
    status, managed = node.get("status") or {}, records.read(node, MANAGED) or {}
    records.read(node, records.CORDON)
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
    )


def enrich(client: Client, hosts: Sequence[Host], known: Cluster) -> list[Host]:
    """Adds the kubelet's own settings and the node's pods, where they bear on the decision."""

    def one(host: Host) -> Host:
        node = known.nodes.get(host.node_name)
        if node is None or host.facts is None:
            return host
        if node.ready and kubelet.needs_configz(host):
            host = dataclasses.replace(host, configz=configz(client, node.name, 10))
        if labels.converge(node.metadata, node.ours, host.wanted.metadata)[0] != node.metadata:
            pods = client.list(PODS, fieldSelector=f"spec.nodeName={node.name}")
            host = dataclasses.replace(host, pods=tuple(_placement(pod) for pod in pods if _is_placed(Pod.parse(pod))))
        return host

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


def _is_placed(pod: Pod) -> bool:
    return not pod.stays and not pod.finished


def _placement(pod: Json) -> Placement:
    spec = pod["spec"]
    required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(
        "requiredDuringSchedulingIgnoredDuringExecution"
    )
    return Placement(
        f"{pod['metadata']['namespace']}/{pod['metadata']['name']}",
        spec.get("nodeSelector") or {},
        tuple((required or {}).get("nodeSelectorTerms") or ()),
        tuple(spec.get("tolerations") or ()),
    )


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
            f"{key} in the ConfigMap {namespace}/{name} is not a YAML mapping. Mend it with kubectl edit."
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
