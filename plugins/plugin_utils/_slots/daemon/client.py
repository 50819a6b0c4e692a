"""The controller's handle on the slot daemon."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from ....module_utils._node import codec
from ..held_claims import Emit
from ..play_spec import PlaySpec


class DaemonClient:
    """Its events go to `emit`, from another thread. The last of them is `exited`."""

    def __init__(self, spec: PlaySpec, emit: Emit, lifeline: int, results: int | None, inherit: Sequence[int]) -> None:
        ours, theirs = Pipe()
        self._channel = Channel(ours)
        # A plain interpreter finds the collection as nested namespace packages.
        collections = Path(__file__).parents[__name__.count(".")]
        search_path = os.pathsep.join(filter(None, (str(collections), os.environ.get("PYTHONPATH"))))
        optional = [] if results is None else [results]
        with theirs:
            arguments = map(str, (theirs.fileno(), lifeline, os.getpid(), *optional))
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__name__.rpartition('.')[0]}.main", *arguments],
                env=os.environ | {"PYTHONPATH": search_path},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), lifeline, *optional, *inherit),
                start_new_session=True,
            )
        threading.Thread(target=self._listen, args=(emit,), daemon=True).start()
        with suppress(OSError):
            self._channel.send(spec)

    def send(self, *command: object) -> None:
        """A daemon that has died is reported by `exited`, not here."""
        with suppress(OSError):
            self._channel.send(command)

    def kill(self) -> None:
        self._process.kill()

    def _listen(self, emit: Emit) -> None:
        with suppress(EOFError, OSError):
            while True:
                emit(self._channel.recv())
        emit({"event": "exited", "status": self._process.wait()})


class Channel:
    """The pipe between the controller and the daemon."""

    def __init__(self, pipe: Connection[Any, Any]) -> None:
        self._pipe = pipe

    def send(self, message: object) -> None:
        self._pipe.send_bytes(codec.dumps(message).encode())

    def recv(self) -> Any:
        return codec.loads(self._pipe.recv_bytes())
