"""A plan as a person reads it in a terminal."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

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
    """Returns the plan with as much detail as fits in `room` lines, or whole if `room` is None."""
    if room is None:
        return _text(plan, groups, list_not_compared, WHOLE)
    for detail in _DETAIL_LEVELS:
        rendered = _text(plan, groups, list_not_compared, detail)
        if rendered.count("\n") < (room or _ALL):
            break
    return rendered


def _text(plan: Plan, groups: Groups, list_not_compared: bool, detail: Detail) -> str:
    sections = [
        _overview(plan, groups, detail),
        *_entries(plan, detail),
        _cluster(plan, detail),
        findings(plan, detail),
        losses(plan, detail),
        cost(plan, detail),
        not_compared(plan, list_not_compared),
        verdict(plan),
    ]
    separator = "\n\n" if detail.spacious else "\n"
    return separator.join("\n".join(section) for section in sections if section)


def lines(host: HostPlan) -> list[str]:
    notes = [_line("note", note) for note in host.notes]
    return [*_changes(host.all_changes, WHOLE), *_restarts(host), *notes]


def refusals(plan: Plan) -> list[str]:
    of_cluster = {finding.refusal for finding in plan.findings if finding.of_cluster}
    listed = [
        f"{'cluster' if refusal in of_cluster else names(hosts, _MOST_NAMES)}: {refusal}"
        for refusal, hosts in plan.refusals.items()
    ]
    if plan.consent_refusals:
        listed.append(consent.way_out(plan.consent_arguments))
    return listed


def losses(plan: Plan, detail: Detail) -> list[str]:
    """Lists the losses that have consent. The others are refusals."""
    by_description = defaultdict(list)
    for host in plan.hosts.values():
        for loss in host.losses:
            if loss.consented:
                by_description[loss.description].append(host.host)
    listed = [f"with consent, on {names(hosts, 4)}: {description}" for description, hosts in by_description.items()]
    return _at_most(listed, detail.workloads)


def alike(plan: Plan) -> list[list[HostPlan]]:
    """Returns the hosts that have changes or notes, grouped so that hosts with the same changes are together."""

    def likeness(host: HostPlan) -> object:
        changes = tuple((change.level, change.reason) for change in host.all_changes)
        return state(host), changes, host.restarts, tuple(host.terms.items())

    return _grouped((host for host in plan.hosts.values() if host.all_changes or host.notes), likeness)


def state(host: HostPlan) -> str:
    if host.refusals:
        return "refused"
    return "unknown" if host.unreachable else str(host.whole_level)


def entry(hosts: Sequence[HostPlan], detail: Detail) -> list[str]:
    first = hosts[0]
    by_note = defaultdict(list)
    for host in hosts:
        for note in host.notes:
            by_note[note].append(host.host)
    shared = [note for note, noted in by_note.items() if len(noted) == len(hosts)]
    own = [f"{names(noted, 4)}: {note}" for note, noted in by_note.items() if len(noted) < len(hosts)]
    if len(shared) > detail.notes:
        shared.sort(key=lambda note: not note.startswith("API outage"))
    terms = [f"{name}: {value}" for name, value in first.terms.items() if value]
    return [
        *_changes(first.all_changes, detail),
        *_restarts(first),
        *_at_most([_line("with", term) for term in terms], detail.notes),
        *_at_most([_line("note", note) for note in shared], detail.notes),
        *_at_most([_line("note", note) for note in own], detail.own_notes),
    ]


def of_cluster(plan: Plan, detail: Detail) -> list[str]:
    notes = list(plan.cluster.notes) if plan.cluster else []
    if plan.unlisted_nodes:
        notes.append(f"not in the inventory, and left alone: {names(plan.unlisted_nodes, _MOST_LISTED)}")
    return [*_changes(plan.cluster_changes, detail), *_at_most([_line("note", note) for note in notes], detail.notes)]


def findings(plan: Plan, detail: Detail) -> list[str]:
    """Lists the warnings and the waived checks. Findings that refuse are the run's error."""
    warnings = []
    for finding, hosts in plan.findings.items():
        if finding.severity == "warning":
            where = f"{names(hosts, 4)}: " if hosts else ""
            warnings.append(f"warning [{finding.check.value}] {where}{finding.message}")
    shown = _at_most(warnings, detail.warnings)

    waived = sorted({finding.check.value for finding in plan.findings if finding.waived})
    if waived:
        shown.append(f"waived: {', '.join(waived)}")
    return shown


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
    listed = [f"{label}: {names(workloads, detail.workloads)}" for label, workloads in parts.items() if workloads]
    heading = f"cost: about {span(plan.cost.minutes * 60)}"
    if plan.window_closed:
        heading += f"; no host starts yet, as {plan.window_closed}"
    return _indented(heading, listed) if detail.spacious else ["; ".join([heading, *listed])]


