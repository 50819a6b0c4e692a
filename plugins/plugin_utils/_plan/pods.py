"""The pods on one node, as the decision sees them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from .labels import Placement


@dataclass(frozen=True)
class NodePod(Placement):
    """They come oldest first, which is the order in which a starting kubelet admits them."""

    workload: str = ""
    daemon: bool = False
    static: bool = False
    drainable: bool = True
    ready: bool = True
    crashing: bool = False
    """It may show Ready all the same, for a moment after each start."""
    requests: Mapping[str, Decimal] = field(default_factory=dict)
    sysctls: tuple[str, ...] = ()
