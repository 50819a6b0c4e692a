"""containerd: what runs, and with which files."""

from __future__ import annotations

import glob
import json
import os
import re
import shutil
from dataclasses import dataclass, field

from ... import paths
from ...protocol import NodeTask, Probe, Result
from ...system import envfile, files, programs
from ...system.commands import SEARCH_PATH, flag, run
from ...system.processes import changed_since_start
from ...system.programs import Program
from ...system.systemd import Unit, units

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
    """The few settings that must fit before a join or a restart, as TOML. Others may hold a registry's password."""
    newer: list[str] = field(default_factory=list)
    root: str = "/var/lib/containerd"
    complaint: str = ""  # What containerd says against its configuration, if the settings were asked for.
    pods_use_systemd: bool | None = None  # Whether that is their cgroup driver. It is only asked before a restart.
    config_file: str = paths.CONTAINERD_CONFIG
    no_proxy: list[str] = field(default_factory=list)  # In each spelling that its unit has.


def observe(unit: Unit, with_settings: bool) -> Containerd:
    path, *imported = config_files(unit)
    root_in_config = _root_in(_readable(path))
    inputs = [path, *imported, *unit.files, *unit.environment_files]
    newer = changed_since_start(unit.process, unit.command[0], inputs)

    settings = None
    complaint = ""
    if with_settings or newer:
        dump = run(*dump_command(unit), check=False)
        settings = "\n".join(filter(_NO_SECRETS.fullmatch, dump.stdout.splitlines()))
        if dump.returncode:
            complaint = dump.stderr.strip().rpartition("\n")[2][:300]

    pods_use_systemd = _pods_use_systemd() if newer else None
    root = _option(unit, "root") or root_in_config
    environment = envfile.variables(unit.environment, files.read_all(unit.environment_files).values())
    return Containerd(
        running=unit.process is not None,
        settings=settings,
        newer=newer,
        root=root,
        complaint=complaint,
        pods_use_systemd=pods_use_systemd,
        config_file=path,
        no_proxy=[value for name, value in environment.items() if name.upper() == "NO_PROXY"],
    )


def _root_in(config: str) -> str:
    """Returns the root directory that a configuration sets, or else the default."""
    # The keys before the first table are containerd's own.
    top_level = re.split(r"(?m)^\s*\[", config)[0]
    root = re.search(r"""(?m)^\s*root\s*=\s*["'](.+?)["']""", top_level)
    return root[1] if root else Containerd.root


def _pods_use_systemd() -> bool | None:
    """Whether the running pods have systemd as their cgroup driver; None if no pod runs."""
    options = files.read_all(glob.glob(_OPTIONS_OF_PODS))
    if not options:
        return None
    return any('"systemd_cgroup":true' in text for text in options.values())


@dataclass(frozen=True)
class ContainerdFiles:
    packed: dict[str, str]
    configs: list[str]  # The main one first.
    drop_ins: list[str]
    environment_files: list[str]
    too_large: list[str]


class ReadContainerdFiles(NodeTask):
    """Reads a peer's files, for a host that gets containerd. Its values may hold passwords and keys."""

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        unit = units("containerd").get("containerd")
        configs = config_files(unit)
        drop_ins = [path for path in unit.files[1:] if path.startswith("/etc/")] if unit else []
        # Ours names a binary that the new host does not get.
        drop_ins = [path for path in drop_ins if path != paths.CONTAINERD_DROP_IN]
        environment = unit.environment_files if unit else []

        wanted = files.tree(os.path.dirname(paths.CONTAINERD_CONFIG)) + configs
        # The configuration names a directory of hosts.toml files, and those name certificates.
        for _depth in range(2):
            wanted += _files_named_in([path for path in wanted if path.endswith(".toml")])

        packed = files.pack([*wanted, *drop_ins, *environment, *_RECORDS])
        large = sorted({path for path in wanted if path not in packed and os.path.isfile(path)})
        return Result(changed=False, values={"files": ContainerdFiles(packed, configs, drop_ins, environment, large)})


def _files_named_in(toml_files: list[str]) -> list[str]:
    """Returns the files that these name. A directory stands for all the files below it."""
    texts = "\n".join(files.read_all(toml_files).values())
    values = " ".join(re.findall(_NAMES_FILES, texts))
    named = []
    for path in re.findall(r"""(?<=["':])/[^"':]+""", values):
        named += files.tree(path) or [path]
    return named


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
    """containerd's configuration and programs, as a change to them needs them. The texts may hold passwords."""

    command: list[str]
    configs: dict[str, str]  # The main one first.
    hosts: dict[str, str]  # Each hosts.toml, by its path.
    missing: list[str] = field(default_factory=list)  # Of the files that were asked about.
    sandbox_image: str = ""  # This and the next are only found if they were asked for.
    programs: dict[str, Program] = field(default_factory=dict)
    deprecations: list[str] = field(default_factory=list)
    registry_files: list[str] = field(default_factory=list)  # Every hosts.toml, and the certificates that need none.


