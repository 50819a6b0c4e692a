"""Takes a backup: each control plane's and etcd member's files, and then a snapshot from one of them."""

import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from ....module_utils._node.recovery import snapshots
from ..._common import NodeFailure, SlotwiseError, names, x509
from ..._common.node_calls import OnNode, ask
from ..._plan import Host, Refusal
from ..._plan.etcd import etcd_hosts
from ..._plan.recovery import backup, offline
from .. import observing
from ..store import RunStore, SavedFiles
from . import backup_file, host_lock

_PIECE = 2 << 20  # Ansible holds several copies of a module's result.


def read_files(store: RunStore, host: Host, on_node: OnNode) -> list[str]:
    """Returns warnings."""
    host = observing.observe(store, host, on_node)
    host_lock.refuse_during_restore([host])
    service = etcd_hosts.service(host)
    if not (host.seen.control_plane or service):
        return []
    found, member, warnings = ask(on_node, backup.files_to_read(host)), None, []
    try:
        member = backup.member_of(host)
    except Refusal as refusal:
        warnings.append(f"{host.name}: the playbook restore will refuse this host. {refusal}")
    store.guard()
    ca, etcd_ca = x509.key_hashes(offline.ca_of(host)), x509.key_hashes(service.ca if service else None)
    store.saved_files.save(SavedFiles(host.name, backup.saved(host, member, found["entries"]), ca, etcd_ca), host.name)
    if large := found["too_large"]:
        warnings.append(f"{host.name}: left out of the backup, for being over 1 MiB: {names(large)}.")
    return warnings


def write(store: RunStore, typed: str, on_node: OnNode, *, replaces: bool) -> tuple[Path, int]:
    """With a snapshot from that host. Returns the file, and the snapshot's size."""
    hosts = store.saved_files.values()
    planes = [host for host in hosts if host.saved.api_server]
    if not planes:
        raise SlotwiseError("No control plane answered, so there is no PKI to back up. Check SSH to them.")
    if others := [host.name for host in hosts if host.ca and not set(host.ca) & set(planes[0].ca)]:
        raise SlotwiseError(f"{names(others)} and {planes[0].name} have different CAs. Check the inventory.")
    path = backup_file.destination(typed, planes[0].ca, replaces=replaces)
    remote, created = f"{snapshots.IN_TRANSIT}{uuid.uuid4().hex[:8]}", time.time()
    taken = ask(on_node, snapshots.TakeSnapshot(remote))
    contents = {
        "created": created,
        "ca": planes[0].ca,
        "etcd_ca": sorted({key for host in hosts for key in host.etcd_ca}),
        "kubernetes": min(str(host.saved.api_server) for host in planes),
        "etcd": taken["version"],
        "hosts": {host.name: host.saved for host in hosts},
    }
    try:
        backup_file.write(path, taken["size"], pieces_of(remote, on_node), contents)
    finally:
        with suppress(SlotwiseError):
            on_node([snapshots.DiscardSnapshot(remote)])
    return path, taken["size"]


class NoSuchFile(NodeFailure):
    pass


def pieces_of(path: str, on_node: OnNode) -> Iterator[bytes]:
    """Of a file on a host."""
    for offset in count(0, _PIECE):
        packed = ask(on_node, snapshots.ReadPiece(path, offset, _PIECE))["piece"]
        if packed is None:
            raise NoSuchFile(f"It has no {path}.")
        yield (piece := snapshots.unpack(packed))
        if len(piece) < _PIECE:
            return
