"""Values as people type them. A parser raises ValueError with the fix; `Problems` adds the variable and its value."""

import difflib
import ipaddress
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

import yaml

from ...module_utils._node.redaction import HIDDEN, is_secret_name, redact
from .errors import InputError, LimitError, TemplateError, shorten
from .yaml_text import FastLoader, LenientLoader

T = TypeVar("T")
Lookup = Callable[[str], object]  # A variable's templated value; None if it is not set.

MOST_DEPTH = 50
MOST_ITEMS = 100_000
MOST_CHARACTERS = 2_000_000
LONGEST_TEXT = 131_072  # Linux passes no longer argument or environment variable to a program.
LONGEST_NUMBER = 100
"""Also of a duration or a quantity. Converting and matching digits takes far more than linear time."""
TOO_DEEP = f"it is nested more than {MOST_DEPTH} levels deep, which is the limit"
_LONG_NUMBER = f"it has a number of more than {LONGEST_NUMBER} digits, which is the limit"

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = re.compile(r"(\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h|d)")
_TRUE = ("true", "yes", "on", "y", "1")
_FALSE = ("false", "no", "off", "n", "0")


def too_many_items(most: int = MOST_ITEMS) -> LimitError:
    return LimitError(f"with any YAML aliases expanded, it has more than {most:,} items, which is the limit")


def leaves(value: object, most_items: int = MOST_ITEMS, *, keys: bool = True) -> Iterator[object]:
    """Yields every key and scalar in the value.

    Raises LimitError at the limits, since a few aliases can make a value vast, or make it contain itself.
    """
    items = 0
    pending = [(value, 1)]
    while pending:
        current, depth = pending.pop()
        if not isinstance(current, Mapping | list | tuple | set):
            yield current
            continue

        items += len(current)
        if depth > MOST_DEPTH:
            raise LimitError(TOO_DEEP)
        if items > most_items:
            raise too_many_items(most_items)

        if keys or not isinstance(current, Mapping):
            pending += ((item, depth + 1) for item in current)
        if isinstance(current, Mapping):
            pending += ((item, depth + 1) for item in current.values())


def check_size(value: object) -> None:
    """Raises LimitError for a value past the limits that hold for every variable."""
    characters = 0
    for leaf in leaves(value):
        if isinstance(leaf, int) and abs(leaf) >= 10**LONGEST_NUMBER:
            raise LimitError(_LONG_NUMBER)
        if isinstance(leaf, str | bytes):
            characters += len(leaf)
        if characters > MOST_CHARACTERS:
            raise LimitError(f"it has more than {MOST_CHARACTERS:,} characters, which is the limit")


def duration(value: object) -> float:
    """Returns the seconds in `90`, `90s`, `10m`, `1h30m` or `30d`."""
    typed = "".join(str(value).split()).lower()
    if len(typed) > LONGEST_NUMBER:
        raise ValueError(f"give a duration such as 90, 90s or 10m, of at most {LONGEST_NUMBER} characters")
    if re.fullmatch(r"\d+\.?\d*", typed):
        typed += "s"
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in _SPAN.findall(typed))
    unrecognised = _SPAN.sub("", typed)
    if not typed or unrecognised or not math.isfinite(seconds):
        raise ValueError("give a duration such as 90, 90s or 10m")
    return seconds


def boolean(value: object) -> bool:
    typed = str(value).strip().lower()
    if typed in _TRUE:
        return True
    if typed in _FALSE:
        return False
    raise ValueError("give true or false")


def integer(value: object, minimum: int | None = 0) -> int:
    typed = str(value).strip()
    if not re.fullmatch(r"[+-]?\d{1,18}(\.0*)?", typed):
        raise ValueError("give a whole number")
    number = int(typed.partition(".")[0])
    if minimum is not None and number < minimum:
        raise ValueError(f"give a whole number of at least {minimum}")
    return number


def text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError("give text, in quotes")
    if len(str(value)) > LONGEST_TEXT:
        raise ValueError(f"give text of at most {LONGEST_TEXT:,} characters")
    return str(value).strip()


def address(value: object) -> str:
    try:
        return str(ipaddress.ip_address(text(value)))
    except ValueError:
        raise ValueError("give an IP address") from None


