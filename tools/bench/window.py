"""40 hosts with heavy-tailed durations through a window of 5.

Each host has three tasks that sleep min(0.2 x Pareto(1.2), 6) s; each repetition has its own seed. Times run from the
start of the first task to the end of the last, except the one that says otherwise.
"""

import heapq
import random
from collections.abc import Iterable

from tools.local.harness import Yaml, mark, play

from .figures import Figure
from .local import scratch, timed

HOSTS, WINDOW, TASKS = 40, 5, ("one", "two", "three")


def ideal(durations: Iterable[float]) -> float:
    lanes = [0.0] * WINDOW
    for seconds in durations:
        heapq.heapreplace(lanes, lanes[0] + seconds)
    return max(lanes)


def measure(repeat: int) -> list[Figure]:
    tasks = [mark(label) for label in TASKS]
    best, bound = Figure("ideal window", "s"), Figure("lower bound", "s")
    ours = Figure("rolling_slots", "s", baseline=best, target=1.05)
    whole = Figure("rolling_slots, with Ansible's start and exit", "s", baseline=best)

    def stock(strategy: str, **keywords: object) -> Yaml:
        return play(tasks, keywords={"strategy": strategy, **keywords})

    contenders = [
        (ours, play(tasks, window=WINDOW), 20),
        (Figure("host_pinned, 5 forks", "s", baseline=best), stock("host_pinned"), WINDOW),
        (Figure("host_pinned, serial: 5", "s", baseline=best), stock("host_pinned", serial=WINDOW), 20),
        (Figure("linear, serial: 5", "s", baseline=best), stock("linear", serial=WINDOW), 20),
        (
            Figure("rolling_slots, longest first", "s", baseline=bound, target=1.10),
            play(tasks, window=WINDOW, order="longest_first"),
            20,
        ),
    ]
    for seed in range(repeat):
        chance = random.Random(seed)
        sleeps = [[min(0.2 * chance.paretovariate(1.2), 6) for _ in TASKS] for _ in range(HOSTS)]
        totals = [sum(own) for own in sleeps]
        best.values.append(ideal(totals))
        bound.values.append(max(sum(totals) / WINDOW, *totals))
        inventory = {
            f"h{number}": {
                "script": {label: {"seconds": seconds} for label, seconds in zip(TASKS, own, strict=True)},
                "rolling_slots_duration_hint": sum(own),
            }
            for number, own in enumerate(sleeps)
        }
        for figure, book, forks in contenders:
            with scratch() as project:
                project.inventory(inventory)
                seconds, _memory = timed(project, book, f"--forks={forks}")
                lines = project.lines()
                assert len(lines) == 2 * HOSTS * len(TASKS) and project.peak() <= WINDOW
            figure.values.append(lines[-1].time - lines[0].time)
            if figure is ours:
                whole.values.append(seconds)
    *in_order, longest = (figure for figure, _book, _forks in contenders)
    return [best, ours, whole, *in_order[1:], bound, longest]
