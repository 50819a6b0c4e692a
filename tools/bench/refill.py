"""How soon a freed slot is filled again, with Leases on a real API server.

The window is 1. A gap runs from the end of one host's last task to the start of the next host's first, so it includes
Ansible's own cost of starting a task, which the first row shows.
"""

import statistics
from itertools import pairwise
from typing import Any

from tools.lab.apiserver import Api
from tools.local.harness import Yaml, hosts, mark, play

from .figures import Figure
from .local import scratch

HOSTS = 20


def gap(inventory: Yaml, *runs: tuple[Any, ...]) -> float:
    """The median, in ms. With two runs, only over the slots that passed from one to the other."""
    with scratch() as project:
        project.inventory(inventory)
        for run in [project.start(*run) for run in runs]:
            run.ends()
        handovers = [(end, start) for end, start in pairwise(project.lines()) if end.text.startswith("end")]
        gaps = [start.time - end.time for end, start in handovers if len(runs) == 1 or start.run != end.run]
        assert project.peak() == 1 and len(gaps) >= HOSTS / 2
    return 1000 * statistics.median(gaps)


def measure(repeat: int) -> list[Figure]:
    stock = Figure("host_pinned, 1 fork", "ms")
    within, across = Figure("within a run", "ms", target=100), Figure("across runs", "ms", target=1000)
    tasks = [mark(seconds=0.2)]
    with scratch() as home, Api(home.directory) as api:
        book = play(tasks, window=1, kubeconfig=api.kubeconfig)
        for _ in range(repeat):
            stock.values.append(gap(hosts(HOSTS), (play(tasks, keywords={"strategy": "host_pinned"}), "--forks=1")))
            within.values.append(gap(hosts(HOSTS), (book,)))
            across.values.append(gap(hosts(HOSTS, "a") | hosts(HOSTS, "b"), (book, "--limit=a*"), (book, "--limit=b*")))
    return [stock, within, across]
