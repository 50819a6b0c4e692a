"""Proves that a backup would restore: an etcd starts on its snapshot, and its keys open its encrypted objects."""

import uuid
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from ....module_utils._node.operations import snapshots
from ....module_utils._node.operations.etcd_restore import FindEtcdTool
from ....module_utils._node.operations.snapshot_trial import TrySnapshot
from ..._common import SlotwiseError, names
from ..._common.node_calls import OnNode, ask
from ..._operations.backup import backup, backup_comparison, backup_keys
from ..._operations.backup.backup import BackupFile, EtcdMember
from ..._operations.backup.backup_comparison import Backup
from . import backup_file, snapshot_transfer


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)  # Why it is not one to rely on.
    warnings: list[str] = field(default_factory=list)
    opened: int = 0  # The encrypted objects that its keys open.


def on_the_controller(source: BackupFile) -> Findings:
    data = backup_file.data_of(source)
    findings = Findings(backup_comparison.faults(Backup(source, data)))
    for name, missing in source.missing.items():
        findings.warnings.append(f"The backup lacks {names(missing) or 'all files'} of {name}.")
    for name, saved in source.hosts.items():
        if lacking := sorted(backup.inputs_of(saved).intersection(source.missing.get(name, ()))):
            findings.faults.append(f"it lacks {names(lacking)}, which {name} needs")
    if data is not None:
        try:
            _try_keys(source, findings)
        except ValueError as damage:
            findings.faults.append(f"its snapshot is damaged: {damage}")
    return findings


def _try_keys(source: BackupFile, findings: Findings) -> None:
    """A restore gives each control plane its own file back, so each of those has to open everything."""
    hosts_by_config: dict[str | None, list[str]] = defaultdict(list)
    for name, saved in source.hosts.items():
        if saved.api_server:
            hosts_by_config[backup.encryption_config_of(saved)].append(name)

    for config, hosts in (hosts_by_config or {None: []}).items():
        with backup_file.database_of(source) as database:
            trial = backup_keys.try_keys(database, config)
        findings.opened = trial.opened.total()
        for label, count in trial.untried.items():
            findings.warnings.append(f"{count} objects were not opened, as only the plugin of {label} has their key.")
        for label, count in trial.closed.items():
            if hosts:
                findings.faults.append(f"the keys that it has of {names(hosts)} do not open {count} objects of {label}")
            else:
                findings.warnings.append(f"It is a bare snapshot, and lacks the key of {count} objects of {label}.")


def in_a_throw_away_etcd(source: BackupFile, member: EtcdMember, on_node: OnNode) -> Mapping[str, int]:
    """Returns how many objects of each resource it has. `member` is the host's own, whose programs are used."""
    remote = f"{snapshots.IN_TRANSIT}{uuid.uuid4().hex[:8]}"
    tool_dir = ask(on_node, FindEtcdTool(member.binary.rpartition("/")[0]))["directory"]
    try:
        snapshot_transfer.upload(source, remote, on_node)
    except SlotwiseError:
        with suppress(SlotwiseError):
            on_node([snapshots.DiscardSnapshot(remote)])
        raise
    trial = TrySnapshot(remote, source.has_checksum, member.image, member.binary, tool_dir or "")
    counts: Mapping[str, int] = ask(on_node, trial)["counts"]
    return counts
