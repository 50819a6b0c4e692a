"""What a control plane or an etcd host sees of etcd. Every plan has this, so it is kept to a few requests."""

from __future__ import annotations

import contextlib
import shutil
from dataclasses import dataclass

from ...operations import restore_record
from ...operations.restore_record import RestoredEtcd
from ...protocol import Probe
from ...system import etcd_records, etcd_state, processes
from ...system.etcd_gateway import Gateway
from ...system.etcd_state import EtcdState


@dataclass(frozen=True)
class EtcdView:
    state: EtcdState  # As this host's API server reaches etcd; or else its own member.
    free_disk: int | None = None  # Beside the database of the member that runs here, if one does.
    restored: RestoredEtcd | None = None  # If the playbook restore made this etcd, or has left this host out.
    last_backup: float | None = None  # When the last good one was taken.


class FindEtcdView(Probe):
    def observe(self) -> EtcdView | None:
        gateway = Gateway.of_host()
        if not gateway.endpoints:
            return None
        state = etcd_state.read(gateway)
        return EtcdView(state, free_disk(), restore_record.find(gateway, state), _last_backup(gateway, state))


def _last_backup(gateway: Gateway, state: EtcdState) -> float | None:
    answering = (member.url for member in state.members if member.url and member.id in state.statuses)
    url = next(answering, None)
    record = etcd_records.read(gateway, url, etcd_records.LAST_BACKUP)[0] if url else {}
    return record.get("created")


def free_disk() -> int | None:
    """The least, where a second etcd keeps the events."""
    found = []
    for pid in processes.named("etcd"):
        database = processes.open_file(pid, "/member/snap/db")
        if database:
            with contextlib.suppress(OSError):
                found.append(shutil.disk_usage(database).free)
    return min(found, default=None)
