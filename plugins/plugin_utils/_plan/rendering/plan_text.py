"""A plan as a person reads it in a terminal."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ..._common import names, span
from ..._kube.draining import consent
from .. import Change, HostPlan, Level, Plan
from ..inventory import groups as inventory_groups

T = TypeVar("T")
_MOST_NAMES = 9
_MOST_LISTED = 30
_ALL = sys.maxsize
_MAIN_GROUPS = (inventory_groups.CONTROL_PLANE, inventory_groups.NODE, inventory_groups.ETCD)
Groups = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Detail:
    """How much is shown. Each number is a count of lines, past which the rest are only counted."""

    groups: int = _ALL
    own_notes: int = _ALL  # Of an entry, that only some of its hosts have.
    notes: int = _ALL
    per_kind: int = _ALL
    entries: int = _ALL
    warnings: int = 12
    workloads: int = _ALL
    spacious: bool = True


WHOLE = Detail(warnings=_ALL)
_DETAIL_LEVELS = (
    Detail(groups=8, own_notes=8, workloads=12),
    Detail(groups=0, own_notes=4, workloads=6, spacious=False),
    Detail(groups=0, own_notes=2, notes=4, per_kind=3, workloads=6, spacious=False),
    Detail(groups=0, own_notes=1, notes=2, per_kind=1, workloads=4, spacious=False),
    Detail(groups=0, own_notes=1, notes=1, per_kind=1, entries=4, workloads=4, spacious=False),
)


def text(plan: Plan, groups: Groups, list_not_compared: bool = False, room: int | None = _ALL) -> str:
    """With as much detail as fits in `room` lines; whole if that is None."""
    for detail in (WHOLE,) if room is None else _DETAIL_LEVELS:
        sections = [_overview(plan, groups, detail), *_entries(plan, detail), _cluster(plan, detail)]
        sections += [findings(plan, detail), losses(plan, detail), cost(plan, detail)]
        sections += [not_compared(plan, list_not_compared), verdict(plan)]
        found = ("\n\n" if detail.spacious else "\n").join("\n".join(section) for section in sections if section)
        if found.count("\n") < (room or _ALL):
            break
    return found


def lines(host: HostPlan) -> list[str]:
    return [*_changes((*host.changes, *host.later), WHOLE), *_restarts(host), *(_line("note", n) for n in host.notes)]


def refusals(plan: Plan) -> list[str]:
    of_cluster = {finding.refusal for finding in plan.findings if finding.of_cluster}
    said = [
        f"{'cluster' if refusal in of_cluster else names(hosts, _MOST_NAMES)}: {refusal}"
        for refusal, hosts in plan.refusals.items()
    ]
    if plan.consent_refusals:
        said.append(consent.way_out(plan.consent_arguments))
    return said


def losses(plan: Plan, detail: Detail) -> list[str]:
    """The losses that have consent. The others are refusals."""
    by_description = defaultdict(list)
    for host in plan.hosts.values():
        for loss in host.losses:
            if loss.consented:
                by_description[loss.description].append(host.host)
    said = [f"with consent, on {names(hosts, 4)}: {description}" for description, hosts in by_description.items()]
    return _at_most(said, detail.workloads)


def alike(plan: Plan) -> list[list[HostPlan]]:
    """The hosts of which there is something to say, those with the same changes together."""
    found = defaultdict(list)
    for host in plan.hosts.values():
        if host.changes or host.later or host.notes:
            said = tuple((change.level, change.reason) for change in (*host.changes, *host.later))
            found[state(host), said, host.restarts, tuple(host.terms.items())].append(host)
    return list(found.values())


def state(host: HostPlan) -> str:
    return "refused" if host.refusals else "unknown" if host.unreachable else str(host.whole_level)


def entry(hosts: Sequence[HostPlan], detail: Detail) -> list[str]:
    first, by_note = hosts[0], defaultdict(list)
    for host in hosts:
        for note in host.notes:
            by_note[note].append(host.host)
    shared = [note for note, some in by_note.items() if len(some) == len(hosts)]
    own = [f"{names(some, 4)}: {note}" for note, some in by_note.items() if len(some) < len(hosts)]
    if len(shared) > detail.notes:
        shared.sort(key=lambda note: not note.startswith("API outage"))
    terms = [f"{name}: {value}" for name, value in first.terms.items() if value]
    return [
        *_changes((*first.changes, *first.later), detail),
        *_restarts(first),
        *_at_most([_line("with", term) for term in terms], detail.notes),
        *_at_most([_line("note", note) for note in shared], detail.notes),
        *_at_most([_line("note", note) for note in own], detail.own_notes),
    ]


def of_cluster(plan: Plan, detail: Detail) -> list[str]:
    notes = [*(plan.cluster.notes if plan.cluster else ())]
    if plan.unlisted_nodes:
        notes.append(f"not in the inventory, and left alone: {names(plan.unlisted_nodes, _MOST_LISTED)}")
    return [*_changes(plan.cluster_changes, detail), *_at_most([_line("note", note) for note in notes], detail.notes)]


def findings(plan: Plan, detail: Detail) -> list[str]:
    """Those that refuse are the run's error."""
    warnings = [
        f"warning [{finding.check.value}] {names(hosts, 4) + ': ' if hosts else ''}{finding.message}"
        for finding, hosts in plan.findings.items()
        if finding.severity == "warning"
    ]
    waived = sorted({finding.check.value for finding in plan.findings if finding.waived})
    return [*_at_most(warnings, detail.warnings), *[f"waived: {', '.join(waived)}"] * bool(waived)]


