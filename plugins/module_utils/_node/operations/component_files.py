"""Finds the files that a control plane's components read, for a new control plane that is to have them too."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from typing import Iterator

from ..protocol import NodeTask, Result
from ..system import files
from ..system.mounts import host_path
from .foreign_files import fingerprint

_REFERENCE = re.compile(
    r"""(?m)^[^#\n]*?(?<![\w-])
    (?:path|kubeConfigFile|certificate-authority|client-certificate|client-key|tokenFile
      |caBundle|clientCert|clientKey|udsName|endpoint)
    ["']?:[ \t]*["']?(?:unix://)?([^\s"',}]+)""",
    re.VERBOSE,
)
"""The keys with which one configuration names another file: admission, webhooks, egress, and a KMS plugin."""


@dataclass(frozen=True)
class ComponentFiles:
    fingerprints: dict[str, str] = field(default_factory=dict)  # Empty for a file that cannot be copied.
    named_by: dict[str, str] = field(default_factory=dict)  # The files that another file names, each with that file.
    sockets: list[str] = field(default_factory=list)  # The files that are no regular files.
    directories: list[str] = field(default_factory=list)  # The paths that were asked about, and are directories.


class FindComponentFiles(NodeTask):
    """Its value is `files`: those at or below these paths, and the files that they name in turn."""

    names: list[str]
    trees: list[str]
    mounts: dict[str, str]  # The host's path for each mount point in the containers.

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        collected = ComponentFiles(directories=[path for path in [*self.names, *self.trees] if os.path.isdir(path)])
        pending = list(self.names)
        while pending:
            path = pending.pop()
            if path in collected.fingerprints or not os.path.exists(path) or os.path.isdir(path):
                continue
            collected.fingerprints[path] = fingerprint(os.path.realpath(path))
            if not os.path.isfile(path):
                collected.sockets.append(path)
            if collected.fingerprints[path]:
                for other in self._references(path):
                    collected.named_by.setdefault(other, path)
                    pending.append(other)
        for tree in self.trees:
            for path in filter(os.path.isfile, files.tree(tree) or [tree]):
                collected.fingerprints.setdefault(path, fingerprint(os.path.realpath(path)))
        return Result(changed=False, values={"files": collected})

    def _references(self, path: str) -> Iterator[str]:
        for typed in _REFERENCE.findall(files.read(path) or ""):
            if typed.startswith("/"):
                other = host_path(os.path.normpath(typed), self.mounts)
            else:
                other = os.path.normpath(os.path.join(os.path.dirname(path), typed))
            if other and os.path.exists(other) and not os.path.isdir(other):
                yield other
