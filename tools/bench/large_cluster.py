"""What one admission costs among 5,000 Nodes, 150,000 pods and 2,500 budgets, against a tenth of that.

Every Node is a host of a play that drains, with steering and longest-first order, and whose one task does nothing. The
slot daemon's CPU time and the bytes that it reads are taken over 300 admissions, once all Nodes have the waiting taint
and all pods are read. The wait for the first slot is also measured for a play of one host, and with release 0.2.0 on
the same API server.
"""

import tempfile
import time
from pathlib import Path

from tools.lab.apiserver import Api
from tools.lab.shell import CHECKOUT, checkout_of, wait_for
from tools.local.harness import Project, Run, Yaml, eventually, hosts, mark, play

from . import crowd
from .figures import Figure
from .fleet import cpu_seconds
from .local import scratch

NODES, PODS_PER_NODE, WINDOW, ADMISSIONS = 5000, 30, 10, 300
TARGETS = {"CPU for one admission": 1.5, "read for one admission": 1.5}
FIRST_SLOT, FIRST_SLOT_OF_ONE = "first slot after", "first slot of a play for one host"
TARGETS_AGAINST_BASELINE = {FIRST_SLOT: 0.2, FIRST_SLOT_OF_ONE: None}


def _status(pid: int, file: str, field: str) -> int:
    return int(Path(f"/proc/{pid}/{file}").read_text().partition(f"{field}:")[2].split()[0])


def _start(project: Project, api: Api, size: int, checkout: Path) -> tuple[Run, float]:
    """Returns the run once its first host has started, and the seconds that this took."""
    settings: Yaml = {"kubeconfig": api.kubeconfig, "window": WINDOW, "drains": True, "order": "longest_first"}
    project.inventory(hosts(size))
    began = time.monotonic()
    env = {"ANSIBLE_COLLECTIONS_PATH": str(checkout / "playbooks/collections")}
    run = project.start(play([mark(after="go")], **settings), env=env)
    eventually(project.started, lambda: run.output, timeout=900)
    return run, time.monotonic() - began


def first_slot(api: Api, size: int, checkout: Path) -> float:
    with scratch() as project:
        run, seconds = _start(project, api, size, checkout)
        # Its Leases and taints are gone once it has ended, and so do not hold up the next run.
        project.signal("go")
        run.process.terminate()
        run.process.wait(900)
    return seconds


def admit(api: Api, size: int) -> dict[tuple[str, str], float]:
    with scratch() as project:
        run, first = _start(project, api, size, CHECKOUT)
        daemon = run.helper()
        _await_taints(api, size)
        _await_rest(daemon)
        cpu, read, since = cpu_seconds([daemon]), _status(daemon, "io", "rchar"), time.monotonic()
        project.signal("go")
        while (count := len(project.started()) - WINDOW) < ADMISSIONS and run.process.poll() is None:
            time.sleep(0.5)
        found = {
            ("CPU for one admission", "ms"): 1000 * (cpu_seconds([daemon]) - cpu) / count,
            ("read for one admission", "kB"): (_status(daemon, "io", "rchar") - read) / 1000 / count,
            ("from one admission to the next", "ms"): 1000 * (time.monotonic() - since) / count,
            (FIRST_SLOT, "s"): first,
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


def _await_rest(daemon: int) -> None:
    """The daemon reads the pods of the later nodes while the first hosts work."""

    def is_resting() -> bool:
        before = cpu_seconds([daemon])
        time.sleep(4)
        return cpu_seconds([daemon]) - before < 0.6

    wait_for("the daemon to have read all pods", is_resting, 900)


def one_round(api: Api, size: int, release: Path) -> dict[tuple[str, str], float]:
    return admit(api, size) | {
        (_of_baseline(FIRST_SLOT), "s"): first_slot(api, size, release),
        (FIRST_SLOT_OF_ONE, "s"): first_slot(api, 1, CHECKOUT),
        (_of_baseline(FIRST_SLOT_OF_ONE), "s"): first_slot(api, 1, release),
    }


def _of_baseline(name: str) -> str:
    return f"{name}, with {crowd.BASELINE}"


def rounds(size: int, repeat: int, release: Path) -> dict[str, Figure]:
    with tempfile.TemporaryDirectory() as directory, Api(Path(directory)) as api:
        crowd.fill(api, size, PODS_PER_NODE)
        results = [one_round(api, size, release) for _ in range(repeat)]
    return {
        name: Figure(f"{name}, {size} Nodes", unit, [each[name, unit] for each in results]) for name, unit in results[0]
    }


def measure(repeat: int) -> list[Figure]:
    with tempfile.TemporaryDirectory() as directory:
        release = checkout_of(crowd.BASELINE, Path(directory))
        small, large = (rounds(size, repeat, release) for size in (NODES // 10, NODES))
    figures = []
    for name, figure in large.items():
        if name in TARGETS_AGAINST_BASELINE:
            figure.baseline = large[_of_baseline(name)]
            figure.target = TARGETS_AGAINST_BASELINE[name]
        else:
            figure.baseline = small[name]
            figure.target = TARGETS.get(name)
        figures += [small[name], figure]
    return figures
