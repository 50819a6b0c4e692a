"""The backup's file: a tar archive, perhaps encrypted, written a piece at a time. docs/backups.md has its format."""

import fcntl
import hashlib
import json
import os
import re
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from ....module_utils._node.system import etcd_database, snapshot_data
from ....module_utils._node.system.etcd_database import Database
from ....module_utils._node.system.snapshot_data import Data
from ..._common import SlotwiseError
from ..._operations.backup.backup import BackupFile, SavedHost
from ..._operations.backup.backup_options import FILE, IDENTITY
from ..._operations.offline import STAMP
from . import age_files

VERSION = 1
SNAPSHOT = "etcd.db"
CONTENTS = "backup.json"
SUMS = "SHA256SUMS"
_TIME_IN_A_NAME = r"-[0-9]{8}T[0-9]{6}Z"
_PIECE = 1 << 20
_MOST_CONTENTS = 1 << 30
_SECTOR = 512  # A database is a whole number of these. etcd tells a snapshot from it by the 32 bytes of the checksum.
_BOLT_MAGIC = bytes.fromhex("edda0ced")  # At offset 16 of etcd's database.


def partial_of(path: Path) -> Path:
    """Returns the file that a backup is written to before it gets its name."""
    return path.with_name(f".{re.sub(_TIME_IN_A_NAME, '', path.name)}.partial")


@contextmanager
def _partial(path: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    """What a killed run leaves of it is overwritten by the next."""
    partial = partial_of(path)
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
    final_name: Callable[[], Path] | None = None,
    recipients: Sequence[str] = (),
) -> Path:
    """The file gets its name only once it has been read back whole. `final_name` may then choose another."""
    archive = _archive(size, pieces, json.dumps({"version": VERSION, **contents}, default=asdict).encode())
    try:
        with _partial(path) as (partial, file):
            if recipients:
                age_files.write(archive, file, partial, recipients)
            else:
                file.writelines(archive)
                file.flush()
                os.fsync(file.fileno())
                read(partial, str(path))
            return partial.replace(final_name() if final_name else path)
    except OSError as error:
        raise SlotwiseError(f"The backup {path} cannot be written: {error}.") from None
    except ValueError:
        raise SlotwiseError(f"The backup {path} was not written: its snapshot came damaged. Run again.") from None


def unverified_contents(path: Path) -> Any:
    """Its backup.json. The errors are those of tarfile and json."""
    with tarfile.open(path, "r:") as archive:
        return json.loads(_read_member(archive, CONTENTS))


def _archive(size: int, snapshot: Iterable[bytes], described: bytes) -> Iterator[bytes]:
    """Yields the tar archive a piece at a time. Raises ValueError for a snapshot that is not whole."""
    digest = hashlib.sha256()
    yield _header(SNAPSHOT, size)
    yield from _checked(snapshot, size, digest)
    rest = _padding(size, tarfile.BLOCKSIZE)
    for name, content in ((CONTENTS, described), (SUMS, _sums(digest.hexdigest(), described))):
        rest += _header(name, len(content)) + content + _padding(len(content), tarfile.BLOCKSIZE)
    rest += bytes(2 * tarfile.BLOCKSIZE)
    yield rest + _padding(tarfile.BLOCKSIZE + size + len(rest), tarfile.RECORDSIZE)


def _header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size = size
    member.mode = 0o600
    member.mtime = int(time.time())
    # In this format it is one block, also for a snapshot of over 8 GiB.
    return member.tobuf(tarfile.GNU_FORMAT)


def _padding(size: int, unit: int) -> bytes:
    return bytes(-size % unit)


def _checked(snapshot: Iterable[bytes], size: int, digest: "hashlib._Hash") -> Iterator[bytes]:
    """Passes the pieces on, and adds them to the digest.

    A snapshot's last 32 bytes are the SHA-256 of the rest. Raises ValueError at the end if they are not.
    """
    tail = b""
    length = 0
    for piece in snapshot:
        tail += piece
        length += len(piece)
        digest.update(tail[:-32])
        tail = tail[-32:]
        yield piece
    if digest.digest() != tail or length != size:
        raise ValueError
    digest.update(tail)


def _sums(snapshot: str, contents: bytes) -> bytes:
    return f"{snapshot}  {SNAPSHOT}\n{hashlib.sha256(contents).hexdigest()}  {CONTENTS}\n".encode()


