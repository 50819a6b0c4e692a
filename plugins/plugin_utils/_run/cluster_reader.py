"""Reads from the API what the plan needs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from ...module_utils._node.subjects.control_plane.kubeadm_config import KUBEADM_CONFIG
from .._common import SlotwiseError, Version
from .._common.collector import collector_paused
from .._kube import records
from .._kube.client import Client
from .._kube.draining.drain_options import DrainOptions
from .._kube.objects import node_pods
from .._kube.objects.nodes import CONTROL_PLANE_ROLE, Node, configz, parse_node
from .._kube.objects.pods import Pod
from .._kube.system_objects import api_server_pods, api_server_versions, cluster_info, config_document, document_in
from .._plan import Cluster, Host
from .._subjects import SUBJECTS
from .._subjects.kubelet.next_start import needs_configz

_ADVERTISED = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"
_PARALLEL = 8


def read_cluster(client: Client, hosts: Sequence[Host]) -> Cluster:
    return _with_nodes(client, {node.name: node for node in map(parse_node, client.list(records.NODES))}, hosts)


def read_again(client: Client, known: Cluster, host: Host) -> Cluster:
    """Reads the cluster again. Of the workers it reads only one Node, so the cost does not grow with the cluster."""
    fresh = list(client.list(records.NODES, labelSelector=CONTROL_PLANE_ROLE))
    again = {host.node_name, *(node.name for node in known.control_planes)}
    unlabelled = again - {node["metadata"]["name"] for node in fresh}
    looked_up = [client.find(records.node_path(name)) for name in unlabelled]
    fresh += [node for node in looked_up if node]

    nodes = {name: node for name, node in known.nodes.items() if name not in again}
    now = _with_nodes(client, nodes | {node.name: node for node in map(parse_node, fresh)}, [host])
    return replace(
        now,
        access_ips=known.access_ips,
        etcd_in_inventory=known.etcd_in_inventory,
        serving_certificates=known.serving_certificates,
        of_operation=known.of_operation,
    )


def _with_nodes(client: Client, nodes: Mapping[str, Node], hosts: Sequence[Host]) -> Cluster:
    stored = client.find(KUBEADM_CONFIG)
    config = document_in(stored, "ClusterConfiguration")
    version = Version.find(config.get("kubernetesVersion"))
    if version is None:
        raise SlotwiseError(
            "The ConfigMap kube-system/kubeadm-config is missing, or has no kubernetesVersion. slotwise.kube works on "
            "clusters that kubeadm or Kubespray built; if this is one, restore that ConfigMap."
        )
    endpoint, ca = cluster_info(client)
    servers = api_server_pods(client, nodes)
    annotations = {node: pod["metadata"].get("annotations") or {} for node, pod in servers.items()}
    return Cluster(
        nodes=nodes,
        config=config,
        version=version,
        config_record=records.read(stored or {}, records.OWNED),
        config_uid=stored["metadata"]["uid"] if stored else "",
        ca=ca,
        kubelet_config=config_document(client, "kubelet-config", "kubelet"),
        api_servers=api_server_versions(servers),
        api_addresses={node: of_pod[_ADVERTISED] for node, of_pod in annotations.items() if _ADVERTISED in of_pod},
        endpoint=endpoint,
        of_subjects=tuple(_of_subjects(client, hosts)),
    )


def _of_subjects(client: Client, hosts: Sequence[Host]) -> Iterator[object]:
    for subject in SUBJECTS:
        is_needed = subject.reads_cluster_for is None or any(map(subject.reads_cluster_for, hosts))
        if subject.read_cluster and is_needed:
            yield subject.read_cluster(client)


def with_configz(client: Client, hosts: Sequence[Host], known: Cluster) -> list[Host]:
    """Adds the kubelet's own word on its settings, where that bears on the plan."""
    asked = [host for host in hosts if known.node_of(host).ready and needs_configz(host)]
    return _read_in_parallel(hosts, asked, lambda host: replace(host, configz=configz(client, host.node_name, 10)))


def with_pods(
    client: Client, hosts: Sequence[Host], drains: Mapping[str, DrainOptions]
) -> tuple[list[Host], dict[str, list[Pod]]]:
    """Adds its pods to each host that `drains` has options for. Also returns those pods by Node, for the forecast."""
    asked = [host for host in hosts if host.name in drains]
    by_node = {}

    def with_its_pods(host: Host) -> Host:
        listing = node_pods.read(client, host.node_name, drains[host.name])
        by_node[host.node_name] = listing.for_forecast
        return replace(host, pods=listing.for_planner)

    return _read_in_parallel(hosts, asked, with_its_pods), by_node


def _read_in_parallel(hosts: Sequence[Host], asked: Sequence[Host], read: Callable[[Host], Host]) -> list[Host]:
    with collector_paused(), ThreadPoolExecutor(_PARALLEL) as pool:
        updated = {host.name: host for host in pool.map(read, asked)}
    return [updated.get(host.name, host) for host in hosts]
