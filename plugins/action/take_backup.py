# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from typing import Any

from ..plugin_utils._ansible import reporting
from ..plugin_utils._ansible.console import Console
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._ansible.node_action import NodeAction
from ..plugin_utils._common import HostUnreachable, NodeFailure, Problems, SlotwiseError, bullets, mebibytes, text
from ..plugin_utils._plan import Host
from ..plugin_utils._plan.inventory import groups
from ..plugin_utils._plan.inventory.wanted import Wanted
from ..plugin_utils._run.recovery import backing_up, backup_file
from ..plugin_utils._run.store import RunStore

reporting.watch_this_run()


class ActionModule(NodeAction):
    ARGUMENTS = {  # noqa: RUF012
        "step": {"type": "str", "choices": ["begin", "files", "snapshot", "end"], "required": True},
        "replace": {"type": "bool", "default": True},
    }

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        self._store, self._replaces, problems = RunStore(run_dir()), args["replace"], Problems()
        self._typed = problems.read(self.variable, backup_file.VARIABLE, text, "")
        problems.check()
        if not self._typed:
            raise SlotwiseError(f"{backup_file.VARIABLE} is not set. Name the file to write, or a directory.")
        return {} if self.check_mode else getattr(self, f"_{args['step']}")() or {}

    def _begin(self) -> None:
        for table in (self._store.saved_files, self._store.snapshot_failures, self._store.written_backup):
            table.clear()

    def _files(self) -> None:
        name = self.delegate
        inside = groups.canonical(group for group, hosts in self.groups.items() if name in hosts)
        try:
            self.warn(
                *backing_up.read_files(self._store, Host(name, Wanted(), None, name.lower(), inside), self.on_node)
            )
        except HostUnreachable:
            self.warn(f"{name} does not answer, so the backup has none of its files.")

    def _snapshot(self) -> dict[str, Any]:
        store = self._store
        if store.written_backup.find() or not store.saved_files.find(self.delegate):
            return {}
        try:
            path, size = backing_up.write(store, self._typed, self.on_node, replaces=self._replaces)
        except (HostUnreachable, NodeFailure) as error:
            store.snapshot_failures.save(f"{self.delegate}: {error}", self.delegate)
            return {}
        store.written_backup.save(str(path))
        Console().plain(f"Backup: {path} ({mebibytes(size)}, verified). It holds every key and Secret of the cluster.")
        return {"changed": True}

    def _end(self) -> None:
        if not self._store.written_backup.find():
            failures = self._store.snapshot_failures.values() or ["no control plane or etcd member answered"]
            raise SlotwiseError(f"{bullets('No backup was written:', failures)}\nFix that, and run again.")
