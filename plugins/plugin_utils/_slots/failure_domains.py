"""Zones and limits by Node label, as all live runs have asked for them. Pure.

Nodes without the label, and hosts that are no Node, count as having one value of their own: the empty one.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from .._common import names
from .model import Limit, Limits, Wait

NodeLabels = Callable[[], Mapping[str, Mapping[str, str]]]
"""Returns the labels of each Node, by the Node's name. It is called only if some run goes by a label."""


class LimitInForce(NamedTuple):
    hosts: int
    source: str  # Who asks for the limit, as the end of a sentence. Empty for this run.


class FailureDomains:
    def __init__(self, read_labels: NodeLabels) -> None:
        self._read_labels = read_labels
        self._limits: dict[str, dict[Limit, str]] = defaultdict(dict)  # By label, each limit and who asks for it.
        self._sizes: dict[str, Counter[str]] = {}  # By label, how many Nodes have each value.
        # By the zone's label and value, what keeps the runs in that zone: nodes in flight, and other unfinished work.
        self._busy: dict[str, dict[str, list[str]]] = {}
        self._unsettled: dict[str, dict[str, list[str]]] = {}

    @cached_property
    def _labels(self) -> Mapping[str, Mapping[str, str]]:
        return self._read_labels()

    def value(self, key: str, node: str) -> str:
        return self._labels.get(node, {}).get(key, "")

    def obey(self, limits: Limits, source: str) -> None:
        """Take on one run's limits. Call this for every run before any of the `add_` methods."""
        for key, limit in limits.labels.items():
            self._limits[key].setdefault(Limit.from_text(limit), source)
        if limits.zone_label:
            self._busy.setdefault(limits.zone_label, defaultdict(list))
            self._unsettled.setdefault(limits.zone_label, defaultdict(list))

    def limits_of(self, node: str) -> Iterator[tuple[str, LimitInForce]]:
        """Yield the name of each limited domain that the node is in, with the strictest limit on that domain."""
        for key, limits in self._limits.items():
            value = self.value(key, node)
            size = self._size(key, value) if any(limit.percent for limit in limits) else 0
            strictest = min(LimitInForce(limit.of(size), source) for limit, source in limits.items())
            yield describe(key, value), strictest

    def add_in_flight(self, node: str) -> None:
        for key, zones in self._busy.items():
            zones[self.value(key, node)].append(node)

    def add_broken(self, node: str, why: str) -> None:
        for key, zones in self._unsettled.items():
            zones[self.value(key, node)].append(f"{node} {why}")

    def add_begun(self, key: str, zone: str, holder: str) -> None:
        if key in self._unsettled:
            self._unsettled[key][zone].append(f"{holder} has hosts left there")

    def obstacle(self, node: str, broken: bool) -> Wait | None:
        """Return a wait if a zone other than the node's is not finished.

        A broken node waits only for hosts in flight. Otherwise two in different zones would never be repaired.
        """
        unfinished = list(self._busy.items())
        if not broken:
            unfinished += self._unsettled.items()
        for key, zones in unfinished:
            other_zones = zones.keys() - {self.value(key, node)}
            if other_zones:
                zone = min(other_zones)
                return Wait("zone", f"the zone {describe(key, zone)} is not finished", names(sorted(zones[zone])))
        return None

    def _size(self, key: str, value: str) -> int:
        if key not in self._sizes:
            self._sizes[key] = Counter(labels.get(key, "") for labels in self._labels.values())
        return self._sizes[key][value]


def describe(key: str, value: str) -> str:
    return f"{key}={value}" if value else f"of Nodes without {key}"