def choice(*options: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        typed = str(value).strip().lower()
        if typed not in options:
            raise ValueError(f"give one of {', '.join(options)}")
        return typed

    return parse


def sequence(value: object) -> list[Any]:
    """Parses a list. INI inventories and `-e key=value` deliver one as text: `[a, b]` or `a,b`."""
    if isinstance(value, str):
        if not value.lstrip().startswith("["):
            items = [item.strip() for item in value.split(",") if item.strip()]
            check_size(items)
            return items
        value = from_yaml(value)
    if not isinstance(value, Sequence):
        raise ValueError("give a list")
    return list(value)


def strings(value: object) -> tuple[str, ...]:
    return tuple(text(item) for item in sequence(value))


def mapping(value: object) -> dict[str, Any]:
    """Parses a mapping, or the text of one."""
    if isinstance(value, str):
        value = from_yaml(value) if value.strip() else {}
    if not isinstance(value, Mapping):
        raise ValueError("give a mapping such as {key: value}")
    return {str(key): item for key, item in value.items()}


def from_yaml(typed: str) -> object:
    loader = FastLoader if len(typed) > 8192 else LenientLoader
    # libyaml takes no subclass of str.
    typed = "".join(typed)
    try:
        _check_yaml(yaml.parse(typed, loader))
        value = yaml.load(typed, loader)
    # PyYAML lets the last two escape for a tag that does not fit its value, such as `!!bool x`.
    except (yaml.YAMLError, LookupError, AttributeError):
        # libyaml can give up on a long run of opening brackets before it reports the first of them.
        if re.search(rf"(?:[\[{{]\s*){{{MOST_DEPTH + 1}}}", typed):
            raise LimitError(TOO_DEEP) from None
        raise ValueError("this is neither JSON nor YAML; check its brackets and quotes") from None
    check_size(value)
    return value


def _check_yaml(events: Iterable[yaml.Event]) -> None:
    """Checks the limits before loading, which recurses for each level and copies what a merge key (<<) refers to."""
    nodes = 0
    opened: list[tuple[str | None, int]] = []  # Each open collection's anchor, and the count of nodes before it.
    sizes: dict[str | None, int] = {}  # In nodes, by anchor.
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes))
            nodes += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = nodes - before
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _before in opened):
                raise LimitError(TOO_DEEP)
            nodes += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            if _is_long_number(event):
                raise LimitError(_LONG_NUMBER)
            nodes += 1

        if len(opened) > MOST_DEPTH:
            raise LimitError(TOO_DEEP)
        # An item of a mapping is two nodes.
        if nodes > 2 * MOST_ITEMS + 1:
            raise too_many_items()


def _is_long_number(scalar: yaml.ScalarEvent) -> bool:
    if scalar.style or len(scalar.value) <= LONGEST_NUMBER:
        return False
    return re.fullmatch(r"[-+]?[\d:_]+", scalar.value) is not None


