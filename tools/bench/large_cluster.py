"""What one admission costs among 5,000 Nodes, 150,000 pods and 2,500 budgets, against a tenth of that.

Every Node is a host of a play that drains, with steering and longest-first order, and whose one task does nothing. The
slot daemon's CPU time and the bytes that it reads are taken over 300 admissions, once all Nodes have the waiting taint.
"""

import tempfile
import time
from pathlib import Path

from tools.lab.apiserver import Api
from tools.lab.shell import wait_for
from tools.local.harness import Project, Yaml, eventually, hosts, mark, play

from . import crowd
from .figures import Figure
from .fleet import cpu_seconds

NODES, PODS_PER_NODE, WINDOW, ADMISSIONS = 5000, 30, 10, 300
TARGETS = {"CPU for one admission": 1.5, "read for one admission": 1.5}


def _status(pid: int, file: str, field: str) -> int:
    return int(Path(f"/proc/{pid}/{file}").read_text().partition(f"{field}:")[2].split()[0])


def admit(api: Api, size: int, directory: Path) -> dict[tuple[str, str], float]:
    settings: Yaml = {"kubeconfig": api.kubeconfig, "window": WINDOW, "drains": True, "order": "longest_first"}
    with Project(directory) as project:
        project.inventory(hosts(size))
        began, run = time.monotonic(), project.start(play([mark(after="go")], **settings))
        eventually(project.started, lambda: run.output, timeout=900)
        first, daemon = time.monotonic() - began, run.helper()
        _await_taints(api, size)
        cpu, read, since = cpu_seconds([daemon]), _status(daemon, "io", "rchar"), time.monotonic()
        project.signal("go")
        while (count := len(project.started()) - WINDOW) < ADMISSIONS and run.process.poll() is None:
            time.sleep(0.5)
        found = {
            ("CPU for one admission", "ms"): 1000 * (cpu_seconds([daemon]) - cpu) / count,
            ("read for one admission", "kB"): (_status(daemon, "io", "rchar") - read) / 1000 / count,
            ("from one admission to the next", "ms"): 1000 * (time.monotonic() - since) / count,
            ("first slot after", "s"): first,
            ("peak memory", "MB"): sum(_status(pid, "status", "VmHWM") for pid in (daemon, run.process.pid)) / 1024,
        }
        run.process.terminate()
        run.process.wait(900)
    return found


def _await_taints(api: Api, size: int) -> None:
    """Nodes are tainted in order, and the last of the watch's events has come a second later."""
    query = ("get", f"node/h{size}", "--output=jsonpath={.spec.taints}")
    wait_for("the taints", lambda: "waiting" in api.kubectl(*query), 900, interval=1)
    time.sleep(3)


def rounds(size: int, repeat: int) -> list[dict[tuple[str, str], float]]:
    with tempfile.TemporaryDirectory() as scratch, Api(Path(scratch)) as api:
        crowd.fill(api, size, PODS_PER_NODE)
        return [admit(api, size, Path(scratch) / f"round{number}") for number in range(repeat)]


def measure(repeat: int) -> list[Figure]:
    small, large = (rounds(size, repeat) for size in (NODES // 10, NODES))
    figures = []
    for name, unit in small[0]:
        tenth = Figure(f"{name}, {NODES // 10} Nodes", unit, [each[name, unit] for each in small])
        values = [each[name, unit] for each in large]
        figures += [tenth, Figure(f"{name}, {NODES} Nodes", unit, values, tenth, TARGETS.get(name))]
    return figures
