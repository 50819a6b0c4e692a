"""Values as people type them. A parser raises ValueError with the fix; `Problems` adds the variable and its value."""

from __future__ import annotations

import difflib
import json
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import yaml

from ._errors import InputError

T = TypeVar("T")

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = re.compile(r"(\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h|d)")
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "y", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "n", "0"), False
)


def duration(value: object) -> float:
    """Seconds, from `90`, `90s`, `10m`, `1h30m` or `30d`."""
    typed = "".join(str(value).split()).lower()
    if re.fullmatch(r"\d+\.?\d*", typed):
        typed += "s"
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in _SPAN.findall(typed))
    if not typed or _SPAN.sub("", typed) or not math.isfinite(seconds):
        raise ValueError("give a duration such as 90, 90s or 10m")
    return seconds


def boolean(value: object) -> bool:
    try:
        return _BOOLEANS[str(value).strip().lower()]
    except KeyError:
        raise ValueError("give true or false") from None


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
    return str(value).strip()


def choice(*options: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        typed = str(value).strip().lower()
        if typed not in options:
            raise ValueError(f"give one of {', '.join(options)}")
        return typed

    return parse


def sequence(value: object) -> list[Any]:
    """A list. INI inventories and `-e key=value` deliver one as text: `[a, b]` or `a,b`."""
    if isinstance(value, str):
        if not value.lstrip().startswith("["):
            return [item.strip() for item in value.split(",") if item.strip()]
        value = _flow(value)
    if not isinstance(value, Sequence):
        raise ValueError("give a list")
    return list(value)


def strings(value: object) -> tuple[str, ...]:
    return tuple(text(item) for item in sequence(value))


def mapping(value: object) -> dict[str, Any]:
    """A mapping, or the text of one."""
    if isinstance(value, str):
        value = _flow(value) if value.strip() else {}
    if not isinstance(value, Mapping):
        raise ValueError("give a mapping such as {key: value}")
    return {str(key): item for key, item in value.items()}


def _flow(typed: str) -> object:
    try:
        return yaml.safe_load(typed)
    except yaml.YAMLError:
        raise ValueError("this is neither JSON nor YAML; check its brackets and quotes") from None


def near_miss(name: str, known: Collection[str], cutoff: float = 0.8) -> str | None:
    """The known name that `name` is most likely a misspelling of."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[matches[0]] if matches else None


def show(value: object, most: int = 120) -> str:
    shown = json.dumps(value, default=str, ensure_ascii=False)
    return shown if len(shown) <= most else shown[: most - 3] + "..."


@dataclass
class Problems:
    """Collects bad input, so that one run reports all of it."""

    found: list[str] = field(default_factory=list)

    def add(self, problem: str) -> None:
        if problem not in self.found:
            self.found.append(problem)

    def parse(self, name: str, value: object, parser: Callable[[object], T], default: T) -> T:
        """The parsed value; `default` if it is not set, or is bad (which is noted)."""
        if value is None:
            return default
        try:
            return parser(value)
        except ValueError as error:
            self.add(f"{name} is {show(value)}: {error}.")
            return default

    def look_up(self, lookup: Callable[[str], object], name: str) -> object:
        """A variable's value; None if it is not set, or cannot be templated (which is noted)."""
        try:
            return lookup(name)
        except InputError as error:
            self.add(str(error))
            return None

    def read(self, lookup: Callable[[str], object], name: str, parser: Callable[[object], T], default: T) -> T:
        value = self.look_up(lookup, name)
        # `-e name=` unsets a variable for one run. And before ansible-core 2.19, a template that yields nothing is "".
        return self.parse(name, None if value == "" else value, parser, default)

    def check(self) -> None:
        if self.found:
            raise InputError(self.found)
