"""Takes a backup: each control plane's and etcd member's files, and then a snapshot from one of them."""

import time
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from ....module_utils._node.operations import snapshots
from ....module_utils._node.subjects.containerd.containerd import ReadContainerdFiles
from ....module_utils._node.subjects.etcd.etcd_health import EtcdView
from ....module_utils._node.system import etcd_snapshots
from ....module_utils._node.system.etcd import Member
from ....module_utils._node.system.etcd_snapshots import SnapshotSource
from ....module_utils._node.system.etcd_state import EtcdState
from ..._common import NodeFailure, SlotwiseError, bullets, names, x509
from ..._common.node_calls import OnNode, ask
from ..._operations import offline
from ..._operations.backup import backup, backup_comparison
from ..._operations.backup.backup import BackupFile
from ..._operations.backup.backup_comparison import Backup
from ..._plan import Host, Refusal
from ..._plan.components import etcd_hosts
from .. import observing
from ..store import RunStore, SavedFiles, WrittenBackup
from . import backup_destination, backup_file, host_lock, snapshot_data

_PIECE = 2 << 20  # Ansible holds several copies of a module's result.


@dataclass(frozen=True)
class BackupPlan:
    path: Path
    hosts: Sequence[SavedFiles]
    unsaved: Mapping[str, str]  # Why, by the name of each host whose files could not be read.
    sources: Sequence[SnapshotSource]  # The newest first.

    @property
    def control_planes(self) -> list[SavedFiles]:
        return [host for host in self.hosts if host.saved.api_server]


def read_files(store: RunStore, host: Host, on_node: OnNode) -> list[str]:
    """Returns warnings."""
    host = observing.observe(store, host, on_node)
    host_lock.refuse_during_restore([host])
    service = etcd_hosts.service(host)
    if not (host.seen.control_plane or service):
        return []
    of_runtime = []
    if host.seen.containerd:
        runtime = ask(on_node, ReadContainerdFiles())["files"]
        of_runtime = [*runtime.packed, *runtime.too_large]
    found = ask(on_node, backup.files_to_read(host, of_runtime))
    needed = backup.needed_files(host)
    left_out = {path: "it is not on the host" for path in found["absent"] if path in needed} | found["left_out"]
    warnings = [f"{host.name}: the backup lacks {path}: {why}." for path, why in left_out.items()]
    try:
        member = backup.member_of(host)
    except Refusal as refusal:
        member = None
        warnings.append(f"{host.name}: the playbook restore will refuse this host. {refusal}")
    view = host.seen.find(EtcdView)
    saved = SavedFiles(
        name=host.name,
        saved=backup.saved(host, member, found["entries"], of_runtime),
        ca=x509.key_hashes(offline.ca_of(host)),
        etcd_ca=x509.key_hashes(service.ca if service else None),
        etcd=view.state if view else EtcdState(failure="nothing on it says where etcd is"),
        left_out=left_out,
        needed=sorted(needed & left_out.keys()),
    )
    store.guard()
    store.saved_files.save(saved, host.name)
    return warnings


def make_plan(store: RunStore, typed: str, *, replaces: bool) -> BackupPlan:
    """Refuses a backup that cannot work, before any snapshot is taken."""
    hosts = store.saved_files.values()
    unsaved = dict(store.unsaved_hosts.values())
    planes = [host for host in hosts if host.saved.api_server]
    if not planes:
        heading = "No control plane answered, so there is no PKI to back up. Check SSH to them."
        raise SlotwiseError(bullets(heading, (f"{name}: {why}" for name, why in unsaved.items())))
    if others := [host.name for host in hosts if host.ca and not set(host.ca) & set(planes[0].ca)]:
        raise SlotwiseError(f"{names(others)} and {planes[0].name} have different CAs. Check the inventory.")
    path = backup_destination.choose(typed, planes[0].ca, replaces=replaces)
    sources = etcd_snapshots.sources(*(host.etcd for host in hosts))
    if not sources:
        failures = [f"{host.name}: {host.etcd.failure or 'no voting member answers'}" for host in hosts]
        raise SlotwiseError(
            f"{bullets('No backup was written, as no etcd member can give a snapshot:', failures)}\n"
            "Start etcd. If it will not start, keep a copy of member/snap/db from each member's data directory."
        )
    contents = sum(len(entry.get("content", "")) for host in hosts for entry in host.saved.files.values())
    backup_destination.require_room(path, sources[0].status.size + contents)
    return BackupPlan(path, hosts, unsaved, sources)


