"""PersistentVolumes: where each can be used, and by how many nodes at once."""

from dataclasses import dataclass
from functools import cached_property

from ..client import Client, Forbidden
from .labels import Placement
from .pods import Pod


@dataclass(frozen=True)
class Volume:
    claim: str
    placement: Placement
    shareable: bool


class Volumes:
    """They are read once, and only if a pod with a claim is asked about."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.forbidden = False

    def of(self, pod: Pod) -> list[Volume]:
        keys = (f"{pod.namespace}/{claim}" for claim in pod.volumes)
        return [self._by_claim.get(key) or Volume(key, Placement(""), shareable=False) for key in keys]

    @cached_property
    def _by_claim(self) -> dict[str, Volume]:
        found = {}
        try:
            for spec in (volume["spec"] for volume in self._client.list("/api/v1/persistentvolumes")):
                claim = "/".join((spec.get("claimRef") or {}).get(part, "") for part in ("namespace", "name"))
                terms = ((spec.get("nodeAffinity") or {}).get("required") or {}).get("nodeSelectorTerms", ())
                shareable = not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(spec.get("accessModes") or ())
                found[claim] = Volume(claim, Placement("", terms=tuple(terms)), shareable)
        except Forbidden:
            self.forbidden = True
        return found
