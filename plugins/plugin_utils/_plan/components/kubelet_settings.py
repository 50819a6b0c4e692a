"""The kubelet's settings and flags by their meaning. Settings are flat: a path such as ("kubeReserved", "cpu") each."""

import contextlib
import copy
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any

import yaml

from ..._common import LimitError, is_secret_name, yaml_text
from ..._common import values as typed_values
from ..._common.quantities import QUANTITY, quantity
from .kubelet_schema import EVERY_KEY, FLAGS, SCHEMA, Kind

Path = tuple[str, ...]
Settings = dict[Path, Any]
Flags = dict[str, list[str]]  # Values by name, without the dashes. A flag can be given more than once.

HEADER = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
MOST_SETTINGS = 1000  # In one variable; also of flags. Each setting is compared with each flag.
_LONGEST_KEY = 253
_dumped: dict[str, str] = {}  # Files, by the repr of their settings.
_LONGEST_LIST = 4000  # Characters. The plan says which items come and go only if it has them all.


def name(path: Path) -> str:
    return ".".join(path)


def flatten(config: Mapping[str, Any], prefix: Path = ()) -> Settings:
    flat: Settings = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, (*prefix, str(key)))
        elif value is not None and (prefix or key not in HEADER):
            flat[(*prefix, str(key))] = value
    return flat


