"""A lab's directory. It is locked for as long as the lab lives, so an unlocked one is what a crash left."""

import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from . import cgroups
from .cache import HOME
from .shape import Shape
from .shell import LabError, run, write

LABS = HOME / "labs"


@dataclass(frozen=True)
class State:
    name: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,23}", self.name):
            raise LabError(f"{self.name!r} cannot name a lab. Use up to 24 lower-case letters, digits and dashes.")

    @property
    def directory(self) -> Path:
        return LABS / self.name

    def host_directory(self, host: str) -> Path:
        return self.directory / "hosts" / host

    @cached_property
    def shape(self) -> Shape:
        return Shape(**json.loads(self._read("shape.json")))

    def cgroups(self, host: str = "") -> list[Path]:
        return [Path(line, host) for line in self._read("cgroups").splitlines()]

    def pid(self, process: str) -> int:
        return int(self._read(f"{process}.pid"))

    def namespace(self, kind: str) -> Path:
        return Path(f"/proc/{self.pid('hub')}/ns/{kind}")

    def _read(self, name: str) -> str:
        if not self.directory.exists():
            raise LabError(f"The lab {self.name} is not up. Start it: python -m tools.lab up --name {self.name}")
        return (self.directory / name).read_text()

    def claim(self, shape: Shape) -> int:
        """Create the directory, and return the descriptor that holds its lock."""
        sweep()
        with _registry():
            if self.directory.exists():
                raise LabError(f"The lab {self.name} is already up. Take it down first, or choose another name.")
            self.directory.mkdir(mode=0o700)
            lock = os.open(self.directory, os.O_RDONLY)
            fcntl.flock(lock, fcntl.LOCK_EX)
        groups = cgroups.locate(f"slotwise-lab-{self.name}-{os.getpid()}")
        write(self.directory / "cgroups", "\n".join(map(str, groups)))
        write(self.directory / "shape.json", json.dumps(asdict(shape)))
        return lock

    def hang_up(self) -> None:
        """End the SSH connections that Ansible keeps open between tasks."""
        for socket in self.directory.glob("ssh/*"):
            run("ssh", "-F/dev/null", "-S", socket, "-O", "exit", "lab", check=False)

    def erase(self) -> None:
        if (self.directory / "cgroups").exists():
            cgroups.remove(self.cgroups())
        self.hang_up()
        shutil.rmtree(self.directory)


def is_locked(directory: Path) -> bool:
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def sweep() -> None:
    """Erase what is left of labs whose supervisor was killed."""
    with _registry():
        for directory in LABS.iterdir():
            if not is_locked(directory) and directory.exists():
                State(directory.name).erase()


@contextmanager
def _registry() -> Iterator[None]:
    LABS.mkdir(parents=True, exist_ok=True)
    with (HOME / "labs.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
