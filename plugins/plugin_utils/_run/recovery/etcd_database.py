"""Reads etcd's database with no etcd at hand.

It is a bbolt file: a tree of pages. Its bucket `key` has each stored version of each key, by revision.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from ..._operations.backup.backup import BackupFile

_PAGE = struct.Struct("<QHHI")  # Its number, its kind, how many elements it has, and how many more pages it takes.
_META = struct.Struct("<8xI4xQ16xQQQ")  # The page size, the root page, the count of pages, the transaction, a checksum.
_BRANCH_ELEMENT = struct.Struct("<8xQ")  # The child's page.
_LEAF_ELEMENT = struct.Struct("<4xIII")  # The distance to its key, and the sizes of the key and the value.
_BUCKET = struct.Struct("<Q8x")  # The root page. If that is 0, the bucket's only page follows.
_BRANCH = 1
_LEAF = 2
_DEEPEST = 32
PAGE_OVERHEAD = _PAGE.size
ENTRY_OVERHEAD = _LEAF_ELEMENT.size


class _Meta(NamedTuple):
    page_size: int
    root: int
    pages: int
    transaction: int
    checksum: int


class Database:
    """Raises ValueError where the file is not sound."""

    def __init__(self, file: IO[bytes], offset: int, size: int) -> None:
        self._file = file
        self._offset = offset
        self._size = size
        meta = self._latest_meta()
        self.page_size = meta.page_size
        if meta.pages * meta.page_size > size:
            raise ValueError(f"it has {size // meta.page_size} of its {meta.pages} pages")
        self._buckets = dict(self._entries(self._page(meta.root)))

    def bucket(self, name: bytes, *, backwards: bool = False) -> Iterator[tuple[bytes, bytes]]:
        """Yields the bucket's keys with their values, in order."""
        if header := self._buckets.get(name):
            (root,) = _BUCKET.unpack_from(header)
            page = self._page(root) if root else header[_BUCKET.size :]
            yield from self._entries(page, backwards)

    def _latest_meta(self) -> _Meta:
        """Transactions write the first two pages in turn, so a copy of a running member may have one of them torn."""
        first = self._read(_PAGE.size, _META.size)
        second = self._read(_Meta(*_META.unpack(first)).page_size + _PAGE.size, _META.size)
        sound = []
        for data in (first, second):
            meta = _Meta(*_META.unpack(data))
            if meta.checksum == _fnv(data[:-8]):
                sound.append(meta)
        if not sound:
            raise ValueError("its header is damaged")
        return max(sound, key=lambda each: each.transaction)

    def _entries(self, page: bytes, backwards: bool = False, depth: int = 0) -> Iterator[tuple[bytes, bytes]]:
        number, kind, count, _overflow = _PAGE.unpack_from(page)
        if kind not in (_BRANCH, _LEAF) or depth > _DEEPEST:
            raise ValueError(f"page {number} is damaged")
        for index in reversed(range(count)) if backwards else range(count):
            at = _PAGE.size + index * _LEAF_ELEMENT.size
            if kind == _BRANCH:
                (child,) = _BRANCH_ELEMENT.unpack_from(page, at)
                yield from self._entries(self._page(child), backwards, depth + 1)
                continue
            distance, key_size, value_size = _LEAF_ELEMENT.unpack_from(page, at)
            value_at = at + distance + key_size
            yield page[at + distance : value_at], page[value_at : value_at + value_size]

    def _page(self, number: int) -> bytes:
        start = number * self.page_size
        own_number, _kind, _count, overflow = _PAGE.unpack(self._read(start, _PAGE.size))
        if own_number != number:
            raise ValueError(f"page {number} is damaged")
        return self._read(start, (1 + overflow) * self.page_size)

    def _read(self, start: int, size: int) -> bytes:
        if start + size > self._size:
            raise ValueError("it ends too early")
        self._file.seek(self._offset + start)
        return self._file.read(size)


@contextmanager
def opened(source: BackupFile) -> Iterator[Database]:
    """Any damage that is met inside the block is a ValueError."""
    with open(source.path, "rb") as file:
        try:
            yield Database(file, source.offset, source.size)
        except (struct.error, LookupError):
            raise ValueError("a page is damaged") from None


def header_damage(source: BackupFile) -> str | None:
    """What shows without reading the keys, as in a file that was cut short."""
    try:
        with opened(source):
            return None
    except ValueError as error:
        return str(error)


def key_of(message: bytes) -> bytes:
    """Of a value in the bucket `key`, a protobuf message. After the tag comes the length, seven bits in each byte."""
    if not message:
        # etcdutl raises the revision of a restored etcd by storing nothing under it.
        return b""
    length = 0
    for position, byte in enumerate(message[1:6]):
        length |= (byte & 0x7F) << (7 * position)
        if byte < 0x80:
            return message[position + 2 : position + 2 + length]
    raise ValueError("a key is damaged")


def _fnv(data: bytes) -> int:
    """FNV-1a, in 64 bits."""
    digest = 0xCBF29CE484222325
    for byte in data:
        digest = ((digest ^ byte) * 0x100000001B3) % (1 << 64)
    return digest
