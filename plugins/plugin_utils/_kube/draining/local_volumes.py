"""The PersistentVolumes that the cluster loses with the Nodes that are removed."""

from collections.abc import Mapping, Sequence

from ..._common import names
from ..client import Client
from ..objects import labels
from ..objects.pods import Pod, pods_on
from ..objects.volumes import Volume, Volumes
from ..records import NODES
from . import consent
from .capacity import SchedulableNode
from .consent import Loss, LossKind
from .drain_options import DrainOptions

_HOSTNAME = "kubernetes.io/hostname"


def losses(client: Client, leaving: Mapping[str, DrainOptions]) -> dict[str, list[Loss]]:
    """Returns the lost volumes of each Node that leaves.

    A volume counts whether or not a pod uses it, and whether or not its node is alive.
    """
    claimed = Volumes(client).claimed
    if not claimed:
        return {}

    nodes = [SchedulableNode.parse(node) for node in client.list(NODES)]
    staying = [node for node in nodes if node.name not in leaving]
    by_node = {}
    for node in nodes:
        if node.name in leaving:
            pods = pods_on(client, node.name)
            lost = [volume for volume in claimed if _is_only_on(volume, node, pods, staying)]
            by_node[node.name] = [_loss(volume, _users(volume, pods), leaving[node.name]) for volume in lost]
    return by_node


def _is_only_on(volume: Volume, node: SchedulableNode, pods: Sequence[Pod], staying: Sequence[SchedulableNode]) -> bool:
    if not volume.placement.terms:
        # Its pod would start on another node, with an empty directory. A shared one is a network file system's.
        return bool(volume.path and not volume.shareable and _users(volume, pods))
    if not labels.fits(volume.placement, node.name, node.labels):
        return False
    # A cloud's disk outlives the last node of its zone.
    if not (volume.path or _names_the_node(volume, node)):
        return False
    return not any(labels.fits(volume.placement, other.name, other.labels) for other in staying)


def _names_the_node(volume: Volume, node: SchedulableNode) -> bool:
    """Whether the volume's affinity names the node. The CSI drivers of local disks do so, each by its own label."""
    node_names = {node.name, node.labels.get(_HOSTNAME)}
    for term in volume.placement.terms:
        expressions = term.get("matchExpressions") or ()
        fields = term.get("matchFields") or ()
        for rule in (*expressions, *fields):
            if node_names.intersection(rule.get("values") or ()):
                return True
    return False


def _users(volume: Volume, pods: Sequence[Pod]) -> list[str]:
    namespace, _slash, claim = volume.claim.partition("/")
    return sorted(pod.key for pod in pods if pod.namespace == namespace and claim in pod.volumes)


def _loss(volume: Volume, pods: Sequence[str], options: DrainOptions) -> Loss:
    identity = f"{LossKind.VOLUME.value}:PersistentVolume/{volume.name}@{volume.uid}"
    place = f" ({volume.path})" if volume.path else ""
    description = f"PersistentVolume {volume.name}{place} and its claim {volume.claim} would be lost with the node"
    if pods:
        description += f", so that {names(pods)} could not have that data on another"
    consented = consent.is_given(identity, LossKind.VOLUME, [volume.claim], options)
    return Loss(identity, LossKind.VOLUME, volume.claim, description, tuple(pods), consented)
