# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..plugin_utils._ansible import reporting
from ..plugin_utils._ansible.backup_action import BackupAction
from ..plugin_utils._common import HostUnreachable, NodeFailure, SlotwiseError, bullets, long_span, names
from ..plugin_utils._operations.backup import backup
from ..plugin_utils._operations.backup.backup import BackupFile
from ..plugin_utils._operations.backup.backup_options import FILE
from ..plugin_utils._run import observing
from ..plugin_utils._run.recovery import backup_destination, backup_file, verifying

reporting.watch_this_run()


@dataclass
class _TrialProgress:
    source: BackupFile | None = None
    findings: verifying.Findings = field(default_factory=verifying.Findings)
    failures: list[str] = field(default_factory=list)  # Of the hosts on which no etcd started with it.
    host: str = ""  # On which one did.
    counts: Mapping[str, int] = field(default_factory=dict)


_progress = _TrialProgress()


class ActionModule(BackupAction):
    PLAYBOOK = "verify_backup"
    ARGUMENTS = {"step": {"type": "str", "choices": ["open", "start_etcd", "end"], "required": True}}  # noqa: RUF012

    def _open(self) -> None:
        typed = self.options.file
        if not typed:
            raise SlotwiseError(f"{FILE} is not set. Name the backup to verify, or a directory for its newest.")
        path = Path(typed).expanduser()
        if backup_destination.is_directory(typed) and (newest := backup_file.newest_in(path)):
            path = newest
        _progress.source = backup_file.read(path, str(path), self.options.identity)
        _progress.findings = verifying.on_the_controller(_progress.source)
        self.warn(*dict.fromkeys(_progress.findings.warnings))
        if faults := _progress.findings.faults:
            raise SlotwiseError(f"{bullets(f'The backup {path} is not one to rely on:', faults)}\nTake another.")

    def _start_etcd(self) -> None:
        if _progress.source is None or _progress.host or self.check_mode:
            return
        try:
            host = observing.observe(self.store, self.delegated_host(), self.on_node)
            if member := backup.member_of(host):
                # Another cluster's Secrets must not reach this one's hosts.
                backup.check_identity(host, _progress.source)
                _progress.counts = verifying.in_a_throw_away_etcd(_progress.source, member, self.on_node)
                _progress.host = host.name
        except HostUnreachable:
            _progress.failures.append(f"{self.delegate}: it does not answer.")
        except NodeFailure as error:
            _progress.failures.append(f"{self.delegate}: {error}")

    def _end(self) -> None:
        source = _progress.source
        if source is None:
            return
        if self.check_mode:
            self.report(f"The backup {source.path} matches its checksums. With --check no etcd is started on it.")
            return
        if not _progress.host:
            failures = _progress.failures or ["no host of kube_control_plane or etcd runs a member"]
            raise SlotwiseError(bullets(f"No etcd started on the backup {source.path}:", failures))

        by_count = sorted(_progress.counts.items(), key=lambda item: (-item[1], item[0]))
        shown = names([f"{count:,} {resource}" for resource, count in by_count], 12)
        lines = [
            f"The backup {source.path} would restore. It is {long_span(time.time() - source.created)} old.",
            f"A throw-away etcd on {_progress.host} read {sum(_progress.counts.values()):,} objects: {shown}.",
        ]
        if opened := _progress.findings.opened:
            lines.append(f"Its keys open {opened:,} encrypted objects.")
        self.report("\n".join(lines))
