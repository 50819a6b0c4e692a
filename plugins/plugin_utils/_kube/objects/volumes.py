"""PersistentVolumes: where each can be used, and by how many nodes at once."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..client import Client
from .labels import Placement
from .pods import Pod


@dataclass(frozen=True)
class Volume:
    claim: str
    placement: Placement
    shareable: bool
    name: str = ""
    uid: str = ""
    path: str = ""  # On its node, if it is of the kind `local` or `hostPath`.

    @classmethod
    def parse(cls, volume: Mapping[str, Any]) -> "Volume":
        spec = volume["spec"]
        claim = spec.get("claimRef") or {}
        required = (spec.get("nodeAffinity") or {}).get("required") or {}
        access_modes = spec.get("accessModes") or ()
        on_node = spec.get("local") or spec.get("hostPath") or {}
        return cls(
            claim=f"{claim.get('namespace', '')}/{claim.get('name', '')}",
            placement=Placement("", terms=tuple(required.get("nodeSelectorTerms", ()))),
            shareable="ReadWriteMany" in access_modes or "ReadOnlyMany" in access_modes,
            name=volume["metadata"]["name"],
            uid=volume["metadata"]["uid"],
            path=on_node.get("path", ""),
        )


class Volumes:
    """The cluster's PersistentVolumes. They are read once, and only when they are asked for."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def of(self, pod: Pod) -> list[Volume]:
        keys = (f"{pod.namespace}/{claim}" for claim in pod.volumes)
        return [self._by_claim.get(key) or Volume(key, Placement(""), shareable=False) for key in keys]

    @cached_property
    def claimed(self) -> list[Volume]:
        """The volumes that have a claim, also one that was deleted, since they keep its data."""
        listed = self._client.list("/api/v1/persistentvolumes")
        return [Volume.parse(volume) for volume in listed if volume["spec"].get("claimRef")]

    @cached_property
    def _by_claim(self) -> dict[str, Volume]:
        return {volume.claim: volume for volume in self.claimed}
