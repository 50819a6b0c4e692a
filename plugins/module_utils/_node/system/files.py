"""Replacing files so that a crash leaves the old one or the new one, and keeping the old ones."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import re
import shutil
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterable, Iterator, Mapping

from .. import paths

LARGEST_COPY = 1 << 20
_BYTE_ORDER_MARK = "\ufeff"


def read(path: str) -> str | None:
    """Returns a text that `write` turns into the same bytes, with its line ends and with what is not UTF-8."""
    try:
        with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def read_all(names: Iterable[str]) -> dict[str, str]:
    return {path: text for path in names if (text := read(path)) is not None}


def readable(text: str) -> str:
    """Returns a file's text for a parser or a person: no byte order mark, and U+FFFD for a byte that is not UTF-8."""
    return re.sub("[\udc80-\udcff]", "\ufffd", text).lstrip(_BYTE_ORDER_MARK)


def line_end(text: str) -> str:
    return "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"


def edit_lines(text: str, edit: Callable[[str], str]) -> str:
    """Calls `edit` with whole lines and no byte order mark. The result begins and ends as the text did."""
    mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
    lines = text[len(mark) :]
    if not lines or lines.endswith("\n"):
        return mark + edit(lines)
    return mark + re.sub(r"\r?\n\Z", "", edit(lines + line_end(lines)))


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[str]:
    os.makedirs(os.path.dirname(path), mode=0o755, exist_ok=True)
    # The kubelet skips a name that starts with a dot in its manifests, and one not ending in .conf in its drop-ins.
    partial = os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.partial")
    remove(partial)
    try:
        yield partial
        os.replace(partial, path)
    finally:
        remove(partial)


def write(path: str, content: str | bytes, mode: int = 0o600) -> None:
    """Writes a file atomically. One that exists keeps its owner and mode, and is left alone if it has this content."""
    path = os.path.realpath(path)
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    old = os.stat(path) if os.path.exists(path) else None
    if old and Path(path).read_bytes() == data:
        return
    with _replacing(path) as partial, open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        if old:
            os.fchown(file.fileno(), old.st_uid, old.st_gid)
        os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode) if old else mode)
        os.fsync(file.fileno())


@dataclass(frozen=True)
class Write:
    path: str
    content: str | None  # None removes the file.
    mode: int = 0o600  # Of a new file.
    private: bool = False  # Whether it gets a secret, so that a file that exists is closed to others first.


def apply(writes: Iterable[Write]) -> None:
    for change in writes:
        if change.content is None:
            remove(change.path)
            continue
        if change.private and os.path.exists(change.path):
            os.chmod(change.path, 0o600)
        write(change.path, change.content, change.mode)


def link(source: str, path: str) -> None:
    """Make `path` the same file as `source`, or a copy of it if they are on different file systems."""
    with _replacing(path) as partial:
        try:
            os.link(os.path.realpath(source), partial)
        except OSError:
            _copy(source, partial)
        with open(partial, "rb") as file:
            os.fsync(file.fileno())


def symlink(target: str, path: str) -> None:
    with _replacing(path) as partial:
        os.symlink(target, partial)


def copy(source: str, path: str) -> None:
    """Copies a file atomically, with its owner, mode and modification time."""
    with _replacing(path) as partial:
        _copy(source, partial)
        with open(partial, "rb") as file:
            os.fsync(file.fileno())


def _copy(source: str, path: str) -> None:
    status = os.stat(source)
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
    shutil.copy2(source, path)
    os.chown(path, status.st_uid, status.st_gid)


def remove(*names: str) -> None:
    for path in names:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def clear(path: str) -> None:
    """Removes a file, or all that is in a directory. The directory stays, since it may be a mount point."""
    if not os.path.isdir(path):
        remove(path)
        return
    for entry in os.scandir(path):
        if entry.is_dir(follow_symlinks=False):
            shutil.rmtree(entry.path)
        else:
            os.unlink(entry.path)


def erase(path: str) -> None:
    """Removes a file, a link or a whole directory. A mount point is only emptied."""
    if os.path.islink(path) or not os.path.isdir(path):
        remove(path)
        return
    clear(path)
    if not os.path.ismount(path):
        os.rmdir(path)


def record(**fields: object) -> str:
    return json.dumps({"version": paths.FORMAT, **fields}, indent=1, sort_keys=True) + "\n"


def pack(names: Iterable[str]) -> dict[str, str]:
    """Returns the small files among these with their modes, for `unpack` on another host."""
    packed = {}
    for path in names:
        if os.path.isfile(path) and os.path.getsize(path) <= LARGEST_COPY:
            content = base64.b64encode(Path(path).read_bytes()).decode()
            packed[path] = f"{_mode_of_copy(path):o}:{content}"
    return packed


def _mode_of_copy(path: str) -> int:
    """Returns the mode for a copy on another host, whose directory is open to all.

    A key may be private here only by its directory, and then its copy is for its owner alone.
    """
    mode = stat.S_IMODE(os.stat(path).st_mode)
    if all(parent.stat().st_mode & stat.S_IXOTH for parent in Path(path).resolve().parents):
        return mode
    return mode & stat.S_IRWXU


def unpack(packed: Mapping[str, str]) -> None:
    for path, entry in packed.items():
        mode, content = entry.split(":")
        write(path, base64.b64decode(content), int(mode, 8))


def tree(directory: str) -> list[str]:
    return sorted(str(path) for path in Path(directory).rglob("*") if path.is_file())


@contextlib.contextmanager
def scratch(**contents: str) -> Iterator[str]:
    """A private directory in memory, with these files. Steps run one at a time, so an older one is a dead step's."""
    for name in os.listdir("/run"):
        if name.startswith("slotwise-scratch-"):
            shutil.rmtree(f"/run/{name}")
    with tempfile.TemporaryDirectory(dir="/run", prefix="slotwise-scratch-") as directory:
        for name, content in contents.items():
            write(f"{directory}/{name}", content)
        yield directory
