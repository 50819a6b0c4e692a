"""Hashes what a host's work depends on, for an approval to bind: each variable that is read, gates and task files."""

import os
import re
from collections.abc import Collection
from dataclasses import replace

from .._common import Lookup
from .._plan.binding import Hooks, hash_of
from .._plan.inventory.wanted import GATES, Wanted
from .task_files.scan import TaskFileScan
from .task_files.search import INVENTORY_DIR, AnsibleView, SearchPath

TASK_FILES = {"before": "slotwise_before_tasks", "after": "slotwise_after_tasks", "hooks": "post_upgrade_hooks"}
_APPROVAL_FILES = ("slotwise_plan_file", "slotwise_plan_markdown_file", "slotwise_approved_plan")


class RecordingLookup:
    """A lookup that hashes what it returns. All variables are read through it, so none is added without being bound."""

    def __init__(self, lookup: Lookup, inventory_dir: str | None) -> None:
        self._lookup = lookup
        self._inventory_dir = inventory_dir
        self.hashes: dict[str, str] = {}

    def __call__(self, name: str) -> object:
        value = self._lookup(name)
        # Gates and task files are bound by what they do, and only on the hosts that run them.
        is_hook = name in TASK_FILES.values() or name == GATES or name.startswith(f"{GATES}_")
        if value is not None and value != "" and not is_hook:
            self.hashes[name] = hash_of(_portable(_as_typed(value), self._inventory_dir))
        return value


def serves_approval(variables: Collection[str]) -> bool:
    """Whether the run writes a plan that can be approved, or is held to one."""
    return any(name in variables for name in _APPROVAL_FILES)


def _as_typed(value: object) -> object:
    """`-e name=5` gives text where an inventory gives a number, and means the same."""
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _portable(value: object, inventory_dir: str | None) -> object:
    """Puts a placeholder for the inventory's directory, which differs from one controller to the next."""
    if isinstance(value, dict):
        return {key: _portable(item, inventory_dir) for key, item in value.items()}
    if isinstance(value, list):
        return [_portable(item, inventory_dir) for item in value]
    if isinstance(value, str) and inventory_dir and inventory_dir != "/":
        return re.sub(rf"(?<![\w.-]){re.escape(inventory_dir)}(?![\w.-])", INVENTORY_DIR, value)
    return value


def hooks_of(wanted: Wanted, ansible: AnsibleView) -> Hooks:
    scan = TaskFileScan(ansible)
    lists: dict[str, list[object]] = {}
    for key, variable in TASK_FILES.items():
        for path in getattr(wanted, key):
            lists.setdefault(variable, []).append(os.path.basename(path))
            scan.task_file(path)
    for gate in wanted.gates:
        command = str(_portable(gate.command, ansible.inventory_dir))
        lists.setdefault(GATES, []).append([command, gate.delegate_to])
        if gate.delegate_to in ("localhost", "127.0.0.1"):
            scan.command(command, SearchPath(GATES))

    hooks = scan.result()
    hashes = {name: hash_of(items) for name, items in lists.items()}
    return replace(hooks, variables={**hooks.variables, **hashes})


def unread_hooks(wanted: Wanted) -> Hooks:
    """Task files are read only for an approval. The reason shows only if another host's variables ask for one."""
    if wanted.gates or any(getattr(wanted, key) for key in TASK_FILES):
        return Hooks(unbindable=("slotwise_plan_file or slotwise_approved_plan is set only for other hosts",))
    return Hooks()
