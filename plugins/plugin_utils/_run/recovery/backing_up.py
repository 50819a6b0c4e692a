"""Takes a backup: each control plane's and etcd member's files, and then a snapshot from one of them.

All of it stays in the memory of one process until it is written, so that it reaches no disk unencrypted.
"""

import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....module_utils._node.operations import snapshots
from ....module_utils._node.subjects.containerd.containerd import ReadContainerdFiles
from ....module_utils._node.subjects.etcd.etcd_health import EtcdView
from ....module_utils._node.system import etcd_snapshots
from ....module_utils._node.system.etcd import Member
from ....module_utils._node.system.etcd_snapshots import SnapshotSource
from ....module_utils._node.system.etcd_state import EtcdState
from ..._common import SlotwiseError, bullets, names, x509
from ..._common.node_calls import OnNode, ask
from ..._operations import offline
from ..._operations.backup import backup, backup_comparison, backup_names
from ..._operations.backup.backup import BackupFile, SavedHost
from ..._operations.backup.backup_comparison import Backup
from ..._operations.backup.backup_options import FILE, KEEP, BackupOptions
from ..._plan import Host, Refusal
from ..._plan.components import etcd_hosts
from .. import observing
from ..store import RunStore
from . import age_files, backup_destination, backup_file, host_lock, snapshot_transfer


@dataclass(frozen=True)
class SavedFiles:
    """One host's part of a backup that is being taken."""

    name: str
    saved: SavedHost
    ca: list[str]
    etcd_ca: list[str]
    etcd: EtcdState
    left_out: Mapping[str, str]  # By path, why a file was not saved.
    needed: list[str]  # The files left out without which a component does not start.


@dataclass(frozen=True)
class BackupPlan:
    path: Path  # In a directory, the backup gets its name only once its snapshot has said whose data it has.
    options: BackupOptions
    cluster_name: str
    hosts: Sequence[SavedFiles]
    unsaved: Mapping[str, str]  # Why, by the name of each host whose files could not be read.
    sources: Sequence[SnapshotSource]  # The newest first.

    @property
    def control_planes(self) -> list[SavedFiles]:
        return [host for host in self.hosts if host.saved.api_server]


@dataclass(frozen=True)
class WrittenBackup:
    path: Path
    size: int  # The snapshot's size.
    member: str  # The etcd member that gave the snapshot.
    revision: int
    faults: list[str]
    losses: list[str]  # Why the earlier backup was not replaced.
    unsaved: list[str]  # The control planes and etcd members of which it has no file.


def check_options(options: BackupOptions) -> None:
    if not options.file:
        raise SlotwiseError(f"{FILE} is not set. Name the file to write, or a directory.")
    if options.keep and not backup_destination.is_directory(options.file):
        raise SlotwiseError(f"{KEEP} is set, and {FILE} ({options.file}) is no directory. End it with a slash.")
    if options.recipients:
        age_files.recipients_of(options.recipients)


def read_files(store: RunStore, host: Host, on_node: OnNode) -> tuple[SavedFiles | None, list[str]]:
    """Returns the files, if the host is a control plane or an etcd member, and warnings."""
    host = observing.observe(store, host, on_node)
    host_lock.refuse_during_restore([host])
    service = etcd_hosts.service(host)
    if not (host.seen.control_plane or service):
        return None, []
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
    return saved, warnings


def make_plan(
    hosts: Sequence[SavedFiles], unsaved: Mapping[str, str], options: BackupOptions, *, replaces: bool
) -> BackupPlan:
    """Refuses a backup that cannot work, before any snapshot is taken."""
    planes = [host for host in hosts if host.saved.api_server]
    if not planes:
        heading = "No control plane answered, so there is no PKI to back up. Check SSH to them."
        raise SlotwiseError(bullets(heading, (f"{name}: {why}" for name, why in unsaved.items())))
    if others := [host.name for host in hosts if host.ca and not set(host.ca) & set(planes[0].ca)]:
        raise SlotwiseError(f"{names(others)} and {planes[0].name} have different CAs. Check the inventory.")

    cluster_name = options.cluster_name or backup.cluster_name_of(planes[0].saved)
    name = backup_names.stem(cluster_name) + backup_names.suffix(is_encrypted=bool(options.recipients))
    path = backup_destination.choose(options.file, planes[0].ca, replaces=replaces, name=name)
    if not options.recipients:
        backup_destination.require_out_of_git(path)

    sources = etcd_snapshots.sources(*(host.etcd for host in hosts))
    if not sources:
        failures = [f"{host.name}: {host.etcd.failure or 'no voting member answers'}" for host in hosts]
        raise SlotwiseError(
            f"{bullets('No backup was written, as no etcd member can give a snapshot:', failures)}\n"
            "Start etcd. If it will not start, keep a copy of member/snap/db from each member's data directory."
        )
    contents = sum(len(entry.get("content", "")) for host in hosts for entry in host.saved.files.values())
    backup_destination.require_room(path, sources[0].status.size + contents)
    return BackupPlan(path, options, cluster_name, hosts, unsaved, sources)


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

    contents = _contents(plan, source, taken["members"], created)
    described = BackupFile("", 0, taken["size"], "", hosts=contents["hosts"], **backup_file.known_from(contents))
    new = Backup(described, taken["data"])
    faults = backup_comparison.faults(new)
    faults += [f"it lacks {names(host.needed)}, which {host.name} needs" for host in plan.hosts if host.needed]
    unsaved = [name for name, paths in contents["missing"].items() if not paths]
    losses: list[str] = []

    def final_name() -> Path:
        """No other run can replace the earlier backup meanwhile."""
        if backup_destination.is_directory(plan.options.file):
            return _name_in_directory(plan, new, is_good=not (faults or unsaved))
        if not backup_destination.is_free(plan.path):
            losses.extend(backup_comparison.losses(new, _earlier(plan.path), inventory, taken["members"]))
        return backup_destination.with_time(plan.path) if losses else plan.path

    pieces = snapshot_transfer.download(remote, on_node)
    try:
        path = backup_file.write(plan.path, taken["size"], pieces, contents, final_name, plan.options.recipients)
    finally:
        with suppress(SlotwiseError):
            on_node([snapshots.DiscardSnapshot(remote)])
    if not (faults or losses):
        # An etcd that is full takes no write, and the backup is none the worse for that.
        with suppress(SlotwiseError):
            on_node([snapshots.RecordBackup(created)])
    return WrittenBackup(path, taken["size"], source.name, source.status.revision, faults, losses, unsaved)


def _name_in_directory(plan: BackupPlan, new: Backup, *, is_good: bool) -> Path:
    """The UID outlasts a restore and a new CA. An etcd that has lost its data has another, and so prunes nothing."""
    cluster_id = new.data.uid if new.data and new.data.uid else min(new.file.ca, default="0" * 8).rpartition(":")[2]
    is_encrypted = bool(plan.options.recipients)
    name = backup_names.name(
        plan.cluster_name, cluster_id, new.file.created, is_good=is_good, is_encrypted=is_encrypted
    )
    return plan.path.with_name(name)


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
    return Backup(file, backup_file.data_of(file))
