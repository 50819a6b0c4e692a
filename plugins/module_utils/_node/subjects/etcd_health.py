"""What a control plane or an etcd host sees of etcd. Every plan has this, so it is kept to a few requests."""

from __future__ import annotations

import contextlib
import shutil
from dataclasses import dataclass

from ..protocol import Probe
from ..system import etcd_state, processes
from ..system.etcd_gateway import Gateway
from ..system.etcd_state import EtcdState


@dataclass(frozen=True)
class EtcdView:
    state: EtcdState  # As this host's API server reaches etcd; or else its own member.
    free_disk: int | None = None  # Beside the database of the member that runs here, if one does.


class FindEtcdView(Probe):
    def observe(self) -> EtcdView | None:
        gateway = Gateway.of_host()
        if not gateway.endpoints:
            return None
        return EtcdView(etcd_state.read(gateway), free_disk())


def free_disk() -> int | None:
    """The least, where a second etcd keeps the events."""
    found = []
    for pid in processes.named("etcd"):
        database = processes.open_file(pid, "/member/snap/db")
        if database:
            with contextlib.suppress(OSError):
                found.append(shutil.disk_usage(database).free)
    return min(found, default=None)
