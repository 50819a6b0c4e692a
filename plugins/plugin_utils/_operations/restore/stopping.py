"""What has to stop on a host before its etcd member's data is replaced."""

from ....module_utils._node.operations.etcd_restore import StopControlPlane
from ..._plan import Host
from ..._plan.components import kubeadm
from ..backup.backup import EtcdMember

_LOCAL_URL = "https://127.0.0.1:{}"


def stop_task(host: Host, member: EtcdMember | None, is_control_plane: bool) -> StopControlPlane:
    """A component may still run whose manifest has gone. etcd is last, so that the API server can end its requests."""
    static_pods = {}
    if is_control_plane:
        static_pods = {name: _LOCAL_URL.format(port) for name, port in kubeadm.PORTS.items()}
        static_pods |= kubeadm.health_urls(host.seen.control_plane)
    if member and member.image:
        static_pods["etcd"] = _LOCAL_URL.format(2379)
    return StopControlPlane(static_pods, etcd_service=bool(member and member.binary))
