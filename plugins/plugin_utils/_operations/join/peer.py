"""What a new node gets from the peer that it is made like, and whether that suits it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ....module_utils._node import paths
from ..._common import names
from ..._plan import Cluster, Host, Refusal, peer_choice
from ..._plan.binding import Binding, digest, machine_of
from ..._plan.components import layouts
from ..._plan.components.owned_settings import Owned
from ..._plan.inventory import groups
from . import addresses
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


def added_to(binding: Binding, host: Host, cluster: Cluster, members: Sequence[Host]) -> Binding:
    """Has an approval bind the peer and the address too. Where that cannot be told, the plan has a refusal already."""
    model = peer_choice.choose(host, members, groups.CONTROL_PLANE in host.groups)
    if model is None:
        return binding
    binding = replace(binding, peer=model.name, peer_machine=machine_of(model))
    with suppress(Refusal):
        node_ip = ", ".join(addresses.of_node(host, model, cluster))
        binding = replace(binding, node_ip=node_ip, node_ip_digest=digest(node_ip, cluster.config_uid))
    return binding
