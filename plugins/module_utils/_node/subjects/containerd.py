"""containerd: what runs, and restarting it."""

from __future__ import annotations

import glob
import os
import re
from dataclasses import dataclass, field

from .. import paths
from ..protocol import NodeError, NodeTask, Result
from ..system import files
from ..system.commands import flag, run
from ..system.processes import changed_since_start
from ..system.systemd import Unit, journal, units

_NO_SECRETS = re.compile(
    r"\s*(?:\[.*\]|(?i:version|disabled_plugins|address|default_runtime_name|SystemdCgroup|bin_dirs?) = .*)"
)
_NAMES_FILES = r"(?m)^\s*(?:base_runtime_spec|conf_template|config_path|ca|client|(?:ca|cert|key)_file)\s*=(.*)"


@dataclass(frozen=True)
class Containerd:
    running: bool
    settings: str | None = None
    """Of a host that is no node yet, the few that a join must know, as TOML. Others may hold a registry's password."""
    newer: list[str] = field(default_factory=list)
    root: str = "/var/lib/containerd"
    complaint: str = ""  # Against its configuration, if the settings were asked for.


def observe(unit: Unit, with_settings: bool) -> Containerd:
    path, *imported = _config_files(unit)
    # The keys before the first table are containerd's own.
    root = re.search(r"""(?m)^\s*root\s*=\s*["'](.+?)["']""", re.split(r"(?m)^\s*\[", files.read(path) or "")[0])
    inputs = [path, *imported, *unit.files, *unit.environment_files]
    settings, complaint = None, ""
    if with_settings:
        named = [f"--config={path}"] if os.path.exists(path) else []
        dump = run(unit.command[0], *named, "config", "dump", check=False)
        settings = "\n".join(filter(_NO_SECRETS.fullmatch, dump.stdout.splitlines()))
        complaint = dump.stderr.strip().rpartition("\n")[2][:300] if dump.returncode else ""
    newer = changed_since_start(unit.process, unit.command[0], inputs)
    return Containerd(unit.process is not None, settings, newer, root[1] if root else Containerd.root, complaint)


@dataclass(frozen=True)
class ContainerdFiles:
    packed: dict[str, str]
    configs: list[str]  # The main one first.
    drop_ins: list[str]
    environment_files: list[str]
    too_large: list[str]


class ReadContainerdFiles(NodeTask):
    """On a peer, for a host that gets containerd. Its values may hold passwords and keys."""

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        unit = units("containerd").get("containerd")
        configs = _config_files(unit) if unit else [paths.CONTAINERD_CONFIG]
        drop_ins = [path for path in unit.files[1:] if path.startswith("/etc/")] if unit else []
        environment = unit.environment_files if unit else []
        found = files.tree(os.path.dirname(paths.CONTAINERD_CONFIG)) + configs
        # The configuration names a directory of hosts.toml files, and those name certificates.
        for _depth in range(2):
            texts = "\n".join(files.read_all(path for path in found if path.endswith(".toml")).values())
            named = re.findall(r"""(?<=["':])/[^"':]+""", " ".join(re.findall(_NAMES_FILES, texts)))
            found += [file for path in named for file in files.tree(path) or [path]]
        packed = files.pack([*found, *drop_ins, *environment])
        large = sorted({path for path in found if path not in packed and os.path.isfile(path)})
        return Result(changed=False, values={"files": ContainerdFiles(packed, configs, drop_ins, environment, large)})


def _config_files(unit: Unit) -> list[str]:
    """The main one, and those that it imports."""
    path = flag(unit.command, "config") or paths.CONTAINERD_CONFIG
    imports = re.search(r"^\s*imports\s*=\s*\[(.*?)\]", files.read(path) or "", re.M | re.S)
    patterns = re.findall(r"[\"']([^\"']+)[\"']", imports.group(1)) if imports else []
    found = [match for pattern in patterns for match in glob.glob(os.path.join(os.path.dirname(path), pattern))]
    return list(dict.fromkeys([path, *sorted(found)]))


def restart(began: float) -> None:
    """Containers live on: their shims are separate processes."""
    checked = run("containerd", "config", "dump", check=False)
    if checked.returncode:
        raise NodeError(f"containerd was not restarted, as it rejects its configuration: {checked.stderr.strip()}")
    run("systemctl", "daemon-reload")
    if run("systemctl", "restart", "containerd", check=False).returncode:
        raise NodeError("\n  ".join(["containerd does not start. From its journal:", *journal("containerd", began)]))
