"""Strikes playbooks with faults on the lab, and checks from outside that no promise was broken.

The seed fixes the rounds and their order, not their timing. A lab is replaced after a violation, which may have left
it unfit, and when it has no release left to upgrade to.
"""

import argparse
import os
import random
import subprocess
import sys
import time
from collections import Counter, deque

from tools.lab import Lab, LabError, Shape, releases
from tools.lab.shell import CHECKOUT, in_parallel, write

from . import faults, works
from .rounds import Case, Round

LOGS = CHECKOUT / ".build/chaos"


def cases(seed):
    chance = random.Random(seed)
    found = [
        Case(kind, step, fault) for kind, steps in works.STEPS.items() for step in steps for fault in faults.SIGNALS
    ]
    for fault, kinds in faults.OTHERS.items():
        for kind in kinds:
            step = "Decide" if fault in faults.AT_THE_START else chance.choice(list(works.STEPS[kind]))
            found.append(Case(kind, step, fault))
    chance.shuffle(found)
    return found


def play(lab, workload, number, case, seed):
    """Returns the outcome. The output of a round with a violation is kept."""
    began, round_ = time.monotonic(), Round(lab, workload, number, case, random.Random(f"{seed} {number}"))
    try:
        round_.play()
    except (LabError, OSError, subprocess.TimeoutExpired) as error:
        round_.found.append(str(error))
    outcome = "VIOLATION" if round_.found else "held" if round_.struck else "too late"
    statuses = " ".join(str(run.returncode) for run in round_.runs)
    print(f"{number:3} {case}: {outcome} (exits {statuses}; {time.monotonic() - began:.0f}s)", flush=True)
    if round_.found:
        state = lab.kubectl("get", "nodes,daemonsets,pods,events", "--all-namespaces", "--output=wide", check=False)
        story = [*round_.found, *(run.output for run in round_.runs), state]
        log = write(LOGS / f"{seed}-{number}.log", "\n\n".join(story))
        print(*(f"    {found.splitlines()[0]}" for found in round_.found), f"    See {log}", sep="\n", flush=True)
    return outcome


def work_through(queue, lane, seed):
    outcomes = Counter()
    while queue:
        with Lab.up(f"chaos-{os.getpid()}-{lane}", Shape(workers=len(works.WORKERS), spares=1)) as lab:
            workload, outcome = lab.workload(replicas=2), ""
            while queue and outcome != "VIOLATION":
                spent = lab.versions()["cp1"] == releases.NEW
                number, case = queue.popleft()
                if spent and case.kind is works.upgrade:
                    queue.appendleft((number, case))
                    break
                outcome = play(lab, workload, number, case, seed)
                outcomes[outcome] += 1
    return outcomes


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.chaos.campaign", description=__doc__)
    parser.add_argument("rounds", type=int, nargs="*", help="the numbers of the rounds to play; by default all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--labs", type=int, default=2, help="how many play at once")
    arguments = parser.parse_args()
    numbered = enumerate(cases(arguments.seed), 1)
    queue = deque(entry for entry in numbered if entry[0] in arguments.rounds or not arguments.rounds)
    try:
        lanes = in_parallel(lambda lane: work_through(queue, lane, arguments.seed), range(arguments.labs))
    except LabError as error:
        return f"lab: {error}"
    outcomes = sum(lanes, Counter())
    print(f"{outcomes['held']} faulted runs held, {outcomes['VIOLATION']} did not; {outcomes['too late']} ended first.")
    return bool(outcomes["VIOLATION"])


if __name__ == "__main__":
    sys.exit(main())
