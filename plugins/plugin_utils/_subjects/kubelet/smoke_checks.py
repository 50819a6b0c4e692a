"""What has to work after a restart of the kubelet or of containerd, if it worked before."""

from ....module_utils._node.smoke import SmokeCheck
from ....module_utils._node.subjects.containerd.containerd_change import ContainerdChange, ImagesResolve
from ....module_utils._node.subjects.kubelet.kubelet_change import (
    KubeletKeepsStrangersOut,
    KubeletServes,
    PodsResolveNames,
    ResolvConfExists,
)
from ..._common import bracketed
from ..._plan import Cluster, Host
from ..._plan.components.kubelet_settings import Settings
from . import running_settings
from .next_start import NextStart

_KUBELET_PORT = 10250
_RESOLV_CONF = ("resolvConf",)


def of_restart(host: Host, cluster: Cluster, start: NextStart, runtime: ContainerdChange | None) -> list[SmokeCheck]:
    before = running_settings.compare(host, start).baseline
    ports = {settings.get(("port",)) or _KUBELET_PORT for settings in (before, start.settings)}
    addresses = cluster.node_of(host).addresses[:1] or host.seen.system.addresses
    urls = sorted(f"https://{bracketed(address)}:{port}" for address in addresses for port in ports)
    checks: list[SmokeCheck] = [
        KubeletServes(urls, logs_in=False),
        KubeletServes(urls, logs_in=True),
        KubeletKeepsStrangersOut(urls),
        ResolvConfExists(start.settings.get(_RESOLV_CONF) or "", before.get(_RESOLV_CONF) or ""),
    ]
    if _dns(before) != _dns(start.settings):
        name, servers = _dns(start.settings)
        previous_name, previous_servers = _dns(before)
        through = "the DNS servers of this node's pods"
        checks.append(
            PodsResolveNames(name, through, servers, previous_name=previous_name, previous_servers=previous_servers)
        )
    if runtime:
        checks.append(ImagesResolve(runtime.socket))
    return host.wanted.unless_waived(*checks)


def _dns(settings: Settings) -> tuple[str, list[str]]:
    """A name that every cluster has, and the servers that a pod would ask for it."""
    domain = settings.get(("clusterDomain",)) or ""
    return f"kubernetes.default.svc.{domain}", [str(server) for server in settings.get(("clusterDNS",)) or ()]
