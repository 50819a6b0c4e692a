"""Reads the approved plan, and the variables that a plan's approval covers besides its changes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from .._common import SlotwiseError, show
from .._kube.draining.drain_options import DEFAULTS
from .._plan import Cluster, Goal, HostPlan, Level, Plan, approval
from .._plan.approval import VARIABLE, ApprovedPlan
from .._plan.inventory.wanted import GATES, Gate, Wanted
from .._plan.subjects import version
from .observing import TASK_FILES
from .store import Observation, RunStore

_MOST_BYTES = 64 << 20
_DRAIN = {
    "drain_nodes": "enabled",
    "drain_pod_selector": "selector",
    "drain_fallback_enabled": "fallback",
    "upgrade_node_fail_if_drain_fails": "required",
    "slotwise_drain_force": "force",
    "slotwise_drain_delete_emptydir_data": "delete_empty_dir",
    "slotwise_drain_surge": "surge",
}


def read(store: RunStore) -> ApprovedPlan | None:
    """Once in a run, so that all of it goes by the same content."""
    typed = store.options.load().approved_plan
    if typed is None:
        return None
    if known := store.approved_plan.find():
        return known
    try:
        with Path(typed).expanduser().open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except (OSError, RuntimeError) as error:
        raise SlotwiseError(f"{VARIABLE} cannot be read: {error}. Nothing was changed. Correct the path.") from None
    if len(content) > _MOST_BYTES:
        raise SlotwiseError(f"{VARIABLE} ({typed}) is no plan: it has more than {_MOST_BYTES >> 20} MiB.")
    store.approved_plan.save(approved := ApprovedPlan.parse(typed, content))
    return approved


def check_host(store: RunStore, plan: HostPlan, state: str) -> None:
    """A plan that was made again, later in the run."""
    if approved := store.approved_plan.find():
        cluster, seen = store.cluster.load(), store.observations.load(plan.host)
        approved.check(Plan(store.outline.load().goal, {plan.host: with_terms(plan, seen, cluster)}), cluster, state)


def with_terms(plan: HostPlan, seen: Observation, cluster: Cluster) -> HostPlan:
    wanted, usual = seen.host.wanted, Wanted()
    pairs: dict[str, tuple[object, object]] = {}
    if plan.whole_level >= Level.DRAIN:
        pairs |= {name: (getattr(seen.drain, key), getattr(DEFAULTS, key)) for name, key in _DRAIN.items()}
    if seen.goal == Goal.REMOVE.value:
        pairs |= {"reset_nodes": (wanted.reset, usual.reset), "allow_ungraceful_removal": (wanted.ungraceful, False)}
    if plan.later:
        pairs["slotwise_upgrade_path"] = ([str(release) for release in wanted.path], [])
    if wanted.version and wanted.version != cluster.node_of(seen.host).version and plan.whole_level >= Level.RESTART:
        pairs["slotwise_version_change"] = (wanted.of(version.Variables).version_change, "auto")
    terms = {name: None if value == default else _text(value) for name, (value, default) in pairs.items()}
    has_slot = plan.whole_level >= Level.RESTART and seen.goal != Goal.REMOVE.value
    return replace(plan, terms=terms | dict(_hooks(wanted, cluster) if has_slot else {}))


def _hooks(wanted: Wanted, cluster: Cluster) -> Mapping[str, str | None]:
    """A command or a task file may hold a secret, and a file's directory differs from one controller to the next."""

    def of_file(path: Path) -> str:
        return f"{path.name} ({approval.digest(path.read_text(encoding='utf-8', errors='replace'), cluster)})"

    def of_gate(gate: Gate) -> str:
        name = "a command" if gate.name == gate.command else gate.name
        return f"{name} ({approval.digest(repr([gate.command, gate.delegate_to]), cluster)})"

    found = {name: [of_file(Path(path)) for path in getattr(wanted, key)] for key, name in TASK_FILES.items()}
    found[GATES] = [of_gate(gate) for gate in wanted.gates]
    return {name: ", ".join(items) or None for name, items in found.items()}


def _text(value: object) -> str:
    return (
        ", ".join(value) if isinstance(value, list | tuple) else show(value) if isinstance(value, bool) else str(value)
    )
