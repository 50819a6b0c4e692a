"""The backup's file: a plain tar archive, written and checked a piece at a time. docs/recovery.md has its format."""

import fcntl
import hashlib
import io
import json
import os
import re
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from ..._common import SlotwiseError
from ..._operations.backup.backup import BackupFile, SavedHost
from ..._operations.offline import STAMP
from . import etcd_database

VARIABLE = "slotwise_backup_file"
VERSION = 1
SNAPSHOT = "etcd.db"
CONTENTS = "backup.json"
SUMS = "SHA256SUMS"
_PIECE = 1 << 20
_MOST_CONTENTS = 1 << 30
_SECTOR = 512  # A database is a whole number of these. etcd tells a snapshot from it by the 32 bytes of the checksum.
_BOLT_MAGIC = bytes.fromhex("edda0ced")  # At offset 16 of etcd's database.


@contextmanager
def _partial(path: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    """What a killed run leaves of it is overwritten by the next."""
    partial = path.with_name(f".{re.sub(r'-[0-9]{8}T[0-9]{6}Z', '', path.name)}.partial")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "wb") as file:
        busy = SlotwiseError(f"Another run is writing {path}. Wait for it, or name another file.")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise busy from None
        # Between the opening and the lock, another run may have made this very file its backup.
        if not _has_name(file, partial):
            raise busy
        try:
            os.fchmod(file.fileno(), 0o600)
            file.truncate()
            yield partial, file
        finally:
            if _has_name(file, partial):
                partial.unlink()


def _has_name(file: IO[bytes], path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.lstat())
    except FileNotFoundError:
        return False


def write(
    path: Path,
    size: int,
    pieces: Iterable[bytes],
    contents: Mapping[str, Any],
    name_for: Callable[[BackupFile], Path] | None = None,
) -> Path:
    """The file gets its name only once it has been read back whole. `name_for` may then choose another than `path`."""
    snapshot = hashlib.sha256()
    described = json.dumps({"version": VERSION, **contents}, default=asdict).encode()

    def hashed() -> Iterator[bytes]:
        for piece in pieces:
            snapshot.update(piece)
            yield piece

    try:
        with _partial(path) as (partial, file):
            with tarfile.open(fileobj=file, mode="w") as archive:
                _add(archive, SNAPSHOT, size, io.BufferedReader(_PieceReader(hashed())))
                _add(archive, CONTENTS, len(described), io.BytesIO(described))
                sums = _sums(snapshot.hexdigest(), described)
                _add(archive, SUMS, len(sums), io.BytesIO(sums))
            file.flush()
            os.fsync(file.fileno())
            written = read(partial, str(path))
            return partial.replace(name_for(written) if name_for else path)
    except OSError as error:
        raise SlotwiseError(f"The backup {path} cannot be written: {error}.") from None


def unverified_contents(path: Path) -> Any:
    """Its backup.json. The errors are those of tarfile and json."""
    with tarfile.open(path, "r:") as archive:
        return json.loads(_read_member(archive, CONTENTS))


class _PieceReader(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._current = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._current.readinto(buffer)) and (piece := next(self._pieces, None)) is not None:
            self._current = io.BytesIO(piece)
        return count


def _add(archive: tarfile.TarFile, name: str, size: int, content: IO[bytes]) -> None:
    member = tarfile.TarInfo(name)
    member.size = size
    member.mode = 0o600
    member.mtime = int(time.time())
    archive.addfile(member, content)


def _sums(snapshot: str, contents: bytes) -> bytes:
    return f"{snapshot}  {SNAPSHOT}\n{hashlib.sha256(contents).hexdigest()}  {CONTENTS}\n".encode()


def read(path: Path, typed: str) -> BackupFile:
    """A backup or a bare snapshot, with every checksum verified; or a copy of a member's database, which has none."""

    def refusal(why: str, advice: str = "Use another copy.") -> SlotwiseError:
        return SlotwiseError(f"{VARIABLE} ({typed}) {why}. Nothing was changed. {advice}")

    try:
        with path.open("rb") as file:
            head = file.read(tarfile.BLOCKSIZE)
        if head[16:20] == _BOLT_MAGIC:
            found = BackupFile(str(path), 0, path.stat().st_size, "", _taken_at(typed, path))
            if found.size % _SECTOR == 0:
                if damage := etcd_database.header_damage(found):
                    raise refusal(f"is corrupt or truncated: it has no checksum, and {damage}")
                return replace(found, sha256=_sha256(path), has_checksum=False)
            return replace(found, sha256=_verified_sha256(found))
        if not head.startswith(f"{SNAPSHOT}\0".encode()):
            raise refusal("is neither a backup nor an etcd snapshot", "If it is encrypted or compressed, undo that.")
        with tarfile.open(path, "r:") as archive:
            member = archive.getmember(SNAPSHOT)
            described = _read_member(archive, CONTENTS)
            sums = _read_member(archive, SUMS)
        found = BackupFile(str(path), member.offset_data, member.size, "", 0)
        sha256 = _verified_sha256(found)
        if sums != _sums(sha256, described) or path.stat().st_size % tarfile.RECORDSIZE:
            raise ValueError
        contents = json.loads(described)
        if contents["version"] > VERSION:
            raise refusal("was written by a newer slotwise.kube", "Upgrade the collection on this controller.")
        hosts = {name: SavedHost.parse(host) for name, host in contents["hosts"].items()}
        known = {name: contents[name] for name in ("created", "ca", "etcd_ca", "etcd")}
        known |= {name: contents[name] for name in ("quorum", "alarms", "missing") if name in contents}
        return replace(found, sha256=sha256, hosts=hosts, **known)
    except OSError as error:
        raise refusal(f"cannot be read: {error.strerror}", _advice_on_path(path)) from None
    except (tarfile.TarError, LookupError, ValueError, TypeError):
        raise refusal("is corrupt or truncated: it does not match its checksums") from None


def pieces_of(backup: BackupFile, size: int = _PIECE) -> Iterator[bytes]:
    with open(backup.path, "rb") as file:
        file.seek(backup.offset)
        for offset in range(0, backup.size, size):
            yield file.read(min(size, backup.size - offset))


def _verified_sha256(backup: BackupFile) -> str:
    """A snapshot's last 32 bytes are the SHA-256 of the rest. Raises ValueError if they are not."""
    digest = hashlib.sha256()
    tail = b""
    for piece in pieces_of(backup):
        tail += piece
        digest.update(tail[:-32])
        tail = tail[-32:]
    if digest.digest() != tail:
        raise ValueError
    digest.update(tail)
    return digest.hexdigest()


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_member(archive: tarfile.TarFile, name: str) -> bytes:
    member = archive.getmember(name)
    if member.size > _MOST_CONTENTS or (content := archive.extractfile(member)) is None:
        raise ValueError
    return content.read()


def _advice_on_path(path: Path) -> str:
    """`backup` takes a directory, so an operator may give `restore` the same."""
    newest = max((file.name for file in path.glob("backup-*.tar")), default=None)
    return f"Name one file in it, such as {newest}." if newest else "Correct the path."


def _taken_at(name: str, path: Path) -> float:
    """Ours have the time in their names, which a copy keeps."""
    with suppress(ValueError):
        return datetime.strptime(Path(name).name, f"etcd-{STAMP}.db").replace(tzinfo=UTC).timestamp()
    return path.stat().st_mtime
