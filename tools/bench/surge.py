"""Nine workers drained through a window of 3. Six have a pod that takes 30 s to start, under a budget of 1.

The work on a node is a 5 s wait. From one repetition to the next, the slow nodes come first in the
inventory, last, or two in each batch. Their pods may move to any worker.
"""

from itertools import cycle, islice

import yaml

from tools.lab import audit
from tools.lab.shell import write
from tools.local.harness import Yaml

from .by_hand import timed, up
from .figures import Figure

EMPTY, WINDOW = (("w7", "w8", "w9"), ("w1", "w2", "w3"), ("w2", "w5", "w8")), 3
TASKS = [
    {"slotwise.kube.drain": None},
    {"ansible.builtin.wait_for": {"timeout": 5}},
    {"slotwise.kube.uncordon": None},
]
SURGE = {"rolling_slots_drains": True, "slotwise_drain_surge": True}
WAYS: dict[str, Yaml] = {
    "serial": {"serial": WINDOW},
    "surge": {"strategy": "slotwise.kube.rolling_slots", "vars": SURGE},
}


def measure(repeat: int) -> list[Figure]:
    serial, ours = figures = [Figure(label, "s") for label in WAYS]
    ours.baseline, ours.target = serial, 0.4
    fewest = {label: Figure(f"{label}: fewest Ready, of 6", "") for label in WAYS}
    with up(workers=9) as lab:
        variables = {"rolling_slots_kubeconfig": lab.kubeconfig, "rolling_slots_window": WINDOW}
        for empty in islice(cycle(EMPTY), repeat):
            for figure in figures:
                lab.kubectl("cordon", *empty)
                workload = lab.workload("slow", replicas=6, start_seconds=30)
                lab.kubectl("uncordon", *empty)
                assert len({pod["spec"]["nodeName"] for pod in workload.pods()}) == 6
                play = {"hosts": "kube_node", "gather_facts": False, "tasks": TASKS, **WAYS[figure.label]}
                book, since = write(lab.directory / "surge.yml", yaml.safe_dump([play])), audit.now()
                figure.values.append(timed(lab.playbook, book, vars=variables))
                assert workload.breaches(since) == []
                fewest[figure.label].values.append(min(each.ready_left for each in workload.disruptions(since)))
                workload.delete()
    return [*figures, *fewest.values()]