def not_compared(plan: Plan, in_full: bool) -> list[str]:
    variables = plan.not_compared
    if not variables:
        return []
    if in_full or len(variables) <= _MOST_LISTED:
        return [f"Kubespray variables that are set, and ignored: {', '.join(variables)}."]
    how = "-e slotwise_list_not_compared=true lists them"
    return [f"{len(variables)} Kubespray variables are set, and ignored; {how}."]


def verdict(plan: Plan) -> list[str]:
    if not plan.empty or plan.refusals:
        return []
    unknown = any(host.unreachable for host in plan.hosts.values())
    return ["Nothing to do on the hosts that answered." if unknown else "Nothing to do."]


def table(plan: Plan, groups: Groups, most: int = _ALL) -> list[tuple[str, ...]]:
    """Returns a header and a row for each group. With more groups than `most`, only Kubernetes' own get a row."""
    rows = []
    for group in sorted(groups.keys() - {"all", "ungrouped", inventory_groups.CLUSTER}):
        hosts = [plan.hosts[name] for name in groups[group] if name in plan.hosts]
        if hosts:
            rows.append((group, *map(str, _counts(hosts))))
    shown = rows if len(rows) <= most else [row for row in rows if row[0] in _MAIN_GROUPS]
    return [("GROUP", "HOSTS", "UP TO DATE", "NEEDS UPDATE", "LEVEL"), *shown]


class _Counts(NamedTuple):
    hosts: int
    up_to_date: int
    behind: int
    level: str


def _counts(hosts: Sequence[HostPlan]) -> _Counts:
    highest = max((host.whole_level for host in hosts), default=Level.NONE)
    return _Counts(
        hosts=len(hosts),
        up_to_date=sum(state(host) == str(Level.NONE) for host in hosts),
        behind=sum(bool(host.all_changes) for host in hosts),
        level="refused" if any(host.refusals for host in hosts) else str(highest),
    )


def _overview(plan: Plan, groups: Groups, detail: Detail) -> list[str]:
    if not detail.groups:
        counts = _counts(list(plan.hosts.values()))
        return [f"Plan: {counts.behind} of {counts.hosts} hosts need an update. -v prints all of it."]
    rows = table(plan, groups, detail.groups)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _entries(plan: Plan, detail: Detail) -> list[list[str]]:
    entries = alike(plan)
    sections = []
    for hosts in entries[: detail.entries]:
        heading = f"{names([host.host for host in hosts], _MOST_NAMES)}: {state(hosts[0])}"
        sections.append(_indented(heading, entry(hosts, detail)))

    rest = [host.host for hosts in entries[detail.entries :] for host in hosts]
    if rest:
        sections.append([f"{names(rest, _MOST_NAMES)}: changes or notes of their own"])
    return sections


def _cluster(plan: Plan, detail: Detail) -> list[str]:
    listed = of_cluster(plan, detail)
    return _indented("cluster:", listed) if listed and detail.spacious else [f"cluster: {line}" for line in listed]


def _changes(changes: Sequence[Change], detail: Detail) -> list[str]:
    if detail.spacious:
        return [_line(change.level, change.reason) for change in changes]

    def values(change: Change) -> str:
        return change.reason.partition(": running ")[2] or change.reason

    # Changes from the same value to the same value share a line.
    lines_by_kind = defaultdict(list)
    for same in _grouped(changes, values):
        subjects = [change.reason.partition(": running ")[0] for change in same[:-1]]
        level = max(change.level for change in same)
        lines_by_kind[same[0].kind].append(_line(level, ", ".join([*subjects, same[-1].reason])))
    return [line for of_kind in lines_by_kind.values() for line in _at_most(of_kind, detail.per_kind)]


def _grouped(items: Iterable[T], key: Callable[[T], object]) -> list[list[T]]:
    by_key = defaultdict(list)
    for item in items:
        by_key[key(item)].append(item)
    return list(by_key.values())


def _at_most(listed: list[str], most: int) -> list[str]:
    if len(listed) <= most:
        return listed
    return [*listed[: most - 1], f"{listed[most - 1]} (and {len(listed) - most} more; -v prints them)"]


def _restarts(host: HostPlan) -> list[str]:
    if not host.restarts:
        return []
    return [_line("restarts", ", ".join(sorted(host.restarts)))]


def _line(label: object, content: str) -> str:
    return f"{label!s:<8} {content}"


def _indented(heading: str, listed: Iterable[str]) -> list[str]:
    return [heading, *(f"  {line}" for line in listed)]
