"""A rotation's stages, and its record. The record says what replaces what, and never how far the hosts have come."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from ....module_utils._node import paths
from ....module_utils._node.system import files
from ..._plan import Host, Refusal
from .rotate_options import KUBECONFIG_FILE, TAKE_BACK, Thing


class Stage(enum.IntEnum):
    """Each is one step of the run, and ends on all hosts before the next begins."""

    BEGIN = enum.auto()  # The new keys are made, and kept beside the old keys.
    TURN_BACK = enum.auto()  # The old keys and the new keys change places.
    TRUST = enum.auto()
    SWITCH = enum.auto()
    PODS = enum.auto()
    TOKENS = enum.auto()  # Legacy token Secrets get new tokens, and the pods that use one are replaced.
    DROP = enum.auto()
    RENAME = enum.auto()  # The encryption key gets the one name that Kubespray keeps.
    FINISH = enum.auto()

    @property
    def changes_files(self) -> bool:
        return self in (Stage.TRUST, Stage.SWITCH, Stage.DROP, Stage.RENAME)


class Pair(NamedTuple):
    """Two certificates of a CA, two public keys, or the hashes of two encryption keys."""

    old: str
    new: str = ""  # Empty until the rotation has begun.


@dataclass(frozen=True)
class Rotation:
    pairs: Mapping[Thing, Pair]  # As they were at the beginning.
    by: str = ""
    since: str = ""
    extends: bool = False  # Whether the CAs only get a later end, and keep their keys.
    renames_key: bool = False
    is_taken_back: bool = False

    @property
    def names(self) -> str:
        return ", ".join(thing.value for thing in self.pairs)

    @property
    def of_workers(self) -> list[Thing]:
        """The rotated things that a worker or a pod may hold."""
        return [thing for thing in self.pairs if thing in (Thing.CA, Thing.ETCD_CA, Thing.SERVICE_ACCOUNT_KEY)]

    def things_of(self, stage: Stage) -> list[Thing]:
        only = {
            Stage.PODS: self.of_workers,
            Stage.TOKENS: [Thing.SERVICE_ACCOUNT_KEY],
            Stage.RENAME: [Thing.ENCRYPTION_KEY],
        }
        return [thing for thing in only.get(stage, self.pairs) if thing in self.pairs]

    def pair(self, thing: Thing) -> Pair:
        """Taking a rotation back is a rotation from the new keys to the old keys."""
        old, new = self.pairs[thing]
        return Pair(new, old) if self.is_taken_back else Pair(old, new)

    def taken_back(self) -> Rotation:
        return replace(self, is_taken_back=True, renames_key=False)

    def text(self) -> str:
        pairs = {thing.value: pair._asdict() for thing, pair in self.pairs.items()}
        return files.record(**{**vars(self), "pairs": pairs})

    def description(self) -> str:
        what = "An extension" if self.extends else "A rotation"
        state = "is being taken back" if self.is_taken_back else "has not ended"
        return f"{what} of {self.names}, begun by {self.by} at {self.since}, {state}"

    def way_on(self) -> str:
        if self.extends:
            return "Finish it with an upgrade that includes every control plane and etcd host."
        if self.is_taken_back:
            return f"Finish taking it back with rotate and -e {TAKE_BACK}=true."
        return (
            f"Finish it with rotate and -e {KUBECONFIG_FILE}=admin.conf, which drops the old keys for good; or take it "
            f"back with -e {TAKE_BACK}=true."
        )


def of_host(host: Host) -> Rotation | None:
    stored = host.record(paths.ROTATION)
    if stored is None:
        return None
    try:
        listed = {Thing(name): Pair(pair["old"], pair["new"]) for name, pair in stored["pairs"].items()}
        pairs = {thing: listed[thing] for thing in Thing if thing in listed}
        others = {name: stored[name] for name in Rotation.__dataclass_fields__ if name != "pairs"}
    except (LookupError, TypeError, ValueError, AttributeError):
        raise Refusal(f"{paths.ROTATION} on {host.name} is damaged. Copy it from another control plane.") from None
    return Rotation(pairs, **others)


def under_way(hosts: Iterable[Host]) -> Rotation | None:
    """A run may have died while it told the hosts to take the rotation back. One host that was told is enough."""
    return max(filter(None, map(of_host, hosts)), key=lambda rotation: rotation.is_taken_back, default=None)
