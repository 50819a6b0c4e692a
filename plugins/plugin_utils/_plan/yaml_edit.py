"""Changes the values of a YAML file that differ, and leaves every other byte as it is."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import yaml

from ...module_utils._node.system import files
from .._common import yaml_text
from .model import Refusal


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


def edited(path: str, text: str, change: Callable[[Mapping[str, Any]], Mapping[str, Any]]) -> str:
    """Returns the new text of a file that holds a mapping. `change` gets that mapping, and returns the new one."""
    with contextlib.suppress(yaml.YAMLError):
        had = yaml_text.load(text)
        if isinstance(had, dict):
            wanted = change(had)
            result = files.edit_lines(text, lambda lines: _spliced(lines, had, wanted))
            if yaml_text.load(result) == wanted:
                return result
    raise Refusal(
        f"{path} cannot be edited in place, as it is not one plain YAML mapping. Correct its syntax, or write its "
        "anchors and repeated keys out."
    )


def _spliced(text: str, had: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    pieces = []
    position = 0
    for splice in _splices(text, _compose(text), had, wanted):
        pieces += [text[position : splice.start], splice.text.replace("\n", files.line_end(text))]
        position = splice.end
    return "".join([*pieces, text[position:]])


@lru_cache(maxsize=32)
def _compose(text: str) -> Any:
    """Most hosts have the same file. The loader in Python is slow, but it counts positions in characters."""
    return yaml.compose(files.readable(text), yaml.SafeLoader)


def _splices(text: str, node: Any, had: Mapping[str, Any], wanted: Mapping[str, Any]) -> Iterator[_Splice]:
    """Yields the changes to one mapping, in the order of the text."""
    if not wanted or (node.flow_style and had.keys() != wanted.keys()):
        yield _Splice(node.start_mark.index, _end(text, node), json.dumps(wanted))
        return
    indent = node.start_mark.column
    for key, value in node.value:
        name = key.value
        old = had.get(name)
        new = wanted.get(name)
        if name in had and name not in wanted:
            yield _Splice(key.start_mark.index - indent, _next_line(text, value), "")
        elif old == new:
            continue
        elif isinstance(old, dict) and isinstance(new, dict) and old:
            yield from _splices(text, value, old, new)
        elif node.flow_style:
            yield _Splice(value.start_mark.index, _end(text, value), json.dumps(new))
        else:
            yield _Splice(key.start_mark.index, _end(text, value), _block({name: new}, indent).strip())
    if added := {name: new for name, new in wanted.items() if name not in had}:
        end = _next_line(text, node)
        yield _Splice(end, end, _block(added, indent))


def _block(entries: Mapping[str, Any], indent: int) -> str:
    return "".join(" " * indent + line for line in yaml_text.dump(entries).splitlines(keepends=True))


def _end(text: str, node: Any) -> int:
    """The parser's own end of a block lies after the comments and the blank lines that follow the block."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    end: int = node.end_mark.index
    while text[end - 1].isspace():
        end -= 1
    return end


def _next_line(text: str, node: Any) -> int:
    return text.index("\n", _end(text, node)) + 1
