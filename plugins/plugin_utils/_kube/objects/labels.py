"""Labels and taints: reading them, what to change, and which pods a change leaves where they would not be placed."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._common import LimitError, ownership, values

EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_NAME = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_RULE = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
# One annotation records both, and all of a Node's annotations together hold 256 KiB.
_MOST_LABELS, _MOST_LABEL_KIB = 5000, 192
_MOST_TAINTS, _MOST_TAINT_KIB = 1000, 48
_LONGEST_KEY = 253 + len("/") + 63
_LONGEST_TAINT = _LONGEST_KEY + len("=") + 63 + len(":PreferNoSchedule")


class TaintKey(NamedTuple):
    key: str
    effect: str


@dataclass(frozen=True)
class Metadata:
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Mapping[TaintKey, str] = field(default_factory=dict)
    originals: "Metadata | None" = None
    """Only in our record of a Node: the values that ours took the place of."""

    def taint_objects(self) -> list[dict[str, str]]:
        return [
            {"key": key, "effect": effect} | ({"value": value} if value else {})
            for (key, effect), value in self.taints.items()
        ]


@dataclass(frozen=True)
class Placement:
    """What a pod asks of its node."""

    pod: str
    selector: Mapping[str, str] = field(default_factory=dict)
    terms: tuple[Mapping[str, Any], ...] = ()
    tolerations: tuple[Mapping[str, Any], ...] = ()


def parse_labels(value: object) -> dict[str, str]:
    given = values.mapping(value)
    _check_count(len(given), _MOST_LABELS, "labels")
    labels = {parse_key(key): _value(key.strip(), item) for key, item in given.items()}
    _check_record(labels, _MOST_LABEL_KIB, "labels")
    return labels


def parse_taints(value: object) -> dict[TaintKey, str]:
    taints: dict[TaintKey, str] = {}
    entries = values.sequence(value)
    _check_count(len(entries), _MOST_TAINTS, "taints")
    for entry in entries:
        if isinstance(entry, Mapping):
            key, item, effect = str(entry.get("key", "")), entry.get("value"), str(entry.get("effect", ""))
        elif (length := len("".join(str(entry).split()))) > _LONGEST_TAINT:
            raise LimitError(f"a taint has {length:,} characters, and the limit is {_LONGEST_TAINT}")
        else:
            pair, _colon, effect = str(entry).rpartition(":")
            key, _equals, item = pair.partition("=")
        known = next((name for name in EFFECTS if name.lower() == effect.strip().lower()), None)
        if known is None:
            raise ValueError(f"write {values.show(entry)} as key=value:Effect, with one of {', '.join(EFFECTS)}")
        key = parse_key(key)
        text = _value(key, item)
        if taints.setdefault(TaintKey(key, known), text) != text:
            raise ValueError(f"{key}:{known} has two values; keep one")
    _check_record(Metadata(taints=taints).taint_objects(), _MOST_TAINT_KIB, "taints")
    return taints


def taints_of(objects: Iterable[Mapping[str, str]] | None) -> dict[TaintKey, str]:
    """From the API's form."""
    return {TaintKey(taint["key"], taint["effect"]): taint.get("value", "") for taint in objects or ()}


def of_record(record: Mapping[str, Any]) -> Metadata:
    """Reads our record on a Node."""
    originals = of_record(record["originals"]) if "originals" in record else None
    return Metadata(record.get("labels") or {}, taints_of(record.get("taints")), originals)


def as_record(ours: Metadata) -> dict[str, Any] | None:
    if not ours.labels and not ours.taints:
        return None
    record: dict[str, Any] = {"labels": dict(ours.labels), "taints": ours.taint_objects()}
    if ours.originals and (originals := as_record(ours.originals)):
        record["originals"] = originals
    return record


def _check_count(count: int, most: int, what: str) -> None:
    if count > most:
        raise LimitError(f"it has {count:,} {what}, and the limit is {most:,}")


def _check_record(record: object, most_kib: int, what: str) -> None:
    size = len(json.dumps(record, separators=(",", ":")))
    if size > most_kib * 1024:
        raise LimitError(
            f"its {what} take {math.ceil(size / 1024):,} KiB in the annotation that records them, "
            f"and the limit is {most_kib} KiB"
        )


def parse_key(typed: str) -> str:
    key = typed.strip()
    if len(key) > _LONGEST_KEY:
        raise LimitError(f"the key {values.show(key, 40)} has {len(key):,} characters, and the limit is {_LONGEST_KEY}")
    if not re.fullmatch(rf"(?:(?=[^/]{{1,253}}/){_PART}(?:\.{_PART})*/)?{_NAME}", key, re.ASCII):
        raise ValueError(f"{values.show(key)} is not a legal key; after an optional domain/, it takes {_RULE}")
    return key


