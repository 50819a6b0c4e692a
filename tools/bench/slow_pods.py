"""Nine workers drained through a window of 3. Three have a pod that takes 20 s to start, under a budget of 1.

The work on a node is a 10 s wait. Each repetition has the slow nodes first in the inventory, last, and one in each
batch of `serial`. Their pods may move to any worker.

No order can take less than two nodes' work and two starts, 60 s: no node can keep a replacement until one has had its
turn. With the slow nodes last, `serial` needs only one node's work more.
"""

import yaml

from tools.lab import audit
from tools.lab.lab import Lab
from tools.lab.shell import write
from tools.local.harness import Yaml

from .by_hand import timed, up
from .figures import Figure

PLACEMENTS = {"first": ("w1", "w2", "w3"), "last": ("w7", "w8", "w9"), "spread": ("w2", "w5", "w8")}
WINDOW = 3
TARGET = 0.8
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


def roll(lab: Lab, slow: tuple[str, ...], way: Yaml) -> tuple[float, int]:
    """The seconds that one run takes, and how many Ready pods it evicts."""
    others = sorted(lab.nodes().keys() - {"cp1", *slow})
    lab.kubectl("cordon", *others)
    workload = lab.workload("slow", replicas=3, start_seconds=20)
    lab.kubectl("uncordon", *others)
    assert {pod["spec"]["nodeName"] for pod in workload.pods()} == set(slow)

    play = {"hosts": "kube_node", "gather_facts": False, "tasks": TASKS, **way}
    book = write(lab.directory / "slow.yml", yaml.safe_dump([play]))
    variables = {"rolling_slots_kubeconfig": lab.kubeconfig, "rolling_slots_window": WINDOW}
    since = audit.now()
    seconds = timed(lab.playbook, book, vars=variables)
    assert workload.breaches(since) == []
    evictions = len(workload.disruptions(since))
    workload.delete()
    return seconds, evictions


def compare(lab: Lab, placement: str, repeat: int) -> list[Figure]:
    times = {way: Figure(f"{placement}: {way}", "s") for way in WAYS}
    serial, plain, ours = times.values()
    plain.baseline = serial
    ours.baseline = serial
    ours.target = TARGET
    evictions = {way: Figure(f"{placement}: {way}: evictions", "") for way in WAYS}
    for _ in range(repeat):
        for way, keywords in WAYS.items():
            seconds, evicted = roll(lab, PLACEMENTS[placement], keywords)
            times[way].values.append(seconds)
            evictions[way].values.append(evicted)
    return [*times.values(), *evictions.values()]


def measure(repeat: int) -> list[Figure]:
    with up(workers=9) as lab:
        return [figure for placement in PLACEMENTS for figure in compare(lab, placement, repeat)]
