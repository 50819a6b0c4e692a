"""Reads from a snapshot itself which data it has, so that this is known of any backup, whoever wrote it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import IO

from . import etcd_database
from .etcd_database import Database

_UID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SYSTEM_NAMESPACE = b"/namespaces/kube-system"
_KUBEADM_CONFIG = b"/configmaps/kube-system/kubeadm-config"


@dataclass(frozen=True)
class Data:
    """What a snapshot says of itself."""

    revision: int
    uid: str
    """Of the Namespace kube-system; empty if that is absent or encrypted.

    A restore keeps it, and an etcd that starts empty gets a new one. With etcd's cluster ID it is the other way round.
    """
    is_empty: bool = False  # Whether it lacks kubeadm-config, which nothing creates again by itself.


def read(file: IO[bytes], offset: int, size: int) -> Data | None:
    """None if the snapshot's pages are not those of an etcd database."""
    try:
        with etcd_database.opened(file, offset, size) as database:
            return _data(database)
    except ValueError:
        return None


def _data(database: Database) -> Data:
    last_written, _value = next(database.bucket(b"key", backwards=True), (b"", b""))
    # A compaction may have removed the last write, if that was a deletion.
    compacted = dict(database.bucket(b"meta")).get(b"scheduledCompactRev", b"")
    revision = max(int.from_bytes(last_written[:8], "big"), int.from_bytes(compacted[:8], "big"))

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