def cost(plan: Plan, detail: Detail) -> list[str]:
    # Whoever is asked for consent needs to see the cost.
    if plan.empty or plan.refusals.keys() - plan.consent_refusals or not plan.cost.minutes:
        return []
    parts = {
        "workloads that move": plan.cost.moving,
        "a moment with no Ready replica": plan.cost.without_ready_replica,
        "emptyDir data is lost": plan.cost.losing_empty_dir,
        "evicted and not replaced, having no controller": plan.cost.not_replaced,
    }
    said = [f"{label}: {names(some, detail.workloads)}" for label, some in parts.items() if some]
    heading = f"cost: about {span(plan.cost.minutes * 60)}"
    return _indented(heading, said) if detail.spacious else ["; ".join([heading, *said])]


def not_compared(plan: Plan, in_full: bool) -> list[str]:
    variables = plan.not_compared
    if in_full or len(variables) <= _MOST_LISTED:
        return [f"Kubespray variables that are set, and not compared: {', '.join(variables)}."] * bool(variables)
    how = "-e slotwise_list_not_compared=true lists them"
    return [f"{len(variables)} Kubespray variables are set, and not compared; {how}."]


def verdict(plan: Plan) -> list[str]:
    if not plan.empty or plan.refusals:
        return []
    unknown = any(host.unreachable for host in plan.hosts.values())
    return ["Nothing to do on the hosts that answered." if unknown else "Nothing to do."]


def table(plan: Plan, groups: Groups, most: int = _ALL) -> list[tuple[str, ...]]:
    """With more groups than `most`, only Kubernetes' own."""
    rows = []
    for group in sorted(groups.keys() - {"all", "ungrouped", inventory_groups.CLUSTER}):
        if hosts := [plan.hosts[name] for name in groups[group] if name in plan.hosts]:
            rows.append((group, *_counts(hosts)))
    shown = rows if len(rows) <= most else [row for row in rows if row[0] in _MAIN_GROUPS]
    return [("GROUP", "HOSTS", "UP TO DATE", "NEEDS UPDATE", "LEVEL"), *shown]


def _counts(hosts: Sequence[HostPlan]) -> tuple[str, ...]:
    current = sum(state(host) == str(Level.NONE) for host in hosts)
    behind = sum(bool(host.changes or host.later) for host in hosts)
    most = max((host.whole_level for host in hosts), default=Level.NONE)
    return str(len(hosts)), str(current), str(behind), "refused" if any(host.refusals for host in hosts) else str(most)


def _overview(plan: Plan, groups: Groups, detail: Detail) -> list[str]:
    if not detail.groups:
        count, _current, behind, _level = _counts(list(plan.hosts.values()))
        return [f"Plan: {behind} of {count} hosts need an update. -v prints all of it."]
    rows = table(plan, groups, detail.groups)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _entries(plan: Plan, detail: Detail) -> list[list[str]]:
    entries = alike(plan)
    shown, rest = entries[: detail.entries], [host.host for hosts in entries[detail.entries :] for host in hosts]
    found = [
        _indented(f"{names([host.host for host in hosts], _MOST_NAMES)}: {state(hosts[0])}", entry(hosts, detail))
        for hosts in shown
    ]
    return found + [[f"{names(rest, _MOST_NAMES)}: changes or notes of their own"]] * bool(rest)


def _cluster(plan: Plan, detail: Detail) -> list[str]:
    said = of_cluster(plan, detail)
    return _indented("cluster:", said) if said and detail.spacious else [f"cluster: {line}" for line in said]


def _changes(changes: Sequence[Change], detail: Detail) -> list[str]:
    if detail.spacious:
        return [_line(change.level, change.reason) for change in changes]

    def moves(change: Change) -> object:
        return change.reason.partition(": running ")[2] or change.reason

    def as_one(same: list[Change]) -> tuple[str, str]:
        subjects = [change.reason.partition(": running ")[0] for change in same[:-1]]
        return same[0].kind, _line(max(change.level for change in same), ", ".join([*subjects, same[-1].reason]))

    merged = [as_one(same) for same in _grouped(changes, moves)]
    by_kind = ([line for _kind, line in some] for some in _grouped(merged, lambda each: each[0]))
    return [line for some in by_kind for line in _at_most(some, detail.per_kind)]


def _grouped(items: Iterable[T], key: Callable[[T], object]) -> list[list[T]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return list(found.values())


def _at_most(said: list[str], most: int) -> list[str]:
    if len(said) <= most:
        return said
    return [*said[: most - 1], f"{said[most - 1]} (and {len(said) - most} more; -v prints them)"]


def _restarts(host: HostPlan) -> list[str]:
    return [_line("restarts", ", ".join(sorted(host.restarts)))] * bool(host.restarts)


def _line(label: object, said: str) -> str:
    return f"{label!s:<8} {said}"


def _indented(heading: str, said: Iterable[str]) -> list[str]:
    return [heading, *(f"  {line}" for line in said)]
