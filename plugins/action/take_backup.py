# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from functools import partial
from typing import Any

from ..plugin_utils._ansible import reporting
from ..plugin_utils._ansible.cluster_action import ClusterAction
from ..plugin_utils._ansible.console import Console
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._ansible.node_action import NodeAction
from ..plugin_utils._common import (
    HostUnreachable,
    NodeFailure,
    Problems,
    SlotwiseError,
    bullets,
    mebibytes,
    names,
    text,
)
from ..plugin_utils._plan import Host
from ..plugin_utils._plan.inventory import groups
from ..plugin_utils._plan.inventory.wanted import Wanted, directory
from ..plugin_utils._run.recovery import backing_up, backup_file
from ..plugin_utils._run.store import RunStore

reporting.watch_this_run()

_STEPS = ["begin", "files", "plan", "snapshot", "snapshot_without_quorum", "end"]
_WITHOUT_WRITES = ("begin", "files", "plan")


class ActionModule(NodeAction, ClusterAction):
    ARGUMENTS = {  # noqa: RUF012
        "step": {"type": "str", "choices": _STEPS, "required": True},
        "replace": {"type": "bool", "default": True},
    }

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        self._store = RunStore(run_dir())
        self._replaces = args["replace"]
        problems = Problems()
        self._backup_path = problems.read(self.variable, backup_file.VARIABLE, text, "")
        problems.check()
        if not self._backup_path:
            raise SlotwiseError(f"{backup_file.VARIABLE} is not set. Name the file to write, or a directory.")
        if self.check_mode and args["step"] not in _WITHOUT_WRITES:
            return {}
        return getattr(self, f"_{args['step']}")() or {}

    def _begin(self) -> None:
        store = self._store
        for table in (store.saved_files, store.unsaved_hosts, store.snapshot_failures, store.written_backup):
            table.clear()

    def _files(self) -> None:
        name = self.delegate
        in_groups = groups.canonical(group for group, hosts in self.groups.items() if name in hosts)
        # A bad variable is left at its default: it must not stand in the way of a backup.
        lookup = partial(self.variable_of, name)
        patches = Problems().read(lookup, "kubeadm_patches_dir", directory, Wanted().patches_dir)
        host = Host(name, Wanted(patches_dir=patches), None, name.lower(), in_groups)
        try:
            self.warn(*backing_up.read_files(self._store, host, self.on_node))
        except HostUnreachable:
            self._store.unsaved_hosts.save((name, "it does not answer."), name)
        except NodeFailure as error:
            self._store.unsaved_hosts.save((name, str(error)), name)

    def _plan(self) -> None:
        plan = backing_up.make_plan(self._store, self._backup_path, replaces=self._replaces)
        self.warn(*backing_up.warnings_about(plan))
        if self.check_mode:
            newest = plan.sources[0]
            state = "" if newest.status.leader else ", which has no quorum"
            Console().plain(
                f"A backup would go to {plan.path}, with a snapshot of {mebibytes(newest.status.size)} from the etcd "
                f"member {newest.name}{state}. It would not replace a better one."
            )

    def _snapshot(self, without_quorum: bool = False) -> dict[str, Any]:
        store = self._store
        if store.written_backup.find() or not store.saved_files.find(self.delegate):
            return {}
        plan = backing_up.make_plan(store, self._backup_path, replaces=self._replaces)
        inventory = [*groups.members(self.groups, groups.CONTROL_PLANE), *groups.members(self.groups, groups.ETCD)]
        try:
            written = backing_up.write(plan, inventory, self.on_node, without_quorum=without_quorum)
        except (HostUnreachable, NodeFailure) as error:
            store.snapshot_failures.save(f"{self.delegate}: {error}", self.delegate)
            return {}
        if written:
            store.written_backup.save(written)
        return {"changed": written is not None}

    def _snapshot_without_quorum(self) -> dict[str, Any]:
        return self._snapshot(without_quorum=True)

    def _end(self) -> None:
        written = self._store.written_backup.find()
        if written is None:
            failures = self._store.snapshot_failures.values() or ["the member with the newest data no longer answers"]
            raise SlotwiseError(f"{bullets('No backup was written:', failures)}\nFix that, and run again.")
        if written.kept:
            heading = f"The backup {written.kept} was kept, since the new one is worse:"
            raise SlotwiseError(
                f"{bullets(heading, dict.fromkeys([*written.losses, *written.faults]))}\n"
                f"The new one is {written.path}. Repair the cluster, or restore it from the backup that was kept. "
                "If the cluster is as it should be, move the earlier backup away."
            )
        if written.faults:
            heading = f"The backup {written.path} was written, and is not one to rely on:"
            raise SlotwiseError(
                f"{bullets(heading, written.faults)}\nKeep your earlier backups. Fix that, and run again."
            )
        gaps = f" It is not whole: it has none of the files of {names(written.unsaved)}." if written.unsaved else ""
        Console().plain(
            f"Backup: {written.path} ({mebibytes(written.size)}, verified), at revision {written.revision} from the "
            f"etcd member {written.member}.{gaps} It holds every key and Secret of the cluster."
        )
