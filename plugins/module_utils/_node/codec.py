"""The one codec. It carries facts, tasks and plans as JSON: to nodes, between Ansible's tasks, and to the slot daemon.

Whatever JSON has no type for becomes an object that names its type under "$".
"""

from __future__ import annotations

import dataclasses
import enum
import importlib
import json
from functools import lru_cache
from typing import Any

_TYPE = "$"
_PLUGINS = __name__.partition("module_utils.")[0]
NODE_TYPES = "module_utils._node."
_CONTAINERS = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}
_MADE_FROM_TEXT = {"Decimal": "decimal", "Fraction": "fractions", "PosixPath": "pathlib", "ZoneInfo": "zoneinfo"}


def dumps(value: object) -> str:
    return json.dumps(_encode(value), separators=(",", ":"))


def loads(text: str | bytes, within: str = "") -> Any:
    """Decodes JSON. It makes only our own dataclasses, named tuples and enums, from the package `within`."""

    def decode(item: dict[str, Any]) -> Any:
        name = item.pop(_TYPE, None)
        if name is None:
            return item
        if name in _CONTAINERS:
            return _CONTAINERS[name](item["items"])
        if name in _MADE_FROM_TEXT:
            return getattr(importlib.import_module(_MADE_FROM_TEXT[name]), name)(item["text"])
        return _our_type(name, within)(**item)

    return json.loads(text, object_hook=decode)


def _encode(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return {_TYPE: _name(type(value)), "value": value.value}
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, dict) and _fits_json_object(value):
        return {key: _encode(item) for key, item in value.items()}
    return _encode_with_type(value)


def _fits_json_object(mapping: dict[Any, Any]) -> bool:
    return _TYPE not in mapping and all(type(key) is str for key in mapping)  # pylint: disable=unidiomatic-typecheck


def _encode_with_type(value: Any) -> dict[str, Any]:
    kind: Any = type(value)
    if isinstance(value, dict):
        return {_TYPE: "dict", "items": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if kind in (tuple, set, frozenset):
        return {_TYPE: kind.__name__, "items": [_encode(item) for item in value]}
    if kind.__name__ in _MADE_FROM_TEXT:
        return {_TYPE: kind.__name__, "text": str(value)}
    return {_TYPE: _name(kind), **{name: _encode(getattr(value, name)) for name in _field_names(kind)}}


@lru_cache(maxsize=None)
def _field_names(kind: Any) -> list[str]:
    if issubclass(kind, tuple):
        return list(kind._fields)
    return [field.name for field in dataclasses.fields(kind)]


def _name(kind: type) -> str:
    return f"{kind.__module__[len(_PLUGINS) :]}:{kind.__name__}"


@lru_cache(maxsize=None)
def _our_type(name: str, within: str) -> Any:
    module, _colon, attribute = name.partition(":")
    kind = getattr(importlib.import_module(_PLUGINS + module), attribute) if module.startswith(within) else None
    is_data = isinstance(kind, type) and (dataclasses.is_dataclass(kind) or issubclass(kind, (enum.Enum, tuple)))
    if not is_data or _name(kind) != name:  # type: ignore[arg-type]
        raise ValueError(f"{name} is not a type that may be decoded here")
    return kind
