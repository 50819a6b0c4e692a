"""Everything that the slot daemon needs to know about one play."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .._kube.identity import Identity
from .admission import AdmissionConfig
from .model import Candidate
from .settings import SlotSettings
from .stores.local_store import LocalStore

if TYPE_CHECKING:
    from .._kube.client import Access
    from .._kube.draining.drain_options import DrainOptions


class InventoryHost(NamedTuple):
    identity: Identity
    groups: frozenset[str]


@dataclass(frozen=True)
class PlaySpec:
    config: AdmissionConfig
    settings: SlotSettings
    candidates: Sequence[Candidate]  # In Ansible's order.
    state_dir: Path  # Shared by the runs of this inventory on this controller.
    run_dir: Path
    check_mode: bool = False
    inventory: Mapping[str, InventoryHost] = field(default_factory=dict)
    """All hosts, also outside the play, until they have been matched to Nodes. Empty with no cluster."""
    exempt: frozenset[str] = frozenset()
    """The Nodes that rolling_slots_exempt_nodes means, once they have been matched."""
    drain_options: Mapping[str, DrainOptions] = field(default_factory=dict)
    gated: frozenset[str] = frozenset()  # The hosts that have rolling_slots_gates.
    can_soak: bool = True  # Only our strategy can add tasks to a play.
    running: Sequence[Candidate] | None = None  # For a daemon that replaces a dead one, the hosts in progress.

    @property
    def store(self) -> str:
        if self.check_mode:
            return "check"
        return "lease" if self.settings.kubeconfig else "local"

    @property
    def access(self) -> Access | None:
        """None for a play with no cluster, which starts sooner without the API's client."""
        if not self.settings.kubeconfig:
            return None
        from .._kube.client import Access

        return Access(self.settings.kubeconfig, self.settings.context, self.settings.api_servers, str(self.run_dir))

    @property
    def local_store(self) -> LocalStore:
        """The store on this controller. Check mode has one of its own: it obeys its limits, and must leave no trace."""
        return LocalStore(self.run_dir / "slots" if self.check_mode else self.state_dir)
