"""The process whose life is the lab's: `python -m tools.lab.supervisor NAME [OWNER_PID]`.

Everything in a lab descends from the hub, which is PID 1 of anonymous namespaces and dies with the supervisor. So the
kernel takes down every process, mount and interface, however the supervisor ends. Only directories are left to erase.
"""

import os
import select
import signal
import subprocess
import sys

from .shell import write
from .state import State


def keep(state: State, owner: int | None) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit())
    write(state.directory / "supervisor.pid", str(os.getpid()))
    hub = subprocess.Popen(
        [
            *("setpriv", "--pdeathsig=KILL", "unshare", "--net", "--pid", "--mount-proc", "--kill-child"),
            *(sys.executable, "-m", "tools.lab.hub", state.name),
        ]
    )
    try:
        write(state.directory / "hub.pid", str(hub.pid))
        select.select([os.pidfd_open(pid) for pid in (hub.pid, owner) if pid], [], [])
        if hub.poll() is not None:
            # Whoever is starting the lab reads the hub's log; the next sweep erases it.
            os._exit(1)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        hub.kill()
        hub.wait()
        state.erase()


if __name__ == "__main__":
    keep(State(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else None)
