# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from dataclasses import dataclass, field

from ..plugin_utils._ansible import reporting
from ..plugin_utils._ansible.backup_action import BackupAction
from ..plugin_utils._common import HostUnreachable, NodeFailure, SlotwiseError, bullets, mebibytes, names
from ..plugin_utils._operations.backup.backup_options import KEEP, RECIPIENTS
from ..plugin_utils._plan.inventory import groups
from ..plugin_utils._run.recovery import backing_up, backup_destination
from ..plugin_utils._run.recovery.backing_up import BackupPlan, SavedFiles, WrittenBackup

reporting.watch_this_run()

_STEPS = ["begin", "files", "plan", "snapshot", "snapshot_without_quorum", "end"]


@dataclass
class _BackupProgress:
    saved: dict[str, SavedFiles] = field(default_factory=dict)
    unsaved: dict[str, str] = field(default_factory=dict)  # Why, by host.
    plan: BackupPlan | None = None  # In check mode it stays so.
    failures: dict[str, str] = field(default_factory=dict)  # By host, why it gave no snapshot.
    written: WrittenBackup | None = None


_progress = _BackupProgress()


class ActionModule(BackupAction):
    PLAYBOOK = "backup"
    ARGUMENTS = {  # noqa: RUF012
        "step": {"type": "str", "choices": _STEPS, "required": True},
        "replace": {"type": "bool", "default": True},
    }

    def _begin(self) -> None:
        backing_up.check_options(self.options)

    def _files(self) -> None:
        try:
            saved, warnings = backing_up.read_files(self.store, self.delegated_host(), self.on_node)
        except HostUnreachable:
            _progress.unsaved[self.delegate] = "it does not answer."
        except NodeFailure as error:
            _progress.unsaved[self.delegate] = str(error)
        else:
            self.warn(*warnings)
            if saved:
                _progress.saved[self.delegate] = saved

    def _plan(self) -> None:
        hosts = list(_progress.saved.values())
        plan = backing_up.make_plan(hosts, _progress.unsaved, self.options, replaces=self.args["replace"])
        self.warn(*backing_up.warnings_about(plan))
        if not self.check_mode:
            _progress.plan = plan
            return
        newest = plan.sources[0]
        state = "" if newest.status.leader else ", which has no quorum"
        place = plan.path.parent if backup_destination.is_directory(self.options.file) else plan.path
        self.report(
            f"A backup would go to {place}, with a snapshot of {mebibytes(newest.status.size)} from the etcd "
            f"member {newest.name}{state}. It would not replace a better one."
        )

    def _snapshot(self, *, without_quorum: bool = False) -> bool:
        if _progress.plan is None or _progress.written or self.delegate not in _progress.saved:
            return False
        inventory = [*groups.members(self.groups, groups.CONTROL_PLANE), *groups.members(self.groups, groups.ETCD)]
        try:
            _progress.written = backing_up.write(_progress.plan, inventory, self.on_node, without_quorum=without_quorum)
        except (HostUnreachable, NodeFailure) as error:
            _progress.failures[self.delegate] = f"{self.delegate}: {error}"
        return _progress.written is not None

    def _snapshot_without_quorum(self) -> bool:
        return self._snapshot(without_quorum=True)

    def _end(self) -> None:
        if _progress.plan is None:
            return
        written = _good_backup(_progress.plan)
        gaps = f" It is not whole: it has none of the files of {names(written.unsaved)}." if written.unsaved else ""
        safety = "It is encrypted."
        if not self.options.recipients:
            safety = f"It holds every key and Secret of the cluster; {RECIPIENTS} would encrypt it."
        self.report(
            f"Backup: {written.path} ({mebibytes(written.size)}, verified), at revision {written.revision} from the "
            f"etcd member {written.member}.{gaps} {safety}"
        )
        if self.options.keep and written.unsaved:
            self.warn(f"No earlier backup was deleted for {KEEP}, as this one is not whole.")
        elif self.options.keep and (pruned := backup_destination.prune(written.path, self.options.keep)):
            self.report(f"Deleted, as {KEEP} is {self.options.keep}: {names(pruned)}")


def _good_backup(plan: BackupPlan) -> WrittenBackup:
    written = _progress.written
    if written is None:
        failures = list(_progress.failures.values()) or ["the member with the newest data no longer answers"]
        raise SlotwiseError(f"{bullets('No backup was written:', failures)}\nFix that, and run again.")
    if written.losses:
        heading = f"The backup {plan.path} was kept, since the new one is worse:"
        raise SlotwiseError(
            f"{bullets(heading, dict.fromkeys([*written.losses, *written.faults]))}\n"
            f"The new one is {written.path}. Repair the cluster, or restore it from the backup that was kept. "
            "If the cluster is as it should be, move the earlier backup away."
        )
    if written.faults:
        heading = f"The backup {written.path} was written, and is not one to rely on:"
        raise SlotwiseError(f"{bullets(heading, written.faults)}\nKeep your earlier backups. Fix that, and run again.")
    return written