class FindContainerdSetup(Probe):
    """Looks only where the inventory asks something of containerd, or has done so before."""

    asked: bool
    versions: dict[str, str]  # The wanted ones, by program.
    with_sandbox_image: bool
    names: list[str]  # Files that the mirrors name.

    def observe(self) -> ContainerdSetup | None:
        if not self.asked and not any(map(os.path.exists, _RECORDS)):
            return None
        unit = units("containerd").get("containerd")
        if unit is None:
            return None

        configs = {path: files.read(path) or "" for path in config_files(unit)}
        text = "\n".join(map(files.readable, configs.values()))
        registry_files = _registry_files(text)
        hosts = [path for path in registry_files if path.endswith("/hosts.toml")]
        dump = run(*dump_command(unit), check=False).stdout if self.with_sandbox_image else ""
        sandbox_images = _values("sandbox(?:_image)?", dump)

        installed = {name: _program(name, unit, text, version) for name, version in self.versions.items()}
        changes_release = "containerd" in installed and installed["containerd"].version != self.versions["containerd"]
        return ContainerdSetup(
            command=unit.command,
            configs=configs,
            hosts=files.read_all(hosts),
            missing=[path for path in self.names if not os.path.exists(path)],
            sandbox_image=sandbox_images[0] if sandbox_images else "",
            programs=installed,
            deprecations=_deprecations(unit, text) if changes_release else [],
            registry_files=registry_files,
        )


def _registry_files(config: str) -> list[str]:
    """Returns each registry's files, below the usual directory and those that the configuration names."""
    directories = [paths.CONTAINERD_HOSTS]
    for config_path in _values("config_path", config):
        directories += [directory for directory in config_path.split(":") if directory]
    return sorted({path for directory in directories for path in glob.glob(f"{glob.escape(directory)}/*/*")})


def _readable(path: str) -> str:
    return files.readable(files.read(path) or "")


def _values(key: str, toml: str) -> list[str]:
    return re.findall(rf"""(?m)^\s*{key}\s*=\s*["']([^"']+)""", toml)


def _program(name: str, unit: Unit, config: str, wanted: str) -> Program:
    if name == "containerd":
        return programs.observe(unit.command[0], unit.process, wanted)
    named = [path for path in _values("(?i:BinaryName)", config) if path.endswith("/runc")]
    if named:
        return programs.observe(named[0], None, wanted)
    runc = shutil.which("runc", path=SEARCH_PATH) or "runc"
    return programs.observe(runc, None, wanted)


def _deprecations(unit: Unit, config: str) -> list[str]:
    """Returns the deprecated features that containerd has seen in use. Releases before 1.6.25 cannot say."""
    address = _option(unit, "address", "a") or _grpc_address(config)
    options = [f"--address={address}"] if address else []
    listed = run("env", "ctr", *options, "deprecations", "list", "--format", "json", check=False).stdout
    if not listed.startswith("["):
        return []
    return [warning["id"] for warning in json.loads(listed)]


def _grpc_address(config: str) -> str | None:
    table = re.search(r"(?ms)^\s*\[grpc\](.*?)(?=^\s*\[|\Z)", config)
    addresses = _values("address", table[1]) if table else []
    return addresses[0] if addresses else None


def dump_command(unit: Unit) -> list[str]:
    path = config_files(unit)[0]
    options = [f"--config={path}"] if os.path.exists(path) else []
    return [unit.command[0], *options, "config", "dump"]


def _option(unit: Unit, *names: str) -> str | None:
    """Returns the value of an option that containerd starts with, by any of the option's names.

    containerd takes each name after one dash or two. Its unit may have the option in a variable.
    """
    words = envfile.expand(unit.command, unit.environment, files.read_all(unit.environment_files).values())
    spelling = re.compile(rf"^--?(?:{'|'.join(names)})(?==|$)")
    return flag([spelling.sub(f"--{names[0]}", word) for word in words], names[0])


def config_files(unit: Unit | None) -> list[str]:
    """Returns the main configuration file, and then those that it imports."""
    if unit is None:
        return [paths.CONTAINERD_CONFIG]
    # A relative path starts from the service's working directory.
    path = os.path.join("/", _option(unit, "config", "c") or paths.CONTAINERD_CONFIG)
    imports = re.search(r"^\s*imports\s*=\s*\[(.*?)\]", _readable(path), re.MULTILINE | re.DOTALL)
    patterns = re.findall(r"[\"']([^\"']+)[\"']", imports.group(1)) if imports else []
    imported = [match for pattern in patterns for match in glob.glob(os.path.join(os.path.dirname(path), pattern))]
    return list(dict.fromkeys([path, *sorted(imported)]))
