"""The plan of a run. It is frozen, and it is the only thing that runs."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ...module_utils._node.protocol import Result
from .._kube.draining.consent import Loss
from .cost import Cost
from .findings import Finding
from .model import Goal
from .proposal import Api, ApiTask, Cause, Change, Level, Phase, Proposal, Remainder, Step
from .shared import Shared, Trait


@dataclass(frozen=True, kw_only=True)
class HostPlan(Proposal):
    """The merged proposals for one host, with the steps in the order in which they run."""

    host: str
    node: str
    is_node: bool = True  # False if it only runs etcd.
    control_plane: bool = False
    unreachable: bool = False
    awaits_join: bool = False  # It answers, and is no node of the cluster yet.
    holds_slot: bool = False  # Whether it has a slot already, for being unfinished or down.
    leads_etcd: bool = False
    unfinished: bool = False
    terms: Mapping[str, str | None] = field(default_factory=dict)
    """The variables that say how its changes are made, or add work to them. None where one has its default."""
    bound: Mapping[str, Any] = field(default_factory=dict)
    """What an approval binds besides its changes, as the plan's JSON has it. People are not shown this."""
    losses: tuple[Loss, ...] = ()  # Of its drain or removal. Each that lacks consent is among the refusals too.

    @property
    def needs_slot(self) -> bool:
        return self.needs_slot_on(self.control_plane)

    @property
    def trials(self) -> list[str]:
        """A mark for each change, the same on all hosts that get it. One of them has to come through it first."""
        promises = (repr([change.kind, *change.promise]) for change in self.changes if change.cause is Cause.DIFFERENCE)
        return sorted({hashlib.sha256(promise.encode()).hexdigest()[:12] for promise in promises})

    def is_done_after(self, position: int) -> bool:
        """Whether the host's work has ended when the step at that position has gone well."""
        if Trait.AWAITS_STARTUP in self.shared:
            return False
        return all(step.phase in (Phase.ROLLBACK, Phase.CHECK_ROLLBACK) for step in self.steps[position + 1 :])

    def after_failure(self, phase: Phase) -> str:
        """What to tell the operator if its join fails in that phase."""
        stays = "; ".join(thing for left_by, thing in self.shared.every(Remainder) if left_by <= phase)
        state = f"As far as the join got, this stays on {self.host}: {stays}." if stays else "Nothing was changed."
        undo = " Or reset the host with remove_node." if phase >= Phase.JOIN else ""
        return f"{state} Fix the cause, and run the same command again.{undo}"

    def with_notes(self, notes: Iterable[str]) -> HostPlan:
        return replace(self, notes=(*self.notes, *notes))


class Round(NamedTuple):
    """Hosts that roll together. One round ends before the next begins."""

    name: str
    hosts: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    goal: Goal
    hosts: Mapping[str, HostPlan]
    cluster: HostPlan | None = None
    """For the cluster as a whole. Its `host` is the control plane that stands in for it."""
    rounds: tuple[Round, ...] = ()
    unlisted_nodes: tuple[str, ...] = ()  # That no host of the inventory is.
    not_compared: tuple[str, ...] = ()  # Variables that are set, and that we do not act on.
    compared: tuple[str, ...] = ()  # The subjects' variables that are set.
    cluster_findings: tuple[Finding, ...] = ()  # That no proposal has made.
    cost: Cost = Cost()
    least_seconds: float = 0  # That the run waits for soaks, and for the pods under PodDisruptionBudgets.
    window_closed: str = ""  # When the next maintenance window opens, if its hosts have to wait for that.
    offline: bool = False  # Whether it is made from the hosts alone, and runs with no API and no slots.
    consent_arguments: str = ""  # What to add to the command, to consent to the losses that lack consent.

    @property
    def findings(self) -> dict[Finding, list[str]]:
        """Each finding, with the hosts that it is about."""
        hosts_by_finding: dict[Finding, list[str]] = {finding: [] for finding in self.cluster_findings}
        for name, plan in self.hosts.items():
            for finding in plan.findings:
                hosts = hosts_by_finding.setdefault(finding, [])
                if not finding.of_cluster:
                    hosts.append(name)
        if self.cluster:
            for finding in self.cluster.findings:
                hosts_by_finding.setdefault(finding, [])
        return hosts_by_finding

    @property
    def refusals(self) -> dict[str, list[str]]:
        """Each refusal, with the hosts that it is about."""
        hosts_by_refusal: dict[str, list[str]] = {}
        for name, plan in [*self.hosts.items(), ("cluster", self.cluster or Proposal())]:
            for refusal in plan.refusals:
                hosts_by_refusal.setdefault(refusal, []).append(name)
        return hosts_by_refusal

    @property
    def consent_refusals(self) -> set[str]:
        """The refusals that an approval of this plan lifts."""
        return {loss.refusal for plan in self.hosts.values() for loss in plan.losses if not loss.consented}

    @property
    def cluster_changes(self) -> list[Change]:
        by_hosts = dict.fromkeys(change for plan in self.hosts.values() for change in plan.cluster_changes)
        of_cluster = self.cluster.all_changes if self.cluster else ()
        return [*by_hosts, *of_cluster]

    @property
    def has_next_step(self) -> bool:
        return any(Trait.HAS_NEXT_STEP in plan.shared for plan in (*self.hosts.values(), self.cluster or Proposal()))

    @property
    def result(self) -> str:
        """In a word, for a job that checks for drift."""
        if self.refusals:
            return "refused"
        if any(plan.unreachable for plan in self.hosts.values()):
            return "unreachable"
        return "up_to_date" if self.empty else "drift"

    @property
    def empty(self) -> bool:
        return not self.cluster_changes and not any(plan.all_changes for plan in self.hosts.values())


def beyond(now: HostPlan, promised: HostPlan) -> list[str]:
    """What a host needs by its turn, and the plan that the operator saw did not say."""

    def disruptions(plan: HostPlan) -> set[tuple[Phase, str]]:
        return {(step.phase, type(step.task).__name__) for step in plan.steps if step.phase.disrupts}

    new_steps = disruptions(now) - disruptions(promised)
    has_new_drain = now.drain and promised.level < Level.DRAIN
    new_downloads = set(now.downloads) - set(promised.downloads)
    if new_steps or has_new_drain or new_downloads:
        reasons = [change.reason for change in now.changes if change not in promised.changes]
        if reasons:
            return reasons
        return [name for _phase, name in sorted(new_steps)] or ["a download"]

    promises = {change.promise for change in promised.changes}
    return [change.reason for change in now.changes if change.binding and change.promise not in promises]


class ShowDiff(ApiTask):
    diff: dict[str, str]

    def run(self, api: Api) -> Result:
        return Result(diff=self.diff)


def preview(plan: HostPlan) -> HostPlan:
    """What runs in check mode. A new host that does not answer still fails."""
    diff = {
        "before": "".join(f"{change.before}\n" for change in plan.changes if change.before),
        "after": "".join(f"{change.after}\n" for change in plan.changes),
        "before_header": f"{plan.host}, running",
        "after_header": f"{plan.host}, wanted ({plan.level})",
    }
    steps = (Step(Phase.PREPARE, ShowDiff(diff), in_check_mode=True),) if plan.changes else plan.steps
    return replace(plan, steps=steps, drain=False, downloads=(), packages=(), shared=Shared())
