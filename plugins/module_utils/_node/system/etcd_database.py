"""Reads etcd's database with no etcd at hand.

It is a bbolt file: a tree of pages. Its bucket `key` has each stored version of each key, by revision.
"""

from __future__ import annotations

import struct
from contextlib import contextmanager
from typing import IO, Iterator, NamedTuple

_PAGE = struct.Struct("<QHHI")  # Its number, its kind, how many elements it has, and how many more pages it takes.
_META = struct.Struct("<8xI4xQ16xQQQ")  # The page size, the root page, the count of pages, the transaction, a checksum.
_BRANCH_ELEMENT = struct.Struct("<8xQ")  # The child's page.
_LEAF_ELEMENT = struct.Struct("<4xIII")  # The distance to its key, and the sizes of the key and the value.
_BUCKET = struct.Struct("<Q8x")  # The root page. If that is 0, the bucket's only page follows.
_BRANCH = 1
_LEAF = 2
_DEEPEST = 32
_TOMBSTONE_SIZE = 18  # A revision has 17 bytes, and one more if it deletes its key.
_KEY_FIELD = 1
_VALUE_FIELD = 5
_WITH_LENGTH = 2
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
def opened(file: IO[bytes], offset: int, size: int) -> Iterator[Database]:
    """Any damage that is met inside the block is a ValueError."""
    try:
        yield Database(file, offset, size)
    except (struct.error, LookupError):
        raise ValueError("a page is damaged") from None


def is_deletion(revision: bytes, message: bytes) -> bool:
    """For an entry of the bucket `key`. etcdutl raises the revision of a restored etcd by storing nothing under it."""
    return not message or len(revision) == _TOMBSTONE_SIZE


def key_of(message: bytes) -> bytes:
    return _field(message, _KEY_FIELD)


def value_of(message: bytes) -> bytes:
    return _field(message, _VALUE_FIELD)


def _field(message: bytes, number: int) -> bytes:
    """A value in the bucket `key` is a protobuf message. After a field's tag comes a number, or a length and bytes."""
    position = 0
    while position < len(message):
        tag = message[position]
        length, position = _number_at(message, position + 1)
        if tag >> 3 == number:
            return message[position : position + length]
        if tag & 7 == _WITH_LENGTH:
            position += length
    return b""


def _number_at(message: bytes, start: int) -> tuple[int, int]:
    """Returns a number that has seven bits in each byte, and the position after it."""
    number = 0
    for index, byte in enumerate(message[start : start + 10]):
        number |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return number, start + index + 1
    raise ValueError("a key is damaged")


def _fnv(data: bytes) -> int:
    """FNV-1a, in 64 bits."""
    digest = 0xCBF29CE484222325
    for byte in data:
        digest = ((digest ^ byte) * 0x100000001B3) % (1 << 64)
    return digest
