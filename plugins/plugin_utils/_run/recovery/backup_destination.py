"""Where on the controller a backup goes. Only a backup of the same cluster is ever replaced."""

import os
import shutil
import tarfile
import time
from pathlib import Path

from ..._common import SlotwiseError, mebibytes
from ..._operations import offline
from . import backup_file
from .backup_file import VARIABLE


def choose(typed: str, ca: list[str], *, replaces: bool) -> Path:
    path = Path(typed).expanduser()
    try:
        if path.is_dir() or typed.endswith("/"):
            return with_time(path / "backup.tar")
        if is_free(path):
            return path.resolve()
    except OSError as error:
        raise SlotwiseError(f"{VARIABLE} ({typed}) cannot be used: {error.strerror}. Name another file.") from None
    if not replaces:
        return with_time(path)
    _require_backup_of(ca, path, typed)
    return path.resolve()


def is_free(path: Path) -> bool:
    """An empty file, as mktemp makes, holds nothing to lose."""
    return not path.exists() or (path.is_file() and not path.stat().st_size)


def with_time(path: Path) -> Path:
    return path.with_stem(f"{path.stem}-{offline.stamp(time.time())}")


def require_room(path: Path, size: int) -> None:
    """An earlier backup stays until the new one is complete, so its room does not count."""
    directory = next(parent for parent in path.absolute().parents if os.path.exists(parent))
    if not (directory.is_dir() and os.access(directory, os.W_OK | os.X_OK)):
        raise SlotwiseError(
            f"The backup {path} cannot be written: {directory} is no directory that you may write to. "
            f"Correct {VARIABLE}."
        )
    free = shutil.disk_usage(directory).free
    if free < size:
        raise SlotwiseError(
            f"The backup {path} needs {mebibytes(size)}, and {directory} has {mebibytes(free)} free. Free some space."
        )


def _require_backup_of(ca: list[str], path: Path, typed: str) -> None:
    refusal = SlotwiseError(f"{VARIABLE} ({typed}) exists, and is no backup of this cluster. Name another file.")
    if not path.is_file():
        raise refusal
    try:
        contents = backup_file.unverified_contents(path)
        is_ours = not set(contents["ca"]).isdisjoint(ca)
        is_newer = contents["version"] > backup_file.VERSION
    except OSError as error:
        raise SlotwiseError(f"{VARIABLE} ({typed}) cannot be read: {error.strerror}. Name another file.") from None
    except (tarfile.TarError, LookupError, ValueError, TypeError):
        raise refusal from None
    if not is_ours:
        raise refusal
    if is_newer:
        raise SlotwiseError(f"{VARIABLE} ({typed}) was written by a newer slotwise.kube. Name another file.")
