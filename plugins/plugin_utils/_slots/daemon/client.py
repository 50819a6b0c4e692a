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

_MAIN_MODULE = f"{__name__.rpartition('.')[0]}.main"


def _python_path() -> str:
    """Return a PYTHONPATH on which a plain interpreter finds the collection, as nested namespace packages."""
    collections_root = Path(__file__).parents[__name__.count(".")]
    entries = [str(collections_root)]
    if inherited := os.environ.get("PYTHONPATH"):
        entries.append(inherited)
    return os.pathsep.join(entries)


class DaemonClient:
    """Starts the daemon, and passes its events to `emit` from another thread. The last event is `exited`."""

    def __init__(
        self, spec: PlaySpec, emit: Emit, lifeline: int, results_pipe: int | None, inherited_fds: Sequence[int]
    ) -> None:
        our_end, daemon_end = Pipe()
        self._channel = Channel(our_end)
        with daemon_end:
            arguments = [daemon_end.fileno(), lifeline, os.getpid()]
            passed_fds = [daemon_end.fileno(), lifeline, *inherited_fds]
            if results_pipe is not None:
                arguments.append(results_pipe)
                passed_fds.append(results_pipe)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", _MAIN_MODULE, *map(str, arguments)],
                env=os.environ | {"PYTHONPATH": _python_path()},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=passed_fds,
                start_new_session=True,
            )

        threading.Thread(target=self._listen, args=(emit,), daemon=True).start()
        with suppress(OSError):
            self._channel.send(spec)

    def send(self, *command: object) -> None:
        """Send a command. If the daemon has died, the event `exited` reports that, and this raises nothing."""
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
