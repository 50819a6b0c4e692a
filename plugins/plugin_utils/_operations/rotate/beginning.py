"""What a new rotation replaces, as the hosts have it; and why a rotation cannot begin. Pure."""

from collections.abc import Iterator, Sequence

from ....module_utils._node import paths
from ....module_utils._node.operations.credentials import Credential
from ....module_utils._node.system import pki
from ....module_utils._node.system.commands import flag
from ..._common import names, x509
from ..._plan import Cluster, Goal, Host, Refusal, open_transactions
from ..._plan.components import certificate_dates, etcd_hosts, kubeadm, layouts
from . import encryption_key, holdings
from .record import Pair, Rotation
from .rotate_options import AUTHORITIES, ROTATE, Thing

KUBEADM_NAMES = {Thing.CA: "ca", Thing.ETCD_CA: "etcd-ca", Thing.FRONT_PROXY_CA: "front-proxy-ca"}


def authority_on(host: Host, thing: Thing) -> x509.Certificate | None:
    """The CA that the host goes by, which is the first of the host's bundle."""
    plane = host.seen.control_plane
    service = etcd_hosts.service(host)
    pem = plane.authorities.get(KUBEADM_NAMES[thing]) if plane else None
    if thing is Thing.ETCD_CA and service:
        pem = service.ca
    if thing is Thing.CA and not plane and host.seen.kubelet_conf:
        pem = host.seen.kubelet_conf.ca
    return next(iter(x509.load(pem)), None)


def with_key(host: Host, public: str) -> Credential | None:
    """The host's file that begins with this CA or public key, and has the private key beside it."""
    for credential in holdings.found_on(host).found:
        if credential.key_path and x509.key_hash(credential.public) == x509.key_hash(public):
            return credential
    return None


def rotation_of(things: Sequence[Thing], servers: Sequence[Host]) -> Rotation:
    pairs = {thing: Pair(_in_use(thing, servers)) for thing in things}
    authorities = {thing: _in_use_or_none(thing, servers) for thing in AUTHORITIES}
    for thing, pair in pairs.items():
        if twins := [other.value for other in AUTHORITIES if other is not thing and authorities[other] == pair.old]:
            raise Refusal(f"{thing.value} and {twins[0]} are the same CA, which is not understood. Rotate it by hand.")
    on_kubespray = any(layouts.is_kubespray(host.facts) for host in servers if host.seen.control_plane)
    return Rotation(pairs, renames_key=on_kubespray and Thing.ENCRYPTION_KEY in things)


def _in_use_or_none(thing: Thing, servers: Sequence[Host]) -> str | None:
    return next((authority.pem for host in servers if (authority := authority_on(host, thing))), None)


def _in_use(thing: Thing, servers: Sequence[Host]) -> str:
    by_host = dict(_on_each(thing, servers))
    without = f"Take {thing.value} out of {ROTATE}"
    if not by_host:
        raise Refusal(f"No host has {thing.value} where kubeadm or Kubespray puts it. {without}.")
    first, old = next(iter(by_host.items()))
    if others := [name for name, own in by_host.items() if _identity(own) != _identity(old)]:
        raise Refusal(f"{first} and {names(others)} differ in {thing.value}. Give them the same files first.")
    if thing is Thing.ENCRYPTION_KEY:
        return old
    if obstacle := signing_obstacle(old, servers):
        raise Refusal(f"{thing.value} cannot be rotated here: {obstacle}. {without}.")
    return old


def _identity(in_use: str) -> str:
    """An encryption key is known by its hash already."""
    return x509.key_hash(in_use) or in_use


def signing_obstacle(public: str, servers: Sequence[Host]) -> str | None:
    if not any(with_key(host, public) for host in servers):
        return "no host has its key, as with an external CA"
    if any(not authority.signed_by([authority]) for authority in x509.load(public)):
        return "another CA has issued it, and has to issue the next"
    return None


def _on_each(thing: Thing, servers: Sequence[Host]) -> Iterator[tuple[str, str]]:
    for host in servers:
        server = kubeadm.api_server(host.seen.control_plane)
        if thing in AUTHORITIES:
            if authority := authority_on(host, thing):
                yield host.name, authority.pem
        elif server and thing is Thing.ENCRYPTION_KEY:
            yield host.name, encryption_key.in_use(holdings.found_on(host).encryption)
        elif server:
            signing_file = flag(server.argv, "service-account-signing-key-file")
            for credential in holdings.found_on(host).found:
                if credential.key_path == signing_file:
                    yield host.name, pki.public_blocks(credential.public)[0]


def check_at_rest(host: Host, cluster: Cluster) -> None:
    """A rotation restarts nearly everything, which must not bring in a change that nobody has checked."""
    node = cluster.node_of(host)
    kubelet = host.seen.kubelet
    if host.seen.control_plane and (expired := certificate_dates.expired(host)):
        why = f"its certificate {min(expired)} has expired"
    elif node.is_unfinished and (node.unfinished or {}).get("goal") != Goal.ROTATE.value:
        why = "a run has left it unfinished"
    elif any(open_transactions.is_open(host, log) for log in paths.UNDO_LOGS):
        why = "a change on it is not proven yet"
    elif kubelet and kubelet.newer:
        why = f"{kubelet.newer[0]} changed after its kubelet started"
    elif host.expired_kubelet_certificate:
        why = "its kubelet's certificate has expired"
    else:
        return
    raise Refusal(f"A rotation cannot begin on {host.name}: {why}. Run upgrade first.")
