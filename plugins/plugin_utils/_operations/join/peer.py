"""Which node a new one is made like."""

from collections.abc import Sequence
from dataclasses import dataclass

from ....module_utils._node import paths
from ..._common import names
from ..._plan import Cluster, Host, Refusal
from ..._plan.components import layouts
from ..._plan.components.owned_settings import Owned
from ..._plan.inventory import groups
from .peer_units import PERSONAL_FLAGS

WRITTEN_BY_KUBEADM = ("container-runtime-endpoint", "pod-infra-container-image", "hostname-override")
_ON_ANY_NODE = (
    *WRITTEN_BY_KUBEADM,
    *PERSONAL_FLAGS,
    "bootstrap-kubeconfig",
    "kubeconfig",
    "config",
    layouts.CONFIG_DIR,
    "node-ip",
)


@dataclass(frozen=True)
class ApprovedPeer:
    """The peer in the approved plan. Otherwise --limit, or a host that has joined since, would change the choice."""

    name: str = ""


def named(host: Host) -> str:
    """Returns the peer that the inventory or the approved plan names, if any."""
    return host.wanted.join_like or host.wanted.of(ApprovedPeer).name


def choose(host: Host, members: Sequence[Host], control_plane: bool) -> Host | None:
    """Of the same kind if there is one, and then the one with the most groups in common."""

    def likeness(peer: Host) -> tuple[bool, int]:
        return (peer.seen.control_plane is not None) == control_plane, -len(peer.groups ^ host.groups)

    chosen = next((peer for peer in members if peer.name == named(host)), None)
    if chosen or host.wanted.join_like:
        return chosen
    return max(members, key=likeness, default=None)


def own_settings(peer: Host) -> list[str]:
    """What a new node would get from this one, beyond what kubeadm gives every node."""
    layout = layouts.detect(peer.seen)
    theirs = peer.kubelet
    if not layout.kubeadm_writes_config:
        return [layout.config_path]
    texts = {**theirs.files, **layout.edit(theirs, Owned.of(peer.record(paths.OWNED)), {}, {}).files}
    flags = [f"--{flag}" for flag in layouts.next_flags(theirs, texts) if flag not in _ON_ANY_NODE]
    directory = f"{theirs.config_dir}/"
    return [
        *flags,
        *(path for path, text in texts.items() if text and theirs.config_dir and path.startswith(directory)),
    ]


def check_model(host: Host, model: Host, cluster: Cluster, control_plane: bool) -> None:
    """A control plane's kubelet is often set up for its job, with other reservations and limits."""
    if control_plane or model.seen.control_plane is None or host.wanted.join_like:
        return
    serves_as_worker = groups.NODE in model.groups and len(cluster.control_planes) == len(cluster.nodes)
    if not serves_as_worker and (own := own_settings(model)):
        raise Refusal(
            f"No worker answered to make it like, and the kubelet of the control plane {model.name} has settings of "
            f"its own ({names(own)}). Check SSH to the workers, or, if those suit a worker too, set "
            f"slotwise_join_like: {model.name}."
        )
