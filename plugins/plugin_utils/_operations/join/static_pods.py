"""A peer's static pods that are not kubeadm's. One that holds the API's address goes to a new control plane."""

import json
import os
import re
from typing import Any
from urllib.parse import urlsplit

import yaml

from ....module_utils._node import paths
from ....module_utils._node.operations.join import FindFiles
from ....module_utils._node.subjects.control_plane.control_plane import COMPONENTS
from ....module_utils._node.subjects.load_balancer import LoadBalancer
from ..._plan import Cluster, Host, Level, Refusal, questions
from ..._plan.components.static_pod_files import static_pod
from .renaming import Renaming

Pod = dict[str, Any]
_SUPER_ADMIN = f"{paths.KUBERNETES}/super-admin.conf"  # Only the first control plane has it.


def holding_the_address(host: Host, cluster: Cluster) -> dict[str, Pod]:
    """kube-vip, or a pod with its means: the host's network, the right to change it, and that address."""
    address = urlsplit(cluster.endpoint).hostname

    def holds(pod: Pod) -> bool:
        containers = json.dumps(pod["spec"].get("containers"), default=str)
        able = pod["spec"].get("hostNetwork") and re.search(r'NET_ADMIN|"privileged": true', containers)
        return "kube-vip" in containers or bool(able and address in re.findall(r"[\w.-]+|[\da-f:]+", containers))

    return {path: pod for path, pod in _custom_pods(host).items() if holds(pod)}


def propose(renaming: Renaming) -> tuple[dict[str, str], list[str]]:
    """The manifests to write, and the peer's files that they mount."""
    host = renaming.host
    peer = renaming.peer
    draft = renaming.draft
    own = {pod["metadata"].get("name") for pod in _custom_pods(host).values()} if host.seen.kubelet else set()
    theirs = {path: pod for path, pod in _custom_pods(peer).items() if pod["metadata"].get("name") not in own}
    copied = theirs.keys() & holding_the_address(peer, renaming.cluster) if host.is_control_plane else set()
    if host.is_control_plane == (peer.seen.control_plane is not None):
        for path in sorted(theirs.keys() - copied):
            draft.note(f"the static pod {path} of {peer.name} is not copied; if this node needs it, put it there")
    manifests = {}
    mounted = []
    for path in sorted(copied):
        draft.change(
            "join", Level.JOIN, f"it gets {path} from {peer.name}, since that pod holds the API's address", outcome=path
        )
        pod = renamed(renaming, path, "", theirs[path])
        manifests[path] = yaml.safe_dump(pod, sort_keys=False)
        mounted += [str((volume.get("hostPath") or {}).get("path")) for volume in pod["spec"].get("volumes") or ()]
    return manifests, [path for path in mounted if path.startswith("/etc/") and path != paths.ADMIN_KUBECONFIG]


def _custom_pods(host: Host) -> dict[str, Pod]:
    balancer = host.seen.find(LoadBalancer)
    return {
        path: pod
        for path, text in host.kubelet.static_pods.items()
        if os.path.basename(path).removesuffix(".yaml") not in COMPONENTS
        if not (balancer and path == balancer.manifest_path) and (pod := static_pod(text))
    }


def renamed(renaming: Renaming, path: str, key: str, value: Any) -> Any:
    """A part of the peer's manifest at `path`, made right for the new host. `key` is what that part is called."""
    if isinstance(value, dict):
        keys = {name: str(value.get("name") if name == "value" else name) for name in value}
        return {name: renamed(renaming, path, keys[name], item) for name, item in value.items()}
    if isinstance(value, list):
        after = ["", *(str(item) for item in value)]
        flags = [before if before.startswith("--") and "=" not in before else key for before in after]
        return [renamed(renaming, path, flag, item) for flag, item in zip(flags, value, strict=False)]
    if not isinstance(value, str) or key in ("name", "image", "namespace"):
        return value
    if re.match(r"--[\w-]+=", value):
        flag, _equals, rest = value.partition("=")
        return f"{flag}={renamed(renaming, path, flag, rest)}"
    if key.lower().endswith("interface") and value:
        return _interface(renaming, f"{key} in {path}", value)
    return paths.ADMIN_KUBECONFIG if value == _SUPER_ADMIN else renaming.value(path, key, value)


def _interface(renaming: Renaming, place: str, theirs: str) -> str:
    """The one on the same network, or else the one with the node's address, or else the one of the same name."""
    host = renaming.host
    on_it = [link for link in renaming.peer.seen.system.links if link.interface == theirs]
    networks = {link.network for link in on_it}
    of_node = renaming.cluster.node_of(renaming.peer).addresses[:1]
    own = [link for link in host.seen.system.links if link.network in networks]
    if any(link.address in of_node for link in on_it):
        own += [link for link in host.seen.system.links if link.address == renaming.addresses[0]]
    if own and theirs not in {link.interface for link in own}:
        renaming.draft.note(f"{place} is {theirs} on {renaming.peer.name}, and {own[0].interface} here")
        return own[0].interface
    if not own and questions.ask(host, renaming.draft, FindFiles([f"/sys/class/net/{theirs}"])) == {}:
        raise Refusal(f"{place} is {theirs}, and it has no such interface, nor one on the same network. Give it one.")
    return theirs
