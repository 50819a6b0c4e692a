"""A host's files as a backup has them, and putting them back."""

from __future__ import annotations

import base64
import os
import shutil
import socket
import stat
from contextlib import suppress
from typing import Any, Iterator, Mapping

from ..protocol import NodeTask, Result
from ..system import files
from ..system.commands import run

Entry = Mapping[str, Any]
"""`mode`, `uid` and `gid`; with a file's `content` in base64, a symbolic `link`, or neither for a directory."""


class ReadFiles(NodeTask):
    """Its values are the `entries` by path, which hold keys, and the paths that are `too_large`."""

    roots: list[str]
    recursive: bool
    skipped: tuple[str, ...] = ()

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        entries, too_large = {}, []
        for path in sorted({path for root in self.roots for path in self._walk(root)}):
            status = os.lstat(path)
            entry: dict[str, Any] = {"mode": stat.S_IMODE(status.st_mode), "uid": status.st_uid, "gid": status.st_gid}
            if stat.S_ISLNK(status.st_mode):
                entries[path] = {**entry, "link": os.readlink(path)}
            elif stat.S_ISDIR(status.st_mode):
                entries[path] = entry
            elif status.st_size > files.LARGEST_COPY:
                too_large.append(path)
            elif stat.S_ISREG(status.st_mode):
                with open(path, "rb") as file:
                    entries[path] = {**entry, "content": base64.b64encode(file.read()).decode()}
        return Result(changed=False, values={"entries": entries, "too_large": too_large})

    def _walk(self, path: str) -> Iterator[str]:
        if path in self.skipped or path.endswith(".log") or not os.path.lexists(path):
            return
        yield path
        if self.recursive and os.path.isdir(path) and not os.path.islink(path):
            for name in os.listdir(path):
                yield from self._walk(f"{path}/{name}")
        elif self.recursive and os.path.isfile(path) and os.path.islink(path):
            yield os.path.realpath(path)


class PutFiles(NodeTask):
    entries: Mapping[str, Entry]
    aside: str  # Where what they replace is kept.

    def run(self) -> None:
        # Links first: other paths may lead through them.
        for path, entry in sorted(self.entries.items(), key=lambda item: ("content" in item[1], item[0])):
            if "content" in entry or "link" in entry:
                self._set_aside(path)
            if "link" in entry:
                files.symlink(entry["link"], path)
                continue
            if "content" in entry:
                files.write(path, base64.b64decode(entry["content"]))
            else:
                os.makedirs(path, mode=0o700, exist_ok=True)
            os.chown(path, entry["uid"], entry["gid"])
            os.chmod(path, entry["mode"])

    def _set_aside(self, path: str) -> None:
        if os.path.lexists(path):
            os.makedirs(self.aside, mode=0o700, exist_ok=True)
            os.makedirs(os.path.dirname(self.aside + path), exist_ok=True)
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.move(path, self.aside + path)
            else:
                shutil.copy2(path, self.aside + path, follow_symlinks=False)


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
