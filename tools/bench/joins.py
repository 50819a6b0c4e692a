"""Ten workers joined at once, each side on a new lab. As for one worker, the script's time includes a `ping` play."""

from tools.lab import Lab

from .by_hand import join, ping, timed, up
from .figures import Figure

NEW = [f"new{number + 1}" for number in range(10)]


def by_hand(lab: Lab) -> float:
    return ping(lab, "--limit=new*") + timed(join, lab, NEW)


def by_playbook(lab: Lab) -> float:
    return timed(lab.playbook, "scale", "--limit=new*")


def measure(repeat: int) -> list[Figure]:
    script = Figure("the script in parallel, and ping", "s")
    ours = Figure("scale", "s", baseline=script, target=1.5)
    for _round in range(repeat):
        for figure, work in ((script, by_hand), (ours, by_playbook)):
            with up(workers=1, spares=len(NEW)) as lab:
                for host in NEW:
                    lab.inventory.add(host)
                figure.values.append(work(lab))
                assert lab.nodes().keys() >= set(NEW)
    return [script, ours]