def bounded(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns the settings as they are. Raises LimitError if they are beyond the limits for one variable."""
    paths = flatten(config)
    if len(paths) > MOST_SETTINGS:
        raise LimitError(f"it has {len(paths):,} settings, and the limit is {MOST_SETTINGS:,}")
    longest = max((key for path in paths for key in path), key=len, default="")
    if len(longest) > _LONGEST_KEY:
        shown = typed_values.show(longest, 40)
        raise LimitError(f"the key {shown} has {len(longest):,} characters, and the limit is {_LONGEST_KEY}")
    return config


def nest(settings: Mapping[Path, Any]) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for (*parents, key), value in settings.items():
        level = config
        for parent in parents:
            level = level.setdefault(parent, {})
        level[key] = value
    return config


def load(text: str | None) -> Settings:
    """Returns the settings in a configuration file. One that does not parse has none; the kubelet will say why."""
    parsed = _parsed(text or "")
    return parsed | {path: copy.deepcopy(value) for path, value in parsed.items() if isinstance(value, list)}


@lru_cache(maxsize=32)
def _parsed(text: str) -> Settings:
    """A host's plan reads its files several times, and most hosts have the same."""
    try:
        config = yaml_text.load(text)
    except yaml.YAMLError:
        return {}
    return flatten(config) if isinstance(config, Mapping) else {}


def dump(settings: Mapping[Path, Any]) -> str:
    """Returns a configuration file. Writing YAML is slow, and most hosts have the same settings."""
    key = repr(settings)
    if key not in _dumped:
        _dumped[key] = yaml.safe_dump(HEADER | nest(settings), sort_keys=False)
    return _dumped[key]


def kind_of(path: Path) -> Any:
    """Returns a setting's Kind, or its part of the schema. Raises ValueError for a name that the kubelet ignores."""
    level: Any = SCHEMA
    for depth, key in enumerate(path):
        if isinstance(level, Kind):
            raise ValueError(f"{name(path[:depth])} takes {level.value}")
        if key not in level and EVERY_KEY not in level:
            meant = typed_values.near_miss(key, level, 0.7)
            advice = f"did you mean {meant}?" if meant else "if it is a new one, list it in slotwise_kubelet_new_keys"
            raise ValueError(f"the kubelet has no setting {name(path[: depth + 1])}, and would ignore it; {advice}")
        level = level.get(key) or level[EVERY_KEY]
    return level


def coerce(path: Path, value: Any) -> Any:
    """The value in the type and spelling that the kubelet reads."""
    kind = kind_of(path)
    try:
        if not isinstance(kind, Kind):
            raise ValueError("give a mapping")
        return _COERCIONS[kind](value)
    except ValueError as error:
        raise ValueError(f"{name(path)} cannot be {typed_values.show(value, name=name(path))}; {error}") from None


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else typed_values.text(value)


def _as_quantity(value: object) -> str:
    typed = "".join(str(value).split())
    if len(typed) > typed_values.LONGEST_NUMBER:
        raise ValueError(f"give a quantity of at most {typed_values.LONGEST_NUMBER} characters")
    if not QUANTITY.fullmatch(typed):
        raise ValueError("give a quantity such as 500m, 256Mi or 10%")
    return typed


def go_duration(value: object) -> str:
    """Returns a duration as typed if Go reads that, or else in seconds. Go takes no days, spaces or exponents."""
    go_syntax = re.fullmatch(r"(\d+(\.\d+)?(ns|us|ms|s|m|h))+", str(value))
    seconds = typed_values.duration(value)
    return str(value) if go_syntax else f"{Decimal(str(seconds)).normalize():f}s"


_COERCIONS: dict[Kind, Callable[[Any], Any]] = {
    Kind.BOOL: typed_values.boolean,
    Kind.INT: lambda value: typed_values.integer(value, None),
    Kind.FLOAT: lambda value: float(str(value)),
    Kind.TEXT: _as_text,
    Kind.DURATION: go_duration,
    Kind.QUANTITY: _as_quantity,
    Kind.TEXTS: lambda value: list(typed_values.strings(value)),
    Kind.ANY: lambda value: value,
}


def with_parallel_pulls(settings: Settings) -> Settings:
    """Turns serializeImagePulls off where the settings ask for parallel pulls.

    The kubelet defaults its main file before it merges a drop-in, so serializeImagePulls is true by then.
    """
    most = ("maxParallelImagePulls",)
    serialize = ("serializeImagePulls",)
    pulls = meaning(most, settings.get(most))
    if not isinstance(pulls, int) or pulls <= 1:
        return settings
    if meaning(serialize, settings.get(serialize)):
        raise ValueError(
            f"serializeImagePulls is true, and the kubelet does not start with that and maxParallelImagePulls {pulls}; "
            "remove serializeImagePulls, or set maxParallelImagePulls (kubelet_max_parallel_image_pulls) to 1"
        )
    return settings | {serialize: False}


def meaning(path: Path, value: Any) -> Any:
    """Returns what is equal for all spellings of a value. The kubelet omits most zero values, so these give None."""
    if value is None or isinstance(value, (str, int)):
        return _meaning_of_scalar(path, value)
    return _meaning(path, value)


@lru_cache(maxsize=4096, typed=True)
def _meaning_of_scalar(path: Path, value: str | int | None) -> Any:
    """A host's plan compares each setting many times, and most hosts have the same."""
    return _meaning(path, value)


def _meaning(path: Path, value: Any) -> Any:
    with contextlib.suppress(ValueError):
        kind = kind_of(path)
        if kind is Kind.DURATION:
            return round(typed_values.duration(value), 9) or None
        if kind is Kind.QUANTITY:
            return quantity(value)
        if path == ("reservedSystemCPUs",):
            return _cpu_set(str(value or "")) or None
        if kind is not Kind.ANY and value is not None:
            value = coerce(path, value)
    return _untyped_meaning(value)


def _cpu_set(typed: str) -> frozenset[int]:
    """Returns the CPUs in a list such as 0-3,8."""
    cpus: set[int] = set()
    for span in typed.split(","):
        if span.strip():
            low, _dash, high = span.partition("-")
            last = min(int(high or low), 9999)
            cpus.update(range(int(low), last + 1))
    return frozenset(cpus)


def _untyped_meaning(value: Any) -> Any:
    if isinstance(value, Mapping):
        meanings = {key: _untyped_meaning(item) for key, item in value.items()}
        return {key: item for key, item in meanings.items() if item is not None} or None
    if isinstance(value, list):
        return [_untyped_meaning(item) for item in value] or None
    if isinstance(value, str) and value[:1].isdigit():
        return quantity(value)
    return value or None


def same(path: Path, one: Any, other: Any) -> bool:
    return bool(meaning(path, one) == meaning(path, other))


def show(path: Path, value: Any) -> str:
    if value is None:
        return "unset"
    if isinstance(value, str) and value and not is_secret_name(name(path)):
        return value
    if isinstance(value, list):
        return typed_values.show(value, _LONGEST_LIST, name(path))
    return typed_values.show(value, name=name(path))


def parse_flags(words: Iterable[str]) -> Flags:
    flags: Flags = {}
    awaiting: list[str] | None = None  # The values of a flag without `=`, whose value may be the next word.
    for word in words:
        if word.startswith("-") and not re.match(r"-\d", word):
            flag, equals, value = word.lstrip("-").partition("=")
            values = flags.setdefault(flag.replace("_", "-"), [])
            values.append(value if equals else "true")
            awaiting = None if equals else values
        elif awaiting is not None:
            awaiting[-1] = word
            awaiting = None
        else:
            raise ValueError(f"{typed_values.show(word)} is not a flag; write --name=value, with no space in the value")
        if len(flags) > MOST_SETTINGS:
            raise LimitError(f"it has more than {MOST_SETTINGS:,} flags, which is the limit")
    return flags


def words_of(flags: Flags) -> list[str]:
    return [f"--{flag}={value}" for flag, values in flags.items() for value in values]


def path_of_flag(flag: str) -> Path | None:
    setting = FLAGS.get(flag.replace("-", ""))
    return tuple(setting.split("/")) if setting else None


def set_by_flag(flag: str, values: list[str]) -> Settings:
    path = path_of_flag(flag)
    if path is None:
        return {}
    kind = kind_of(path)
    if isinstance(kind, Kind):
        return {path: ",".join(values) if kind is Kind.TEXTS else values[-1]}
    pairs = (re.split("[=<]", pair, maxsplit=1) for pair in ",".join(values).split(","))
    return {(*path, pair[0].strip()): pair[-1].strip() for pair in pairs if len(pair) == 2}


def same_flag(flag: str, wanted: list[str], given: list[str]) -> bool:
    """Whether the last word on that flag is the wanted one."""
    tail = given[-len(wanted) :]
    wanted_settings = set_by_flag(flag, wanted)
    given_settings = set_by_flag(flag, tail) if tail else {}
    if not wanted_settings:
        return tail == wanted
    if wanted_settings.keys() != given_settings.keys():
        return False
    return all(same(path, value, given_settings[path]) for path, value in wanted_settings.items())


def with_flags(settings: Settings, flags: Flags) -> Settings:
    """Applies flags over settings. A flag that gives a mapping replaces all of it, but feature gates merge."""
    for flag, values in flags.items():
        path = path_of_flag(flag)
        if path and path != ("featureGates",):
            settings = {key: value for key, value in settings.items() if key[: len(path)] != path}
        settings = settings | set_by_flag(flag, values)
    return settings


def unmet(wanted: Settings, running: Settings) -> list[Path]:
    """Returns the wanted settings that do not run. A zero asks for the kubelet's default, and so cannot be checked."""
    paths_unmet = []
    for path, value in wanted.items():
        asks_for_default = not isinstance(value, bool) and same(path, value, None)
        if not same(path, value, running.get(path)) and not asks_for_default:
            paths_unmet.append(path)
    return paths_unmet
