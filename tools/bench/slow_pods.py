"""Nine workers drained through a window of 3. Three have a pod that takes 20 s to start, under a budget of 1.

The work on a node is a 10 s wait. From one repetition to the next, the slow nodes come last in the inventory, first, or
one in each batch. Their pods may move to any worker.
"""

from itertools import cycle, islice

import yaml

from tools.lab import audit
from tools.lab.shell import write
from tools.local.harness import Yaml

from .by_hand import timed, up
from .figures import Figure

PLACES, WINDOW = (("w7", "w8", "w9"), ("w1", "w2", "w3"), ("w2", "w5", "w8")), 3
TASKS = [
    {"slotwise.kube.drain": None},
    {"ansible.builtin.wait_for": {"timeout": 10}},
    {"slotwise.kube.uncordon": None},
]
STRATEGY = {"strategy": "slotwise.kube.rolling_slots"}
WAYS: dict[str, Yaml] = {
    "serial": {"serial": WINDOW},
    "a window that ignores budgets": STRATEGY,
    "rolling_slots": STRATEGY | {"vars": {"rolling_slots_drains": True, "rolling_slots_order": "longest_first"}},
}


def measure(repeat: int) -> list[Figure]:
    serial, plain, ours = figures = [Figure(label, "s") for label in WAYS]
    ours.baseline, ours.target, plain.baseline = serial, 0.5, serial
    evictions = {label: Figure(f"{label}: evictions", "") for label in WAYS}
    with up(workers=9) as lab:
        variables = {"rolling_slots_kubeconfig": lab.kubeconfig, "rolling_slots_window": WINDOW}
        for slow in islice(cycle(PLACES), repeat):
            for figure in figures:
                others = sorted(lab.nodes().keys() - {"cp1", *slow})
                lab.kubectl("cordon", *others)
                workload = lab.workload("slow", replicas=3, start_seconds=20)
                lab.kubectl("uncordon", *others)
                play = {"hosts": "kube_node", "gather_facts": False, "tasks": TASKS, **WAYS[figure.label]}
                book = write(lab.directory / "slow.yml", yaml.safe_dump([play]))
                since = audit.now()
                figure.values.append(timed(lab.playbook, book, vars=variables))
                assert workload.breaches(since) == []
                evictions[figure.label].values.append(len(workload.disruptions(since)))
                workload.delete()
    return [*figures, *evictions.values()]
