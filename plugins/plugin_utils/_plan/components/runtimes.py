"""The container runtimes, and which of them a kubelet uses."""

from ....module_utils._node.facts import Facts
from .. import Host
from . import layouts

SOCKETS = {
    "containerd": layouts.CONTAINERD_ENDPOINT,
    "crio": "unix:///run/crio/crio.sock",
    "cri-docker": "unix:///run/cri-dockerd.sock",
}
"""By the name of the service."""


def of_endpoint(endpoint: str) -> str:
    return next((name for name in ("crio", "cri-docker") if name in endpoint), "containerd")


def installed(facts: Facts) -> list[str]:
    """Returns the host's runtimes, the likeliest first. Docker brings a containerd along, so that one comes last."""
    names = []
    if facts.other_runtime:
        names.append(facts.other_runtime)
    if facts.containerd:
        names.append("containerd")
    return names


def uses_containerd(host: Host) -> bool:
    return of_endpoint(layouts.runtime_endpoint(host.kubelet)) == "containerd"


def socket(host: Host) -> str:
    """The path at which its kubelet reaches the runtime."""
    return layouts.runtime_endpoint(host.kubelet).removeprefix("unix://")