def _value(key: str, typed: object) -> str:
    if isinstance(typed, float):
        raise ValueError(f"put the value of {key} in quotes, since YAML reads 1.1 and 1.10 as the same number")
    value = "" if typed is None else str(typed).lower() if isinstance(typed, bool) else str(typed).strip()
    if not re.fullmatch(f"(?:{_NAME})?", value, re.ASCII):
        raise ValueError(f"the value of {key} is not legal; it takes {_RULE}")
    return value


def converge(running: Metadata, ours: Metadata, wanted: Metadata) -> tuple[Metadata, Metadata]:
    """The Node's metadata afterwards, and our part of it. What was already right, and is not ours, stays not ours."""
    originals = ours.originals or Metadata()
    labels = ownership.merge(running.labels, _entries(originals.labels, ours.labels), wanted.labels)
    taints = ownership.merge(running.taints, _entries(originals.taints, ours.taints), wanted.taints)
    after = Metadata(labels.applied(running.labels), taints.applied(running.taints))
    originals = Metadata(_originals(labels.after), _originals(taints.after))
    return after, Metadata(_values(labels.after), _values(taints.after), originals)


def _entries(originals: Mapping[Any, str], ours: Mapping[Any, str]) -> dict[Any, ownership.Entry]:
    return {key: ownership.Entry(originals.get(key), value) for key, value in ours.items()}


def _originals(entries: Mapping[Any, ownership.Entry]) -> dict[Any, str]:
    return {key: entry.before for key, entry in entries.items() if entry.before is not None}


def _values(entries: Mapping[Any, ownership.Entry]) -> dict[Any, str]:
    return {key: entry.value for key, entry in entries.items()}


def differences(before: Metadata, after: Metadata) -> Iterator[tuple[str, str, str, str]]:
    """The kind, the subject, and both values."""
    pairs: tuple[tuple[str, Mapping[Any, str], Mapping[Any, str]], ...] = (
        ("label", before.labels, after.labels),
        ("taint", before.taints, after.taints),
    )
    for kind, old, new in pairs:
        for key in sorted(old.keys() | new.keys()):
            if old.get(key) != new.get(key):
                shown = [values.show(side[key]) if key in side else "none" for side in (old, new)]
                yield kind, f"{kind} {key if kind == 'label' else ':'.join(key)}", shown[0], shown[1]


def misplaced(pods: Iterable[Placement], node: str, before: Metadata, after: Metadata) -> list[str]:
    """Those that the scheduler would no longer put on the node."""
    added = [(key, value) for key, value in _added(before, after) if key.effect != "PreferNoSchedule"]
    return [
        pod.pod
        for pod in pods
        if any(_toleration(pod, *taint) is None for taint in added) or loses_match(pod, node, before, after)
    ]


def loses_match(pod: Placement, node: str, before: Metadata, after: Metadata) -> bool:
    return fits(pod, node, before.labels) and not fits(pod, node, after.labels)


def is_evicted(pod: Placement, before: Metadata, after: Metadata) -> bool:
    """By a new NoExecute taint, at once or after its tolerationSeconds. No PodDisruptionBudget is asked."""
    used = (_toleration(pod, key, value) for key, value in _added(before, after) if key.effect == "NoExecute")
    return any(toleration is None or toleration.get("tolerationSeconds") is not None for toleration in used)


def tolerates(pod: Placement, taints: Mapping[TaintKey, str]) -> bool:
    """Whether the scheduler would place it there."""
    return all(
        _toleration(pod, key, value) is not None for key, value in taints.items() if key.effect != "PreferNoSchedule"
    )


def _added(before: Metadata, after: Metadata) -> list[tuple[TaintKey, str]]:
    return [(key, value) for key, value in after.taints.items() if before.taints.get(key) != value]


def _toleration(pod: Placement, taint: TaintKey, value: str) -> Mapping[str, Any] | None:
    """The first that matches is the one that counts."""
    matching = (
        toleration
        for toleration in pod.tolerations
        if toleration.get("effect") in (None, "", taint.effect)
        and toleration.get("key") in (None, "", taint.key)
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == value)
    )
    return next(matching, None)


def fits(pod: Placement, node: str, labels: Mapping[str, str]) -> bool:
    def holds(term: Mapping[str, Any]) -> bool:
        by_label = all(_meets(rule, labels.get(rule["key"])) for rule in term.get("matchExpressions") or ())
        return by_label and all(_meets(rule, node) for rule in term.get("matchFields") or ())

    selected = all(labels.get(key) == value for key, value in pod.selector.items())
    return selected and (not pod.terms or any(map(holds, pod.terms)))


def _meets(rule: Mapping[str, Any], value: str | None) -> bool:
    operator, listed = rule["operator"], rule.get("values") or []
    if operator in ("Gt", "Lt"):
        if value is None or not re.fullmatch(r"-?\d+", value):
            return False
        return int(value) > int(listed[0]) if operator == "Gt" else int(value) < int(listed[0])
    positive = value in listed if operator in ("In", "NotIn") else value is not None
    return positive == (operator in ("In", "Exists"))
