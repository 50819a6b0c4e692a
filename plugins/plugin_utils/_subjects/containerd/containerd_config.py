"""containerd's configuration by its meaning, in each of its versions. It is flat: a path for each value."""

import json
import re
import tomllib
from collections.abc import Mapping
from typing import Any

from ....module_utils._node.system import files
from ..._plan import Refusal

Path = tuple[str, ...]
Config = dict[Path, Any]

_CRI = "io.containerd.grpc.v1.cri"
_IMAGES = "io.containerd.cri.v1.images"
_RUNTIME = "io.containerd.cri.v1.runtime"
RUNC = "io.containerd.runc.v2"
SERVERS = "io.containerd.server.v1."
_FIRST_RELEASES = {4: (2, 3), 3: (2, 0)}
_PLUGINS_OF_1_7 = re.compile(
    r"io\.containerd\.(gc|grpc|internal|metadata|nri|runtime|service|tracing\.processor|transfer|monitor\.v1|"
    r"snapshotter\.v1\.(?!erofs))"
)
_BESIDE_RUNTIMES = ("snapshotter", "disable_snapshot_annotations", "discard_unpacked_layers")
_NEW_IN_2 = {
    "cgroup_writable",
    "concurrent_layer_fetch_buffer",
    "io_type",
    "runtime_platforms",
    "use_internal_loopback",
    "pinned_images",
    "use_local_image_pull",
}
_ON_BY_DEFAULT_IN_2 = ("enable_cdi", "enable_unprivileged_icmp", "enable_unprivileged_ports")


def load(text: str, name: str) -> Config:
    """`name` is for the message, which never quotes the file."""

    def flatten(table: Mapping[str, Any], prefix: Path) -> Config:
        flat: Config = {}
        for key, value in table.items():
            if isinstance(value, dict):
                flat |= flatten(value, (*prefix, key))
            else:
                flat[(*prefix, key)] = value
        return flat

    try:
        return flatten(tomllib.loads(files.readable(text)), ())
    except tomllib.TOMLDecodeError as error:
        where = "".join(re.findall(r" \(at line \d+, column \d+\)", str(error)))
        raise Refusal(f"{name} is not TOML{where}. Correct it.") from None


def load_dump(text: str) -> Config:
    return load(text, "What `containerd config dump` prints")


def dump(config: Config) -> str:
    tables: dict[Path, list[str]] = {(): []}
    for (*table, key), value in config.items():
        tables.setdefault(tuple(table), []).append(f"{dotted((key,))} = {typed(value)}\n")

    text = ""
    for path, lines in tables.items():
        if path:
            text += f"\n[{dotted(path)}]\n"
        text += "".join(lines)
    return text


def dotted(path: Path) -> str:
    return ".".join(key if re.fullmatch(r"[\w-]+", key, re.ASCII) else typed(key) for key in path)


def typed(value: Any) -> str:
    """Returns the value as it is written in TOML."""
    if isinstance(value, list):
        return f"[{', '.join(map(typed, value))}]"
    if isinstance(value, dict):
        pairs = [f"{dotted((key,))} = {typed(item)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}"
    return json.dumps(value, ensure_ascii=False, default=str)


def version(config: Config) -> int:
    return int(config.get(("version",), 1))


def newest_read_by(release: str | None) -> int:
    """Every release reads version 2, so that is also the answer for one that is not known."""
    numbers = tuple(map(int, re.findall(r"\d+", release or "")[:2]))
    return next((number for number, first in _FIRST_RELEASES.items() if numbers >= first), 2)


def cri(config: Config) -> Path:
    """The table that has the runtimes and the CNI's settings."""
    return "plugins", {1: "cri", 2: _CRI}.get(version(config), _RUNTIME)


def images(config: Config) -> Path:
    """The table that has the registries' settings."""
    return ("plugins", _IMAGES) if version(config) >= 3 else cri(config)


def sandbox_image(config: Config) -> Path:
    if version(config) >= 3:
        return (*images(config), "pinned_images", "sandbox")
    return (*images(config), "sandbox_image")


def default_runtime(config: Config) -> Path:
    table = (*cri(config), "containerd")
    return (*table, "runtimes", config.get((*table, "default_runtime_name"), "runc"))


def uses_systemd(config: Config) -> bool:
    options = (*default_runtime(config), "options")
    return any(path[:-1] == options and path[-1].lower() == "systemdcgroup" and on for path, on in config.items())


def has_cri(config: Config) -> bool:
    return not {"cri", _CRI, _RUNTIME, _IMAGES}.intersection(config.get(("disabled_plugins",), ()))


def cni_dir(config: Config) -> str:
    table = (*cri(config), "cni")
    if directory := config.get((*table, "bin_dir")):
        return str(directory)
    directories = config.get((*table, "bin_dirs")) or ["/opt/cni/bin"]
    return str(directories[0])


def socket(config: Config) -> str | None:
    address = config.get(("plugins", f"{SERVERS}grpc", "address")) or config.get(("grpc", "address"))
    return f"unix://{address}" if address else None


def downgraded(config: Config, to: int, is_main: bool) -> tuple[Config, list[Path]]:
    """Returns the configuration in the version `to`, and the settings that this version has no place for."""
    lost = []
    for older, move in ((3, _in_version_3), (2, _in_version_2)):
        if version(config) > older >= to:
            moves = {path: move(path, value) for path, value in config.items()}
            lost += [path for path, moved in moves.items() if moved is None and config[path]]
            config = dict(filter(None, moves.values())) | {("version",): older}
            if older == 2 and is_main:
                config = {("plugins", _CRI, key): True for key in _ON_BY_DEFAULT_IN_2} | config
            if older == 2 and any(path[2:4] == ("containerd", "runtimes") for path in config):
                # containerd 1 forgets its own runc once any runtime is named, and containerd 2 does not.
                config = {("plugins", _CRI, "containerd", "runtimes", "runc", "runtime_type"): RUNC} | config
    return config, lost


def _in_version_3(path: Path, value: Any) -> tuple[Path, Any] | None:
    if path[0] != "plugins" or not path[1].startswith(SERVERS):
        return path, value
    server = path[1].removeprefix(SERVERS)
    if server == "grpc-tcp":
        return ("grpc", f"tcp_{path[2]}"), value
    return (server, *path[2:]), value


def _in_version_2(path: Path, value: Any) -> tuple[Path, Any] | None:
    if path[0] in ("disabled_plugins", "required_plugins"):
        return path, [name for name in value if _PLUGINS_OF_1_7.match(name)]
    if path[0] != "plugins" or _PLUGINS_OF_1_7.match(path[1]):
        return path, value
    plugin, *rest = path[1:]
    if plugin not in (_IMAGES, _RUNTIME):
        return None
    if rest == ["pinned_images", "sandbox"]:
        rest = ["sandbox_image"]
    elif rest == ["cni", "bin_dirs"] and value:
        rest = ["cni", "bin_dir"]
        value = value[0]
    elif rest[-1] == "sandboxer":
        rest = [*rest[:-1], "sandbox_mode"]
    elif plugin == _IMAGES and rest[0] in _BESIDE_RUNTIMES:
        rest = ["containerd", *rest]
    elif _NEW_IN_2.intersection(rest) or value in ("", []):
        return None
    return ("plugins", _CRI, *rest), value
