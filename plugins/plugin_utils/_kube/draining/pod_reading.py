"""Reads the pods that drains depend on. For a few drains in a large cluster, that is far from all of them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ..._common.collector import collector_paused
from ..client import Client, segment
from ..informer import ANY_VERSION
from ..objects.pods import PODS, Pod, pods_on

SMALL_CLUSTER = 20  # With up to this many Nodes, one list of all pods is quicker than several by node.
_LARGE_SHARE = 0.25  # The pods of more Nodes than this have replicas in most namespaces, and need room on most Nodes.
_THREADS = 8
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


def by_node(client: Client, nodes: Collection[str], since: str | None = None) -> dict[str, list[Pod]]:
    """Reads several nodes side by side. Even for all of them that beats one list, whose pages may come from etcd."""
    # The threads have ended by the time this returns, so the caller may fork.
    with collector_paused(), ThreadPoolExecutor(_THREADS) as pool:
        return dict(zip(nodes, pool.map(partial(pods_on, client, since=since), nodes), strict=True))


def for_drains(
    client: Client, drained: Collection[str], every_node: Collection[str], known: Mapping[str, Sequence[Pod]]
) -> dict[str, Sequence[Pod]]:
    """Returns by node the pods of the `drained` nodes, and of all others if it pays. `known` are not read again."""
    own = [node for node in drained if node not in known]
    others = [node for node in every_node if node not in known and node not in drained]
    if len(every_node) <= SMALL_CLUSTER and (own or others):
        listed: dict[str, list[Pod]] = {node: [] for node in (*own, *others)}
        for pod in map(Pod.parse, client.list(PODS, lean=True)):
            listed.setdefault(pod.node, []).append(pod)
        return {**listed, **known}

    pods = {**known, **by_node(client, own)}
    if len(drained) > _LARGE_SHARE * len(every_node):
        pods |= by_node(client, others, ANY_VERSION)
    return pods


def without_replica_elsewhere(client: Client, pods: Iterable[Pod]) -> list[Pod]:
    """Returns those of the pods, each of another workload, whose workload has no Ready pod on any other node.

    Only their namespaces are read, each until such a replica has been found for all its workloads.
    """
    by_namespace: dict[str, dict[str, Pod]] = defaultdict(dict)
    for pod in pods:
        by_namespace[pod.namespace][pod.application] = pod

    for namespace, alone in by_namespace.items():
        path = f"/api/v1/namespaces/{segment(namespace)}/pods"
        for other in map(Pod.parse, client.list(path, fieldSelector=_UNFINISHED, lean=True)):
            replica_of = alone.get(other.application)
            if replica_of and other.node != replica_of.node and other.ready and other.active:
                del alone[other.application]
            if not alone:
                break
    return [pod for alone in by_namespace.values() for pod in alone.values()]
