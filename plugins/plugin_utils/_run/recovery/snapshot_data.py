"""Reads from a snapshot itself which data it has, so that this is known of any backup, whoever wrote it."""

import re

from ..._operations.backup.backup import BackupFile
from ..._operations.backup.backup_comparison import Data
from . import etcd_database
from .etcd_database import Database

_UID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SYSTEM_NAMESPACE = b"/namespaces/kube-system"
_KUBEADM_CONFIG = b"/configmaps/kube-system/kubeadm-config"


def read(backup: BackupFile) -> Data | None:
    """None if the snapshot's pages are not those of an etcd database."""
    try:
        with etcd_database.opened(backup) as database:
            return _data(database)
    except ValueError:
        return None


def _data(database: Database) -> Data:
    last_written, _value = next(database.bucket(b"key", backwards=True), (b"", b""))
    # A compaction may have removed the last write, if that was a deletion.
    compacted = dict(database.bucket(b"meta")).get(b"scheduledCompactRev", b"")
    revision = max(int.from_bytes(last_written[:8]), int.from_bytes(compacted[:8]))

    namespace = None
    has_config = False
    for _revision, stored in database.bucket(b"key"):
        key = etcd_database.key_of(stored)
        if key.endswith(_SYSTEM_NAMESPACE):
            namespace = stored
        elif key.endswith(_KUBEADM_CONFIG):
            has_config = True
        if namespace and has_config:
            break
    uid = _UID.search(namespace or b"")
    return Data(revision, uid[0].decode() if uid else "", is_empty=not has_config)
