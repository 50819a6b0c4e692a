"""Reads from a snapshot what a restore has to know before it starts."""

import json
import math
from collections.abc import Iterable

from ....module_utils._node.system import etcd_database
from ....module_utils._node.system.etcd import Member
from ....module_utils._node.system.etcd_database import ENTRY_OVERHEAD, PAGE_OVERHEAD, Database
from ....module_utils._node.system.etcd_snapshots import CORRUPT
from ....module_utils._node.system.etcd_state import NOSPACE
from ..._operations.backup.backup import BackupFile
from ..._operations.restore.snapshot import SnapshotContents
from . import backup_file

_FILL = 0.9  # How full a defragmentation makes a page.
_ALARMS = {1: NOSPACE, 2: CORRUPT}


def read(source: BackupFile) -> SnapshotContents:
    try:
        with backup_file.database_of(source) as database:
            return _contents(database)
    except ValueError as error:
        return SnapshotContents(damage=str(error))


def _contents(database: Database) -> SnapshotContents:
    sizes = _live_sizes(database)
    members = [json.loads(value) for _id, value in database.bucket(b"members")]
    return SnapshotContents(
        keys=len(sizes),
        live_size=_packed_size(sizes, database.page_size),
        # The key is a protobuf message that ends with the kind of alarm.
        alarms=sorted({_ALARMS[key[-1]] for key, _value in database.bucket(b"alarm") if key[-1] in _ALARMS}),
        members=[Member.parse({**member, "ID": str(member["id"])}) for member in members],
        version=dict(database.bucket(b"cluster")).get(b"clusterVersion", b"").decode(),
    )


def _live_sizes(database: Database) -> list[int]:
    """The room that the last revision of each key takes, in the order of the revisions."""
    sizes: dict[int, int] = {}
    for revision, message in database.bucket(b"key"):
        key = hash(etcd_database.key_of(message))
        sizes.pop(key, None)
        if not etcd_database.is_deletion(revision, message):
            sizes[key] = ENTRY_OVERHEAD + len(revision) + len(message)
    return list(sizes.values())


def _packed_size(sizes: Iterable[int], page_size: int) -> int:
    """As bbolt fills its leaves: at least two entries in each, and each in whole pages."""
    pages = 0
    leaf: list[int] = []
    for size in sizes:
        if len(leaf) >= 2 and PAGE_OVERHEAD + sum(leaf) + size > page_size * _FILL:
            pages += math.ceil((PAGE_OVERHEAD + sum(leaf)) / page_size)
            leaf = []
        leaf.append(size)
    return (pages + math.ceil((PAGE_OVERHEAD + sum(leaf)) / page_size)) * page_size
