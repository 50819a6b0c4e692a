"""What a person is told of a plan, in the order of reading. The text and the Markdown only lay it out."""

import enum
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from ..._common import counted, names, span
from ..._kube.draining import consent
from .. import Change, Goal, HostPlan, Level, Plan, PlanInput
from ..components import layouts
from ..inventory import groups as inventory_groups
from ..inventory.groups import Groups
from . import change_lines

T = TypeVar("T")
_MOST_HOSTS = 9
_MOST_LISTED = 30
_MOST_GROUPS = 8
_MAIN_GROUPS = (inventory_groups.CONTROL_PLANE, inventory_groups.NODE, inventory_groups.ETCD)
_ALWAYS_COMPARED = (
    "certificates' expiry, etcd's health, files that changed after their service started, and unfinished work"
)


class Tone(enum.Enum):
    PLAIN = enum.auto()
    GOOD = enum.auto()
    CHANGE = enum.auto()
    WARNING = enum.auto()


class Section(NamedTuple):
    title: str
    lines: Sequence[str]
    tone: Tone


@dataclass(frozen=True)
class Outline:
    """Unless `in_full`, long lists of names are cut short, and a summary stands for its changes."""

    plan: Plan
    given: PlanInput
    groups: Groups
    cluster_name: str
    in_full: bool = False
    lists_ignored: bool = False

    def opening(self) -> str:
        cluster = self.given.cluster
        parts = [f"Kubernetes {cluster.version}"]
        found = {layouts.describe(host.facts) for host in (*self.given.hosts, *self.given.others)}
        if layout_names := sorted(filter(None, found)):
            parts.append(f"layout {' and '.join(layout_names)}")
        if self.plan.offline:
            parts.append("as its hosts show it")
        else:
            planes = len(cluster.control_planes)
            parts += [counted(planes, "control plane"), counted(len(cluster.nodes) - planes, "worker")]
            parts.append("external etcd" if cluster.external_etcd else "stacked etcd")
        return f"Cluster {self.cluster_name}: {', '.join(parts)}"

    def sections(self) -> list[Section]:
        sections = [
            Section("Lost or interrupted", list(self._interruptions()), Tone.WARNING),
            Section("Warnings", list(self._warnings()), Tone.WARNING),
            *self._changes(),
            Section("Notes", list(self._notes()), Tone.PLAIN),
        ]
        return [section for section in sections if section.lines]

    def table(self) -> list[tuple[str, ...]]:
        """Returns a header and a row for each group. Of many groups, only Kubernetes' own get a row."""
        rows = []
        for group in sorted(self.groups.keys() - {"all", "ungrouped", inventory_groups.CLUSTER}):
            hosts = [self.plan.hosts[name] for name in self.groups[group] if name in self.plan.hosts]
            if hosts:
                rows.append((group, *map(str, _counts(hosts))))
        if len(rows) > _MOST_GROUPS and not self.in_full:
            rows = [row for row in rows if row[0] in _MAIN_GROUPS]
        return [("GROUP", "HOSTS", "UP TO DATE", "NEEDS UPDATE", "LEVEL"), *rows]

    def total(self) -> str:
        plan = self.plan
        states = Counter(map(_state, plan.hosts.values()))
        others = [f"{states[state]} {state}" for state in ("not joined", "unreachable", "refused") if states[state]]
        if plan.empty and not plan.refusals:
            verdict = "Nothing to do on the hosts that answered." if states["unreachable"] else "Nothing to do."
            return f"Plan: {', '.join([counted(len(plan.hosts), 'host'), *others])}. {verdict}"

        changing = [host for host in plan.hosts.values() if host.all_changes]
        levels = Counter(host.whole_level for host in changing)
        total = f"Plan: {len(changing)} of {counted(len(plan.hosts), 'host')} to change"
        if levels:
            total += f" ({', '.join(f'{levels[level]} {level}' for level in sorted(levels))})"
        if plan.cluster_changes:
            others.insert(0, f"{counted(len(plan.cluster_changes), 'change')} to the cluster")
        sentences = [", ".join([total, *others])]
        if plan.least_seconds >= 60:
            sentences.append(f"Soaks and PodDisruptionBudgets make it last at least {span(plan.least_seconds)}")
        if plan.window_closed:
            sentences.append(f"No host starts yet, as {plan.window_closed}")
        return f"{'. '.join(sentences)}."

    def _names(self, listed: Sequence[str], most: int = _MOST_HOSTS) -> str:
        return names(listed, sys.maxsize if self.in_full else most)

    def _on_hosts(self, items_by_host: Mapping[str, Iterable[str]], form: str = "on {hosts}: {item}") -> list[str]:
        """Returns a line for each item, with the hosts that have it.

        No line starts with a host's name: one such as `auth-1:` would be taken for a secret's, and the rest hidden.
        """
        return [form.format(hosts=self._names(hosts), item=item) for item, hosts in _hosts_of(items_by_host).items()]

    def _interruptions(self) -> Iterator[str]:
        plan = self.plan
        hosts = plan.hosts
        # The losses that lack consent are refusals.
        losses = {name: [loss.description for loss in host.losses if loss.consented] for name, host in hosts.items()}
        yield from self._on_hosts(losses, "with consent, on {hosts}: {item}")
        if plan.cluster:
            yield from dict.fromkeys(plan.cluster.interruptions)
        yield from self._on_hosts({name: host.interruptions for name, host in hosts.items()})

        harmed = {
            "emptyDir data is lost": plan.cost.losing_empty_dir,
            "evicted and not replaced, having no controller": plan.cost.not_replaced,
            "a moment with no Ready replica": plan.cost.without_ready_replica,
        }
        for harm, workloads in harmed.items():
            if workloads:
                yield f"{harm}: {', '.join(workloads)}"
        if plan.cost.moving:
            yield f"workloads that move: {self._names(plan.cost.moving, _MOST_LISTED)}"
        yield from self._on_hosts({name: _disruption(host) for name, host in hosts.items()})

    def _warnings(self) -> Iterator[str]:
        """Findings that refuse are the run's error."""
        findings = self.plan.findings
        for finding, hosts in findings.items():
            if finding.severity == "warning":
                where = f"{self._names(hosts)}: " if hosts else ""
                yield f"[{finding.check.value}] {where}{finding.message}"
        if waived := sorted({finding.check.value for finding in findings if finding.waived}):
            yield f"waived: {', '.join(waived)}"

    def _changes(self) -> Iterator[Section]:
        by_heading: dict[str, dict[str, list[Change]]] = defaultdict(lambda: defaultdict(list))
        for name, host in self.plan.hosts.items():
            for change in host.changes:
                by_heading[_heading(change)][name].append(change)
        for name, host in self.plan.hosts.items():
            for change in host.later_changes:
                by_heading[_heading(change, is_later=True)][name].append(change)
        for heading, changes_by_host in by_heading.items():
            lines_by_host = {name: self._lines(changes) for name, changes in changes_by_host.items()}
            lines_by_hosts = defaultdict(list)
            for line, hosts in _hosts_of(lines_by_host).items():
                lines_by_hosts[tuple(hosts)].append(line)
            for sharing, lines in lines_by_hosts.items():
                yield Section(f"{heading}, on {self._names(sharing)}", lines, Tone.CHANGE)

        of_cluster = defaultdict(list)
        later = self.plan.cluster.later_changes if self.plan.cluster else ()
        for change in self.plan.cluster_changes:
            of_cluster[_heading(change, is_later=change in later)].append(change)
        for heading, changes in of_cluster.items():
            described = change_lines.describe(changes, in_full=self.in_full)
            yield Section(f"{heading}, in the cluster", [line for _level, line in described], Tone.CHANGE)

    def _lines(self, changes: Iterable[Change]) -> list[str]:
        return [_labelled(level, line) for level, line in change_lines.describe(changes, in_full=self.in_full)]

    def _notes(self) -> Iterator[str]:
        plan = self.plan
        yield from self._on_hosts({name: _other_notes(host) for name, host in plan.hosts.items()})
        yield from self._on_hosts({name: _terms(host) for name, host in plan.hosts.items()}, "on {hosts}, with {item}")
        if plan.cluster:
            yield from _other_notes(plan.cluster)
        if plan.unlisted_nodes:
            yield f"not in the inventory, and left alone: {self._names(plan.unlisted_nodes, _MOST_LISTED)}"
        yield from self._ignored()
        if plan.empty and plan.goal in (Goal.PLAN, Goal.UPGRADE) and not (plan.refusals or plan.offline):
            if plan.compared:
                yield f"compared with the inventory's {self._names(plan.compared, _MOST_HOSTS)}"
            else:
                yield "the inventory asks for no version and no setting, so what runs is kept"
            yield f"always compared: {_ALWAYS_COMPARED}"

    def _ignored(self) -> Iterator[str]:
        unknown = [name for name in self.plan.not_compared if name.startswith("slotwise_")]
        kubesprays = [name for name in self.plan.not_compared if name not in unknown]
        if unknown:
            yield f"unknown to slotwise.kube, and ignored: {', '.join(unknown)}"
        if len(kubesprays) > _MOST_LISTED and not self.lists_ignored:
            how = "-e slotwise_list_not_compared=true lists them"
            yield f"{len(kubesprays)} Kubespray variables are set, and ignored; {how}."
        elif kubesprays:
            yield f"Kubespray variables that are set, and ignored: {', '.join(kubesprays)}."


