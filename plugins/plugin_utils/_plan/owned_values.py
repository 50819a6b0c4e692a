"""Only what we set is undone: the values that we have set, each with the one that it had before. Pure."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...module_utils._node import paths
from ...module_utils._node.system import files
from ...module_utils._node.system.files import Write
from .model import Cluster, Host, Refusal

Key = tuple[str, ...]
Values = Mapping[Key, Any]  # None is the same as absent.


@dataclass(frozen=True)
class OwnedValues:
    entries: Mapping[Key, tuple[Any, Any]] = field(default_factory=dict)  # Before, and as we set it.

    @classmethod
    def parse(cls, record: Mapping[str, Any] | None, where: str) -> OwnedValues:
        try:
            return cls({tuple(each["key"]): (each["before"], each["value"]) for each in (record or _EMPTY)["values"]})
        except (LookupError, TypeError):
            raise Refusal(f"{where} is damaged. Fix or remove it.") from None

    @classmethod
    def on(cls, host: Host, name: str) -> OwnedValues:
        return cls.parse(host.record(paths.OWNED_OF[name]), paths.OWNED_OF[name])

    @classmethod
    def in_kubeadm_config(cls, cluster: Cluster) -> OwnedValues:
        return cls.parse(cluster.config_record, "kubeadm-config's record")

    def record(self) -> dict[str, Any] | None:
        entries = [{"key": list(key), "before": old, "value": new} for key, (old, new) in sorted(self.entries.items())]
        return {"values": entries} if entries else None

    def original(self, running: Values) -> dict[Key, Any]:
        """As they would be without us."""
        undone = {key: old for key, (old, new) in self.entries.items() if running.get(key) == new}
        return {key: value for key, value in {**running, **undone}.items() if value is not None}


_EMPTY: Mapping[str, Any] = {"values": ()}


@dataclass(frozen=True)
class Convergence:
    changes: Values = field(default_factory=dict)
    dropped: frozenset[Key] = frozenset()  # Those of them that go back.
    meanwhile: OwnedValues = OwnedValues()
    """While the changes are being made: should that be interrupted, the record must name all that may be ours."""
    after: OwnedValues = OwnedValues()

    def recorded(self, name: str, writes: list[Write]) -> list[Write]:
        """A host's files, between the two states of its record."""
        records = [each.record() for each in (self.meanwhile, self.after)]
        first, last = (Write(paths.OWNED_OF[name], files.record(**each) if each else None) for each in records)
        return [first, *writes, last]

    def show(self, key: Key, shown: object) -> str:
        return f"{shown}{' (dropped from the inventory)' * (key in self.dropped)}"


def converge(
    running: Values,
    owned: OwnedValues,
    wanted: Values,
    same: Callable[[Key, Any, Any], bool] = lambda _key, wanted, running: bool(wanted == running),
    stays: Callable[[Key], bool] = lambda _key: False,
) -> Convergence:
    """A value that someone has changed since is no longer ours. One that `stays` is kept although it is not wanted."""
    ours = {key: entry for key, entry in owned.entries.items() if running.get(key) == entry[1]}
    changes = {key: value for key, value in wanted.items() if not same(key, value, running.get(key))}
    # `same` may let pass what runs beside the wanted value. If we set that, it goes.
    changes |= {key: wanted[key] for key in ours if key in wanted and not same(key, ours[key][1], wanted[key])}
    ours |= {key: (ours[key][0] if key in ours else running.get(key), value) for key, value in changes.items()}
    dropped = {key for key in ours if key not in wanted and not stays(key)}
    changes |= {key: ours[key][0] for key in sorted(dropped) if ours[key][0] != running.get(key)}
    after = {key: entry for key, entry in ours.items() if key not in dropped}
    return Convergence(changes, frozenset(dropped), OwnedValues(ours), OwnedValues(after))
