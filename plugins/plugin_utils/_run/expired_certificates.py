"""Names expired certificates as the cause when the API cannot be used. They look like a network that is down."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from .._common import SlotwiseError, bullets
from .._plan import Host
from .._plan.subjects import certificates

_FATAL = {"ca", "apiserver"}
_FATAL_ONCE_RECONNECTED = {"etcd-ca", "apiserver-etcd-client", "etcd-server", "etcd-peer"}


@contextmanager
def explained(hosts: Sequence[Host], control_planes: int, borrows: bool) -> Iterator[None]:
    """`control_planes` is how many the inventory has. If none of them can work, the API is not even tried."""
    fatal = _FATAL | ({"admin.conf"} if borrows else set())
    found = {host.name: certificates.expired(host) for host in hosts if host.facts}
    if 0 < control_planes <= sum(bool(expired.keys() & fatal) for expired in found.values()):
        raise _explanation(found)
    try:
        yield
    except SlotwiseError:
        if any(expired.keys() & (fatal | _FATAL_ONCE_RECONNECTED) for expired in found.values()):
            raise _explanation(found) from None
        raise


def _explanation(found: Mapping[str, Mapping[str, str]]) -> SlotwiseError:
    lines = [f"{host}: {', '.join(map(' '.join, expired.items()))}" for host, expired in found.items() if expired]
    remedy = (
        "on each, run `kubeadm certs renew all` and restart kube-apiserver, kube-controller-manager, kube-scheduler "
        "and etcd; then run this again"
    )
    if any(name.endswith("ca") for expired in found.values() for name in expired):
        remedy = "a CA has expired, and has to be rotated by hand"
    heading = "The API cannot be used: certificates of the control plane have expired."
    return SlotwiseError(f"{bullets(heading, lines)}\nIf those hosts' clocks are right, {remedy}.")