def near_miss(name: str, known: Collection[str], cutoff: float = 0.8) -> str | None:
    """Returns the known name that `name` is most likely a misspelling of."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[matches[0]] if matches else None


def show(value: object, most: int = 120, name: str = "") -> str:
    """Quotes a value in JSON.

    Secrets are left for the exit to hide, so that a plan can still tell two of them apart. Only those are hidden
    here that the exit could no longer recognise: by the value's `name`, or once the value is cut short.
    """
    shown = ""
    is_whole = True
    encoder = json.JSONEncoder(default=str, ensure_ascii=False, skipkeys=True, check_circular=False)
    for piece in encoder.iterencode(value):
        if len(shown) > most:
            is_whole = False
            break
        shown += piece

    if is_secret_name(name) or len(shown) > most:
        shown = redact(shown, name)
    if shown == HIDDEN or (is_whole and len(shown) <= most):
        return shown
    return shown[: most - 3] + "..."


def variable(name: str, parser: Callable[[object], Any], default: Any = None, *, lenient: bool = False) -> Any:
    """Declares a dataclass field that `Problems.read_fields` reads from the inventory."""
    metadata = {"variable": name, "parser": parser, "lenient": lenient}
    return field(default_factory=lambda: default, metadata=metadata)  # pylint: disable=invalid-field-call


def lenient_variable(name: str, parser: Callable[[object], Any], default: Any = None) -> Any:
    """Declares a variable that may fail to be templated, as inventories for Kubespray set it in terms of its roles."""
    return variable(name, parser, default, lenient=True)


def variable_group(parsers: Mapping[str, Callable[[object], Any]]) -> Any:
    """Declares a field that holds several lenient variables by their names. Those that are not set are left out."""
    return field(default_factory=dict, metadata={"group": parsers})  # pylint: disable=invalid-field-call


def variable_names(kind: Any, prefix: str = "") -> list[str]:
    """Returns the names of all variables that the dataclass declares."""
    names = []
    for spec in fields(kind):
        if "group" in spec.metadata:
            names += list(spec.metadata["group"])
        elif spec.metadata:
            names.append(spec.metadata["variable"])
    return [prefix + name for name in names]


def _has_mapping(value: object) -> bool:
    """Whether the value holds a mapping. A bad one is never quoted: the key that marks a secret may be misspelt."""
    if isinstance(value, list | tuple):
        return any(map(_has_mapping, value))
    return isinstance(value, Mapping) or (isinstance(value, str) and ": " in value)


@dataclass
class Problems:
    """Collects bad input, so that one run reports all of it."""

    found: list[str] = field(default_factory=list)
    untemplated: set[str] = field(default_factory=set)  # The lenient variables that could not be read.
    _seen: set[str] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._seen = set(self.found)

    def add(self, problem: str) -> None:
        problem = shorten(problem)
        if problem not in self._seen:
            self._seen.add(problem)
            self.found.append(problem)

    def parse(self, name: str, value: object, parser: Callable[[object], T], default: T) -> T:
        """Returns the parsed value, or `default` if it is not set or is bad. A bad value is noted as a problem."""
        if value is None:
            return default
        try:
            check_size(value)
            return parser(value)
        except LimitError as error:
            self.add(error.naming(name))
        except ValueError as error:
            quoted = "not as it should be" if _has_mapping(value) else show(value, name=name)
            self.add(f"{name} is {quoted}: {error}.")
        return default

    def look_up(self, lookup: Lookup, name: str, lenient: bool = False) -> object:
        """Returns a variable's value, or None if it is not set.

        A value that is too large or cannot be templated is None too, and is noted.
        """
        try:
            value = lookup(name)
        except InputError as error:
            if lenient and isinstance(error, TemplateError):
                self.untemplated.add(name)
            else:
                self.add(str(error))
            return None
        return self.parse(name, value, lambda checked: checked, None)

    def read(self, lookup: Lookup, name: str, parser: Callable[[object], T], default: T, *, lenient: bool = False) -> T:
        value = self.look_up(lookup, name, lenient)
        # `-e name=` unsets a variable for one run. And before ansible-core 2.19, a template that yields nothing is "".
        if value == "":
            return default
        return self.parse(name, value, parser, default)

    def read_fields(self, kind: Any, lookup: Lookup, prefix: str = "") -> dict[str, Any]:
        """Reads the dataclass's `variable` fields, and returns the values of those that are set, by field name."""
        values = {}
        for spec in fields(kind):
            declared = spec.metadata
            if not declared:
                continue
            if "group" in declared:
                value = self.read_group(lookup, declared["group"])
            else:
                name = prefix + declared["variable"]
                value = self.read(lookup, name, declared["parser"], None, lenient=declared["lenient"])
            if value is not None:
                values[spec.name] = value
        return values

    def read_group(self, lookup: Lookup, parsers: Mapping[str, Callable[[object], Any]]) -> Any:
        values = {name: self.read(lookup, name, parser, None, lenient=True) for name, parser in parsers.items()}
        return {name: value for name, value in values.items() if value is not None}

    def check(self) -> None:
        if self.found:
            raise InputError(self.found)


def feature_gates(value: object) -> dict[str, bool]:
    pairs = [gate.partition("=") for item in strings(value) for gate in item.split(",")]
    bad = [name for name, equals, _on in pairs if not (equals and re.fullmatch(r"\w+", name.strip()))]
    if bad:
        raise ValueError(f"write {show(bad[0])} as Name=true or Name=false")
    return {name.strip(): boolean(on) for name, _equals, on in pairs}
