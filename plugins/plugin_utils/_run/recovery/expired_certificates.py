"""Names expired certificates or a wrong clock as the cause when the API cannot be used. Both look like no network."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..._common import SlotwiseError, bullets
from ..._operations import offline, startup
from ..._plan import Host
from ..._plan.components import certificate_dates

_FATAL = {"ca", "apiserver"}
_HARMLESS = {"front-proxy-ca", "front-proxy-client", "super-admin.conf", "etcd-healthcheck-client"}


class CertificatesExpired(SlotwiseError):
    def __init__(self, hosts: Sequence[Host]) -> None:
        found = {host.name: startup.expired(host) for host in hosts}
        lines = [f"{host}: {', '.join(map(' '.join, expired.items()))}" for host, expired in found.items() if expired]
        remedy = "The playbook upgrade renews them; include those hosts in it."
        if any(name.endswith("ca") for expired in found.values() for name in expired):
            remedy = "The playbook upgrade extends the CA and renews the rest; include every host in it."
        heading = "The API cannot be used: certificates of the control plane have expired."
        super().__init__("\n".join([bullets(heading, lines), *_clocks(hosts), remedy]))
        self.hosts = [host for host, expired in found.items() if expired]


@contextmanager
def explained(hosts: Sequence[Host], control_planes: int, borrows: bool) -> Iterator[None]:
    """`control_planes` is how many the inventory has. If none of them can work, the API is not even tried."""
    fatal = {*_FATAL, "admin.conf"} if borrows else _FATAL
    hosts = [host for host in hosts if offline.has_lock(host)]
    if 0 < control_planes <= sum(bool(certificate_dates.expired(host).keys() & fatal) for host in hosts):
        raise CertificatesExpired(hosts)
    try:
        yield
    except SlotwiseError as error:
        if any(startup.expired(host).keys() - _HARMLESS for host in hosts):
            raise CertificatesExpired(hosts) from None
        if clocks := _clocks(hosts):
            raise SlotwiseError("\n".join([*clocks, str(error)])) from None
        raise


def _clocks(hosts: Sequence[Host]) -> list[str]:
    wrong = filter(None, map(certificate_dates.wrong_clock, hosts))
    return [f"{each}, which makes good certificates look invalid. Correct the wrong one first." for each in wrong]
