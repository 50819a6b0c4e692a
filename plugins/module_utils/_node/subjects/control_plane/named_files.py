"""Looks for the files that the flags and volumes of a control plane's components name."""

from __future__ import annotations

import os
import stat

from ...protocol import NodeTask, Result
from ...system import files

# The first three are also the names that a hostPath's type has for them.
FILE = "File"
DIRECTORY = "Directory"
SOCKET = "Socket"
DEVICE = "Device"


class FindNamedFiles(NodeTask):
    """Its values are `kinds`, with the kind of each path that exists, and the `text` of the file to read."""

    names: list[str]
    to_read: str | None

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        kinds = {path: _kind(path) for path in self.names if os.path.exists(path)}
        text = files.read(self.to_read) if self.to_read and kinds.get(self.to_read) == FILE else None
        return Result(changed=False, values={"kinds": kinds, "text": text})


def _kind(path: str) -> str:
    kinds = {stat.S_IFREG: FILE, stat.S_IFDIR: DIRECTORY, stat.S_IFSOCK: SOCKET}
    return kinds.get(stat.S_IFMT(os.stat(path).st_mode), DEVICE)
