"""A CA that is about to expire is extended by `upgrade`: a rotation to a later certificate with the same key. Pure."""

from collections.abc import Sequence

from ..._common import DAY, x509
from ..._plan import Host
from . import beginning
from .record import Pair, Rotation
from .rotate_options import AUTHORITIES, Thing

_MOST_AHEAD = 365 * DAY  # A wider window is meant for the other certificates.


def due_on(host: Host) -> dict[Thing, x509.Certificate]:
    authorities = {thing: beginning.authority_on(host, thing) for thing in AUTHORITIES} if host.facts else {}
    return {thing: authority for thing, authority in authorities.items() if authority and _is_due(authority, host)}


def _is_due(authority: x509.Certificate, host: Host) -> bool:
    return authority.expires - host.seen.now < min(host.wanted.renewal_window, _MOST_AHEAD)


def rotation_of(hosts: Sequence[Host], servers: Sequence[Host]) -> Rotation | None:
    """A host that was off during an extension gets the certificate that the control planes have by now."""
    pairs = {}
    for host in hosts:
        for thing, old in due_on(host).items():
            theirs = filter(None, (beginning.authority_on(server, thing) for server in servers))
            later = [each.pem for each in theirs if each.key_hash == old.key_hash and each.expires > old.expires]
            if later:
                pairs[thing] = Pair(old.pem, later[0])
            elif not beginning.signing_obstacle(old.pem, servers):
                pairs.setdefault(thing, Pair(old.pem))
    return Rotation({thing: pairs[thing] for thing in Thing if thing in pairs}, extends=True) if pairs else None
