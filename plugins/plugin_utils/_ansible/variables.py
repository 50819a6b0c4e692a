"""Ansible's variables as plain data, within our limits on their size."""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

from ansible import template
from ansible.errors import AnsibleError

from .._common import (
    MOST_DEPTH,
    MOST_ITEMS,
    TOO_DEEP,
    InputError,
    LimitError,
    TemplateError,
    check_size,
    kubespray_defaults,
    leaves,
    too_many_items,
)

_MOST_ITEMS_REFERRED_TO = 1_000_000
"""More than for a variable that we read, since a template may pick one entry from a large table."""
_ANSIBLES_OWN = frozenset(("vars", "hostvars", "groups", "ansible_facts"))
_NONE: Mapping[str, Any] = MappingProxyType({})
_VALUE = "a value"  # No variable has this name.


def plain(value: Any) -> Any:
    """The same data in built-in types. Ansible's own are lazy, tagged or encrypted, and differ between versions.

    Only what aliases repeat counts towards the limit on items: a large inventory's groups come through here too.
    """
    # Holding each container keeps its id from being used again.
    seen: dict[int, object] = {}
    repeated = 0

    def convert(item: Any, depth: int) -> Any:
        nonlocal repeated
        # A vaulted string is a Sequence too.
        if not isinstance(item, Mapping | Sequence) or hasattr(item, "startswith"):
            return _plain_scalar(item)
        if depth > MOST_DEPTH:
            raise LimitError(TOO_DEEP)
        if id(item) in seen:
            repeated += len(item)
        if repeated > MOST_ITEMS:
            raise too_many_items()
        seen[id(item)] = item
        if isinstance(item, Mapping):
            return {convert(key, depth + 1): convert(inner, depth + 1) for key, inner in item.items()}
        return [convert(inner, depth + 1) for inner in item]

    return convert(value, 1)


def _plain_scalar(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, bytes):
        return value.decode()
    return "".join(str(value))


def check_untemplated(name: str, variables: Mapping[str, Any]) -> None:
    """Raises LimitError for a variable that Ansible's templating, which expands every alias, might never finish."""
    check_size(variables[name])
    referred_to(name, variables)


def referred_to(name: str, variables: Mapping[str, Any]) -> set[str]:
    """The variable itself, those that its templates name, and so on. Raises LimitError if one is too large."""
    named = {word for word in names_in(name, variables) if word in variables}
    return {name} | (named - _ANSIBLES_OWN)


def names_in(
    name: str, variables: Mapping[str, Any], defaults: Mapping[str, Any] = _NONE, as_if: Mapping[str, Any] = _NONE
) -> set[str]:
    """The words in a variable's templates, in those of the variables that they name, and so on."""
    known = ChainMap[str, Any](as_if, variables, defaults)  # type: ignore[arg-type]
    words: set[str] = set()
    followed = {name}
    pending = [name]
    while pending:
        current = pending.pop()
        try:
            texts = {leaf for leaf in leaves(known[current], _MOST_ITEMS_REFERRED_TO) if isinstance(leaf, str)}
        except LimitError as error:
            raise LimitError(f"it refers to {current}, and {error.found}") from None
        named = {word for text in texts for word in _names_in_templates(text)}
        words |= named
        new = {word for word in named if word in known} - _ANSIBLES_OWN - followed
        pending += sorted(new)
        followed |= new
    return words


def with_defaults(
    value: object, variables: Mapping[str, Any], defaults: Mapping[str, object] = kubespray_defaults.ALL
) -> Mapping[str, Any]:
    """The variables for templating `value`: with those of Kubespray's defaults that it needs."""
    named = names_in(_VALUE, variables, defaults, {_VALUE: value})
    missing = (named & defaults.keys()) - variables.keys()
    if not missing:
        return variables
    return {**{name: _trusted(defaults[name]) for name in missing}, **variables}


def _trusted(value: object) -> object:
    """From ansible-core 2.19 on, only text that is marked so is a template."""
    if isinstance(value, str) and hasattr(template, "trust_as_template"):
        return template.trust_as_template(value)
    return value


def _names_in_templates(text: str) -> Iterator[str]:
    for part in re.split(r"\{[{%]", text)[1:]:
        expression = re.split(r"[}%]\}", part, maxsplit=1)[0]
        # A fact is named as an attribute too, as in `hostvars[inventory_hostname].ansible_eth1`.
        yield from re.findall(r"(?<![\w.])[A-Za-z_]\w*|(?<=\.)ansible_\w+", expression)


@contextmanager
def templating(name: str) -> Iterator[None]:
    """A template that fails is bad input, as is a value too large. Values are lazy, so `plain` belongs inside too."""
    try:
        yield
    except LimitError as error:
        raise InputError(error.naming(name)) from None
    except RecursionError:
        raise TemplateError(f"{name} cannot be templated: it refers to itself, or {TOO_DEEP}.") from None
    except AnsibleError as error:
        raise TemplateError(f"{name} cannot be templated: {str(error).splitlines()[0]}") from None
