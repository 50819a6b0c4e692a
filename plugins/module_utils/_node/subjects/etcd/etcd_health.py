"""What a control plane or an etcd host sees of etcd. Every plan has this, so it is kept to a few requests."""

from __future__ import annotations

import contextlib
import shutil
from dataclasses import dataclass

from ...operations import restore_record
from ...operations.restore_record import RestoredEtcd
from ...protocol import Probe
from ...system import etcd_state, processes
from ...system.etcd_gateway import Gateway
from ...system.etcd_state import EtcdState


@dataclass(frozen=True)
class EtcdView:
    state: EtcdState  # As this host's API server reaches etcd; or else its own member.
    free_disk: int | None = None  # Beside the database of the member that runs here, if one does.
    restored: RestoredEtcd | None = None  # If the playbook restore made this etcd, or has left this host out.


class FindEtcdView(Probe):
    def observe(self) -> EtcdView | None:
        gateway = Gateway.of_host()
        if not gateway.endpoints:
            return None
        state = etcd_state.read(gateway)
        return EtcdView(state, free_disk(), restore_record.find(gateway, state))


def free_disk() -> int | None:
    """The least, where a second etcd keeps the events."""
    found = []
    for pid in processes.named("etcd"):
        database = processes.open_file(pid, "/member/snap/db")
        if database:
            with contextlib.suppress(OSError):
                found.append(shutil.disk_usage(database).free)
    return min(found, default=None)
