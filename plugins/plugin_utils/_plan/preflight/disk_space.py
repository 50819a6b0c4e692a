"""Whether a host has room for what an upgrade brings."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath
from typing import NamedTuple

from ..._common import mebibytes
from .. import Check, Draft, Host


class Need(NamedTuple):
    place: str
    least: int  # Bytes without which it is certain to fail.
    likely: int


def check(host: Host, needs: Iterable[Need], draft: Draft) -> None:
    disks = host.seen.disks
    needs_by_device = defaultdict(list)
    free_by_place = {}
    for need in needs:
        parents = [place for place in disks if PurePath(need.place).is_relative_to(place)]
        if place := max(parents, key=len, default=None):
            device, free = disks[place]
            free_by_place[place] = free
            needs_by_device[device].append(need._replace(place=place))

    for on_device in needs_by_device.values():
        free = min(free_by_place[need.place] for need in on_device)
        least = sum(need.least for need in on_device)
        likely = sum(need.likely for need in on_device)
        if free >= likely:
            continue
        places = " and ".join(dict.fromkeys(need.place for need in on_device))
        state = f"The disk of {places} has {mebibytes(free)} free"
        if free < least:
            draft.refuse(Check.DISK, f"{state}, and needs at least {mebibytes(least)}. Free some space.")
        else:
            draft.warn(Check.DISK, f"{state}, and needs about {mebibytes(likely)}. Free some space.")
