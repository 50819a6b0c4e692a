"""What a pod asks of the node that it runs on."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from ..._common.quantities import amount
from .label_selectors import Selector
from .labels import Placement

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_MOST_REMEMBERED = 20_000


class PodAffinity(NamedTuple):
    selector: Selector
    topology_key: str
    attracts: bool


@dataclass(frozen=True, eq=False)
class Needs:
    placement: Placement = Placement("")
    requests: Mapping[str, Decimal] = field(default_factory=dict)
    limits: Mapping[str, Decimal] = field(default_factory=dict)
    affinities: tuple[PodAffinity, ...] = ()  # The required ones, towards pods of its own namespace.


_remembered: dict[object, Needs] = {}


def needs(spec: Mapping[str, Any], template: object) -> Needs:
    """Pods of one `template` share the answer, which would cost more to work out than all the rest of a pod."""
    if (found := _remembered.get(template)) is None:
        if len(_remembered) > _MOST_REMEMBERED:
            _remembered.clear()
        affinities = tuple(
            PodAffinity(Selector.from_spec(term["labelSelector"]), term["topologyKey"], kind == "podAffinity")
            for kind in ("podAffinity", "podAntiAffinity")
            for term in ((spec.get("affinity") or {}).get(kind) or {}).get(_REQUIRED) or ()
            if "labelSelector" in term and not term.keys() & {"namespaces", "namespaceSelector"}
        )
        found = _remembered[template] = Needs(placement("", spec), requests(spec), requests(spec, "limits"), affinities)
    return found


def placement(pod: str, spec: Mapping[str, Any]) -> Placement:
    required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(_REQUIRED) or {}
    terms, tolerations = tuple(required.get("nodeSelectorTerms", ())), tuple(spec.get("tolerations") or ())
    return Placement(pod, spec.get("nodeSelector") or {}, terms, tolerations)


def requests(spec: Mapping[str, Any], kind: str = "requests") -> dict[str, Decimal]:
    """As the kubelet counts them: the most that the pod needs at once, while it starts or afterwards."""

    def amounts(quantities: Mapping[str, str] | None) -> Counter[str]:
        return Counter({resource: amount(size) for resource, size in (quantities or {}).items()})

    def own(owner: Mapping[str, Any]) -> Counter[str]:
        return amounts((owner.get("resources") or {}).get(kind))

    running, starting = Counter[str](), Counter[str]()
    for container in spec.get("initContainers") or ():
        starting |= running + own(container)
        if container.get("restartPolicy") == "Always":
            running += own(container)
    total = Counter({**(sum(map(own, spec["containers"]), running) | starting), **own(spec)})
    return {resource: Decimal(size) for resource, size in (total + amounts(spec.get("overhead"))).items()}
