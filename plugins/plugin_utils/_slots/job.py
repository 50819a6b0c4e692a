"""Everything that the helper process needs to know about one play. It travels as a pickle, so it holds plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .._cluster.identity import Identity
from .engine import Terms
from .model import Candidate
from .settings import Settings

if TYPE_CHECKING:
    from .._cluster.drain_options import DrainOptions


class InventoryHost(NamedTuple):
    identity: Identity
    groups: frozenset[str]


@dataclass(frozen=True)
class Job:
    terms: Terms
    settings: Settings
    candidates: Sequence[Candidate]
    """In Ansible's order."""
    state_dir: Path
    """Shared by the runs of this inventory on this controller."""
    run_dir: Path
    check_mode: bool = False
    inventory: Mapping[str, InventoryHost] = field(default_factory=dict)
    """All hosts, also outside the play, until they have been matched to Nodes. Empty with no cluster."""
    exempt: frozenset[str] = frozenset()
    """The Nodes that rolling_slots_exempt_nodes means, once they have been matched."""
    drain_options: Mapping[str, DrainOptions] = field(default_factory=dict)
    running: Sequence[Candidate] | None = None
    """For a helper that replaces a dead one, the hosts in flight."""

    @property
    def store(self) -> str:
        return "check" if self.check_mode else "lease" if self.settings.kubeconfig else "local"
