"""What a run will cost: the workloads that it disturbs, and about how long it takes. Pure."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .._kube.draining.forecast import Forecast
from .proposal import Level, Proposal
from .shared import Trait

# Seconds, as they are usual on real machines.
_BY_LEVEL = {Level.API: 2, Level.FILES: 5, Level.JOIN: 60, Level.RESTART: 20, Level.DRAIN: 40, Level.REBOOT: 160}
_CONTROL_PLANE_UPGRADE = 120
_STAGING = 30
_PLANNING = 10
_ADD_ONS = 30


@dataclass(frozen=True)
class Cost:
    """Each workload is its namespace and name."""

    moving: tuple[str, ...] = ()
    without_ready_replica: tuple[str, ...] = ()
    losing_empty_dir: tuple[str, ...] = ()
    not_replaced: tuple[str, ...] = ()  # Pods that have no controller.
    minutes: int = 0


def of_workloads(forecast: Forecast, nodes: Iterable[str]) -> Cost:
    pods = [pod for node in nodes for pod in forecast.evicted(node)]
    return Cost(
        moving=tuple(sorted({pod.application for pod in pods if pod.owner})),
        without_ready_replica=tuple(forecast.without_replica()),
        losing_empty_dir=tuple(sorted({pod.application for pod in pods if pod.empty_dir})),
        not_replaced=tuple(sorted(pod.key for pod in pods if not pod.owner)),
    )


def minutes(
    one_at_a_time: Iterable[Proposal], others: Sequence[Proposal], width: int, budget_seconds: float, steps: int
) -> int:
    """`steps` is how many releases the control planes go through, and `width` how many others change at once."""
    planes = [_seconds(plan) for plan in one_at_a_time]
    in_slots = sorted(_seconds(plan) for plan in others if plan.whole_level >= Level.RESTART)
    canary = sum(in_slots[:1])
    rest = in_slots[1:]
    slowest = max(rest, default=0)
    after_canary = max(slowest, sum(rest) / width)
    window = max(canary + after_canary, budget_seconds)
    unslotted = max((_seconds(plan) for plan in others if plan.whole_level < Level.RESTART), default=0)

    each_step = _PLANNING + sum(planes)
    if any(planes):
        each_step += _STAGING + _ADD_ONS
    return math.ceil((each_step * steps + unslotted + window) / 60)


def _seconds(plan: Proposal) -> int:
    seconds = _BY_LEVEL.get(plan.whole_level, 0)
    if Trait.UPGRADES_CONTROL_PLANE in plan.shared:
        seconds += _CONTROL_PLANE_UPGRADE
    return seconds
