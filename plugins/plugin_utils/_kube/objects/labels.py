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
_MOST_LABELS = 5000
_MOST_LABEL_KIB = 192
_MOST_TAINTS = 1000
_MOST_TAINT_KIB = 48
_LONGEST_KEY = 253 + len("/") + 63
_LONGEST_TAINT = _LONGEST_KEY + len("=") + 63 + len(":PreferNoSchedule")


class TaintKey(NamedTuple):
    key: str
    effect: str


class MetadataDifference(NamedTuple):
    kind: str  # `label` or `taint`.
    subject: str
    before: str
    after: str


class _TypedTaint(NamedTuple):
    """The parts of a taint as the inventory gives them, not yet checked."""

    key: str
    value: object
    effect: str


@dataclass(frozen=True)
class Metadata:
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Mapping[TaintKey, str] = field(default_factory=dict)
    originals: "Metadata | None" = None
    """Only in our record of a Node: the values that ours took the place of."""

    def taint_objects(self) -> list[dict[str, str]]:
        objects = []
        for (key, effect), value in self.taints.items():
            taint = {"key": key, "effect": effect}
            if value:
                taint["value"] = value
            objects.append(taint)
        return objects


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
    entries = values.sequence(value)
    _check_count(len(entries), _MOST_TAINTS, "taints")

    taints: dict[TaintKey, str] = {}
    for entry in entries:
        typed = _split_taint(entry)
        effect = next((name for name in EFFECTS if name.lower() == typed.effect.strip().lower()), None)
        if effect is None:
            raise ValueError(f"write {values.show(entry)} as key=value:Effect, with one of {', '.join(EFFECTS)}")
        key = parse_key(typed.key)
        text = _value(key, typed.value)
        if taints.setdefault(TaintKey(key, effect), text) != text:
            raise ValueError(f"{key}:{effect} has two values; keep one")

    _check_record(Metadata(taints=taints).taint_objects(), _MOST_TAINT_KIB, "taints")
    return taints


def _split_taint(entry: object) -> _TypedTaint:
    if isinstance(entry, Mapping):
        return _TypedTaint(str(entry.get("key", "")), entry.get("value"), str(entry.get("effect", "")))

    length = len("".join(str(entry).split()))
    if length > _LONGEST_TAINT:
        raise LimitError(f"a taint has {length:,} characters, and the limit is {_LONGEST_TAINT}")
    pair, _colon, effect = str(entry).rpartition(":")
    key, _equals, value = pair.partition("=")
    return _TypedTaint(key, value, effect)


def taints_of(objects: Iterable[Mapping[str, str]] | None) -> dict[TaintKey, str]:
    """Reads taints from the form that they have in a Node's spec."""
    return {TaintKey(taint["key"], taint["effect"]): taint.get("value", "") for taint in objects or ()}


def of_record(record: Mapping[str, Any]) -> Metadata:
    """Reads our record on a Node."""
    originals = of_record(record["originals"]) if "originals" in record else None
    return Metadata(record.get("labels") or {}, taints_of(record.get("taints")), originals)


def as_record(ours: Metadata) -> dict[str, Any] | None:
    if not ours.labels and not ours.taints:
        return None
    record: dict[str, Any] = {"labels": dict(ours.labels), "taints": ours.taint_objects()}
    originals = as_record(ours.originals) if ours.originals else None
    if originals:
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
    if typed is None:
        return ""
    value = str(typed).lower() if isinstance(typed, bool) else str(typed).strip()
    if not re.fullmatch(f"(?:{_NAME})?", value, re.ASCII):
        raise ValueError(f"the value of {key} is not legal; it takes {_RULE}")
    return value


def converge(running: Metadata, ours: Metadata, wanted: Metadata) -> tuple[Metadata, Metadata]:
    """Returns the Node's metadata afterwards, and our part of it.

    A value that was already right, and is not ours, does not become ours.
    """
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


def differences(before: Metadata, after: Metadata) -> Iterator[MetadataDifference]:
    for label in _changed_keys(before.labels, after.labels):
        yield MetadataDifference("label", f"label {label}", _shown(before.labels, label), _shown(after.labels, label))
    for taint in _changed_keys(before.taints, after.taints):
        subject = f"taint {taint.key}:{taint.effect}"
        yield MetadataDifference("taint", subject, _shown(before.taints, taint), _shown(after.taints, taint))


def _changed_keys(old: Mapping[Any, str], new: Mapping[Any, str]) -> list[Any]:
    return [key for key in sorted(old.keys() | new.keys()) if old.get(key) != new.get(key)]


def _shown(entries: Mapping[Any, str], key: object) -> str:
    return values.show(entries[key]) if key in entries else "none"


def misplaced(pods: Iterable[Placement], node: str, before: Metadata, after: Metadata) -> list[str]:
    """Returns the pods that the scheduler would no longer put on the node."""
    added = dict(_added(before, after))
    return [pod.pod for pod in pods if not tolerates(pod, added) or loses_match(pod, node, before, after)]


def loses_match(pod: Placement, node: str, before: Metadata, after: Metadata) -> bool:
    return fits(pod, node, before.labels) and not fits(pod, node, after.labels)


def is_evicted(pod: Placement, before: Metadata, after: Metadata) -> bool:
    """Whether a new NoExecute taint evicts the pod, at once or after its tolerationSeconds. No budget is asked."""
    for taint, value in _added(before, after):
        if taint.effect == "NoExecute":
            toleration = _toleration(pod, taint, value)
            if toleration is None or toleration.get("tolerationSeconds") is not None:
                return True
    return False


def tolerates(pod: Placement, taints: Mapping[TaintKey, str]) -> bool:
    """Whether the scheduler would place the pod on a node with these taints."""
    return all(
        _toleration(pod, key, value) is not None for key, value in taints.items() if key.effect != "PreferNoSchedule"
    )


def _added(before: Metadata, after: Metadata) -> list[tuple[TaintKey, str]]:
    return [(key, value) for key, value in after.taints.items() if before.taints.get(key) != value]


def _toleration(pod: Placement, taint: TaintKey, value: str) -> Mapping[str, Any] | None:
    """Returns the pod's first toleration of the taint, which is the one that counts."""
    for toleration in pod.tolerations:
        covers_effect = toleration.get("effect") in (None, "", taint.effect)
        covers_key = toleration.get("key") in (None, "", taint.key)
        covers_value = toleration.get("operator") == "Exists" or toleration.get("value", "") == value
        if covers_effect and covers_key and covers_value:
            return toleration
    return None


def fits(pod: Placement, node: str, labels: Mapping[str, str]) -> bool:
    def holds(term: Mapping[str, Any]) -> bool:
        by_label = all(_meets(rule, labels.get(rule["key"])) for rule in term.get("matchExpressions") or ())
        return by_label and all(_meets(rule, node) for rule in term.get("matchFields") or ())

    selected = all(labels.get(key) == value for key, value in pod.selector.items())
    return selected and (not pod.terms or any(map(holds, pod.terms)))


def _meets(rule: Mapping[str, Any], value: str | None) -> bool:
    operator = rule["operator"]
    listed = rule.get("values") or []
    if operator in ("Gt", "Lt"):
        if value is None or not re.fullmatch(r"-?\d+", value):
            return False
        bound = int(listed[0])
        return int(value) > bound if operator == "Gt" else int(value) < bound

    if operator == "In":
        return value in listed
    if operator == "NotIn":
        return value not in listed
    if operator == "Exists":
        return value is not None
    return value is None
