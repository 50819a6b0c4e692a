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
    """Returns what the pod asks of a node.

    Pods of one `template` share the answer, which would cost more to work out than all the rest of a pod.
    """
    remembered = _remembered.get(template)
    if remembered is not None:
        return remembered

    if len(_remembered) > _MOST_REMEMBERED:
        _remembered.clear()
    parsed = Needs(_placement(spec), requests(spec), requests(spec, "limits"), _pod_affinities(spec))
    _remembered[template] = parsed
    return parsed


def own_needs(spec: Mapping[str, Any]) -> Needs:
    """Returns what this very pod asks, which a resize or a webhook may have made differ from its template's."""
    parts = [spec.get(key) for key in ("nodeSelector", "affinity", "tolerations", "resources", "overhead")]
    starting = [(each.get("resources"), each.get("restartPolicy")) for each in spec.get("initContainers") or ()]
    running = [each.get("resources") for each in spec["containers"]]
    return needs(spec, repr((parts, starting, running)))


def _pod_affinities(spec: Mapping[str, Any]) -> tuple[PodAffinity, ...]:
    affinity = spec.get("affinity") or {}
    rules = []
    for kind in ("podAffinity", "podAntiAffinity"):
        terms = (affinity.get(kind) or {}).get(_REQUIRED) or ()
        for term in terms:
            spans_namespaces = "namespaces" in term or "namespaceSelector" in term
            if "labelSelector" in term and not spans_namespaces:
                selector = Selector.from_spec(term["labelSelector"])
                rules.append(PodAffinity(selector, term["topologyKey"], attracts=kind == "podAffinity"))
    return tuple(rules)


def _placement(spec: Mapping[str, Any]) -> Placement:
    node_affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = node_affinity.get(_REQUIRED) or {}
    terms = tuple(required.get("nodeSelectorTerms", ()))
    tolerations = tuple(spec.get("tolerations") or ())
    return Placement("", spec.get("nodeSelector") or {}, terms, tolerations)


def requests(spec: Mapping[str, Any], kind: str = "requests") -> dict[str, Decimal]:
    """Returns the most that the pod needs at once, while it starts or afterwards. The kubelet counts the same way."""

    def amounts(quantities: Mapping[str, str] | None) -> Counter[str]:
        return Counter({resource: amount(size) for resource, size in (quantities or {}).items()})

    def declared_by(owner: Mapping[str, Any]) -> Counter[str]:
        return amounts((owner.get("resources") or {}).get(kind))

    # Of two Counters, `|` takes the larger amount of each resource.
    running: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in spec.get("initContainers") or ():
        starting |= running + declared_by(container)
        if container.get("restartPolicy") == "Always":
            running += declared_by(container)
    for container in spec["containers"]:
        running += declared_by(container)

    peak = running | starting
    # What the pod as a whole declares takes the place of its containers' amounts.
    effective = Counter({**peak, **declared_by(spec)})
    total = effective + amounts(spec.get("overhead"))
    return {resource: Decimal(size) for resource, size in total.items()}
