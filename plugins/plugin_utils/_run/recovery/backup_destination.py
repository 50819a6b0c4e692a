"""Where on the controller a backup goes. Only a backup of the same cluster is ever replaced."""

import os
import shutil
import subprocess
import tarfile
import time
from pathlib import Path

from ..._common import SlotwiseError, mebibytes
from ..._operations import offline
from ..._operations.backup import backup_names
from ..._operations.backup.backup_options import FILE, RECIPIENTS
from . import age_files, backup_file

_GIT_SECONDS = 30


def is_directory(typed: str) -> bool:
    return typed.endswith("/") or os.path.isdir(os.path.expanduser(typed))


def choose(typed: str, ca: list[str], *, replaces: bool, name: str = "backup.tar") -> Path:
    """In a directory the file gets that `name`, with the time."""
    path = Path(typed).expanduser()
    try:
        if is_directory(typed):
            return with_time(path / name)
        if is_free(path):
            return path.resolve()
    except OSError as error:
        raise SlotwiseError(f"{FILE} ({typed}) cannot be used: {error.strerror}. Name another file.") from None
    if not replaces:
        return with_time(path)
    _require_backup_of(ca, path, typed)
    return path.resolve()


def is_free(path: Path) -> bool:
    """An empty file, as mktemp makes, holds nothing to lose."""
    return not path.exists() or (path.is_file() and not path.stat().st_size)


def with_time(path: Path) -> Path:
    suffix = ".tar.age" if path.name.endswith(".tar.age") else path.suffix
    return path.with_name(f"{path.name.removesuffix(suffix)}-{offline.stamp(time.time())}{suffix}")


def require_out_of_git(path: Path) -> None:
    """Refuses a place for a backup in the clear from which `git add` would take it, or what a killed run leaves."""
    path = path.resolve()
    checkout = next((parent for parent in path.parents if os.path.exists(parent / ".git")), None)
    if checkout and not all(_is_ignored(checkout, file) for file in (path, backup_file.partial_of(path))):
        raise SlotwiseError(
            f"The backup would have every key of the cluster in the clear, and git would pick it up from "
            f"{path.parent}. Set {RECIPIENTS}; or name a directory outside {checkout}, or one that .gitignore lists."
        )


def _is_ignored(checkout: Path, file: Path) -> bool:
    """Also False if git cannot say: whoever commits there has a git that works."""
    command = ["git", "check-ignore", "--quiet", "--", f"./{file.relative_to(checkout)}"]
    try:
        done = subprocess.run(command, cwd=checkout, capture_output=True, timeout=_GIT_SECONDS, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0


def prune(new: Path, keep: int) -> list[str]:
    """Deletes the cluster's oldest backups beside the new one, and returns their names."""
    try:
        files = [file.name for file in new.parent.iterdir() if file.is_file() and not file.is_symlink()]
        pruned = backup_names.to_prune(files, new.name, keep)
        for name in pruned:
            new.with_name(name).unlink(missing_ok=True)
    except OSError as error:
        raise SlotwiseError(f"The backup {new} is good, and earlier ones cannot be deleted: {error}.") from None
    return pruned


def require_room(path: Path, size: int) -> None:
    """An earlier backup stays until the new one is complete, so its room does not count."""
    directory = next(parent for parent in path.absolute().parents if os.path.exists(parent))
    if not (directory.is_dir() and os.access(directory, os.W_OK | os.X_OK)):
        raise SlotwiseError(
            f"The backup {path} cannot be written: {directory} is no directory that you may write to. Correct {FILE}."
        )
    free = shutil.disk_usage(directory).free
    if free < size:
        raise SlotwiseError(
            f"The backup {path} needs {mebibytes(size)}, and {directory} has {mebibytes(free)} free. Free some space."
        )


def _require_backup_of(ca: list[str], path: Path, typed: str) -> None:
    refusal = SlotwiseError(f"{FILE} ({typed}) exists, and is no backup of this cluster. Name another file.")
    if not path.is_file():
        raise refusal
    try:
        if age_files.is_encrypted(path):
            raise SlotwiseError(
                f"{FILE} ({typed}) exists and is encrypted, so it cannot be told whether a new backup is as good. "
                "Name a directory, or another file."
            )
        contents = backup_file.unverified_contents(path)
        is_ours = not set(contents["ca"]).isdisjoint(ca)
        is_newer = contents["version"] > backup_file.VERSION
    except OSError as error:
        raise SlotwiseError(f"{FILE} ({typed}) cannot be read: {error.strerror}. Name another file.") from None
    except (tarfile.TarError, LookupError, ValueError, TypeError):
        raise refusal from None
    if not is_ours:
        raise refusal
    if is_newer:
        raise SlotwiseError(f"{FILE} ({typed}) was written by a newer slotwise.kube. Name another file.")
