"""Whether a restarted kubelet will admit its pods again. It fails the others, past any PodDisruptionBudget."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from fnmatch import fnmatchcase

from ..._common import names
from ..._common.quantities import amount
from ..._kube.objects import labels
from ..._kube.objects.node_pods import NodePod
from ..._kube.objects.nodes import Node
from ..._plan import Draft, Host, Level, Refusal, node_state
from ..._plan.components import kubelet_settings
from ..._plan.components.kubelet_settings import Settings
from . import eviction_thresholds
from .next_start import NextStart

_SIGNALS = {"memory": "memory.available", "ephemeral-storage": "nodefs.available"}
_SAFE_SYSCTLS = (
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_*",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.tcp_?mem",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_keepalive_*",
    "net.ipv4.tcp_fin_timeout",
)


def check(host: Host, node: Node, start: NextStart, draft: Draft) -> None:
    room = allocatable(node.capacity, eviction_thresholds.next_settings(host, start))
    metadata, _ours = labels.converge(node.metadata, node.ours, host.wanted.metadata)
    allowed = kubelet_settings.meaning(("allowedUnsafeSysctls",), start.settings.get(("allowedUnsafeSysctls",))) or ()

    def rejected(pods: Iterable[NodePod]) -> list[str]:
        return _rejected(pods, node.name, metadata.labels, room, allowed)

    failing = rejected(host.pods)
    if not failing:
        return
    if node_state.is_down(host, node):
        draft.interrupts(
            f"its kubelet will not admit {names(failing)} again, and being down, it cannot be drained first"
        )
        return
    if staying := rejected(pod for pod in host.pods if not pod.drainable):
        advice = "Leave them room and their labels"
        if any(not (pod.drainable or pod.daemon or pod.static) for pod in host.pods):
            advice += ", or let the drain move them (drain_nodes, drain_pod_selector)"
        raise Refusal(f"A restarted kubelet would fail {names(staying)}, which no drain moves. {advice}.")
    draft.change(
        "admission",
        Level.DRAIN,
        f"a restarted kubelet would fail {names(failing, 12)}",
        outcome="a drain before the restart",
    )


def allocatable(capacity: Mapping[str, str], settings: Settings) -> dict[str, Decimal]:
    """Returns how much pods may request, for each resource that the Node has a capacity of."""
    room = {}
    for resource in capacity.keys() & {"cpu", *_SIGNALS}:
        whole = amount(capacity[resource])
        reserved = sum(amount(settings.get((scope, resource))) for scope in ("kubeReserved", "systemReserved"))
        threshold = amount(settings.get(("evictionHard", _SIGNALS.get(resource, ""))), whole)
        room[resource] = whole - reserved - threshold

    cores = amount(capacity.get("cpu"))
    if cpus := kubelet_settings.meaning(("reservedSystemCPUs",), settings.get(("reservedSystemCPUs",))):
        room["cpu"] = cores - len(cpus)
    if "memory" in room:
        room["memory"] -= sum(amount(size) for kind, size in capacity.items() if kind.startswith("hugepages-"))

    max_pods = amount(settings.get(("maxPods",))) or Decimal(110)
    by_cores = amount(settings.get(("podsPerCore",))) * cores
    room["pods"] = min(max_pods, by_cores) if by_cores else max_pods
    return room


def _rejected(
    pods: Iterable[NodePod],
    node: str,
    node_labels: Mapping[str, str],
    room: Mapping[str, Decimal],
    sysctls: Iterable[str],
) -> list[str]:
    """Admits the pods in turn, as the kubelet does, and returns those that it would fail, each with the reason."""
    left = dict(room)
    rejected = []
    allowed = (*_SAFE_SYSCTLS, *sysctls)
    for pod in pods:
        asks = {**pod.requests, "pods": Decimal(1)}
        short = sorted(resource for resource, size in asks.items() if size and size > left.get(resource, size))
        unsafe = [name for name in pod.sysctls if not any(fnmatchcase(name, pattern) for pattern in allowed)]
        if not labels.fits(pod, node, node_labels):
            # A DaemonSet takes such a pod away by itself.
            if not pod.daemon:
                rejected.append(f"{pod.pod} (the node's labels do not match)")
        elif unsafe:
            rejected.append(f"{pod.pod} (the sysctl {unsafe[0]} is not allowed)")
        elif short:
            rejected.append(f"{pod.pod} (not enough allocatable {' and '.join(short)})")
        else:
            left = {resource: size - asks.get(resource, 0) for resource, size in left.items()}
    return rejected
