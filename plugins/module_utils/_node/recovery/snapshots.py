"""Carries a snapshot between a host and the controller, a piece in each module run.

Ansible's own way would read it whole under `become`, or leave it in the login user's directory.
"""

from __future__ import annotations

import base64
import glob
import os
import time
import zlib

from .. import paths
from ..protocol import UNCHANGED, NodeTask, Result
from ..system import etcd, files

IN_TRANSIT = f"{paths.SNAPSHOTS}/.transit-"
_ABANDONED_SECONDS = 600


def pack(piece: bytes) -> str:
    return base64.b64encode(zlib.compress(piece, 1)).decode()


def unpack(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def _remove_abandoned() -> None:
    transit = glob.glob(f"{IN_TRANSIT}*")
    files.remove(*(path for path in transit if time.time() - os.path.getmtime(path) > _ABANDONED_SECONDS))


class _Transfer(NodeTask):
    path: str

    def needs_lock(self) -> bool:
        return False


class TakeSnapshot(_Transfer):
    def run(self) -> Result:
        _remove_abandoned()
        version = etcd.save_snapshot(self.path)
        return Result(changed=False, values={"size": os.path.getsize(self.path), "version": version})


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
