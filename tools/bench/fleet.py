"""500 and 5,000 hosts, scheduling only.

Each host has three `meta: noop` tasks, which fork nothing; the window is 20 and the slots are local. Times are of the
whole ansible-playbook process. For the target, Ansible's start is taken off both: the time of the same play on one
host, in the same repetition. Stock host_pinned rescans every host on every pass, so on 5,000 it runs only once.
"""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from tools.lab.apiserver import Api
from tools.local.harness import Yaml, hosts, mark, play

from .figures import Figure
from .local import scratch, timed

SMALL, LARGE = 500, 5000
TASKS = [{"meta": "noop"}] * 3
WATCH_SECONDS = 10


def roll(count: int, book: Yaml) -> tuple[float, float]:
    with scratch() as project:
        project.inventory(hosts(count))
        return timed(project, book)


def cpu_seconds(pids: Iterable[int]) -> float:
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(fields[11]) + int(fields[12]) for fields in stats) / os.sysconf("SC_CLK_TCK")


def waiting_cost(api: Api) -> float:
    """Percent of a core that the controller and its helper use while another run holds the only slot."""
    with scratch() as project:
        project.inventory(hosts(LARGE) | hosts(1, "holder"))
        book = play([mark(after="go")], window=1, kubeconfig=api.kubeconfig)
        holder = project.start(book, "--limit=holder1")
        project.sees("start holder1 work")
        waiter = project.start(book, "--limit=!holder1")
        waiter.says("are waiting")
        family = [waiter.process.pid, waiter.helper()]
        before = cpu_seconds(family)
        time.sleep(WATCH_SECONDS)
        used = cpu_seconds(family) - before
        waiter.process.terminate()
        waiter.ends(2)
        project.signal("go")
        holder.ends()
    return 100 * used / WATCH_SECONDS


def measure(repeat: int) -> list[Figure]:
    small = Figure("500 hosts", "s")
    large = Figure("5,000 hosts", "s", baseline=small)
    start = Figure("the start: 1 host", "s")
    small_alone = Figure("500 hosts, less the start", "s")
    large_alone = Figure("5,000 hosts, less the start", "s", baseline=small_alone, target=11)
    stock_small = Figure("host_pinned, 500 hosts", "s", baseline=small)
    memory = Figure("5,000 hosts, peak memory", "MB", target=1024)
    idle = Figure("5,000 hosts waiting on a Lease", "% of a core", target=2)
    ours, stock = play(TASKS, window=20), play(TASKS, keywords={"strategy": "host_pinned"})
    roll(1, ours)  # The first run also compiles the modules.
    for _ in range(repeat):
        start.values.append(roll(1, ours)[0])
        small.values.append(roll(SMALL, ours)[0])
        stock_small.values.append(roll(SMALL, stock)[0])
        seconds, megabytes = roll(LARGE, ours)
        large.values.append(seconds)
        memory.values.append(megabytes)
        small_alone.values.append(small.values[-1] - start.values[-1])
        large_alone.values.append(seconds - start.values[-1])
    with scratch() as home, Api(home.directory) as api:
        idle.values.extend(waiting_cost(api) for _ in range(repeat))
    stock_large = Figure(
        "host_pinned, 5,000 hosts", "s", [roll(LARGE, stock)[0]], Figure("5,000 hosts", "s", [large.median])
    )
    return [start, small, large, small_alone, large_alone, stock_small, stock_large, memory, idle]
