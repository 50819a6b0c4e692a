"""Changes single flags in a variable of an environment file, and leaves the other words as they were typed."""

import contextlib
import re
from functools import lru_cache

from ....module_utils._node.system import envfile
from . import kubelet_settings
from .kubelet_settings import Flags

_SPACE = r"(?:\s|\\\r?\n)"
_WORD = r"""(?:'[^']*'|\\".*?\\"|\\[^\r\n]|[^\s\\])+"""
_FLAG = re.compile(rf"(?P<space>{_SPACE}*)(?P<words>{_WORD}(?:{_SPACE}+(?!['\\\"]*-\D){_WORD})?)")
"""A flag, with its value if that is a word of its own."""


def read(text: str, variable: str) -> Flags:
    """Raises ValueError for a word that is no flag."""
    return _flags_of(envfile.parse(text).get(variable, ""))


def edited(text: str, variable: str, flags: Flags) -> str:
    """Returns the file with exactly these flags in the variable."""
    if span := envfile.quoted_span(text, variable):
        start, end = span
        with contextlib.suppress(ValueError):
            result = text[:start] + _between_quotes(text[start:end], read(text, variable), flags) + text[end:]
            if read(result, variable) == flags:
                return result
    return envfile.assign(text, variable, _typed(flags))


def _between_quotes(typed: str, had: Flags, flags: Flags) -> str:
    """A changed flag keeps its place, and new flags come last."""
    pending = {name: values for name, values in flags.items() if had.get(name) != values}
    matches = list(_FLAG.finditer(typed))
    pieces = []  # Each flag, after the space that comes before it.
    for match in matches:
        (name,) = list(_flags_of(envfile.unescaped(match["words"])))
        if name in pending:
            pieces += [match["space"], envfile.escaped(_typed({name: pending.pop(name)}))]
        elif had.get(name) == flags.get(name):
            pieces += [match["space"], match["words"]]
    if pending:
        pieces += [" ", envfile.escaped(_typed(pending))]
    head = matches[0]["space"] if matches else ""
    tail = typed[matches[-1].end() :] if matches else typed
    return head + "".join(pieces[1:]) + tail


def _flags_of(value: str) -> Flags:
    return kubelet_settings.parse_flags(_words(value))


@lru_cache(maxsize=32)
def _words(value: str) -> tuple[str, ...]:
    return tuple(envfile.words(value))


def _typed(flags: Flags) -> str:
    return " ".join(f"'{word}'" if " " in word else word for word in kubelet_settings.words_of(flags))
