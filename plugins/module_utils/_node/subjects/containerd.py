"""containerd: what runs, and restarting it."""

from __future__ import annotations

import glob
import os
import re
from dataclasses import dataclass, field

from .. import paths
from ..protocol import NodeError
from ..system import files
from ..system.commands import flag, run
from ..system.processes import changed_since_start
from ..system.systemd import Unit, journal


@dataclass(frozen=True)
class Containerd:
    running: bool
    config: str
    newer: list[str] = field(default_factory=list)
    copies: dict[str, str] = field(default_factory=dict)  # Its configuration, packed for a new host.


def observe(unit: Unit) -> Containerd:
    path = flag(unit.command, "config") or paths.CONTAINERD_CONFIG
    config = files.read(path) or ""
    imports = re.search(r"^imports\s*=\s*\[(.*?)\]", config, re.M | re.S)
    patterns = re.findall(r"[\"']([^\"']+)[\"']", imports.group(1)) if imports else []
    others = [match for pattern in patterns for match in glob.glob(os.path.join(os.path.dirname(path), pattern))]
    drop_ins = [name for name in unit.files[1:] if name.startswith("/etc/")]
    return Containerd(
        running=unit.process is not None,
        config="\n".join([config, *files.read_all(others).values()]),
        newer=changed_since_start(unit.process, unit.command[0], [path, *others, *unit.files, *unit.environment_files]),
        copies=files.pack([*files.tree(os.path.dirname(paths.CONTAINERD_CONFIG)), *drop_ins]),
    )


def image_root(containerd: Containerd) -> str:
    # The keys before the first table are containerd's own.
    named = re.search(r"""(?m)^\s*root\s*=\s*["'](.+?)["']""", re.split(r"(?m)^\s*\[", containerd.config)[0])
    return named[1] if named else "/var/lib/containerd"


def restart(began: float) -> None:
    """Containers live on: their shims are separate processes."""
    checked = run("containerd", "config", "dump", check=False)
    if checked.returncode:
        raise NodeError(f"containerd was not restarted, as it rejects its configuration: {checked.stderr.strip()}")
    run("systemctl", "daemon-reload")
    if run("systemctl", "restart", "containerd", check=False).returncode:
        raise NodeError("\n  ".join(["containerd does not start. From its journal:", *journal("containerd", began)]))
