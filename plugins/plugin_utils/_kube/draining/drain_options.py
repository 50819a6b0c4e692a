"""How to drain: Kubespray's variables, and a few of ours for what it does not let one choose."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from ..._common.values import Problems, boolean, duration, integer, strings
from ..objects.label_selectors import Selector
from ..objects.pods import Pod


def _grace_period(value: object) -> int | None:
    return None if str(value).strip().startswith("-") and integer(value, None) else math.ceil(duration(value))


def _timeout(value: object) -> float:
    # kubectl, and so Kubespray, takes 0 for no limit.
    return duration(value) or math.inf


def _budget_patterns(value: object) -> tuple[str, ...]:
    patterns = strings(value)
    if not all("/" in pattern for pattern in patterns):
        raise ValueError("give each as namespace/name, such as db/*-primary")
    return patterns


_ATTEMPT: dict[str, tuple[str, Callable[[object], Any]]] = {
    "grace_period": ("grace_period", _grace_period),
    "timeout": ("timeout", _timeout),
    "retries": ("retries", integer),
    "retry_delay": ("retry_delay_seconds", duration),
}
_OPTIONS: dict[str, tuple[str, Callable[[object], Any]]] = {
    "enabled": ("drain_nodes", boolean),
    "selector": ("drain_pod_selector", Selector.parse),
    "fallback": ("drain_fallback_enabled", boolean),
    "required": ("upgrade_node_fail_if_drain_fails", boolean),
    "uncordon_on_failure": ("upgrade_node_uncordon_after_drain_failure", boolean),
    "force": ("slotwise_drain_force", boolean),
    "delete_empty_dir": ("slotwise_drain_delete_emptydir_data", boolean),
    "dynamic_budgets": ("slotwise_drain_dynamic_budgets", _budget_patterns),
    "detach_timeout": ("slotwise_drain_detach_timeout", duration),
}
VARIABLES = (
    *(name for name, _parser in _OPTIONS.values()),
    *(prefix + name for prefix in ("drain_", "drain_fallback_") for name, _parser in _ATTEMPT.values()),
)


@dataclass(frozen=True)
class Attempts:
    grace_period: int | None = None
    """None leaves each pod its own."""
    timeout: float = 360
    retries: int = 3
    retry_delay: float = 10


@dataclass(frozen=True)
class DrainOptions:
    enabled: bool = True
    selector: Selector = field(default_factory=Selector)
    eviction: Attempts = Attempts()
    fallback: bool = False
    """Delete the pods that eviction could not move, whatever their budgets say."""
    deletion: Attempts = Attempts(retries=0)
    required: bool = True
    uncordon_on_failure: bool = True
    force: bool = True
    delete_empty_dir: bool = True
    dynamic_budgets: tuple[str, ...] = ()
    """Budgets that allow nothing until their operator sees the cordon. They hold up an eviction, but no admission."""
    detach_timeout: float = 120

    def moves(self, pod: Pod) -> bool:
        return self.enabled and not pod.stays and self.selector.matches(pod.labels)

    def is_dynamic(self, budget: str) -> bool:
        return any(fnmatchcase(budget, pattern) for pattern in self.dynamic_budgets)

    @property
    def insists(self) -> bool:
        """The work goes ahead even if a budget never gives way."""
        return self.fallback or not self.required

    @classmethod
    def parse(cls, lookup: Callable[[str], object], problems: Problems) -> DrainOptions:
        """`lookup` gives a variable's value, or None if it is not set."""

        def fields(table: dict[str, tuple[str, Callable[[object], Any]]], prefix: str, base: object) -> dict[str, Any]:
            return {
                key: problems.parse(prefix + name, lookup(prefix + name), parser, getattr(base, key))
                for key, (name, parser) in table.items()
            }

        return cls(
            eviction=Attempts(**fields(_ATTEMPT, "drain_", DEFAULTS.eviction)),
            deletion=Attempts(**fields(_ATTEMPT, "drain_fallback_", DEFAULTS.deletion)),
            **fields(_OPTIONS, "", DEFAULTS),
        )


DEFAULTS = DrainOptions()
