"""What a snapshot holds, and what that means for a restore."""

import re
from dataclasses import dataclass, field

from ....module_utils._node.system.etcd import Member
from ....module_utils._node.system.etcd_state import NOSPACE
from ..._common import names
from ..._plan import Draft, Level, Refusal
from ..backup.backup import BackupFile

_REVOCATIONS = (
    "revocations since the backup are undone: deleted tokens, service accounts, role bindings and Secrets are back "
    "and valid, and so have to be revoked again"
)


@dataclass(frozen=True)
class SnapshotContents:
    keys: int = 0
    live_size: int = 0  # About what the database takes once it is compacted and defragmented.
    alarms: list[str] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)  # Of the cluster that it was taken from.
    version: str = ""  # The oldest release of etcd that opens it.
    damage: str = ""  # Why the rest could not be read.


def _doubts(source: BackupFile, contents: SnapshotContents) -> list[str]:
    """Why the snapshot may not be what the operator takes it for."""
    found = []
    if source.quorum is False:
        found.append("the snapshot is from a member that had no quorum, so it may be older than the backup's date")
    if not source.has_checksum:
        found.append(
            "the file has no checksum, as a copy of member/snap/db has none: only its structure is checked, and it "
            "may lack the member's last writes"
        )
    if others := sorted({*source.alarms, *contents.alarms} - {NOSPACE}):
        found.append(f"etcd had the alarm {names(others)}, so the snapshot may be from a member whose data was damaged")
    return found


def describe(source: BackupFile, contents: SnapshotContents, draft: Draft) -> None:
    draft.interrupts(_REVOCATIONS)
    draft.note(*_doubts(source, contents))
    if contents.damage:
        raise Refusal(
            "etcd cannot restore the snapshot, and nothing was stopped. The database is corrupt or truncated: "
            f"{contents.damage}. Use another copy."
        )
    if not contents.keys:
        raise Refusal("The snapshot has no keys: it is of an etcd that had lost its data. Use an earlier backup.")
    if contents.alarms:
        reason = f"the snapshot carries the alarm {names(contents.alarms)}, which is cleared in the restored etcd"
        draft.change("restore", Level.API, reason)


def check_release(contents: SnapshotContents, source: BackupFile, release: str) -> None:
    """`release` is that of the etcd which is to open the snapshot, or its image."""
    made_by = etcd_minor(source.etcd or contents.version)
    has = etcd_minor(release.partition("@")[0].rpartition(":")[2])
    if has and made_by and has < made_by:
        raise Refusal(
            f"Its etcd {release} cannot open a snapshot of etcd {source.etcd or contents.version}. Install that "
            "release first."
        )


def etcd_minor(version: str) -> tuple[int, int] | None:
    """Whatever a vendor has put after it."""
    match = re.match(r"v?(3)\.(\d+)\.", version)
    return (int(match[1]), int(match[2])) if match else None
