"""The variables that become keys of containerd's configuration: a table of them, and the additional runtimes."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ..._common import boolean, choice, duration, integer, mapping, sequence, text
from ..._plan import Level, Refusal
from ..._plan.components.kubelet_settings import go_duration
from ..._plan.owned_values import Key
from . import containerd_config
from .containerd_config import RUNC, Config, Path

DEFAULT_RUNTIME = "containerd_default_runtime"
RUNTIMES = "containerd_additional_runtimes"


def _of_runtime(name: str) -> Callable[[Config], Path]:
    return lambda config: (*containerd_config.cri(config), name)


def _of_images(name: str, table_before_3: Path = ()) -> Callable[[Config], Path]:
    def place(config: Config) -> Path:
        table = table_before_3 if containerd_config.version(config) < 3 else ()
        return (*containerd_config.images(config), *table, name)

    return place


def _of_server(server: str, name: str) -> Callable[[Config], Path]:
    def place(config: Config) -> Path:
        is_plugin = containerd_config.version(config) >= 4 and server != "debug"
        return ("plugins", f"{containerd_config.SERVERS}{server}", name) if is_plugin else (server, name)

    return place


def _name(value: object) -> str:
    if not re.fullmatch(r"\w[\w.-]*", text(value)):
        raise ValueError("give a name of letters, digits, '.', '_' and '-'")
    return text(value)


def _listen_address(value: object) -> str:
    if not re.fullmatch(r"[\w.:\[\]-]*:\d{1,5}", text(value)):
        raise ValueError("give an address and a port, such as 127.0.0.1:1338")
    return text(value)


class SettingRow(NamedTuple):
    place: Callable[[Config], Path]
    parse: Callable[[object], Any]
    default: Any = None  # containerd's own, if all its releases agree. It is not worth a restart to spell that out.
    level: Level = Level.RESTART


ROWS = {
    "containerd_debug_level": SettingRow(
        _of_server("debug", "level"), choice("trace", "debug", "info", "warn", "error", "fatal", "panic"), "info"
    ),
    DEFAULT_RUNTIME: SettingRow(
        lambda config: (*containerd_config.cri(config), "containerd", "default_runtime_name"), _name, "runc"
    ),
    "containerd_discard_unpacked_layers": SettingRow(
        _of_images("discard_unpacked_layers", ("containerd",)), boolean, default=False
    ),
    "containerd_enable_unprivileged_icmp": SettingRow(_of_runtime("enable_unprivileged_icmp"), boolean),
    "containerd_enable_unprivileged_ports": SettingRow(_of_runtime("enable_unprivileged_ports"), boolean),
    "containerd_image_pull_progress_timeout": SettingRow(_of_images("image_pull_progress_timeout"), go_duration, "5m"),
    "containerd_max_container_log_line_size": SettingRow(
        _of_runtime("max_container_log_line_size"), lambda value: integer(value, -1), 16384
    ),
    "containerd_metrics_address": SettingRow(_of_server("metrics", "address"), _listen_address),
    # A container stays with the snapshotter that it was made with, and its image has to be unpacked again.
    "containerd_snapshotter": SettingRow(_of_images("snapshotter", ("containerd",)), _name, "overlayfs", Level.DRAIN),
}


def _runtimes(value: object) -> dict[Key, Any]:
    settings: dict[Key, Any] = {}
    for runtime in map(mapping, sequence(value)):
        if not (runtime.get("name") and runtime.get("type")):
            raise ValueError("give each runtime a name and a type")
        name = _name(runtime["name"])
        settings["runtime", name, "runtime_type"] = text(runtime["type"])
        if spec := runtime.get("base_runtime_spec"):
            settings["runtime", name, "base_runtime_spec"] = f"/etc/containerd/{text(spec)}"
        for option, given in mapping(runtime.get("options") or {}).items():
            is_switch = str(given).lower() in ("true", "false")
            settings["runtime", name, "options", option] = boolean(given) if is_switch else text(given)
    return settings


PARSERS: dict[str, Callable[[object], Any]] = {**{name: row.parse for name, row in ROWS.items()}, RUNTIMES: _runtimes}


def variable_of(key: Key) -> str:
    """Our record has ("setting", variable) and ("runtime", name, ...), so that it outlasts a migration of the file."""
    return key[1] if key[0] == "setting" else RUNTIMES


def place(key: Key, config: Config) -> Path:
    if key[0] == "setting":
        return ROWS[key[1]].place(config)
    return (*containerd_config.cri(config), "containerd", "runtimes", *key[1:])


def name_of(key: Key) -> str:
    return key[1].removeprefix("containerd_") if key[0] == "setting" else ".".join(("runtimes", *key[1:]))


def level_of(key: Key) -> Level:
    return ROWS[key[1]].level if key[0] == "setting" else Level.RESTART


def same(key: Key, wanted: Any, running: Any) -> bool:
    if key[0] == "setting" and ROWS[key[1]].parse is go_duration and wanted and running:
        try:
            return duration(wanted) == duration(running)
        except ValueError:
            return False
    return bool(wanted == running)


def wanted(given: Mapping[str, Any], original: Callable[[Key], Any]) -> dict[Key, Any]:
    """`original` gives a setting's value as it would be had we set none."""
    settings = dict(given.get(RUNTIMES, {}))
    for variable, row in ROWS.items():
        key = ("setting", variable)
        if variable in given and not (original(key) in (None, "") and same(key, given[variable], row.default)):
            settings[key] = given[variable]
    return settings


def keeping_runc(before: Config, changes: Config) -> Config:
    """containerd 1 forgets its own runc once any runtime is named. This is never undone."""
    runtimes = (*containerd_config.cri(before), "containerd", "runtimes")
    names_one = any(path[: len(runtimes)] == runtimes and value is not None for path, value in changes.items())
    runc = (*runtimes, "runc", "runtime_type")
    return {runc: RUNC} if names_one and runc not in {**before, **changes} else {}


def check_default_runtime(before: Config, after: Config) -> None:
    table = containerd_config.default_runtime(after)
    if table == containerd_config.default_runtime(before):
        return
    if table[-1] != "runc" and (*table, "runtime_type") not in after:
        raise Refusal(f"Its containerd has no runtime {table[-1]}. Add it to {RUNTIMES}, or correct {DEFAULT_RUNTIME}.")
    is_like_runc = after.get((*table, "runtime_type"), RUNC) == RUNC
    if is_like_runc and containerd_config.uses_systemd(after) != containerd_config.uses_systemd(before):
        raise Refusal(
            f"The runtime {table[-1]} has another cgroup driver than the kubelet, so no pod would last. Give it the "
            f"option SystemdCgroup: {str(containerd_config.uses_systemd(before)).lower()}."
        )


def programs_of_default_runtime(config: Config) -> Iterator[str]:
    """Yields the programs that a new pod needs, each by its path or by its name."""
    table = containerd_config.default_runtime(config)
    kind = str(config.get((*table, "runtime_type"), RUNC))
    # The shim of io.containerd.runc.v2 is containerd-shim-runc-v2.
    usual = kind if kind.startswith("/") else "-".join(["containerd-shim", *kind.split(".")[-2:]])
    yield str(config.get((*table, "runtime_path")) or usual)
    if binary := config.get((*table, "options", "BinaryName")):
        yield str(binary)
