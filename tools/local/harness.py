"""Runs real ansible-playbook processes on local hosts, and reads what they did from a trace that the tasks write."""

import contextlib
import fcntl
import os
import re
import signal
import subprocess
import sys
import termios
import time
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import yaml

T = TypeVar("T")
Yaml = dict[str, Any]

ROOT = Path(__file__).parents[2]
STRATEGY = "slotwise.kube.rolling_slots"


def mark(label: str = "work", **script: object) -> Yaml:
    return {"name": label, "mark": {"label": label, **script}}


def in_slot(*tasks: Yaml) -> list[Yaml]:
    """The tasks as a play under the stock strategy would have them."""
    flush = {"meta": "flush_handlers"}
    return [
        {"slotwise.kube.acquire": {}, "tags": "always"},
        {"block": [*tasks, flush], "always": [{"slotwise.kube.release": {}, "tags": "always"}]},
    ]


def play(
    tasks: list[Yaml] | None = None, *, stock: bool = False, keywords: Yaml | None = None, **settings: object
) -> Yaml:
    """`settings` are rolling_slots_* variables, without the prefix."""
    tasks = [mark()] if tasks is None else tasks
    return {
        "name": "roll",
        "hosts": "all",
        "gather_facts": False,
        "strategy": "ansible.builtin.host_pinned" if stock else STRATEGY,
        "vars": {f"rolling_slots_{name}": value for name, value in settings.items()},
        "tasks": in_slot(*tasks) if stock else tasks,
        **(keywords or {}),
    }


def hosts(count: int, prefix: str = "h", **scripts: Yaml) -> Yaml:
    """h1 to h<count>; `h2={"failed": True}` is the script of h2's task `work`."""
    names = (f"{prefix}{number}" for number in range(1, count + 1))
    return {name: {"script": {"work": scripts[name]}} if name in scripts else {} for name in names}


def eventually(
    probe: Callable[[], T], what: Callable[[], object] = lambda: "the condition never held", timeout: float = 90
) -> T:
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        assert time.monotonic() < deadline, what()
        time.sleep(0.02)
    return result


def alive(pid: int) -> bool:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


class Line(NamedTuple):
    text: str
    time: float
    pid: int
    run: str


class Run:
    def __init__(
        self,
        command: Sequence[str | Path],
        environment: Mapping[str, str],
        directory: Path,
        name: str,
        terminal: int | None = None,
    ) -> None:
        self._out, self._err = directory / f"{name}.out", directory / f"{name}.err"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                command,
                env=environment,
                cwd=directory,
                stdin=terminal or subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
                preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if terminal else None,
            )

    @property
    def stdout(self) -> str:
        return self._out.read_text()

    @property
    def output(self) -> str:
        """Both streams, on one line: Ansible wraps its errors. A wait's length shows only on a slow machine."""
        return re.sub(r" \([^()]+ so far\)", "", " ".join((self.stdout + self._err.read_text()).split()))

    def says(self, text: str) -> None:
        eventually(lambda: text in self.output or self.process.poll() is not None, lambda: self.output)
        assert text in self.output

    def ends(self, status: int = 0, timeout: float = 120) -> Self:
        assert self.process.wait(timeout) == status, self.output
        assert "Traceback" not in self.output
        return self

    def children(self) -> list[int]:
        tasks = Path(f"/proc/{self.process.pid}/task")
        return [int(pid) for children in tasks.glob("*/children") for pid in children.read_text().split()]

    def helper(self) -> int:
        """The PID of the slot daemon."""
        commands = {pid: Path(f"/proc/{pid}/cmdline").read_text() for pid in self.children() if alive(pid)}
        return next(pid for pid, command in commands.items() if "_slots.daemon.main" in command)

    def kill_everything(self) -> None:
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)
            for pid in [*self.children(), self.process.pid]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.process.wait()


class Project:
    """A directory with an inventory, and the runs that share it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.runs: list[Run] = []
        self.inventory_file = directory / "inventory.yml"
        self._trace = self.write("trace", "")
        self.write("ansible.cfg", "[defaults]\nforks = 20\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for run in self.runs:
            run.kill_everything()

    def write(self, name: str, content: object) -> Path:
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False))
        return path

    def inventory(self, hosts: Yaml | None = None, **groups: Yaml) -> None:
        self.write(self.inventory_file.name, {"all": {"hosts": dict(hosts or {}), "children": groups}})

    def start(
        self,
        plays: Yaml | list[Yaml] | str,
        *arguments: str | Path,
        env: Mapping[str, str] | None = None,
        program: Sequence[str | Path] | None = None,
        terminal: int | None = None,
    ) -> Run:
        name = f"run{len(self.runs) + 1}"
        playbook = self.write(f"{name}.yml", plays if isinstance(plays, list | str) else [plays])
        environment = {key: value for key, value in os.environ.items() if not key.startswith("ANSIBLE_")} | {
            "ANSIBLE_CONFIG": str(self.directory / "ansible.cfg"),
            "ANSIBLE_HOME": str(self.directory / "home"),
            "ANSIBLE_COLLECTIONS_PATH": str(ROOT / "playbooks/collections"),
            "ANSIBLE_ACTION_PLUGINS": str(Path(__file__).with_name("action_plugins")),
            "ANSIBLE_TRANSPORT": "local",
            "ANSIBLE_PYTHON_INTERPRETER": sys.executable,
            "PYTHONUNBUFFERED": "1",
            # As for an installed collection, modules are compiled once and not for every run.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(ROOT / ".build/pycache"),
            "TRACE": str(self._trace),
            "RUN": name,
            **(env or {}),
        }
        program = program or [Path(sys.executable).with_name("ansible-playbook")]
        command = [*program, "-i", self.inventory_file, playbook, *arguments]
        self.runs.append(Run(command, environment, self.directory, name, terminal))
        return self.runs[-1]

    def run(self, plays: Yaml | list[Yaml] | str, *arguments: str | Path, status: int = 0, **options: Any) -> Run:
        return self.start(plays, *arguments, **options).ends(status)

    def signal(self, word: str) -> None:
        """Ends the tasks that have `after=word`."""
        with self._trace.open("a") as file:
            file.write(f"{word}\t{time.time()}\t0\ttest\n")

    def lines(self) -> list[Line]:
        fields = (line.split("\t") for line in self._trace.read_text().split("\n")[:-1])
        return [Line(text, float(moment), int(pid), run) for text, moment, pid, run in fields]

    def trace(self) -> list[str]:
        return [line.text for line in self.lines()]

    def sees(self, *texts: str) -> None:
        eventually(lambda: set(texts) <= set(self.trace()), lambda: [self.trace(), *(run.output for run in self.runs)])

    def started(self, label: str = "work") -> list[str]:
        starts = (text.removeprefix("start ") for text in self.trace() if text.startswith("start "))
        return [start.removesuffix(f" {label}") for start in starts if start.endswith(f" {label}")]

    def in_order(self, *texts: str) -> bool:
        positions = [self.trace().index(text) for text in texts]
        return positions == sorted(positions)

    def peak(self, among: Container[str] | None = None) -> int:
        """The most hosts at any moment between the start of their first task and the end of their last."""
        spans: dict[tuple[str, str], list[int]] = {}
        for position, line in enumerate(self.lines()):
            host = line.text.partition(" ")[2].rpartition(" ")[0]
            if line.run != "test" and (among is None or host in among):
                spans.setdefault((line.run, host), [position, position])[1] = position
        return max(sum(first <= start <= last for first, last in spans.values()) for start, _ in spans.values())
