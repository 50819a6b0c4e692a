"""The CAs and the service-account keys that a backup trusts, and those that a host trusts now. Pure."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from ....module_utils._node.operations.host_files import Entry
from ....module_utils._node.system import pki
from ..._common import x509
from ..._plan import Host
from ..._plan.components import etcd_hosts
from ..backup import backup
from ..backup.backup import BackupFile, SavedHost
from ..rotate.rotate_options import Thing

Bundles = dict[Thing, list[str]]
"""The PEM blocks that are trusted for each thing. The first one signs."""

_FLAGS = {
    Thing.CA: "client-ca-file",
    Thing.ETCD_CA: "etcd-cafile",
    Thing.FRONT_PROXY_CA: "requestheader-client-ca-file",
    Thing.SERVICE_ACCOUNT_KEY: "service-account-key-file",
}


@dataclass(frozen=True)
class HostBundles:
    name: str
    own: Bundles  # A restore leaves these as they are.
    from_backup: Bundles  # The host lacks these, and gets the backup's.


def paths_in(source: BackupFile) -> list[str]:
    """The files to read on each host, also on one that joined after the backup."""
    return sorted({path for saved in source.hosts.values() for path in _paths(saved).values()})


def of_backup(source: BackupFile) -> Bundles:
    return {thing: blocks for saved in source.hosts.values() for thing, blocks in _of_saved(saved).items()}


def of_host(host: Host, has: Mapping[str, Entry], saved: SavedHost | None, source: BackupFile) -> HostBundles:
    """`has` are the host's own files."""
    own: Bundles = {}
    for model in [saved] if saved else source.hosts.values():
        own |= _read(has, _paths(model))
    service = etcd_hosts.service(host)
    if service and service.ca:
        own.setdefault(Thing.ETCD_CA, pki.public_blocks(service.ca))

    in_backup = _of_saved(saved) if saved else {}
    of_etcd = of_backup(source).get(Thing.ETCD_CA)
    if saved and saved.member and of_etcd:
        in_backup.setdefault(Thing.ETCD_CA, of_etcd)
    return HostBundles(host.name, own, {thing: blocks for thing, blocks in in_backup.items() if thing not in own})


def has_moved_on(own: list[str], saved: list[str]) -> bool:
    """Whether a host has dropped a key that the backup trusts, or signs with a key that the backup does not trust."""
    own_keys = [x509.key_hash(block) for block in own]
    saved_keys = {x509.key_hash(block) for block in saved}
    return not saved_keys.issubset(own_keys) or own_keys[0] not in saved_keys


def _paths(saved: SavedHost) -> dict[Thing, str]:
    found = {thing: path for thing, option in _FLAGS.items() if (path := backup.api_server_file(saved, option))}
    # The flag for public keys may be repeated. A rotation changes the file beside the signing key.
    if signing_key := backup.api_server_file(saved, "service-account-signing-key-file"):
        beside = f"{os.path.splitext(signing_key)[0]}.pub"
        if backup.text_in(saved.files, beside):
            found[Thing.SERVICE_ACCOUNT_KEY] = beside
    return found


def _of_saved(saved: SavedHost) -> Bundles:
    return _read(saved.files, _paths(saved))


def _read(entries: Mapping[str, Entry], by_thing: Mapping[Thing, str]) -> Bundles:
    found = {thing: pki.public_blocks(backup.text_in(entries, path)) for thing, path in by_thing.items()}
    return {thing: blocks for thing, blocks in found.items() if blocks}
