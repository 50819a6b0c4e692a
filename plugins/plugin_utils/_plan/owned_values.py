"""The records of the values that we have set, on hosts and on API objects. `_common/ownership.py` merges them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...module_utils._node import paths
from ...module_utils._node.system import files
from ...module_utils._node.system.files import Write
from .._common import ownership
from .._common.ownership import Comparison, Entry
from .model import Cluster, Host, Refusal

Key = tuple[str, ...]
Values = Mapping[Key, Any]  # None is the same as absent.
DROPPED = " (dropped from the inventory)"


@dataclass(frozen=True)
class OwnedValues:
    entries: Mapping[Key, Entry] = field(default_factory=dict)

    @classmethod
    def parse(cls, record: Mapping[str, Any] | None, where: str) -> OwnedValues:
        try:
            entries = {}
            for stored in (record or _EMPTY)["values"]:
                entries[tuple(stored["key"])] = stored
            return cls(
                {key: Entry(entry["before"], entry["value"], entry.get("previous")) for key, entry in entries.items()}
            )
        except (LookupError, TypeError):
            raise Refusal(f"{where} is damaged. Fix or remove it.") from None

    @classmethod
    def on(cls, host: Host, name: str) -> OwnedValues:
        return cls.parse(host.record(paths.OWNED_OF[name]), paths.OWNED_OF[name])

    @classmethod
    def in_kubeadm_config(cls, cluster: Cluster) -> OwnedValues:
        return cls.parse(cluster.config_record, "kubeadm-config's record")

    def record(self) -> dict[str, Any] | None:
        entries = []
        for key, entry in sorted(self.entries.items()):
            stored = {"key": list(key), "before": entry.before, "value": entry.value}
            if entry.previous is not None:
                stored["previous"] = entry.previous
            entries.append(stored)
        return {"values": entries} if entries else None

    def original(self, running: Values) -> dict[Key, Any]:
        """Returns the running values as they would be had we set none."""
        return ownership.merge(running, self.entries, {}).applied(running)


_EMPTY: Mapping[str, Any] = {"values": ()}


@dataclass(frozen=True)
class Convergence:
    changes: Values = field(default_factory=dict)
    dropped: frozenset[Key] = frozenset()  # The changes that revert a value which the inventory no longer has.
    meanwhile: OwnedValues = OwnedValues()
    """While the changes are being made: should that be interrupted, the record must name all that may be ours."""
    after: OwnedValues = OwnedValues()

    def recorded(self, name: str, writes: list[Write]) -> list[Write]:
        """Returns the writes, after a write of the record `meanwhile` and before one of the record `after`."""

        def write_of(owned: OwnedValues) -> Write:
            record = owned.record()
            return Write(paths.OWNED_OF[name], files.record(**record) if record else None)

        return [write_of(self.meanwhile), *writes, write_of(self.after)]

    def show(self, key: Key, shown: object) -> str:
        return f"{shown}{DROPPED}" if key in self.dropped else str(shown)


def converge(
    running: Values,
    owned: OwnedValues,
    wanted: Values,
    same: Comparison[Key] = ownership.equal,
    stays: Callable[[Key], bool] = lambda _key: False,
) -> Convergence:
    """Returns the outcome of `ownership.merge`, with its records in the form in which they are stored."""
    merged = ownership.merge(running, owned.entries, wanted, same=same, stays=stays)
    return Convergence(merged.changes, merged.dropped, OwnedValues(merged.meanwhile), OwnedValues(merged.after))
