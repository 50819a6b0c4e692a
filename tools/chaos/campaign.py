"""Strikes playbooks with faults on the lab, and checks from outside that no promise was broken.

The seed fixes the rounds, their order and how each lab has been lived in, not their timing. A lab is replaced after a
violation, which may have left it unfit, and when it has no release left to upgrade to. Every outcome is added to
.build/chaos/outcomes.log, so that playing a round again hides nothing.
"""

import argparse
import os
import random
import subprocess
import sys
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tools.lab import Lab, LabError
from tools.lab.shell import CHECKOUT, in_parallel, write
from tools.lab.workload import Workload

from . import lived_in, works
from .cases import CLUSTERS, cases
from .rounds import Case, Round

LOGS = CHECKOUT / ".build/chaos"


class Turn(NamedTuple):
    cluster: str
    number: int
    case: Case

    def __str__(self) -> str:
        return f"{self.cluster}:{self.number}"


def play(lab: Lab, workload: Workload, kept: Mapping[str, lived_in.Kept], turn: Turn, seed: int) -> str:
    """Returns the outcome. The output of a round with a violation is kept."""
    began, found, runs, struck = time.monotonic(), [], [], False
    try:
        round_ = Round(lab, workload, turn.number, turn.case, random.Random(f"{seed} {turn}"))
        found, runs = round_.found, round_.runs
        round_.play()
        found += [f"it is lost: {piece}" for piece, is_there in kept.items() if not is_there()]
        struck = round_.struck
    except (LabError, OSError, subprocess.TimeoutExpired) as error:
        found.append(str(error))
    outcome = "VIOLATION" if found else "held" if struck else "too late"
    statuses = " ".join(str(run.returncode) for run in runs)
    lines = [f"{turn} {turn.case}: {outcome} (exits {statuses}; {time.monotonic() - began:.0f}s)"]
    if found:
        state = lab.kubectl("get", "nodes,daemonsets,pods,events", "--all-namespaces", "--output=wide", check=False)
        story = [f"Lived in: {', '.join(kept)}", *found, *(run.output for run in runs), state]
        log = write(LOGS / f"{seed}-{turn.cluster}-{turn.number}-{int(time.time())}.log", "\n\n".join(story))
        lines += [*(f"    {each.splitlines()[0]}" for each in found), f"    See {log}"]
    with (LOGS / "outcomes.log").open("a") as outcomes:
        print(f"seed {seed}", "\n".join(lines), file=outcomes)
    print("\n".join(lines), flush=True)
    return outcome


def work_through(queue: deque[Turn], lane: int, seed: int) -> Counter[tuple[str, str]]:
    outcomes = Counter[tuple[str, str]]()
    while queue:
        turn = queue.popleft()
        with Lab.up(f"chaos-{os.getpid()}-{lane}", CLUSTERS[cluster := turn.cluster].shape) as lab:
            kept, workload = lived_in.age(lab, random.Random(f"{seed} {turn}")), lab.workload(replicas=2)
            while True:
                outcomes[turn.cluster, outcome := play(lab, workload, kept, turn, seed)] += 1
                if outcome == "VIOLATION":
                    break
                upgrades = works.next_upgrade(lab) is not None
                if not queue or queue[0].cluster != cluster or (queue[0].case.kind is works.upgrade and not upgrades):
                    break
                turn = queue.popleft()
    return outcomes


def chosen(names: Sequence[str], seed: int, most: int | None) -> Iterator[Turn]:
    for name in names or CLUSTERS:
        cluster, _colon, numbers = name.partition(":")
        turns = [Turn(cluster, number, case) for number, case in enumerate(cases(cluster, seed), 1)]
        spans = [[int(end) for end in span.split("-")] for span in numbers.split(",") if span]
        turns = [turn for turn in turns if not spans or any(span[0] <= turn.number <= span[-1] for span in spans)]
        # Upgrades last: they leave a cluster between two releases.
        yield from sorted(turns[:most], key=lambda turn: turn.case.kind is works.upgrade)


def main() -> str | bool:
    parser = argparse.ArgumentParser(prog="python -m tools.chaos.campaign", description=__doc__)
    parser.add_argument("rounds", nargs="*", help=f"of {', '.join(CLUSTERS)}, as in three:5,8-12; by default all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--most", type=int, help="how many rounds to play on each kind of cluster")
    parser.add_argument("--work", choices=[kind.__name__ for kind in works.STEPS], help="only the rounds of that kind")
    parser.add_argument("--labs", type=int, default=2, help="how many play at once")
    arguments = parser.parse_args()
    try:
        turns = chosen(arguments.rounds, arguments.seed, arguments.most)
        queue = deque(turn for turn in turns if arguments.work in (None, turn.case.kind.__name__))
    except (KeyError, ValueError):
        parser.error(f"name rounds by one of {', '.join(CLUSTERS)} and perhaps their numbers, as in three:5,8-12")
    LOGS.mkdir(parents=True, exist_ok=True)
    try:
        lanes = in_parallel(lambda lane: work_through(queue, lane, arguments.seed), range(arguments.labs))
    except LabError as error:
        return f"lab: {error}"
    outcomes = sum(lanes, Counter())
    for cluster in dict.fromkeys(cluster for cluster, _outcome in outcomes):
        held, broke, late = (outcomes[cluster, outcome] for outcome in ("held", "VIOLATION", "too late"))
        print(f"{cluster}: {held} faulted runs held, {broke} did not; {late} ended first.")
    return any(outcome == "VIOLATION" for _cluster, outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
