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
        self._client = client
        self._nodes = nodes
        self._stale_at = -math.inf
        self._listed: dict[str, Mapping[str, str]] = {}
        self._watched = {node.name: node.labels for node in nodes.objects()}
        nodes.subscribe(self._on_node)

    def current(self) -> Mapping[str, Mapping[str, str]]:
        """Return the labels of each Node: from the watch, or from a recent list while the watch lags."""
        if self._nodes.sync():
            return self._watched
        if now() >= self._stale_at:
            listed = (node["metadata"] for node in self._client.list(NODES, accept=METADATA))
            self._listed = {node["name"]: node.get("labels") or {} for node in listed}
            self._stale_at = now() + max(1.0, len(self._listed) / _NODES_PER_SECOND)
        return self._listed

    def notes(self, limits: Limits, nodes: Collection[str]) -> Iterator[str]:
        """Yield a note for each label of `limits` that some of `nodes` lack.

        A label that no Node has is taken for a mistake, and raises SlotwiseError.
        """
        keys = [key for key in (limits.zone_label, *limits.labels) if key]
        for key in dict.fromkeys(keys):
            labels_of = self.current()
            known_keys = {name for labels in labels_of.values() for name in labels}
            if key not in known_keys:
                meant = near_miss(key, known_keys)
                advice = f"did you mean {meant}?" if meant else "`kubectl get nodes --show-labels` lists theirs"
                raise SlotwiseError(f"no Node has the label {key}; {advice}")

            unlabelled = [node for node in nodes if not labels_of.get(node, {}).get(key)]
            if unlabelled:
                yield f"These lack the label {key}, and count as sharing one value of it: {names(unlabelled, 20)}."

    def _on_node(self, node: SchedulableNode, exists: bool) -> None:
        self._watched[node.name] = node.labels
        if not exists:
            del self._watched[node.name]