def refusals(plan: Plan, most_hosts: int = _MOST_HOSTS) -> list[str]:
    of_cluster = {finding.refusal for finding in plan.findings if finding.of_cluster}
    listed = [
        f"{'cluster' if refusal in of_cluster else names(hosts, most_hosts)}: {refusal}"
        for refusal, hosts in plan.refusals.items()
    ]
    if plan.consent_refusals:
        listed.append(consent.way_out(plan.consent_arguments))
    return listed


def of_host(host: HostPlan, *, in_full: bool) -> list[str]:
    """Returns all that is said of one host, on lines that stand alone."""
    changes = [_labelled(level, line) for level, line in change_lines.describe(host.all_changes, in_full=in_full)]
    return [*changes, *_disruption(host), *(_labelled("note", note) for note in host.notes)]


def _labelled(label: object, content: str) -> str:
    return f"{label!s:<8} {content}"


def _hosts_of(items_by_host: Mapping[str, Iterable[T]]) -> dict[T, list[str]]:
    hosts_by_item = defaultdict(list)
    for host, items in items_by_host.items():
        for item in dict.fromkeys(items):
            hosts_by_item[item].append(host)
    return hosts_by_item


def _heading(change: Change, *, is_later: bool = False) -> str:
    subject = (change.heading or change.kind).replace("_", " ")
    return f"{subject}, later in the run" if is_later else subject


