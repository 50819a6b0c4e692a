"""One run of ansible-playbook."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from .shell import LabError, wait_for


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's, without KUBECONFIG, proxies or molecule's Ansible settings; this Python's programs first."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ANSIBLE_", "_ANSIBLE_"))
        and not name.lower().endswith("_proxy")
        and name != "KUBECONFIG"
    }
    # As for an installed collection, the slot daemon is compiled once and not for every play.
    kept.pop("PYTHONDONTWRITEBYTECODE", None)
    return {**kept, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **(extra or {})}


class Run:
    def __init__(
        self, command: Sequence[str], log: Path, cwd: Path, env: Mapping[str, str] | None, gid: int | None
    ) -> None:
        self._log = log
        self.when_ended: Callable[[Run], None] = lambda _run: None
        """Called by `wait`."""
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command,
                cwd=cwd,
                env=environment(env),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                group=gid,
            )

    @property
    def output(self) -> str:
        """Standard output and error so far."""
        return self._log.read_text()

    @property
    def returncode(self) -> int | None:
        return self.process.poll()

    def wait(self, *, check: bool = True, timeout: float = 900) -> Self:
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise LabError(f"The playbook did not end within {timeout:g}s:\n{self.output[-8000:]}") from None
        if check and self.returncode:
            raise LabError(f"The playbook exited with {self.returncode}:\n{self.output[-8000:]}")
        self.when_ended(self)
        return self

    def wait_for_output(self, text: str, timeout: float = 600) -> None:
        wait_for(repr(text), lambda: self.returncode is not None or text in self.output, timeout, interval=0.05)
        if text not in self.output:
            raise LabError(f"The playbook ended without printing {text!r}:\n{self.output[-8000:]}")

    def kill(self, number: int = signal.SIGKILL) -> None:
        """Signal the run and all that it started, as if the controller had failed. `.process` is the parent alone."""
        # Ansible's workers start sessions of their own, so a process group would miss them.
        for pid in family(self.process.pid) if self.returncode is None else ():
            with suppress(ProcessLookupError):
                os.kill(pid, number)


def family(pid: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parent = int(stat.read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    family = [pid]
    for member in family:
        family.extend(children.get(member, []))
    return family
