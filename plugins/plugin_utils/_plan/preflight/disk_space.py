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
    disks, by_device = host.seen.disks, defaultdict(list)
    for need in needs:
        if place := max((each for each in disks if PurePath(need.place).is_relative_to(each)), key=len, default=None):
            by_device[disks[place][0]].append(need._replace(place=place))
    for some in by_device.values():
        free, places = min(disks[need.place][1] for need in some), " and ".join(dict.fromkeys(n.place for n in some))
        least, likely = sum(need.least for need in some), sum(need.likely for need in some)
        if free < likely:
            amount = f"at least {mebibytes(least)}" if free < least else f"about {mebibytes(likely)}"
            say = draft.refuse if free < least else draft.warn
            say(Check.DISK, f"The disk of {places} has {mebibytes(free)} free, and needs {amount}. Free some space.")
