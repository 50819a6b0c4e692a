"""Carries a snapshot between a host and the controller, a piece in each module run.

Ansible's own way would read it whole under `become`, or leave it in the login user's directory.
"""

from __future__ import annotations

import base64
import glob
import os
import time
import zlib
from dataclasses import replace

from .. import paths
from ..protocol import UNCHANGED, NodeTask, Result
from ..system import etcd, etcd_records, etcd_snapshots, etcd_state, files, snapshot_data
from ..system.etcd_gateway import Gateway

IN_TRANSIT = f"{paths.SNAPSHOTS}/.transit-"
_ABANDONED_SECONDS = 600


def pack(piece: bytes) -> str:
    return base64.b64encode(zlib.compress(piece, 1)).decode()


def unpack(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def _remove_abandoned() -> None:
    for path in glob.glob(f"{IN_TRANSIT}*"):
        if time.time() - os.path.getmtime(path) > _ABANDONED_SECONDS:
            files.erase(path)


class _Transfer(NodeTask):
    path: str

    def needs_lock(self) -> bool:
        return False


class TakeSnapshot(_Transfer):
    """Its value `source` is None if no member that this host reaches will do."""

    revision: int  # The highest that any host has seen.
    without_quorum: bool  # Whether a member with that revision will do, if there is no quorum.

    def run(self) -> Result:
        _remove_abandoned()
        gateway = Gateway.of_host()
        source = self._source(gateway)
        if source is None:
            return Result(changed=False, values={"source": None})
        members = etcd.listed(replace(gateway, endpoints=[source.url]))
        etcd_snapshots.save_snapshot(gateway, source, self.path)
        size = os.path.getsize(self.path)
        with open(self.path, "rb") as file:
            data = snapshot_data.read(file, 0, size)
        return Result(changed=False, values={"source": source, "members": members, "size": size, "data": data})

    def _source(self, gateway: Gateway) -> etcd_snapshots.SnapshotSource | None:
        if not self.without_quorum:
            return etcd_snapshots.current_source(gateway, self.revision)
        if current := etcd_snapshots.await_current_source(gateway, self.revision):
            return current
        in_reach = etcd_snapshots.sources(etcd_state.read(gateway))
        return next((source for source in in_reach if source.status.revision >= self.revision), None)


class ReadPiece(_Transfer):
    """Its value `piece` is None if there is no such file."""

    offset: int
    size: int

    def run(self) -> Result:
        if not os.path.isfile(self.path):
            return Result(changed=False, values={"piece": None})
        if self.path.startswith(IN_TRANSIT):
            os.utime(self.path)
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            return Result(changed=False, values={"piece": pack(file.read(self.size))})


class WritePiece(_Transfer):
    offset: int
    piece: str
    total: int

    def run(self) -> Result:
        if not self.offset:
            os.makedirs(paths.SNAPSHOTS, mode=0o700, exist_ok=True)
            files.remove(self.path)
            _remove_abandoned()
            # And as much again for the data that is made from it.
            etcd.require_room(paths.SNAPSHOTS, 2 * self.total)
        with open(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(self.offset)
            file.write(unpack(self.piece))
        return UNCHANGED


class DiscardSnapshot(_Transfer):
    def run(self) -> Result:
        files.remove(self.path)
        return UNCHANGED


class RecordBackup(NodeTask):
    """Notes in etcd when the last good backup was taken, for `status` on any controller."""

    created: float

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        Gateway.of_host().put(etcd_records.LAST_BACKUP, files.record(created=self.created))
        return UNCHANGED
