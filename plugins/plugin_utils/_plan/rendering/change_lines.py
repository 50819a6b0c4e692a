"""The changes of one subject, as lines for a person: one change a line, and a list by what comes and goes."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from ..._common import HIDDEN, counted
from .. import LISTED, UNSET, Change, Level
from ..owned_values import DROPPED

_WITH_COMMAS = re.compile(r"[^\s,{}\[\]]+(,[^\s,{}\[\]]+)*")


def describe(changes: Iterable[Change], *, in_full: bool) -> list[tuple[Level, str]]:
    """Returns each line with its level. Unless `in_full`, the changes that have the same summary share a line."""
    by_line: dict[tuple[str, str], list[Change]] = defaultdict(list)
    for change in changes:
        if change.summary and not in_full:
            by_line["summary", change.summary].append(change)
        elif _is_item(change):
            by_line["list", _list_of(change)].append(change)
        else:
            by_line["change", change.reason].append(change)

    wordings = {"summary": _summary, "list": _items, "change": _one}
    return [(max(each.level for each in alike), wordings[sort](alike)) for (sort, _key), alike in by_line.items()]


def _summary(changes: Sequence[Change]) -> str:
    return f"{changes[0].summary} ({counted(len(changes), 'change')}; -v lists each)"


def _values(change: Change) -> tuple[str, str]:
    label = f"{change.subject}: "
    return change.before.removeprefix(label), change.after.removeprefix(label).removesuffix(DROPPED)


def _is_item(change: Change) -> bool:
    return bool(change.subject) and set(_values(change)) == {LISTED, UNSET}


def _list_of(item: Change) -> str:
    return item.subject.rpartition(" ")[0]


def _items(changes: Sequence[Change]) -> str:
    signed = []
    for change in changes:
        sign = "+" if _values(change)[1] == LISTED else "-"
        signed.append(f"{sign}{change.subject.rpartition(' ')[2]}")
    return f"{_list_of(changes[0])}: {', '.join(signed)}"


def _one(changes: Sequence[Change]) -> str:
    change = changes[0]
    if not change.subject or HIDDEN in change.reason:
        return change.reason
    running, wanted = _values(change)
    had = _as_list(running)
    gets = _as_list(wanted)
    if had is None or gets is None or max(len(had), len(gets)) < 2:
        return change.reason
    kept = [item for item in had if item in gets]
    added = [item for item in gets if item not in had]
    signed = [f"+{item}" for item in added] + [f"-{item}" for item in had if item not in gets]
    # The order of a list may be its meaning, as with authorizers. And --controllers has signs of its own.
    is_reordered = gets != [*kept, *added]
    has_own_signs = any(item.startswith(("+", "-")) for item in (*had, *gets))
    if is_reordered or has_own_signs or not signed:
        return change.reason

    line = f"{change.subject}: {', '.join(signed)}"
    if running == UNSET:
        line += " (it is unset now)"
    if wanted == UNSET:
        line += " (it will be unset)"
    if change.after.endswith(DROPPED):
        line += DROPPED
    return line


def _as_list(shown: str) -> list[str] | None:
    if shown == UNSET:
        return []
    if shown == "none":
        return None
    if _WITH_COMMAS.fullmatch(shown):
        return shown.split(",")
    with suppress(ValueError):
        items = json.loads(shown)
        if isinstance(items, list) and all(isinstance(item, str) for item in items):
            return items
    return None
