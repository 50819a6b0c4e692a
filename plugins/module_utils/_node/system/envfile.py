"""systemd's environment files, in which every layout keeps the kubelet's flags."""

from __future__ import annotations

import re
import shlex
from typing import Iterable, Mapping

from . import files

_ASSIGNMENT = re.compile(
    r"(?<![^\r\n])[ \t]*(?P<name>\w+)="
    r"""(?P<value>"(?P<double>(?:[^"\\]|\\.)*)"|'(?P<single>[^']*)'|(?:[^\r\n\\]|\\\r\n|\\.)*)""",
    re.DOTALL,
)


def parse(text: str) -> dict[str, str]:
    """Returns the file's variables. As in systemd, an assignment right after a byte order mark does not count."""
    values = {}
    for match in _ASSIGNMENT.finditer(text):
        if match["single"] is not None:
            values[match["name"]] = match["single"]
        elif match["double"] is not None:
            values[match["name"]] = unescaped(match["double"]).strip()
        else:
            values[match["name"]] = unescaped(match["value"]).strip()
    return {name: files.readable(value) for name, value in values.items()}


def escaped(value: str) -> str:
    """Returns the value as it is written between double quotes."""
    return re.sub(r'(["\\])', r"\\\1", value)


def unescaped(typed: str) -> str:
    return re.sub(r'\\(?:\r\n?|\n|(["\\$`]))', r"\1", typed)


def assign(text: str, name: str, value: str) -> str:
    """The file with that variable set, and all else as it was."""
    quoted = f'"{escaped(value)}"'
    match = _last_assignment(text, name)
    if match is None:
        return files.edit_lines(text, lambda lines: f"{lines}{name}={quoted}{files.line_end(lines)}")
    return text[: match.start("value")] + quoted + text[match.end("value") :]


def unassign(text: str, name: str) -> str:
    """The file without the lines that set that variable, and all else as it was."""
    while match := _last_assignment(text, name):
        text = text[: match.start()] + re.sub(r"\A[ \t]*\r?\n", "", text[match.end() :])
    return text


def quoted_span(text: str, name: str) -> tuple[int, int] | None:
    """Returns where the variable's value stands in the text, if it stands between quotes."""
    match = _last_assignment(text, name)
    if match is None or (match["double"] is None and match["single"] is None):
        return None
    return match.start("value") + 1, match.end("value") - 1


def _last_assignment(text: str, name: str) -> re.Match[str] | None:
    matches = [match for match in _ASSIGNMENT.finditer(text) if match["name"] == name]
    return matches[-1] if matches else None


def words(value: str) -> list[str]:
    try:
        return shlex.split(value)
    except ValueError:
        # systemd lets a quote stay open.
        return value.split()


def variables(environment: str, texts: Iterable[str]) -> dict[str, str]:
    """Returns a unit's variables, given its Environment= and the texts of its environment files."""
    values = {}
    for assignment in words(environment):
        name, _equals, value = assignment.partition("=")
        values[name] = value
    for text in texts:
        values.update(parse(text))
    return values


def expand(command: Iterable[str], environment: str, texts: Iterable[str]) -> list[str]:
    """Returns the arguments that a unit starts with."""
    known = variables(environment, texts)
    return [word for part in command for word in _expand(part, known)]


def _expand(part: str, known: Mapping[str, str]) -> list[str]:
    if re.fullmatch(r"\$\w+", part):
        return words(known.get(part[1:], ""))
    return [re.sub(r"\$\{(\w+)\}", lambda match: known.get(match.group(1), ""), part)]


def service(texts: Iterable[str]) -> dict[str, list[str]]:
    """The values of each key under [Service], from a unit file and then its drop-ins. An empty value resets a key."""
    values: dict[str, list[str]] = {}
    for text in texts:
        section = ""
        for line in _logical_lines(text):
            key, _equals, value = (part.strip() for part in line.partition("="))
            if line.startswith("["):
                section = line
            elif section == "[Service]" and key:
                if value:
                    values.setdefault(key, []).append(value)
                else:
                    values[key] = []
    return values


def _logical_lines(text: str) -> list[str]:
    """Returns a unit file's lines without the comments, and with continued lines joined."""
    typed = files.readable(text).splitlines()
    lines = [line.strip() for line in typed if not line.lstrip().startswith(("#", ";"))]
    return "\n".join(lines).replace("\\\n", " ").splitlines()
