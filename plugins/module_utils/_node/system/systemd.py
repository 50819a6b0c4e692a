"""A node's systemd units, and their journal."""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import os
import re
import shutil
from dataclasses import dataclass

from ..protocol import NodeError
from . import envfile, files, logs
from .commands import SEARCH_PATH, run, wait
from .processes import Process, process

_LONGEST_EXECVE = 5
_PROPERTIES = (
    "Id,LoadState,MainPID,NRestarts,ExecStart,Environment,EnvironmentFiles,FragmentPath,DropInPaths,NeedDaemonReload"
)


@dataclass(frozen=True)
class Unit:
    process: Process | None
    restarts: int
    command: list[str]  # ExecStart, with its variables not expanded.
    environment: str
    environment_files: list[str]
    files: list[str]  # The unit file, then its drop-ins.
    outdated: bool = False  # Whether its files have changed since systemd read them.


def units(*names: str) -> dict[str, Unit]:
    """Returns the units of those services that are installed."""
    installed = {}
    shown = run("systemctl", "show", f"--property={_PROPERTIES}", *(f"{name}.service" for name in names)).stdout
    for name, block in zip(names, shown.split("\n\n")):
        pairs = [line.partition("=")[::2] for line in block.splitlines()]
        values = dict(pairs)
        command = re.search(r"argv\[\]=(.*?) ; ignore_errors", values.get("ExecStart", ""))
        if values.get("LoadState") == "loaded" and command:
            installed[name] = Unit(
                process=_main_process(int(values["MainPID"])),
                restarts=int(values.get("NRestarts") or 0),
                command=_resolved(command.group(1).split()),
                environment=values.get("Environment", ""),
                environment_files=[value.rpartition(" (")[0] for key, value in pairs if key == "EnvironmentFiles"],
                files=[values["FragmentPath"], *values.get("DropInPaths", "").split()],
                outdated=values.get("NeedDaemonReload") == "yes",
            )
    return installed


def _main_process(pid: int) -> Process | None:
    """Waits out the moments in execve when a process has no command line, so that starting is not taken for down.

    A service passes through execve more than once, first into systemd's executor. So what was seen is not read again.
    """
    found = None

    def obstacle() -> str | None:
        nonlocal found
        found = process(pid)
        is_starting = found is None and os.path.exists(f"/proc/{pid}")
        return "it has no command line" if is_starting else None

    with contextlib.suppress(NodeError):
        wait(obstacle, _LONGEST_EXECVE, interval=0.01)
    return found


def journal(unit: str, since: float) -> list[str]:
    """What the unit has complained of since then."""
    logged = run("journalctl", "-u", unit, f"--since=@{int(since)}", "-n", "2000", "-o", "cat", "-q", check=False)
    return logs.complaints(logged.stdout.splitlines())


def as_on_disk(name: str, unit: Unit) -> Unit:
    """Returns the unit as its files have it now. It will start so, but systemd shows that only after a reload."""
    if not unit.outdated:
        return unit

    unit_file, *candidates = unit.files
    for root in ("/usr/lib", "/run", "/etc"):
        candidates += glob.glob(f"{root}/systemd/system/{name}.service.d/*.conf")
    drop_ins = {os.path.basename(path): path for path in candidates if os.path.exists(path)}
    names = [unit_file, *(drop_ins[file_name] for file_name in sorted(drop_ins))]

    service = envfile.service(files.read_all(names).values())
    exec_starts = service.get("ExecStart")
    command = envfile.words(exec_starts[-1].lstrip("-")) if exec_starts else []
    return dataclasses.replace(
        unit,
        command=_resolved(command or unit.command),
        environment=" ".join(service.get("Environment", ())),
        environment_files=[path.lstrip("-") for path in service.get("EnvironmentFile", ())],
        files=names,
    )


def _resolved(command: list[str]) -> list[str]:
    """Gives the program its directory, as systemd looks up a program that is named without one."""
    return [shutil.which(command[0], path=SEARCH_PATH) or command[0], *command[1:]]
