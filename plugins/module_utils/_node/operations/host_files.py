"""A host's files as a backup has them, and putting them back."""

from __future__ import annotations

import base64
import os
import re
import shutil
import socket
import stat
from contextlib import contextmanager, suppress
from typing import Any, Iterator, Mapping

from ..protocol import NodeTask, Result
from ..system import files
from ..system.commands import run

Entry = Mapping[str, Any]
"""`mode`, `uid` and `gid`; with a file's `content` in base64, a symbolic `link`, or neither for a directory."""

MOST_BYTES = 32 << 20  # Of one host's files. They travel in one module's result, of which Ansible holds several copies.
SHARED_DIRECTORIES = re.compile(r"/|/etc|/etc/(ssl|pki|ca-certificates)(/.*)?|/(usr|run|var/(log|run))(/.*)?")
LOG_FILE = re.compile(r".*\.log(\.\d+)?(\.gz)?")


class ReadFiles(NodeTask):
    """Its values are the `entries` by path, which hold keys; why each path was `left_out`; and the `absent` roots."""

    roots: list[str]
    recursive: bool
    skipped: tuple[str, ...] = ()

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        left_out: dict[str, str] = {}
        found = {path: status for root in self.roots for path, status in self._walk(root, left_out)}
        entries = {}
        room = MOST_BYTES
        for path in sorted(found, key=lambda path: self._priority(path, found[path].st_size)):
            status = found[path]
            if stat.S_ISREG(status.st_mode):
                if status.st_size > max(room, files.LARGEST_COPY):
                    left_out[path] = (
                        f"it has {status.st_size >> 20} MiB, and a host's files may have {MOST_BYTES >> 20}"
                    )
                    continue
                room -= status.st_size
            with _noting_failure(path, left_out):
                if entry := _entry(path, status):
                    entries[path] = entry
        absent = [root for root in self.roots if not os.path.exists(root)]
        values = {"entries": dict(sorted(entries.items())), "left_out": left_out, "absent": absent}
        return Result(changed=False, values=values)

    def _priority(self, path: str, size: int) -> tuple[bool, int]:
        """A large file that merely lies in a directory must not take the room of one that was asked for by name."""
        return path not in self.roots, size

    def _walk(self, path: str, left_out: dict[str, str]) -> Iterator[tuple[str, os.stat_result]]:
        if path in (*self.skipped, *map(os.path.realpath, self.skipped)) or LOG_FILE.fullmatch(path):
            return
        with _noting_failure(path, left_out):
            status = os.lstat(path)
            yield path, status
            if not self.recursive:
                return
            if stat.S_ISDIR(status.st_mode):
                for name in os.listdir(path):
                    yield from self._walk(f"{path}/{name}", left_out)
            elif stat.S_ISLNK(status.st_mode) and self._follows(path):
                yield from self._walk(os.path.realpath(path), left_out)

    def _follows(self, link: str) -> bool:
        """A link to a directory may lead anywhere, so only one that was asked for by name is followed."""
        if not os.path.isdir(link):
            return os.path.isfile(link)
        target = os.path.realpath(link)
        leads_back = f"{os.path.realpath(os.path.dirname(link))}/".startswith(f"{target}/")
        return link in self.roots and not leads_back and not SHARED_DIRECTORIES.fullmatch(target)


@contextmanager
def _noting_failure(path: str, left_out: dict[str, str]) -> Iterator[None]:
    """A file that is not there, or has just gone, is no failure."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        left_out[path] = f"it cannot be read: {error.strerror}"


def _entry(path: str, status: os.stat_result) -> Entry | None:
    """None for a socket, a pipe or a device."""
    entry = {"mode": stat.S_IMODE(status.st_mode), "uid": status.st_uid, "gid": status.st_gid}
    if stat.S_ISLNK(status.st_mode):
        return {**entry, "link": os.readlink(path)}
    if stat.S_ISDIR(status.st_mode):
        return entry
    if not stat.S_ISREG(status.st_mode):
        return None
    with open(path, "rb") as file:
        return {**entry, "content": base64.b64encode(file.read()).decode()}


class PutFiles(NodeTask):
    entries: Mapping[str, Entry]
    aside: str  # Where what they replace is kept.

    def run(self) -> None:
        # Links first: other paths may lead through them.
        for path, entry in sorted(self.entries.items(), key=lambda item: ("content" in item[1], item[0])):
            if "link" in entry:
                _set_aside(path, self.aside)
                files.symlink(entry["link"], path)
                continue
            if "content" in entry:
                _overwrite(path, base64.b64decode(entry["content"]), self.aside)
            else:
                os.makedirs(os.path.realpath(path), mode=0o700, exist_ok=True)
            os.chown(path, entry["uid"], entry["gid"])
            os.chmod(path, entry["mode"])


class RewriteFiles(NodeTask):
    """Of files that exist. They keep their owners and modes."""

    texts: Mapping[str, str]
    aside: str  # Where what they replace is kept.

    def run(self) -> None:
        for path, text in self.texts.items():
            _overwrite(path, text, self.aside)


def _overwrite(path: str, content: str | bytes, aside: str) -> None:
    """A write goes through a symbolic link, so the file that is kept is the link's target."""
    replaced = os.path.realpath(path) if os.path.islink(path) else path
    _set_aside(replaced, aside)
    files.write(path, content)


def _set_aside(path: str, aside: str) -> None:
    """If a run replaces a file twice, the first version is kept: that is what the host had."""
    if not os.path.lexists(path) or os.path.isfile(aside + path):
        return
    os.makedirs(aside, mode=0o700, exist_ok=True)
    os.makedirs(os.path.dirname(aside + path), exist_ok=True)
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.move(path, aside + path)
    else:
        shutil.copy2(path, aside + path, follow_symlinks=False)


class PrepareSystem(NodeTask):
    """Has a reinstalled host load the files that were put back."""

    restart_containerd: bool

    def run(self) -> None:
        run("systemctl", "daemon-reload")
        run("systemctl", "restart", "systemd-modules-load", "systemd-sysctl", check=False)
        if self.restart_containerd:
            run("systemctl", "enable", "containerd")
            run("systemctl", "restart", "containerd")


class FindListeners(NodeTask):
    """Its values are those of the hosts that answer on etcd's or the API server's port, each with where."""

    addresses: Mapping[str, list[str]]

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        found = {}
        for name, addresses in self.addresses.items():
            for address, port in ((address, port) for address in addresses for port in (2380, 6443)):
                with suppress(OSError), socket.create_connection((address, port), 2):
                    found[name] = f"{address}:{port}"
        return Result(changed=False, values=found)
