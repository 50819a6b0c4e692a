"""systemd's environment files, in which every layout keeps the kubelet's flags."""

from __future__ import annotations

import re
import shlex
from typing import Iterable, Mapping

_ASSIGNMENT = re.compile(r"""^[ \t]*(\w+)=(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|((?:[^\n\\]|\\.)*))""", re.M | re.S)


def parse(text: str) -> dict[str, str]:
    values = {}
    for match in _ASSIGNMENT.finditer(text):
        name, double, single, bare = match.groups()
        values[name] = single or re.sub(r'\\(?:\n|(["\\$`]))', r"\1", double or bare or "").strip()
    return values


def assign(text: str, name: str, value: str) -> str:
    """The file with that variable set, and all else as it was."""
    line = '{}="{}"'.format(name, re.sub(r'(["\\])', r"\\\1", value))
    matches = [match for match in _ASSIGNMENT.finditer(text) if match.group(1) == name]
    if not matches:
        return text + ("\n" if text and not text.endswith("\n") else "") + line + "\n"
    return text[: matches[-1].start()] + line + text[matches[-1].end() :]


def words(value: str) -> list[str]:
    try:
        return shlex.split(value)
    except ValueError:
        # systemd lets a quote stay open.
        return value.split()


def variables(environment: str, files: Iterable[str]) -> dict[str, str]:
    """Of a unit, given its Environment= and the texts of its environment files."""
    found = dict(word.partition("=")[::2] for word in words(environment))
    for text in files:
        found.update(parse(text))
    return found


def expand(command: Iterable[str], environment: str, files: Iterable[str]) -> list[str]:
    """The arguments that a unit starts with."""
    known = variables(environment, files)
    return [word for part in command for word in _expand(part, known)]


def _expand(part: str, known: Mapping[str, str]) -> list[str]:
    if re.fullmatch(r"\$\w+", part):
        return words(known.get(part[1:], ""))
    return [re.sub(r"\$\{(\w+)\}", lambda match: known.get(match.group(1), ""), part)]


def service(texts: Iterable[str]) -> dict[str, list[str]]:
    """The values of each key under [Service], from a unit file and then its drop-ins. An empty value resets a key."""
    found: dict[str, list[str]] = {}
    for text in texts:
        section = ""
        lines = [line.strip() for line in text.splitlines() if not line.lstrip().startswith(("#", ";"))]
        for line in "\n".join(lines).replace("\\\n", " ").splitlines():
            key, _equals, value = (part.strip() for part in line.partition("="))
            if line.startswith("["):
                section = line
            elif section == "[Service]" and key:
                found[key] = [*found.get(key, ()), value] if value else []
    return found
