"""Carries a snapshot from a host to the controller, or back, a piece in each module run."""

from collections.abc import Iterator
from itertools import count

from ....module_utils._node.operations import snapshots
from ..._common import NodeFailure
from ..._common.node_calls import OnNode, ask
from ..._operations.backup.backup import BackupFile
from . import backup_file

_PIECE_DOWN = 2 << 20  # Ansible holds several copies of a module's result.
_PIECE_UP = 8 << 20


class NoSuchFile(NodeFailure):
    pass


def download(path: str, on_node: OnNode) -> Iterator[bytes]:
    for offset in count(0, _PIECE_DOWN):
        packed = ask(on_node, snapshots.ReadPiece(path, offset, _PIECE_DOWN))["piece"]
        if packed is None:
            raise NoSuchFile(f"It has no {path}.")
        piece = snapshots.unpack(packed)
        yield piece
        if len(piece) < _PIECE_DOWN:
            return


def upload(source: BackupFile, path: str, on_node: OnNode) -> None:
    for number, piece in enumerate(backup_file.pieces_of(source, _PIECE_UP)):
        write = snapshots.WritePiece(path, number * _PIECE_UP, snapshots.pack(piece), source.size)
        if error := on_node([write])[-1].error:
            raise NodeFailure(f"The snapshot cannot be put on the host, and nothing was stopped. {error}")