def _disruption(host: HostPlan) -> list[str]:
    parts = []
    if host.drain:
        parts.append("drain")
    if host.whole_level is Level.REBOOT:
        parts.append("reboot")
    if host.restarts:
        parts.append(f"restart of {', '.join(sorted(host.restarts))}")
    return ["; ".join(parts)] if parts else []


def _other_notes(host: HostPlan) -> list[str]:
    return [note for note in host.notes if note not in host.interruptions]


def _terms(host: HostPlan) -> list[str]:
    if not (host.all_changes or host.notes):
        return []
    return [f"{name}: {value}" for name, value in host.terms.items() if value]


def _state(host: HostPlan) -> str:
    if host.refusals:
        return "refused"
    if host.unreachable:
        return "unreachable"
    if host.all_changes:
        return "to change"
    return "not joined" if host.awaits_join else "up to date"


class _Counts(NamedTuple):
    hosts: int
    up_to_date: int
    behind: int
    level: str


def _counts(hosts: Sequence[HostPlan]) -> _Counts:
    highest = max((host.whole_level for host in hosts), default=Level.NONE)
    return _Counts(
        hosts=len(hosts),
        up_to_date=sum(_state(host) == "up to date" for host in hosts),
        behind=sum(bool(host.all_changes) for host in hosts),
        level="refused" if any(host.refusals for host in hosts) else str(highest),
    )
