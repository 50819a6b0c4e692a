"""Label selectors, from a PodDisruptionBudget's spec or as typed for kubectl."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_KEY = r"(?P<key>(?:[a-z0-9][-a-z0-9.]*/)?\w[-\w.]*)"
_VALUE = r"[-\w.]*"
_FORMS = (
    re.compile(rf"(?P<not>!)?\s*{_KEY}", re.ASCII),
    re.compile(rf"{_KEY}\s*(?:==?|(?P<not>!=))\s*(?P<values>{_VALUE})", re.ASCII),
    re.compile(rf"{_KEY}\s+(?P<not>not)?in\s*\((?P<values>[-\w.,\s]*)\)", re.ASCII),
)
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")
_ADVICE = "give a label selector as kubectl takes it, such as app!=db,tier in (web,api)"


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    values: frozenset[str] | None  # None asks only whether the label is there.
    negated: bool = False

    def holds(self, labels: Mapping[str, str]) -> bool:
        has_label = self.key in labels and (self.values is None or labels[self.key] in self.values)
        return not has_label if self.negated else has_label

    def __str__(self) -> str:
        if self.values is None:
            return f"!{self.key}" if self.negated else self.key
        operator = "notin" if self.negated else "in"
        return f"{self.key} {operator} ({','.join(sorted(self.values))})"


@dataclass(frozen=True, slots=True)
class Selector:
    """A selector with no requirement matches everything."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        # Asked several times for each pod of a cluster, and a generator would take most of that time.
        for requirement in self.requirements:  # noqa: SIM110
            if not requirement.holds(labels):
                return False
        return True

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> Selector:
        match_labels = spec.get("matchLabels") or {}
        requirements = [Requirement(key, frozenset([value])) for key, value in match_labels.items()]
        for expression in spec.get("matchExpressions") or ():
            values = frozenset(expression["values"]) if expression.get("values") else None
            negated = expression["operator"] in ("NotIn", "DoesNotExist")
            requirements.append(Requirement(expression["key"], values, negated))
        return cls(tuple(requirements))

    @classmethod
    def parse(cls, typed: object) -> Selector:
        if not isinstance(typed, str):
            raise ValueError(_ADVICE)
        if not typed.strip():
            return cls()
        terms = _COMMA_OUTSIDE_BRACKETS.split(typed)
        return cls(tuple(_parse_requirement(term.strip()) for term in terms))


def _parse_requirement(term: str) -> Requirement:
    for form in _FORMS:
        if match := form.fullmatch(term):
            listed = match.groupdict().get("values")
            values = None if listed is None else frozenset(value.strip() for value in listed.split(","))
            return Requirement(match["key"], values, negated=match["not"] is not None)
    raise ValueError(_ADVICE)
