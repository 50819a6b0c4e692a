"""containerd: what runs, and with which files."""

from __future__ import annotations

import glob
import json
import os
import re
import shutil
from dataclasses import dataclass, field

from .. import paths
from ..protocol import NodeTask, Probe, Result
from ..system import envfile, files, programs
from ..system.commands import SEARCH_PATH, flag, run
from ..system.processes import changed_since_start
from ..system.programs import Program
from ..system.systemd import Unit, units

_NO_SECRETS = re.compile(
    r"\s*(?:\[.*\]|(?i:version|disabled_plugins|address|default_runtime_name|SystemdCgroup|bin_dirs?) = .*)"
)
_NAMES_FILES = r"(?m)^\s*(?:base_runtime_spec|conf_template|config_path|ca|client|(?:ca|cert|key)_file)\s*=(.*)"
_OPTIONS_OF_PODS = "/run/containerd/io.containerd.runtime.v2.task/k8s.io/*/options.json"
_RECORDS = (paths.OWNED_OF["containerd"], paths.OWNED_OF["mirrors"])


@dataclass(frozen=True)
class Containerd:
    running: bool
    settings: str | None = None
    """Before a join or a restart, the few that must fit, as TOML. Others may hold a registry's password."""
    newer: list[str] = field(default_factory=list)
    root: str = "/var/lib/containerd"
    complaint: str = ""  # Against its configuration, if the settings were asked for.
    pods_use_systemd: bool | None = None  # As their cgroup driver. Only asked before a restart.
    config_file: str = paths.CONTAINERD_CONFIG
    no_proxy: list[str] = field(default_factory=list)  # In each spelling that its unit has.


def observe(unit: Unit, with_settings: bool) -> Containerd:
    path, *imported = config_files(unit)
    # The keys before the first table are containerd's own.
    root = re.search(r"""(?m)^\s*root\s*=\s*["'](.+?)["']""", re.split(r"(?m)^\s*\[", _readable(path))[0])
    inputs = [path, *imported, *unit.files, *unit.environment_files]
    settings, complaint, newer = None, "", changed_since_start(unit.process, unit.command[0], inputs)
    if with_settings or newer:
        dump = run(*dump_command(unit), check=False)
        settings = "\n".join(filter(_NO_SECRETS.fullmatch, dump.stdout.splitlines()))
        complaint = dump.stderr.strip().rpartition("\n")[2][:300] if dump.returncode else ""
    options = list(files.read_all(glob.glob(_OPTIONS_OF_PODS)).values()) if newer else []
    systemd = any('"systemd_cgroup":true' in each for each in options) if options else None
    place = _option(unit, "root") or (root[1] if root else Containerd.root)
    environment = envfile.variables(unit.environment, files.read_all(unit.environment_files).values())
    no_proxy = [value for name, value in environment.items() if name.upper() == "NO_PROXY"]
    return Containerd(unit.process is not None, settings, newer, place, complaint, systemd, path, no_proxy)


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
        configs = config_files(unit)
        drop_ins = [path for path in unit.files[1:] if path.startswith("/etc/")] if unit else []
        # Ours names a binary that the new host does not get.
        drop_ins = [path for path in drop_ins if path != paths.CONTAINERD_DROP_IN]
        environment = unit.environment_files if unit else []
        found = files.tree(os.path.dirname(paths.CONTAINERD_CONFIG)) + configs
        # The configuration names a directory of hosts.toml files, and those name certificates.
        for _depth in range(2):
            texts = "\n".join(files.read_all(path for path in found if path.endswith(".toml")).values())
            named = re.findall(r"""(?<=["':])/[^"':]+""", " ".join(re.findall(_NAMES_FILES, texts)))
            found += [file for path in named for file in files.tree(path) or [path]]
        packed = files.pack([*found, *drop_ins, *environment, *_RECORDS])
        large = sorted({path for path in found if path not in packed and os.path.isfile(path)})
        return Result(changed=False, values={"files": ContainerdFiles(packed, configs, drop_ins, environment, large)})


class ReadContainerdUnit(NodeTask):
    """Its value is `texts`: the unit, its drop-ins and its environment files. They may hold a proxy's password."""

    in_slot: bool  # It makes the question a new one, so that the host is asked again when its turn comes.

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        unit = units("containerd")["containerd"]
        return Result(changed=False, values={"texts": files.read_all([*unit.files, *unit.environment_files])})


