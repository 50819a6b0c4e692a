"""Changes single values of a TOML file, and leaves every other byte as it is."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ....module_utils._node.system import files
from ..._plan import Refusal
from . import containerd_config
from .containerd_config import Config, Path, dotted, typed


@dataclass(frozen=True)
class _Statement:
    """A table's header, a key with its value, a comment or a blank line. A value may go on over several lines."""

    text: str
    table: Path = ()  # The table that it begins, or stands in.
    key: Path = ()  # Within that table.
    is_header: bool = False

    @property
    def path(self) -> Path:
        return (*self.table, *self.key)


def edited(name: str, text: str, changes: Config) -> str:
    """Returns the new text of the file `name`. A key whose value is None is removed."""

    def edit(lines: str) -> str:
        statements = list(_statements(lines))
        for path, value in changes.items():
            _change(statements, path, value, files.line_end(lines))
        return "".join(statement.text for statement in statements)

    wanted = containerd_config.load(text, name) | changes
    expected = {path: value for path, value in wanted.items() if value is not None}
    with suppress(Refusal):
        result = files.edit_lines(text, edit)
        if containerd_config.load(result, name) == expected:
            return result
    raise Refusal(
        f"{name} cannot be edited in place at {', '.join(map(dotted, changes))}. Give each table there a [header] "
        "of its own."
    )


def _change(statements: list[_Statement], path: Path, value: Any, line_end: str) -> None:
    for at, statement in enumerate(statements):
        if statement.key and path[: len(statement.path)] == statement.path:
            if value is None and path == statement.path:
                del statements[at]
                _remove_empty_table(statements, statement.table)
            else:
                statements[at] = _with_value(statement, path[len(statement.path) :], value)
            return
    if value is not None:
        _add(statements, path, value, line_end)


def _with_value(statement: _Statement, inner: Path, value: Any) -> _Statement:
    """`inner` is the place of the value in the statement's inline table, if it has one."""
    text = statement.text
    start = _start_of_value(text)
    # A value is the shortest text before a comment or the line's end that is TOML by itself.
    ends = (match.start() for match in re.finditer(r"[ \t]*(#|\r?\n)", text))
    end = next(end for end in ends if end > start and _is_toml(text[:end]))
    if inner:
        value = _with_inner(tomllib.loads(f"table = {text[start:end]}")["table"], inner, value)
    return _Statement(text[:start] + typed(value) + text[end:], statement.table, statement.key)


def _with_inner(table: dict[str, Any], path: Path, value: Any) -> dict[str, Any]:
    if len(path) > 1:
        value = _with_inner(table.get(path[0], {}), path[1:], value) or None
    return {key: item for key, item in (table | {path[0]: value}).items() if item is not None}


def _add(statements: list[_Statement], path: Path, value: Any, line_end: str) -> None:
    def new(table: Path) -> _Statement:
        key = path[len(table) :]
        return _Statement(f"{dotted(key)} = {typed(value)}{line_end}", table, key)

    table = path[:-1]
    if not table:
        statements.insert(0, new(table))
        return
    for at, statement in enumerate(statements):
        is_its_header = statement.is_header and statement.table == table
        # A table that a dotted key has made can get no header.
        is_its_dotted_key = bool(statement.key) and statement.path[:-1] == table
        if is_its_header or is_its_dotted_key:
            statements.insert(at + 1, new(statement.table))
            return
    header = _Statement(f"[{dotted(table)}]{line_end}", table, is_header=True)
    statements += [_Statement(line_end), header, new(table)]


def _remove_empty_table(statements: list[_Statement], table: Path) -> None:
    """Even empty, a table such as a registry's mirror counts."""
    if any(statement.key and statement.table == table for statement in statements):
        return
    for at, statement in enumerate(statements):
        if statement.is_header and statement.table == table:
            del statements[at]
            if at and not statements[at - 1].text.strip():
                del statements[at - 1]
            return


def _statements(text: str) -> Iterator[_Statement]:
    table: Path = ()
    pending = ""
    for line in re.findall(r".*\n", text):
        pending += line
        if not _is_toml(pending):
            continue
        if header := re.match(r"\s*\[+(.*?)\]+\s*(#.*)?$", pending):
            table = _parse_key(f"{header[1]} =")
            yield _Statement(pending, table, is_header=True)
        elif tomllib.loads(pending):
            yield _Statement(pending, table, _parse_key(pending[: _start_of_value(pending)]))
        else:
            yield _Statement(pending)
        pending = ""


def _start_of_value(statement: str) -> int:
    """A key in quotes may hold an equals sign of its own."""
    starts = (match.end() for match in re.finditer(r"=[ \t]*", statement))
    return next(start for start in starts if _is_toml(f"{statement[:start]}0"))


def _parse_key(key_and_sign: str) -> Path:
    (path,) = containerd_config.load(f"{key_and_sign} 0", "")
    return path


def _is_toml(text: str) -> bool:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return False
    return True