def write(
    plan: BackupPlan, inventory: Collection[str], on_node: OnNode, *, without_quorum: bool
) -> WrittenBackup | None:
    """With a snapshot that this host fetches. None if it reaches no member that will do.

    `inventory` has the names of all control planes and etcd hosts.
    """
    remote = f"{snapshots.IN_TRANSIT}{uuid.uuid4().hex[:8]}"
    created = time.time()
    taken = ask(on_node, snapshots.TakeSnapshot(remote, plan.sources[0].status.revision, without_quorum))
    source: SnapshotSource | None = taken["source"]
    if source is None:
        return None
    faults: list[str] = []
    losses: list[str] = []

    def name_for(written: BackupFile) -> Path:
        """No other run can replace the earlier backup meanwhile."""
        new = Backup(written, snapshot_data.read(written))
        faults.extend(backup_comparison.faults(new))
        if not backup_destination.is_free(plan.path):
            losses.extend(backup_comparison.losses(new, _earlier(plan.path), inventory, taken["members"]))
        return backup_destination.with_time(plan.path) if losses else plan.path

    contents = _contents(plan, source, taken["members"], created)
    try:
        path = backup_file.write(plan.path, taken["size"], pieces_of(remote, on_node), contents, name_for)
    finally:
        with suppress(SlotwiseError):
            on_node([snapshots.DiscardSnapshot(remote)])
    faults += [f"it lacks {names(host.needed)}, which {host.name} needs" for host in plan.hosts if host.needed]
    kept = str(plan.path) if losses else ""
    unsaved = [name for name, paths in contents["missing"].items() if not paths]
    return WrittenBackup(str(path), taken["size"], source.name, source.status.revision, faults, kept, losses, unsaved)


def warnings_about(plan: BackupPlan) -> list[str]:
    """What is wrong with the cluster, and does not keep a backup from being taken."""
    warnings = [f"The backup has none of the files of {name}: {why}" for name, why in plan.unsaved.items()]
    newest = plan.sources[0]
    state = next(host.etcd for host in plan.hosts if newest in etcd_snapshots.sources(host.etcd))
    without_files = backup_comparison.members_without_files([host.saved for host in plan.hosts], state.members)
    warnings += [
        f"The backup has none of the files of the etcd member {name}."
        for name in without_files
        if name not in plan.unsaved
    ]
    if others := [host.name for host in plan.hosts if host.etcd.cluster_id not in ("", newest.status.cluster_id)]:
        warnings.append(
            f"The etcd on {names(others)} is another cluster than that of {newest.name}, and has older data, which is "
            "not backed up. The playbook status says what to do."
        )
    warnings += [f"etcd has the alarm {alarm}. The playbook status says what to do." for alarm in newest.alarms]
    return warnings


def _contents(plan: BackupPlan, source: SnapshotSource, members: Sequence[Member], created: float) -> dict[str, Any]:
    saved = {host.name: host.saved for host in plan.hosts}
    unsaved = [*plan.unsaved, *backup_comparison.members_without_files(saved.values(), members)]
    missing: dict[str, list[str]] = {name: [] for name in unsaved}
    missing |= {host.name: sorted(host.left_out) for host in plan.hosts if host.left_out}
    return {
        "created": created,
        "ca": plan.control_planes[0].ca,
        "etcd_ca": sorted({key for host in plan.hosts for key in host.etcd_ca}),
        "kubernetes": min(str(host.saved.api_server) for host in plan.control_planes),
        "etcd": source.status.version,
        "member": source.name,
        "cluster_id": source.status.cluster_id,
        "revision": source.status.revision,
        "quorum": source.quorum,
        "alarms": source.alarms,
        "missing": missing,
        "hosts": saved,
    }


def _earlier(path: Path) -> Backup | None:
    """None if it does not match its checksums."""
    try:
        file = backup_file.read(path, str(path))
    except SlotwiseError:
        return None
    return Backup(file, snapshot_data.read(file))


class NoSuchFile(NodeFailure):
    pass


def pieces_of(path: str, on_node: OnNode) -> Iterator[bytes]:
    """Yields a file on a host, a piece at a time."""
    for offset in count(0, _PIECE):
        packed = ask(on_node, snapshots.ReadPiece(path, offset, _PIECE))["piece"]
        if packed is None:
            raise NoSuchFile(f"It has no {path}.")
        piece = snapshots.unpack(packed)
        yield piece
        if len(piece) < _PIECE:
            return
