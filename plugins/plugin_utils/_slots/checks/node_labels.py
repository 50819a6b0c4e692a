"""The Nodes' labels, for zones and limits by label."""

import math
from collections.abc import Collection, Iterator, Mapping

from ..._common import SlotwiseError, names, near_miss
from ..._kube.client import METADATA, Client
from ..._kube.draining.capacity import SchedulableNode
from ..._kube.informer import Informer
from ..._kube.records import NODES
from ..model import Limits, now

_NODES_PER_SECOND = 100


class LabelCache:
    def __init__(self, client: Client, nodes: Informer[SchedulableNode]) -> None:
        self._client, self._nodes, self._stale_at = client, nodes, -math.inf
        self._labels: dict[str, Mapping[str, str]] = {}
        self._watched = {node.name: node.labels for node in nodes.objects()}
        nodes.subscribe(self._note)

    def current(self) -> Mapping[str, Mapping[str, str]]:
        if self._nodes.sync():
            return self._watched
        if now() >= self._stale_at:
            listed = (node["metadata"] for node in self._client.list(NODES, accept=METADATA))
            self._labels = {node["name"]: node.get("labels") or {} for node in listed}
            self._stale_at = now() + max(1.0, len(self._labels) / _NODES_PER_SECOND)
        return self._labels

    def notes(self, limits: Limits, nodes: Collection[str]) -> Iterator[str]:
        """A label that no Node has is taken for a mistake."""
        for key in dict.fromkeys(filter(None, (limits.zone_label, *limits.labels))):
            labels = self.current()
            known = {name for own in labels.values() for name in own}
            if key not in known:
                meant = near_miss(key, known)
                advice = f"did you mean {meant}?" if meant else "`kubectl get nodes --show-labels` lists theirs"
                raise SlotwiseError(f"no Node has the label {key}; {advice}")
            if without := [node for node in nodes if not labels.get(node, {}).get(key)]:
                yield f"These lack the label {key}, and count as sharing one value of it: {names(without, 20)}."

    def _note(self, node: SchedulableNode, exists: bool) -> None:
        self._watched[node.name] = node.labels
        if not exists:
            del self._watched[node.name]
