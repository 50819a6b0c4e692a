"""The clusters of the campaign, and which faults strike which work on each."""

import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tools.lab import Shape

from . import faults, works
from .rounds import Case


class Cluster(NamedTuple):
    shape: Shape
    kinds: tuple[Callable[..., works.Work], ...]


_OF_WORKERS = (
    works.restart,
    works.drain,
    works.surge,
    works.label,
    works.runtime,
    works.join,
    works.remove,
    works.patch,
)
_OF_THREE = (works.renew, works.api_flag, works.reboot, works.drain, works.upgrade)
CLUSTERS = {
    "single": Cluster(Shape(spares=1), (*_OF_WORKERS, works.kube_proxy, works.renew, works.api_flag, works.upgrade)),
    "packages": Cluster(Shape(spares=1, flavour="packages"), (works.drain, works.join, works.remove, works.upgrade)),
    "three": Cluster(Shape(control_planes=3, spares=1), (*_OF_THREE, works.join_control_plane, works.patch)),
    "kubespray": Cluster(
        Shape(control_planes=3, spares=1, flavour="kubespray", balancer=True),
        (*_OF_THREE, works.etcd_release, works.restart, works.join),
    ),
}
_GATED = (works.restart, works.drain, works.runtime, works.renew, works.reboot, works.etcd_release)


def cases(name: str, seed: int) -> list[Case]:
    chance = random.Random(f"{seed} {name}")
    found = [case for kind in CLUSTERS[name].kinds for case in _of_kind(name, kind, chance)]
    chance.shuffle(found)
    return found


def _of_kind(name: str, kind: Callable[..., works.Work], chance: random.Random) -> Iterator[Case]:
    steps, has_three = list(works.STEPS[kind]), CLUSTERS[name].shape.control_planes == 3
    for step in steps:
        signals = faults.SIGNALS if name == "single" else [chance.choice(faults.SIGNALS)]
        yield from (Case(kind, step, (fault,)) for fault in (*signals, *faults.LOSSES * has_three))
    singles = [fault for fault, kinds in faults.OTHERS.items() for each in kinds if each is kind and name == "single"]
    singles += [faults.start_work_of_another_kind, *[faults.fail_a_gate] * (kind in _GATED)]
    for fault in singles:
        yield Case(kind, "Decide" if fault in faults.AT_THE_START else chance.choice(steps), (fault,))
    for pair in (chance.choice(faults.PAIRS), *[chance.choice(faults.PAIRS_OF_THREE)] * has_three):
        yield Case(kind, chance.choice(steps), pair)
