"""Finds the files that are in the way of a join or a reset, and sets them aside."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator, Sequence

from .. import paths
from ..protocol import NodeTask, Result
from ..system import files
from ..system.commands import run


@dataclass(frozen=True)
class Survey:
    found: dict[str, str] = field(default_factory=dict)  # The fingerprint of each path that exists.
    mounts: list[str] = field(default_factory=list)  # The mount points at or below those paths.


class SurveyFiles(NodeTask):
    """Its value is a `survey`. A directory that is empty is left out."""

    names: list[str]
    trees: list[str]  # Directories whose files count, at any depth.
    directories: list[str]  # Directories whose entries count, each as a whole.
    in_slot: bool  # It makes the question a new one, so that the host is asked again when its turn comes.

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        mount_points = _mount_points()
        candidates = list(self.names)
        for directory in self.directories:
            candidates += _entries(directory)
        for tree in self.trees:
            candidates += _leaves(tree, mount_points)
        found = {path: fingerprint(path) for path in candidates if _has_content(path)}
        mounts = [path for path in found if not os.path.islink(path) and _holds_a_mount(path, mount_points)]
        return Result(changed=False, values={"survey": Survey(found, mounts)})


class KeepCopies(NodeTask):
    """Keeps copies of files that a later step replaces, and that a service may need until then."""

    names: list[str]

    def run(self) -> Result:
        place = _new_place()
        for path in filter(os.path.isfile, self.names):
            files.copy(path, place + path)
        return Result(warnings=[f"Copies of the files that are replaced are in {place}."])


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def link_to(target: str) -> str:
    """The fingerprint of a symbolic link."""
    return f"-> {target}"


def fingerprint(path: str) -> str:
    """Returns a link's target or a small file's digest. It is empty for anything else."""
    if os.path.islink(path):
        return link_to(os.readlink(path))
    if os.path.isfile(path) and os.path.getsize(path) <= files.LARGEST_COPY:
        return digest(Path(path).read_bytes())
    return ""


def set_aside(names: Sequence[str]) -> list[str]:
    """Moves the files that exist into a new directory, under their whole paths. Returns a warning that says where."""
    place = _move_away(names)
    return [f"What was in the way is set aside in {place}."] if place else []


@contextlib.contextmanager
def spared(names: Sequence[str]) -> Iterator[None]:
    """Keeps files out of reach of a program that would delete them. After a power cut, they stay set aside."""
    place = _move_away(names)
    try:
        yield
    finally:
        if place:
            for path in names:
                if os.path.lexists(place + path):
                    _move(place + path, path)
            shutil.rmtree(place)
            with contextlib.suppress(OSError):
                os.rmdir(paths.DISPLACED)


def _move_away(names: Sequence[str]) -> str | None:
    present = [path for path in names if os.path.lexists(path)]
    if not present:
        return None
    place = _new_place()
    for path in present:
        _move(path, place + path)
    return place


def _move(source: str, destination: str) -> None:
    """Moves a file or a directory. Between file systems it uses mv, which keeps the owners as shutil does not."""
    os.makedirs(os.path.dirname(destination), mode=0o755, exist_ok=True)
    try:
        os.rename(source, destination)
    except OSError:
        run("mv", "--no-target-directory", "--", source, destination, timeout=3600)


def _new_place() -> str:
    os.makedirs(paths.DISPLACED, mode=0o700, exist_ok=True)
    return tempfile.mkdtemp(dir=paths.DISPLACED, prefix=time.strftime("%Y%m%dT%H%M%SZ-", time.gmtime()))


def _entries(directory: str) -> list[str]:
    if not os.path.isdir(directory):
        return []
    return [f"{directory}/{name}" for name in sorted(os.listdir(directory))]


def _leaves(directory: str, mount_points: set[str]) -> Iterator[str]:
    for path in _entries(directory):
        if _is_directory(path) and os.path.realpath(path) not in mount_points:
            yield from _leaves(path, mount_points)
        else:
            yield path


def _is_directory(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _has_content(path: str) -> bool:
    if _is_directory(path):
        with os.scandir(path) as entries:
            return any(entries)
    return os.path.lexists(path)


def _mount_points() -> set[str]:
    """Returns the host's mount points. The kernel writes a space in a path as an octal escape."""
    lines = (files.read("/proc/self/mounts") or "").splitlines()
    return {re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), line.split()[1]) for line in lines}


def _holds_a_mount(path: str, mount_points: set[str]) -> bool:
    real = os.path.realpath(path)
    return any(f"{point}/".startswith(f"{real}/") for point in mount_points)
