"""Which of a control plane's certificates have expired, and whether its clock can be trusted to say so."""

from ..._common import long_span, span, x509
from .. import Host, Refusal

_WRONG_CLOCK = 7200  # Seconds from the controller's clock.
_CLOCKS_APART = 300  # Seconds between two hosts' clocks.


def expired(host: Host) -> dict[str, str]:
    """A control plane's expired certificates and CAs, each with how long ago it expired."""
    control_plane = host.seen.control_plane
    now = host.seen.now
    pems = {**control_plane.authorities, **control_plane.certificates} if control_plane else {}
    last = {name: last_to_expire(pem) for name, pem in pems.items()}
    return {
        name: certificate.life(now) for name, certificate in last.items() if certificate and certificate.expires <= now
    }


def last_to_expire(pem: str | None) -> x509.Certificate | None:
    return max(x509.load(pem), key=lambda certificate: certificate.expires, default=None)


def wrong_clock(host: Host) -> str | None:
    if not host.facts or abs(host.clock) < _WRONG_CLOCK:
        return None
    by = long_span(abs(host.clock))
    return f"The clock of {host.name} is {by} {'ahead of' if host.clock > 0 else 'behind'} the controller's"


def check_clocks(*hosts: Host) -> None:
    """Refuses if a host that signs or gets a certificate has a wrong clock.

    By a wrong clock a certificate only seems expired, and a new one is not valid.
    """
    problem = next(filter(None, map(wrong_clock, hosts)), None)
    slowest = min(hosts, key=lambda host: host.clock)
    fastest = max(hosts, key=lambda host: host.clock)
    apart = fastest.clock - slowest.clock
    if not problem and apart > _CLOCKS_APART:
        problem = f"The clock of {fastest.name} is {span(apart)} ahead of that of {slowest.name}"
    if problem:
        raise Refusal(
            f"{problem}, so no certificate is renewed. Correct the wrong clock (`timedatectl`), and run again."
        )
