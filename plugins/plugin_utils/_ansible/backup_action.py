"""The base of the actions that hold a backup's keys. Their steps are the items of one loop, which run in one process.

So what a step leaves for the next stays in memory, where a task of its own would have to store it.
"""

from functools import partial
from typing import Any, ClassVar

from .._common import Problems
from .._operations.backup.backup_options import BackupOptions
from .._plan import Host
from .._plan.inventory import groups
from .._plan.inventory.wanted import Wanted, directory
from .._planner.options import check_backup_names
from .._run.store import RunStore
from . import announcing
from .cluster_action import ClusterAction
from .console import Console
from .internals import run_dir
from .node_action import NodeAction


class BackupAction(NodeAction, ClusterAction):
    PLAYBOOK: ClassVar[str]
    _has_failed: ClassVar[bool] = False  # Ansible goes on with a loop after an item has failed.

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        if BackupAction._has_failed:
            return {"skipped": True, "skip_reason": "After a failure."}
        BackupAction._has_failed = True
        self.store = RunStore(run_dir())
        self.args = args
        announcing.introduce_playbook(self, self.PLAYBOOK, has_plan=False)
        problems = Problems()
        self.options = BackupOptions(**problems.read_fields(BackupOptions, self.variable))
        check_backup_names(self.task_vars, problems)
        problems.check()
        is_changed = getattr(self, f"_{args['step']}")()
        BackupAction._has_failed = False
        return {"changed": bool(is_changed)}

    def delegated_host(self) -> Host:
        """A bad variable is left at its default: it must not stand in the way of a backup."""
        name = self.delegate
        in_groups = groups.canonical(group for group, hosts in self.groups.items() if name in hosts)
        lookup = partial(self.variable_of, name)
        patches = Problems().read(lookup, "kubeadm_patches_dir", directory, Wanted().patches_dir)
        return Host(name, Wanted(patches_dir=patches), None, name.lower(), in_groups)

    def report(self, text: str) -> None:
        Console().plain(text)
        self.store.backup_reported.save(value=True)
