"""Changes single values of a TOML file, and leaves every other byte as it is.

tomlkit reads the file and replaces values. New lines are placed here: tomlkit would put blank lines around them,
and these would stay behind once the setting is dropped.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from ....module_utils._node.system import files
from ..._common import library
from ..._plan import Refusal
from . import containerd_config
from .containerd_config import Config, Path, dotted, typed

# No TOML has a NUL, so it can mark a header that is to go. Deleting the table would delete the comments below it too.
_MARK = "\0"
_MARKED_HEADER = re.compile(rf"(?m)(^[ \t]*\r?\n)?^.*{_MARK}\r?\n")


@dataclass(frozen=True)
class _Statement:
    """A table's header, or a key with its value."""

    path: Path
    item: Any
    parent: Any  # The tomlkit container that holds it.
    header: _Statement | None  # The header that it stands under.
    is_header: bool = False


def edited(name: str, text: str, changes: Config) -> str:
    """Returns the new text of the file `name`. A key whose value is None is removed."""
    errors = library("tomlkit.exceptions", f"Editing {name}", error=Refusal)

    def edit(lines: str) -> str:
        for path, value in changes.items():
            lines = _changed(lines, path, value)
        return lines

    wanted = containerd_config.load(text, name) | changes
    expected = {path: value for path, value in wanted.items() if value is not None}
    with suppress(Refusal, errors.TOMLKitError):
        result = files.edit_lines(text, edit)
        if containerd_config.load(result, name) == expected:
            return result
    raise Refusal(
        f"{name} cannot be edited in place at {', '.join(map(dotted, changes))}. Give each table there a [header] "
        "of its own, and keep the parts of each [[array]] together."
    )


def _changed(text: str, path: Path, value: Any) -> str:
    import tomlkit

    document = tomlkit.parse(text)
    before = document.as_string()
    statements = list(_statements(document, (), None))
    keys = [statement for statement in statements if not statement.is_header]
    line_end = files.line_end(text)

    if found := next((key for key in keys if path[: len(key.path)] == key.path), None):
        if inner := path[len(found.path) :]:
            value = _with_inner(found.item.unwrap(), inner, value)
        if value is None:
            _remove(found, keys)
        else:
            found.parent[found.path[-1]] = tomlkit.value(typed(value))
    elif value is None:
        return text
    elif place := _place_in(path[:-1], statements):
        statement, table = place
        statement.item.trivia.trail += f"{dotted(path[len(table) :])} = {typed(value)}{line_end}"
    else:
        lines = containerd_config.dump({path: value}).replace("\n", line_end)
        return text + lines if path[:-1] else lines + text
    return _with_difference(text, before, _MARKED_HEADER.sub("", document.as_string()))


def _remove(key: _Statement, keys: list[_Statement]) -> None:
    del key.parent[key.path[-1]]
    # Even empty, a table such as a registry's mirror counts.
    if key.header and sum(other.header is key.header for other in keys) == 1:
        key.header.item.trivia.comment = _MARK


def _with_inner(table: object, path: Path, value: Any) -> dict[str, Any]:
    """Returns an inline table with that value at `path`."""
    if not isinstance(table, dict):
        raise Refusal("Another value stands in the table's place.")
    if len(path) > 1:
        value = _with_inner(table.get(path[0], {}), path[1:], value) or None
    return {key: item for key, item in (table | {path[0]: value}).items() if item is not None}


def _place_in(table: Path, statements: list[_Statement]) -> tuple[_Statement, Path] | None:
    """Returns the statement that a new key of the table can follow, and the path of the header in force there."""
    for statement in statements:
        if statement.is_header and statement.path == table:
            return statement, table
        # A table that a dotted key has made can get no header.
        if table and not statement.is_header and statement.path[:-1] == table:
            return statement, statement.header.path if statement.header else ()
    return None


def _with_difference(text: str, before: str, after: str) -> str:
    """Makes in `text` the change from `before` to `after`, which are both as tomlkit writes them.

    Even unasked, tomlkit indents a header further if its parent has none, and gathers the parts of an [[array]].
    """
    original, old, new = (re.findall(r".*\n", each) for each in (text, before, after))
    if list(map(str.lstrip, original)) != list(map(str.lstrip, old)):
        raise Refusal("tomlkit would move lines.")
    lines = []
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        lines += original[start:end] if kind == "equal" else new[new_start:new_end]
    return "".join(lines)


def _statements(container: Any, prefix: Path, header: _Statement | None) -> Iterator[_Statement]:
    """Walks the file as it is written. tomlkit's view as a mapping joins the parts of a table that is out of order."""
    from tomlkit.items import AoT, Table

    for key, item in container.body:
        if key is None or isinstance(item, AoT):
            continue
        path = (*prefix, key.key)
        if not isinstance(item, Table):
            yield _Statement(path, item, container, header)
        elif item.is_super_table():
            yield from _statements(item.value, path, header)
        else:
            own_header = _Statement(path, item, container, header, is_header=True)
            yield own_header
            yield from _statements(item.value, path, own_header)
