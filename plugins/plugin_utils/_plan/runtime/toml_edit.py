"""Changes single values of a TOML file, and leaves its other lines, with their comments, as they are."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress

from .. import Refusal
from . import containerd_config
from .containerd_config import Config, Path


def edited(text: str, changes: Config) -> str | None:
    """A key whose value is None is removed. Returns None if the file is written in a way that this cannot follow."""
    statements = list(_statements(text))
    for path, value in changes.items():
        new = [] if value is None else [(path, False, containerd_config.dump({path[-1:]: value}))]
        at = next((at for at, each in enumerate(statements) if each[:2] == (path, False)), None)
        table = next((at for at, each in enumerate(statements) if each[:2] == (path[:-1], True)), None)
        if at is not None:
            name = statements[at][2].partition("=")[0]
            statements[at : at + 1] = [(path, False, name + line[line.index("=") :]) for _path, _is, line in new]
        elif table is not None or len(path) == 1:
            after = 0 if table is None else table + 1
            statements[after:after] = new
        elif new:
            statements += [(path[:-1], True, f"\n[{containerd_config.dotted(path[:-1])}]\n"), *new]
        # Even empty, a table such as a registry's mirror counts.
        if value is None and not any(each[0][:-1] == path[:-1] and not each[1] for each in statements):
            for at in [at for at, each in enumerate(statements) if each[:2] == (path[:-1], True)][:1]:
                del statements[at - (at > 0 and statements[at - 1][2] == "\n") : at + 1]
    result = "".join(lines for _path, _is_table, lines in statements)
    expected = {
        path: value for path, value in (containerd_config.load(text, "") | changes).items() if value is not None
    }
    with suppress(Refusal):
        if containerd_config.load(result, "") == expected:
            return result
    return None


def _statements(text: str) -> Iterator[tuple[Path, bool, str]]:
    """Each with its path, and whether it begins a table. A value may go on over several lines."""
    table: Path = ()
    pending = ""
    for line in text.splitlines():
        pending += f"{line}\n"
        try:
            tomllib.loads(pending)
        except tomllib.TOMLDecodeError:
            continue
        if header := re.match(r"\s*\[+(.*?)\]+\s*(#.*)?$", pending):
            (table,) = containerd_config.load(f"{header[1]} = 0", "")
            yield table, True, pending
        else:
            keys = list(containerd_config.load(pending, ""))
            yield (*table, *keys[0]) if len(keys) == 1 else (), False, pending
        pending = ""
