"""owned.json: a host's record of the kubelet's settings and flags that we set, each with its original value."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ....module_utils._node import paths
from ....module_utils._node.system import files
from ..._common import ownership
from ..._common.ownership import Comparison, Entry, Merge
from .. import Refusal
from . import kubelet_settings
from .kubelet_settings import Flags, Path, Settings

K = TypeVar("K")


@dataclass(frozen=True)
class Owned:
    """An entry has no `value` if 0.1.0 or 0.2.0 wrote it, as those releases stored only the original."""

    settings: dict[Path, Entry] = field(default_factory=dict)
    flags: dict[str, Entry] = field(default_factory=dict)

    @classmethod
    def of(cls, record: Mapping[str, Any] | None) -> Owned:
        stored = record or {}
        try:
            values = {tuple(item["key"]): (item["value"], item.get("previous")) for item in stored.get("values", ())}

            def entry(before: Any, *key: str) -> Entry:
                return Entry(before, *values.get(key, (None, None)))

            settings = {tuple(path): entry(before, "setting", *path) for path, before in stored.get("settings", ())}
            flags = {flag: entry(before, "flag", flag) for flag, before in stored.get("flags", {}).items()}
        except (LookupError, TypeError, ValueError, AttributeError):
            raise Refusal(f"{paths.OWNED} is damaged. Fix or remove it.") from None
        return cls(settings, flags)

    def record(self) -> str | None:
        if not self.settings and not self.flags:
            return None
        fields: dict[str, Any] = {
            "settings": [(path, self.settings[path].before) for path in sorted(self.settings)],
            "flags": {flag: entry.before for flag, entry in self.flags.items()},
        }
        entries = {("setting", *path): entry for path, entry in self.settings.items()}
        entries |= {("flag", flag): entry for flag, entry in self.flags.items()}
        for key, entry in sorted(entries.items()):
            if entry.value is not None:
                fields.setdefault("values", []).append({"key": key, "value": entry.value, "previous": entry.previous})
        return files.record(**fields)

    def merge_settings(self, running: Settings, wanted: Settings) -> Merge[Path]:
        return _merge(running, self.settings, wanted, kubelet_settings.same)

    def merge_flags(self, running: Flags, wanted: Flags) -> Merge[str]:
        return _merge(running, self.flags, wanted, kubelet_settings.same_flag)


def _merge(
    running: Mapping[K, Any], owned: Mapping[K, Entry], wanted: Mapping[K, Any], by_meaning: Comparison[K]
) -> Merge[K]:
    def same(key: K, one: Any, other: Any) -> bool:
        # A zero that is written differs from no value, which may leave the last word to another file.
        return one is not None and other is not None and by_meaning(key, one, other)

    def unedited(key: K, ours: Any, now: Any) -> bool:
        # Kubespray writes its files again from the same inventory, in a spelling of its own.
        return same(key, ours, now) and same(key, now, ours)

    # Without our value, a hand edit cannot be told from it. The plan names each such value before it is reverted.
    assumed = {key: Entry(entry.before, running.get(key)) for key, entry in owned.items() if entry.value is None}
    return ownership.merge(running, {**owned, **assumed}, wanted, same=same, unedited=unedited)
