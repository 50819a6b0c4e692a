"""How to drain: Kubespray's variables, and a few of ours for what it does not let one choose."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial

from ....module_utils._node.smoke import WAIVERS, Smoke
from ..._common import LimitError, Lookup, Problems, boolean, duration, integer, strings, variable, variable_names
from ..objects.label_selectors import Selector
from ..objects.pods import Pod
from . import webhook_outages

FORCE = "slotwise_drain_force"
DELETE_EMPTY_DIR = "slotwise_drain_delete_emptydir_data"
REMOVE_VOLUMES = "slotwise_remove_local_volumes"
EVERYTHING = "*/*"


def _grace_period(value: object) -> int | None:
    # As in kubectl, a negative number leaves each pod its own grace period.
    if str(value).strip().startswith("-") and integer(value, None):
        return None
    return math.ceil(duration(value))


def _timeout(value: object) -> float:
    # kubectl, and so Kubespray, takes 0 for no limit.
    return duration(value) or math.inf


def _budget_patterns(value: object) -> tuple[str, ...]:
    patterns = strings(value)
    if not all("/" in pattern for pattern in patterns):
        raise ValueError("give each as namespace/name, such as db/*-primary")
    return patterns


def _workloads(value: object, what: str = "workloads or pods") -> tuple[str, ...]:
    with suppress(ValueError):
        return (EVERYTHING,) if boolean(value) else ()

    advice = f"give true, false, or {what} as namespace/name"
    try:
        patterns = tuple(pattern.lower() for pattern in strings(value))
    except LimitError:
        raise
    except ValueError:
        raise ValueError(advice) from None
    if not all(re.fullmatch(r"[^/\s]+/[^/\s]+", pattern) for pattern in patterns):
        raise ValueError(advice)
    return patterns


def _deployments(value: object) -> tuple[str, ...]:
    return _workloads(value, "Deployments")


def _claims(value: object) -> tuple[str, ...]:
    return _workloads(value, "PersistentVolumeClaims")


@dataclass(frozen=True)
class Attempts:
    grace_period: int | None = variable("grace_period", _grace_period)  # None leaves each pod its own.
    timeout: float = variable("timeout", _timeout, 360)
    retries: int = variable("retries", integer, 3)
    retry_delay: float = variable("retry_delay_seconds", duration, 10)


@dataclass(frozen=True)
class DrainOptions:
    enabled: bool = variable("drain_nodes", boolean, default=True)
    selector: Selector = variable("drain_pod_selector", Selector.parse, Selector())
    eviction: Attempts = Attempts()
    fallback: bool = variable("drain_fallback_enabled", boolean, default=False)
    """Delete the pods that eviction could not move, whatever their budgets say."""
    deletion: Attempts = Attempts(retries=0)
    required: bool = variable("upgrade_node_fail_if_drain_fails", boolean, default=True)
    uncordon_on_failure: bool = variable("upgrade_node_uncordon_after_drain_failure", boolean, default=True)
    force: tuple[str, ...] = variable(FORCE, _workloads, ())
    """The pods that may be evicted although they have no controller, or ask not to be evicted."""
    delete_empty_dir: tuple[str, ...] = variable(DELETE_EMPTY_DIR, _workloads, ())
    remove_volumes: tuple[str, ...] = variable(REMOVE_VOLUMES, _claims, ())
    """The claims whose volumes may be lost with a node that is removed."""
    dynamic_budgets: tuple[str, ...] = variable("slotwise_drain_dynamic_budgets", _budget_patterns, ())
    """Budgets that allow nothing until their operator sees the cordon. They hold up an eviction, but no admission."""
    detach_timeout: float = variable("slotwise_drain_detach_timeout", duration, 120)
    surge: tuple[str, ...] = variable("slotwise_drain_surge", _deployments, ())
    surge_ahead: int = variable("slotwise_drain_surge_ahead", integer, 10)
    """The most extra pods, in the whole cluster, up to which one is started before its node has a slot."""
    approved_losses: frozenset[str] | None = None
    """The ids of the losses that an approved plan lists. With such a plan, the patterns of consent are void."""
    waived: frozenset[str] = frozenset()  # The names of checks.

    def moves(self, pod: Pod) -> bool:
        return self.enabled and not pod.stays and self.selector.matches(pod.labels)

    def asks_surge(self, pod: Pod) -> bool:
        if not (self.surge and pod.deployment and pod.ready and self.moves(pod)) or pod.terminating:
            return False
        return any(fnmatchcase(pod.application, pattern) for pattern in self.surge)

    def is_dynamic(self, budget: str) -> bool:
        return any(fnmatchcase(budget, pattern) for pattern in self.dynamic_budgets)

    @property
    def insists(self) -> bool:
        """Whether the work goes ahead even if a budget never gives way."""
        return self.fallback or not self.required

    @property
    def waives_recreation(self) -> bool:
        return Smoke.PODS_RECREATED.value in self.waived

    @property
    def waives_webhooks(self) -> bool:
        """Whoever accepts that evicted pods are not created again has no need of a check that foresees just that."""
        return self.waives_recreation or webhook_outages.CHECK in self.waived

    @classmethod
    def parse(cls, lookup: Lookup, problems: Problems) -> DrainOptions:
        read_fields = partial(problems.read_fields, lookup=lookup)
        eviction = Attempts(**read_fields(Attempts, prefix="drain_"))
        deletion = replace(DEFAULTS.deletion, **read_fields(Attempts, prefix="drain_fallback_"))
        waivers: tuple[str, ...] = problems.read(lookup, WAIVERS, strings, ())
        waived = frozenset(name.lower().replace("_", "-") for name in waivers)
        return cls(eviction=eviction, deletion=deletion, waived=waived, **read_fields(cls))


DEFAULTS = DrainOptions()
VARIABLES = (
    *variable_names(DrainOptions),
    *variable_names(Attempts, "drain_"),
    *variable_names(Attempts, "drain_fallback_"),
)
