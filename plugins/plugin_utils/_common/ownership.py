"""What is ours: the one three-way merge of the original values, the values that we set, and those that run. Pure.

Only what we set is undone, and a value that someone has edited since is theirs. None is the same as absent.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

K = TypeVar("K")
Comparison = Callable[[K, Any, Any], bool]


class Entry(NamedTuple):
    """Our record of one value."""

    before: Any  # The original value.
    value: Any  # The value that we set.
    previous: Any = None
    """An earlier value of ours that `value` is replacing. It still runs if that write was interrupted."""


@dataclass(frozen=True)
class Merge(Generic[K]):
    changes: dict[K, Any]
    dropped: frozenset[K]  # The keys that were ours and are no longer wanted.
    meanwhile: dict[K, Entry]  # The record to store before the changes are made. It names all that may be ours.
    after: dict[K, Entry]  # The record to store once the changes are made.

    def applied(self, running: Mapping[K, Any]) -> dict[K, Any]:
        return {key: value for key, value in {**running, **self.changes}.items() if value is not None}


def equal(_key: object, one: Any, other: Any) -> bool:
    return bool(one == other)


def still_ours(running: Mapping[K, Any], owned: Mapping[K, Entry], unedited: Comparison[K] = equal) -> dict[K, Entry]:
    """Returns the entries whose value nobody has edited since we set it."""
    ours = {}
    for key, entry in owned.items():
        current = running.get(key)
        was_interrupted = entry.previous is not None and unedited(key, entry.previous, current)
        if was_interrupted or unedited(key, entry.value, current):
            ours[key] = Entry(entry.before, current)
    return ours


def merge(
    running: Mapping[K, Any],
    owned: Mapping[K, Entry],
    wanted: Mapping[K, Any],
    *,
    same: Comparison[K] = equal,
    unedited: Comparison[K] = equal,
    stays: Callable[[K], bool] = lambda _key: False,
) -> Merge[K]:
    """Sets the wanted values, and puts back the original of each value of ours that is no longer wanted.

    `same(key, wanted, running)` says whether the running value will do. Such a value does not become ours.
    `unedited(key, ours, running)` says whether the running value is still the one that we set.
    `stays(key)` keeps a value of ours although it is not wanted.
    """
    ours = still_ours(running, owned, unedited)
    changes = {}
    meanwhile = dict(ours)
    for key, value in wanted.items():
        current = running.get(key)
        if key not in ours:
            if not same(key, value, current):
                changes[key] = value
                meanwhile[key] = Entry(current, value)
        # `same` may let pass what runs beside the wanted value. If we set that surplus, it goes.
        elif not (same(key, value, current) and same(key, current, value)):
            changes[key] = value
            meanwhile[key] = Entry(ours[key].before, value, previous=current)

    dropped = [key for key in ours if key not in wanted and not stays(key)]
    for key in dropped:
        if ours[key].before != running.get(key):
            changes[key] = ours[key].before

    after = {key: Entry(entry.before, entry.value) for key, entry in meanwhile.items()}
    for key in dropped:
        del after[key]
    return Merge(changes, frozenset(dropped), meanwhile, after)
