"""Control groups for labs and their hosts, on cgroup v1 (legacy or hybrid) and v2 machines."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from . import linux
from .shell import LabError, wait_for

ROOT = Path("/sys/fs/cgroup")


def is_v2() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def _v1_hierarchies() -> dict[str, Path]:
    """Each hierarchy's mount option (empty for a hybrid machine's v2 tree), and this process's group in it."""
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        directory = ROOT / _mount_name(controllers)
        if directory.exists():
            found[controllers] = directory / path.lstrip("/")
    return found


def _mount_name(controllers: str) -> str:
    return controllers.removeprefix("name=") or "unified"


def locate(name: str) -> list[Path]:
    """Where a lab's group goes, in each hierarchy."""
    # On v2 a group that holds processes, as ours does, cannot hand controllers down. Only the root can.
    parents = [ROOT] if is_v2() else _v1_hierarchies().values()
    return [parent / name for parent in parents]


def create(groups: Iterable[Path]) -> None:
    for group in groups:
        try:
            if is_v2():
                available = (group.parent / "cgroup.controllers").read_text().split()
                (group.parent / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in available))
            group.mkdir(exist_ok=True)
        except OSError as error:
            raise LabError(f"Cannot create {group}: {error}. Use a virtual machine, not a container.") from error
        if not is_v2() and (group / "cpuset.cpus").exists():
            # A new v1 cpuset has no CPUs, and takes no process until it has.
            for setting in ("cpuset.cpus", "cpuset.mems"):
                (group / setting).write_text((group.parent / setting).read_text())


def weigh(groups: Iterable[Path], processes: int) -> None:
    """Give a group the CPU of that many busy processes. By default a whole cluster would get that of one."""
    name, weight = ("cpu.weight", min(100 * processes, 10000)) if is_v2() else ("cpu.shares", 1024 * processes)
    for setting in (group / name for group in groups):
        if setting.exists():
            setting.write_text(str(weight))


def join(groups: Iterable[Path]) -> None:
    for group in groups:
        (group / "cgroup.procs").write_text("0")


def mount_at(target: Path) -> None:
    if is_v2():
        linux.mount("cgroup2", target)
        return
    linux.mount("tmpfs", target, "mode=755")
    for controllers in _v1_hierarchies():
        directory = target / _mount_name(controllers)
        if not controllers:
            linux.mount("cgroup2", directory)
        else:
            linux.mount("cgroup", directory, f"none,{controllers}" if "=" in controllers else controllers)
        if "," in controllers:
            for controller in controllers.split(","):
                (target / controller).symlink_to(controllers)


def processes(group: Path) -> set[int]:
    found: set[int] = set()
    for directory, _, _ in os.walk(group):
        with suppress(OSError):
            found.update(map(int, Path(directory, "cgroup.procs").read_text().split()))
    # v2 lists a process of another PID namespace as 0, which to kill() means "my own process group".
    return found - {0}


def kill(group: Path) -> None:
    for pid in processes(group):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def remove(groups: Iterable[Path]) -> None:
    """Remove groups whose processes have been killed, but may still be on their way out."""
    remaining = list(groups)

    def removed() -> bool:
        for group in remaining:
            for directory, _, _ in os.walk(group, topdown=False):
                os.rmdir(directory)
        return True

    wait_for("the lab's control groups to empty", removed, interval=0.05)