def read(path: Path, typed: str, identity: str = "") -> BackupFile:
    """A backup or a bare snapshot, with every checksum verified; or a copy of a member's database, which has none.

    `identity` is the file of the key to open it with, should it be encrypted.
    """
    try:
        is_encrypted = age_files.is_encrypted(path)
        if is_encrypted and not identity:
            raise _refusal(typed, "is encrypted", f"Name the file of its key in {IDENTITY}.")
        whole = BackupFile(str(path), 0, 0, "", _taken_at(typed, path), identity=identity if is_encrypted else "")
        with opened(whole) as file:
            head = file.read(tarfile.BLOCKSIZE)
            whole = replace(whole, size=file.seek(0, os.SEEK_END))
        if head[16:20] == _BOLT_MAGIC:
            return _as_snapshot(whole, typed)
        if head.startswith(f"{SNAPSHOT}\0".encode()):
            return _as_archive(whole, typed)
        advice = "If it is compressed, or encrypted otherwise than with age, undo that."
        raise _refusal(typed, "is neither a backup nor an etcd snapshot", advice)
    except age_files.CannotOpen as error:
        raise _refusal(typed, str(error), "Name the key that it was encrypted to.") from None
    except OSError as error:
        raise _refusal(typed, f"cannot be read: {error.strerror}", _advice_on_path(path)) from None
    except (tarfile.TarError, LookupError, ValueError, TypeError):
        raise _refusal(typed, "is corrupt or truncated: it does not match its checksums") from None


def _refusal(typed: str, why: str, advice: str = "Use another copy.") -> SlotwiseError:
    return SlotwiseError(f"{FILE} ({typed}) {why}. Nothing was changed. {advice}")


def _as_snapshot(whole: BackupFile, typed: str) -> BackupFile:
    if whole.size % _SECTOR:
        return replace(whole, sha256=_verified_sha256(whole))
    try:
        with database_of(whole):
            pass
    except ValueError as damage:
        raise _refusal(typed, f"is corrupt or truncated: it has no checksum, and {damage}") from None
    digest = hashlib.sha256()
    for piece in pieces_of(whole):
        digest.update(piece)
    return replace(whole, sha256=digest.hexdigest(), has_checksum=False)


def _as_archive(whole: BackupFile, typed: str) -> BackupFile:
    with opened(whole) as file, tarfile.open(fileobj=file, mode="r:") as archive:
        member = archive.getmember(SNAPSHOT)
        described = _read_member(archive, CONTENTS)
        sums = _read_member(archive, SUMS)
    found = replace(whole, offset=member.offset_data, size=member.size)
    sha256 = _verified_sha256(found)
    if sums != _sums(sha256, described) or whole.size % tarfile.RECORDSIZE:
        raise ValueError
    contents = json.loads(described)
    if contents["version"] > VERSION:
        raise _refusal(typed, "was written by a newer slotwise.kube", "Upgrade the collection on this controller.")
    hosts = {name: SavedHost.parse(host) for name, host in contents["hosts"].items()}
    return replace(found, sha256=sha256, hosts=hosts, **known_from(contents))


def known_from(contents: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of a `BackupFile` that stand in backup.json as they are."""
    known = {name: contents[name] for name in ("created", "ca", "etcd_ca", "etcd")}
    return known | {name: contents[name] for name in ("quorum", "alarms", "missing") if name in contents}


def opened(backup: BackupFile) -> IO[bytes]:
    if backup.identity:
        return age_files.plaintext(Path(backup.path), backup.identity)
    return open(backup.path, "rb")


@contextmanager
def database_of(backup: BackupFile) -> Iterator[Database]:
    """Any damage that is met inside the block is a ValueError."""
    with opened(backup) as file, etcd_database.opened(file, backup.offset, backup.size) as database:
        yield database


def data_of(backup: BackupFile) -> Data | None:
    with opened(backup) as file:
        return snapshot_data.read(file, backup.offset, backup.size)


def pieces_of(backup: BackupFile, size: int = _PIECE) -> Iterator[bytes]:
    with opened(backup) as file:
        file.seek(backup.offset)
        for offset in range(0, backup.size, size):
            yield file.read(min(size, backup.size - offset))


def _verified_sha256(backup: BackupFile) -> str:
    digest = hashlib.sha256()
    for _piece in _checked(pieces_of(backup), backup.size, digest):
        pass
    return digest.hexdigest()


def _read_member(archive: tarfile.TarFile, name: str) -> bytes:
    member = archive.getmember(name)
    if member.size > _MOST_CONTENTS or (content := archive.extractfile(member)) is None:
        raise ValueError
    return content.read()


def newest_in(directory: Path) -> Path | None:
    return max(directory.glob("backup-*.tar*"), key=lambda file: re.findall(_TIME_IN_A_NAME, file.name), default=None)


def _advice_on_path(path: Path) -> str:
    """`backup` takes a directory, so an operator may give `restore` the same."""
    newest = newest_in(path)
    return f"Name one file in it, such as {newest.name}." if newest else "Correct the path."


def _taken_at(name: str, path: Path) -> float:
    """Ours have the time in their names, which a copy keeps."""
    with suppress(ValueError):
        return datetime.strptime(Path(name).name, f"etcd-{STAMP}.db").replace(tzinfo=UTC).timestamp()
    return path.stat().st_mtime