@dataclass(frozen=True)
class ContainerdSetup:
    """Its texts may hold passwords."""

    command: list[str]
    configs: dict[str, str]  # The main one first.
    hosts: dict[str, str]  # Each hosts.toml, by its path.
    missing: list[str] = field(default_factory=list)  # Of the files that were asked about.
    sandbox_image: str = ""  # This and the next are only found if they were asked for.
    programs: dict[str, Program] = field(default_factory=dict)
    deprecations: list[str] = field(default_factory=list)
    registry_files: list[str] = field(default_factory=list)  # Every hosts.toml, and the certificates that need none.


class FindContainerdSetup(Probe):
    """Only where the inventory asks for something, or has done so."""

    asked: bool
    versions: dict[str, str]  # The wanted ones, by program.
    with_sandbox_image: bool
    names: list[str]  # Files that the mirrors name.

    def observe(self) -> ContainerdSetup | None:
        unit = units("containerd").get("containerd") if self.asked or any(map(os.path.exists, _RECORDS)) else None
        if unit is None:
            return None
        configs = {path: files.read(path) or "" for path in config_files(unit)}
        text = "\n".join(map(files.readable, configs.values()))
        places = [paths.CONTAINERD_HOSTS, *(":".join(_values("config_path", text)).split(":"))]
        registry_files = sorted({path for place in places if place for path in glob.glob(f"{glob.escape(place)}/*/*")})
        hosts = [path for path in registry_files if path.endswith("/hosts.toml")]
        dump = run(*dump_command(unit), check=False).stdout if self.with_sandbox_image else ""
        found = {name: _program(name, unit, text, version) for name, version in self.versions.items()}
        moves = "containerd" in found and found["containerd"].version != self.versions["containerd"]
        return ContainerdSetup(
            command=unit.command,
            configs=configs,
            hosts=files.read_all(hosts),
            missing=[path for path in self.names if not os.path.exists(path)],
            sandbox_image=next(iter(_values("sandbox(?:_image)?", dump)), ""),
            programs=found,
            deprecations=_deprecations(unit, text) if moves else [],
            registry_files=registry_files,
        )


def _readable(path: str) -> str:
    return files.readable(files.read(path) or "")


def _values(key: str, toml: str) -> list[str]:
    return re.findall(rf"""(?m)^\s*{key}\s*=\s*["']([^"']+)""", toml)


def _program(name: str, unit: Unit, config: str, wanted: str) -> Program:
    if name == "containerd":
        return programs.observe(unit.command[0], unit.process, wanted)
    named = [path for path in _values("(?i:BinaryName)", config) if path.endswith("/runc")]
    return programs.observe(named[0] if named else shutil.which("runc", path=SEARCH_PATH) or "runc", None, wanted)


def _deprecations(unit: Unit, config: str) -> list[str]:
    """Of the features that it has seen in use. Releases before 1.6.25 cannot say."""
    grpc = re.search(r"(?ms)^\s*\[grpc\](.*?)(?=^\s*\[|\Z)", config)
    address = _option(unit, "address", "a") or next(iter(_values("address", grpc[1] if grpc else "")), None)
    options = [f"--address={address}"] if address else []
    listed = run("env", "ctr", *options, "deprecations", "list", "--format", "json", check=False).stdout
    return [warning["id"] for warning in json.loads(listed) or ()] if listed.startswith("[") else []


def dump_command(unit: Unit) -> list[str]:
    path = config_files(unit)[0]
    return [unit.command[0], *([f"--config={path}"] if os.path.exists(path) else []), "config", "dump"]


def _option(unit: Unit, *names: str) -> str | None:
    """containerd takes each name of an option after one dash or two. Its unit may have the option in a variable."""
    words = envfile.expand(unit.command, unit.environment, files.read_all(unit.environment_files).values())
    spelling = re.compile(rf"^--?(?:{'|'.join(names)})(?==|$)")
    return flag([spelling.sub(f"--{names[0]}", word) for word in words], names[0])


def config_files(unit: Unit | None) -> list[str]:
    """The main one, and those that it imports."""
    if unit is None:
        return [paths.CONTAINERD_CONFIG]
    # A relative path starts from the service's working directory.
    path = os.path.join("/", _option(unit, "config", "c") or paths.CONTAINERD_CONFIG)
    imports = re.search(r"^\s*imports\s*=\s*\[(.*?)\]", _readable(path), re.M | re.S)
    patterns = re.findall(r"[\"']([^\"']+)[\"']", imports.group(1)) if imports else []
    found = [match for pattern in patterns for match in glob.glob(os.path.join(os.path.dirname(path), pattern))]
    return list(dict.fromkeys([path, *sorted(found)]))
