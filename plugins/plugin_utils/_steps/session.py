"""What one run's tasks hand on to each other.

It is kept in the run's private directory and not in facts: facts are printed, cached and templated.
"""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from .._cluster.client import Access, Client
from .._cluster.drain_options import DrainOptions
from .._errors import SlotwiseError
from .._plan.decide import Scene, Whole
from .._plan.model import Cluster, Goal, Host, HostPlan
from .._plan.options import Options
from .._run import run_dir, write_private

T = TypeVar("T")
API_PATIENCE = 120.0


@dataclass(frozen=True)
class Sighting:
    host: Host
    goal: str | None = None
    """Of the play that it was observed in. None if it was observed only for the sake of others."""
    problems: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    drain: DrainOptions = field(default_factory=DrainOptions)
    address: str = ""
    ssh: tuple[str, ...] = ()
    """The command that reaches a control plane, for a tunnel."""
    failure: str = ""
    not_compared: tuple[str, ...] = ()


@dataclass(frozen=True)
class Link:
    access: Access
    options: Options

    def client(self) -> Client:
        return Client(self.access).patient(API_PATIENCE)


@dataclass(frozen=True)
class Rollout:
    """The outcome of a decision that the later plays go by."""

    goal: Goal
    plays: dict[str, list[str]]
    """The hosts of each."""
    helpers: list[str]
    """The hosts that a later decision for one host needs to know of."""
    etcd_in_inventory: bool
    whole: Whole
    gone: list[str]
    balancers_follow: bool


class Shelf(Generic[T]):
    """Values by key. Pickle is safe here: only this user can enter the directory, and it ends with the run."""

    def __init__(self, name: str) -> None:
        self._name = name

    def save(self, value: T, key: str = "") -> None:
        write_private(self._path(key), pickle.dumps(value))

    def find(self, key: str = "") -> T | None:
        path = self._path(key)
        return self._read(path) if path.exists() else None

    def load(self, key: str = "") -> T:
        found = self.find(key)
        if found is None:
            raise SlotwiseError(
                f"No {self._name} is known{f' for {key}' if key else ''}. Run the role slotwise.kube.plan first."
            )
        return found

    def values(self) -> list[T]:
        return [self._read(path) for path in sorted(self._directory().glob("*.pickle"))]

    def _directory(self) -> Path:
        directory = run_dir() / self._name
        directory.mkdir(exist_ok=True)
        return directory

    def _path(self, key: str) -> Path:
        return self._directory() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.pickle"

    def _read(self, path: Path) -> T:
        value: T = pickle.loads(path.read_bytes())
        return value


SIGHTINGS = Shelf[Sighting]("observation")
LINK = Shelf[Link]("connection")
CLUSTER = Shelf[Cluster]("cluster")
CALLS = Shelf[dict[str, list[str]]]("call")
"""Hosts outside the play that may have to be observed, each with the needs that it could meet."""
UNLISTED = Shelf[list[str]]("unlisted node")
DRAFT = Shelf[Scene]("draft")
"""What the first decision went by, if it asked for dry runs."""
DRY_RUNS = Shelf[tuple[str, dict[str, Any]]]("dry run")
"""Each outcome, with its key."""
MET = Shelf[str]("need")
PLANS = Shelf[HostPlan]("plan")
ROLLOUT = Shelf[Rollout]("rollout")
CARRIED = Shelf[dict[str, Any]]("result")
"""By host: what its steps have returned, for the steps after them."""


def in_play(seen: Iterable[Sighting], goal: Goal) -> list[Host]:
    """The hosts that the run is about. Not `ansible_play_hosts_all`: add_host adds to that every host it names."""
    return [sighting.host for sighting in seen if sighting.goal == goal.value]


def borrowed_kubeconfig() -> Path:
    return run_dir() / "admin.conf"
