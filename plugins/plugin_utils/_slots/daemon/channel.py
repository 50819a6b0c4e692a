"""The pipe between the controller and the slot daemon."""

from __future__ import annotations

from multiprocessing.connection import Connection
from typing import Any

from ....module_utils._node import codec


class Channel:
    def __init__(self, connection: Connection[Any, Any]) -> None:
        self._connection = connection

    def send(self, message: object) -> None:
        self._connection.send_bytes(codec.dumps(message).encode())

    def recv(self) -> Any:
        return codec.loads(self._connection.recv_bytes())
