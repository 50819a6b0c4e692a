"""Reads from a snapshot itself which data it has, so that this is known of any backup, whoever wrote it.

A snapshot is a bbolt file: a tree of pages. Its bucket `key` has each stored version of each key, by revision.
"""

import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

from ..._plan.recovery.backup import BackupFile
from ..._plan.recovery.backup_comparison import Data

_PAGE_HEADER = struct.Struct("<8xHHI")  # Flags, the number of elements, and the number of further pages.
_META = struct.Struct("<24xI4xQ")  # The size of a page, and the page of the root bucket.
_BRANCH_ELEMENT = struct.Struct("<8xQ")  # The child's page.
_LEAF_ELEMENT = struct.Struct("<4xIII")  # The key's offset from the element, the key's size, and the value's.
_BUCKET = struct.Struct("<Q8x")  # The bucket's root page. If that is 0, its only page follows.
_BRANCH = 1
_LEAF = 2
_UID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SYSTEM_NAMESPACE = b"/namespaces/kube-system"
_KUBEADM_CONFIG = b"/configmaps/kube-system/kubeadm-config"


def read(backup: BackupFile) -> Data | None:
    """None if the snapshot's pages are not those of an etcd database."""
    with open(backup.path, "rb") as file:
        try:
            return _data(_Database(file, backup.offset, backup.size))
        except (ValueError, LookupError, struct.error, RecursionError):
            return None


class _Database:
    def __init__(self, file: BinaryIO, offset: int, size: int) -> None:
        self._file = file
        self._offset = offset
        self._size = size
        self._page_size, root = _META.unpack(self._read(0, _META.size))
        self._buckets = dict(self._items(self._page(root), backwards=False))

    def bucket(self, name: bytes, *, backwards: bool = False) -> Iterator[tuple[bytes, bytes]]:
        stored = self._buckets[name]
        (root,) = _BUCKET.unpack_from(stored)
        page = self._page(root) if root else stored[_BUCKET.size :]
        return self._items(page, backwards)

    def _items(self, page: bytes, backwards: bool) -> Iterator[tuple[bytes, bytes]]:
        flags, count, _further = _PAGE_HEADER.unpack_from(page)
        if flags not in (_BRANCH, _LEAF):
            raise ValueError
        offsets = [_PAGE_HEADER.size + number * _LEAF_ELEMENT.size for number in range(count)]
        for offset in reversed(offsets) if backwards else offsets:
            if flags == _BRANCH:
                (child,) = _BRANCH_ELEMENT.unpack_from(page, offset)
                yield from self._items(self._page(child), backwards)
            else:
                distance, key_size, value_size = _LEAF_ELEMENT.unpack_from(page, offset)
                key_end = offset + distance + key_size
                yield page[offset + distance : key_end], page[key_end : key_end + value_size]

    def _page(self, number: int) -> bytes:
        start = number * self._page_size
        _flags, _count, further = _PAGE_HEADER.unpack(self._read(start, _PAGE_HEADER.size))
        return self._read(start, (1 + further) * self._page_size)

    def _read(self, start: int, size: int) -> bytes:
        if start + size > self._size:
            raise ValueError
        self._file.seek(self._offset + start)
        return self._file.read(size)


def _data(database: _Database) -> Data:
    last_written, _value = next(database.bucket(b"key", backwards=True), (b"", b""))
    # A compaction may have removed the last write, if that was a deletion.
    compacted = dict(database.bucket(b"meta")).get(b"scheduledCompactRev", b"")
    revision = max(int.from_bytes(last_written[:8]), int.from_bytes(compacted[:8]))

    namespace = None
    has_config = False
    for _revision, stored in database.bucket(b"key"):
        key = _key_of(stored)
        if key.endswith(_SYSTEM_NAMESPACE):
            namespace = stored
        elif key.endswith(_KUBEADM_CONFIG):
            has_config = True
        if namespace and has_config:
            break
    uid = _UID.search(namespace or b"")
    return Data(revision, uid[0].decode() if uid else "", is_empty=not has_config)


def _key_of(stored: bytes) -> bytes:
    """The key is the first field of a protobuf message. This is right for keys of up to 127 bytes, as ours are."""
    return stored[2 : 2 + stored[1]]
