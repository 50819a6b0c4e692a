"""A process that outlives a killed run just long enough to remove its secrets, and keeps its SSH tunnels up till then.

It runs as a script, with the standard library only. It is given a PID and a directory, and on its input the tunnels.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

_GRACE = 10.0  # After a kill, the Leases are still to be released through the tunnel.
_RECONNECT = 2.0


def start(directory: Path, tunnels: Sequence[Sequence[str]] = ()) -> None:
    """Starts the process. Call this in a worker, whose parent is the run that the process watches."""
    if not tunnels:
        try:
            (directory / "guarded").touch(exist_ok=False)
        except FileExistsError:
            return
    with tempfile.TemporaryFile("w+") as commands:
        json.dump(tunnels, commands)
        commands.seek(0)
        subprocess.Popen(  # pylint: disable=consider-using-with
            [sys.executable, "-I", "-S", __file__, str(os.getppid()), str(directory)],
            stdin=commands,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            cwd="/",
        )


def _alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _watch(pid: int, directory: Path, commands: list[list[str]]) -> None:
    tunnels: dict[int, tuple[subprocess.Popen[bytes], float]] = {}
    while directory.exists() and _alive(pid):
        for index, command in enumerate(commands):
            process, started = tunnels.get(index, (None, 0.0))
            if process is None or (process.poll() is not None and time.monotonic() > started + _RECONNECT):
                tunnels[index] = subprocess.Popen(command, stdin=subprocess.DEVNULL), time.monotonic()
        time.sleep(0.1)
    if directory.exists():
        if tunnels:
            time.sleep(_GRACE)
        shutil.rmtree(directory, ignore_errors=True)
    for process, _started in tunnels.values():
        process.terminate()
        process.wait()


if __name__ == "__main__":
    _watch(int(sys.argv[1]), Path(sys.argv[2]), json.load(sys.stdin))
