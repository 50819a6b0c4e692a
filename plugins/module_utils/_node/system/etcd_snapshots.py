"""Takes etcd's snapshots.

A snapshot is one member's own copy of the data, and a member that is cut off gives one as readily as any other. So the
member first has to answer a linearizable read, which it can only do through a quorum and with all committed writes.
"""

from __future__ import annotations

import base64
import glob
import hashlib
import os
import time
from contextlib import suppress
from dataclasses import dataclass, replace

from .. import paths
from ..protocol import NodeError
from . import etcd, etcd_state, files
from .commands import wait
from .etcd_gateway import Gateway
from .etcd_state import EtcdState, MemberStatus

CORRUPT = "CORRUPT"
_SNAPSHOTS_KEPT = 3
_ELECTION_SECONDS = 5
_READ_OF_NO_KEY = {"key": base64.b64encode(b"\0").decode(), "count_only": True}


@dataclass(frozen=True)
class SnapshotSource:
    """A member that can give a snapshot."""

    name: str
    url: str
    status: MemberStatus
    quorum: bool = False  # Whether it has answered a linearizable read.

    @property
    def is_corrupt(self) -> bool:
        """An alarm with no member says that etcd could not tell whose data is wrong."""
        concerned = (self.status.member_id, "0")
        return any(alarm.name == CORRUPT and alarm.member_id in concerned for alarm in self.status.alarms)

    @property
    def alarms(self) -> list[str]:
        """The names of the alarms that concern this member's data."""
        raised = {alarm.name for alarm in self.status.alarms}
        if not self.is_corrupt:
            raised.discard(CORRUPT)
        return sorted(raised)


def sources(*states: EtcdState) -> list[SnapshotSource]:
    """Returns the members that can give a snapshot, with the newest data first.

    A learner gives no snapshot, and a corrupt member counts only if all are corrupt.
    Members of another cluster count too. After a restore, which raises the revision, the old cluster is the one behind.
    """
    candidates = []
    for state in states:
        candidates += [
            SnapshotSource(member.name, member.url, state.statuses[member.id])
            for member in state.voters
            if member.url and member.id in state.statuses
        ]
        candidates += [SnapshotSource(url, url, status) for url, status in state.strangers.items()]
    sound = [source for source in candidates if not source.is_corrupt]
    return sorted(sound or candidates, key=lambda source: source.status.revision, reverse=True)


def current_source(gateway: Gateway, revision: int = 0) -> SnapshotSource | None:
    """A member of a quorum that has at least that revision, and at least that of every other member in reach.

    The revisions tell it from a member that has lost its data, and is now the whole quorum of a cluster of its own.
    """
    candidates = sources(etcd_state.read(gateway))
    newest = max([revision, *(source.status.revision for source in candidates)])
    for source in candidates:
        if not source.status.leader:
            continue
        with suppress(NodeError):
            header = next(gateway.call(source.url, "/v3/kv/range", _READ_OF_NO_KEY))["header"]
            status = replace(source.status, revision=int(header["revision"]))
            if status.revision >= newest:
                return replace(source, status=status, quorum=True)
    return None


def await_current_source(gateway: Gateway, revision: int = 0) -> SnapshotSource | None:
    """Returns what `current_source` does, and leaves time for an election."""
    source = None

    def obstacle() -> str | None:
        nonlocal source
        source = current_source(gateway, revision)
        return None if source else "etcd has no quorum"

    with suppress(NodeError):
        wait(obstacle, _ELECTION_SECONDS, interval=1)
    return source


def keep_snapshot() -> str:
    """Leaves a current snapshot on this host, in place of the oldest. Returns its path."""
    gateway = Gateway.of_host()
    source = await_current_source(gateway)
    if source is None:
        raise NodeError("No etcd member in reach has a quorum, so there is no current snapshot. Fix etcd first.")
    path = f"{paths.SNAPSHOTS}/etcd-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.db"
    partial = f"{paths.SNAPSHOTS}/.partial"
    save_snapshot(gateway, source, partial)
    os.replace(partial, path)
    # The new one stays even if the clock was once ahead, so that its name sorts first.
    earlier = sorted(set(glob.glob(f"{paths.SNAPSHOTS}/etcd-*.db")) - {path}, reverse=True)
    files.remove(*earlier[_SNAPSHOTS_KEPT - 1 :])
    return path


def save_snapshot(gateway: Gateway, source: SnapshotSource, path: str) -> None:
    """Streams a snapshot to the path. The stream ends with the SHA-256 of all before it, which a restore checks too."""
    directory = os.path.dirname(path)
    os.makedirs(directory, mode=0o700, exist_ok=True)
    etcd.require_room(directory, source.status.size)
    digest = hashlib.sha256()
    tail = b""
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            for message in gateway.call(source.url, "/v3/maintenance/snapshot", {}, timeout=60):
                blob = base64.b64decode(message.get("result", {}).get("blob", ""))
                file.write(blob)
                tail += blob
                digest.update(tail[:-32])
                tail = tail[-32:]
            file.flush()
            os.fsync(file.fileno())
        if digest.digest() != tail:
            raise NodeError("The etcd snapshot does not match its checksum. Run again.")
    except BaseException:
        files.remove(path)
        raise
