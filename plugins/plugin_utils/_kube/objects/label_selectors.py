"""Label selectors, from a PodDisruptionBudget's spec or as typed for kubectl."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_KEY, _VALUE = r"(?P<key>(?:[a-z0-9][-a-z0-9.]*/)?\w[-\w.]*)", r"[-\w.]*"
_FORMS = (
    re.compile(rf"(?P<not>!)?\s*{_KEY}", re.ASCII),
    re.compile(rf"{_KEY}\s*(?:==?|(?P<not>!=))\s*(?P<values>{_VALUE})", re.ASCII),
    re.compile(rf"{_KEY}\s+(?P<not>not)?in\s*\((?P<values>[-\w.,\s]*)\)", re.ASCII),
)


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    values: frozenset[str] | None  # None asks only whether the label is there.
    negated: bool = False

    def holds(self, labels: Mapping[str, str]) -> bool:
        return (self.key in labels and (self.values is None or labels[self.key] in self.values)) != self.negated

    def __str__(self) -> str:
        if self.values is None:
            return f"!{self.key}" if self.negated else self.key
        return f"{self.key} {'notin' if self.negated else 'in'} ({','.join(sorted(self.values))})"


@dataclass(frozen=True, slots=True)
class Selector:
    """With no requirement it matches everything."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.holds(labels) for requirement in self.requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> Selector:
        found = [Requirement(key, frozenset([value])) for key, value in (spec.get("matchLabels") or {}).items()]
        for expression in spec.get("matchExpressions") or ():
            values = frozenset(expression["values"]) if expression.get("values") else None
            found.append(Requirement(expression["key"], values, expression["operator"] in ("NotIn", "DoesNotExist")))
        return cls(tuple(found))

    @classmethod
    def parse(cls, typed: object) -> Selector:
        if isinstance(typed, str) and not typed.strip():
            return cls()
        found = []
        for term in re.split(r",(?![^(]*\))", typed if isinstance(typed, str) else "?"):
            match = next(filter(None, (form.fullmatch(term.strip()) for form in _FORMS)), None)
            if match is None:
                raise ValueError("give a label selector as kubectl takes it, such as app!=db,tier in (web,api)")
            listed = match.groupdict().get("values")
            values = None if listed is None else frozenset(value.strip() for value in listed.split(","))
            found.append(Requirement(match["key"], values, match["not"] is not None))
        return cls(tuple(found))
