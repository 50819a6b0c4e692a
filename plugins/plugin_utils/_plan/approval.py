"""Holds a plan to one that was approved. Pure.

Work that is done no longer shows in a plan, so what is left must be a part of what was approved.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._common import SlotwiseError, bullets, names, redact, x509
from . import CONTAINERD, KUBELET, Cause, Change, Cluster, Goal, HostPlan, Level, Plan, binding
from .binding import Binding

VARIABLE = "slotwise_approved_plan"
JSON_VERSION = 1
AGAIN = "Make a new plan with slotwise_plan_file, and have that approved."
_MOST_DIFFERENCES = 20


def identity(cluster: Cluster) -> list[str]:
    """Several while the CA is being rotated."""
    return x509.key_hashes(cluster.ca)


def digest(value: str, cluster: Cluster) -> str:
    return binding.digest(value, cluster.config_uid)


def id_of(change: Change, cluster: Cluster) -> str:
    promise = json.dumps(change.promise)
    return digest(promise, cluster) if change.exact else hashlib.sha256(promise.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Approved:
    """What the file allows on one host, or on the cluster as a whole."""

    actions: Sequence[tuple[str, str]] = ()  # Each id, with its reason.
    level: Level = Level.NONE
    drain: bool = False
    restarts: frozenset[str] = frozenset()
    terms: Mapping[str, str] = field(default_factory=dict)
    incomplete: bool = False
    changes_members: bool = False  # Whether it joins or leaves.
    losses: frozenset[str] = frozenset()  # The ids of what its drain may destroy.
    bound: Binding | None = None  # None in a plan of 0.2.0.
    registers: bool = False  # Whether its work creates its Node.
    defragments: bool = False

    @classmethod
    def parse(cls, entry: Mapping[str, Any]) -> "Approved":
        return cls(
            [(str(action["id"]), str(action["reason"])) for action in entry["actions"]],
            Level[entry.get("level", "api").upper()],
            entry.get("drain") is True,
            frozenset(entry.get("restarts", ())),
            dict(entry.get("terms", {})),
            entry["incomplete"] is True,
            any(action["kind"] in ("join", "remove", "etcd_member") for action in entry["actions"]),
            frozenset(str(loss["id"]) for loss in entry.get("losses", ())),
            Binding.parse(entry["bound"]) if "bound" in entry else None,
            any(action["kind"] in ("join", "reregister") for action in entry["actions"]),
            any(action["kind"] == "etcd_defragment" for action in entry["actions"]),
        )


@dataclass(frozen=True)
class ApprovedPlan:
    path: str
    ca: Sequence[str]
    hosts: Mapping[str, Approved]
    cluster: Approved

    @classmethod
    def parse(cls, path: str, content: bytes) -> "ApprovedPlan":
        def refusal(why: str, advice: str = AGAIN) -> SlotwiseError:
            return SlotwiseError(f"{VARIABLE} ({path}) {why}. Nothing was changed. {advice}")

        try:
            document = json.loads(content)
            hosts, cluster = document["hosts"], document["cluster"]
            if document["version"] > JSON_VERSION:
                raise refusal("was written by a newer slotwise.kube", "Upgrade the collection on this controller.")
            if "ca" not in cluster:
                raise refusal("is from slotwise.kube 0.1.0, whose plans do not say which cluster they are for")
            if any(map(_is_refused, (*hosts.values(), cluster))):
                raise refusal("is a plan that was refused, and so is not whole")
            approved = {name: Approved.parse(entry) for name, entry in hosts.items()}
            return cls(path, [str(each) for each in cluster["ca"]], approved, Approved.parse(cluster))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            where = f" ({error})" if isinstance(error, json.JSONDecodeError) else ""
            why = f"is not a plan's JSON, or is damaged{where}"
            raise refusal(why, "Name a file that slotwise_plan_file wrote.") from None

    def binding_of(self, host: str) -> Binding | None:
        return self.hosts[host].bound if host in self.hosts else None

    def check_identity(self, cluster: Cluster) -> None:
        if not set(self.ca) & set(ours := identity(cluster)):
            raise SlotwiseError(
                f"{VARIABLE} ({self.path}) is for another cluster: its CA's key is {names(self.ca) or 'not given'}, "
                f"and this cluster's is {names(ours) or 'not known'}. Nothing was changed. Check the inventory and "
                "that path."
            )

    def check(self, plan: Plan, cluster: Cluster, state: str) -> None:
        """`state` says what has been touched by now."""
        if not plan.empty and any(entry.bound is None for entry in self.hosts.values()):
            raise SlotwiseError(
                f"{VARIABLE} ({self.path}) is from slotwise.kube 0.2.0, whose plans do not say which machines, "
                f"variables and files were approved. {state}. {AGAIN}"
            )
        if found := self.differences(plan, cluster):
            lines = [f"{names(hosts, 9)}: {difference}" for difference, hosts in found.items()]
            more = len(lines) - _MOST_DIFFERENCES
            shown = [*lines[:_MOST_DIFFERENCES], *[f"and {more} more"] * (more > 0)]
            heading = f"The run would do what the approved plan ({self.path}) does not say:"
            raise SlotwiseError(
                f"{bullets(heading, shown)}\n{state}. Undo that difference, or have a new plan approved."
            )

    def differences(self, plan: Plan, cluster: Cluster) -> dict[str, list[str]]:
        """Each with the hosts that have it."""
        cause = None
        if plan.goal is Goal.BALANCE:
            cause = next((entry for entry in self.hosts.values() if entry.changes_members), None)
        found: dict[str, list[str]] = {}
        for name, host in plan.hosts.items():
            approved = self.hosts.get(name, Approved())
            own = _of_follower(host, approved, cause, plan) if cause else _of_host(host, approved, plan, cluster)
            for difference in own:
                found.setdefault(difference, []).append(name)
        if not cause:
            for difference in _unapproved(plan.cluster_changes, self.cluster, cluster, resumed=False):
                found.setdefault(difference, []).append("cluster")
        return found


def runs_hooks(host: HostPlan, plan: Plan) -> bool:
    """Whether the host's work includes the operator's gates and task files."""
    return host.whole_level >= Level.RESTART and plan.goal is not Goal.REMOVE and not plan.offline


def _is_refused(entry: Mapping[str, Any]) -> bool:
    """A plan that lacks only consent is whole, and approving it gives that consent."""
    return bool(set(entry["refusals"]) - {loss.get("refusal") for loss in entry.get("losses", ())})


def _of_host(host: HostPlan, approved: Approved, plan: Plan, cluster: Cluster) -> list[str]:
    if not _has_work(host, plan):
        return []
    changes = list(_of_changes(host, approved, cluster))
    if approved.bound is None:
        return changes or ["the cluster would be changed by its variables, and the approved plan does not have it"]
    # Another machine differs in most other things too, which would only hide the cause.
    return _of_identity(host, approved) or [*changes, *_of_inputs(host, approved, plan)]


def _of_follower(host: HostPlan, approved: Approved, cause: Approved, plan: Plan) -> list[str]:
    """Its lists of API servers and etcd members follow from the `cause`, and cannot be known before that is done."""
    if not _has_work(host, plan):
        return []
    if approved.bound:
        return _of_identity(host, approved) or list(_of_inputs(host, approved, plan))
    # The plan of a removal has only the hosts that leave, so only their gates and task files were approved.
    now = Binding.parse(host.bound)
    if runs_hooks(host, plan) and (now.hook_variables or now.unbindable):
        return list(binding.hook_differences(now, cause.bound or Binding()))
    return []


def _has_work(host: HostPlan, plan: Plan) -> bool:
    """The control plane that stands in for the cluster lends it its variables, and may run its steps."""
    whole = plan.cluster
    stands_in = whole is not None and whole.host == host.host and bool(whole.changes or whole.later)
    return stands_in or bool(host.changes or host.later)


def _of_identity(host: HostPlan, approved: Approved) -> list[str]:
    now = Binding.parse(host.bound)
    earlier = approved.bound or Binding()
    return list(binding.identity_differences(now, earlier, approved.registers))


def _of_inputs(host: HostPlan, approved: Approved, plan: Plan) -> Iterator[str]:
    now = Binding.parse(host.bound)
    earlier = approved.bound or Binding()
    shown = {
        name: f"{name} is {value or 'not set'}; approved was {approved.terms.get(name, 'not set')}"
        for name, value in host.terms.items()
        if (value and redact(value)) != approved.terms.get(name)
    }
    yield from binding.input_differences(now, earlier, shown)
    if runs_hooks(host, plan):
        yield from binding.hook_differences(now, earlier)


def _of_changes(host: HostPlan, approved: Approved, cluster: Cluster) -> Iterator[str]:
    changes = (*host.changes, *host.later)
    resumed = host.unfinished and approved.level >= Level.RESTART
    yield from (unapproved := list(_unapproved(changes, approved, cluster, resumed)))
    if unapproved or not changes:
        return
    if host.whole_level > approved.level:
        yield f"it needs a {host.whole_level}; approved was {approved.level}"
    elif host.drain and not (approved.drain or (approved.incomplete and approved.level >= Level.DRAIN)):
        yield "it would be drained"
    # The kubelet is stopped while containerd restarts, and an interrupted run may have left it so.
    allowed = approved.restarts | ({KUBELET} if resumed and CONTAINERD in approved.restarts else set())
    if (more := host.restarts - allowed) and not approved.incomplete:
        yield f"{', '.join(sorted(more))} would be restarted"


def _unapproved(changes: Sequence[Change], approved: Approved, cluster: Cluster, resumed: bool) -> Iterator[str]:
    """`resumed` is for a host that is half-way through its slot, whose files and processes may be in any state."""
    for change in changes:
        own = id_of(change, cluster)
        reasons = [reason for each, reason in approved.actions if each == own]
        # Another running value is someone's edit, which the reviewer has not seen.
        moved = change.before and change.binding and not change.outcome and change.reason not in reasons
        excused = {Cause.INTERRUPTION: approved.actions, Cause.RELEASE: approved.incomplete}.get(change.cause)
        if (reasons and (resumed or not moved)) or excused or (resumed and not change.binding):
            continue
        subject = change.reason.partition(": ")[0] + ": "
        instead = next((reason for _id, reason in approved.actions if reason.startswith(subject)), "")
        if any(reason == change.reason for _id, reason in approved.actions):
            yield f"{change.reason} (with other values than were approved, which the plan does not show)"
        else:
            yield change.reason + (f" (approved: {instead.removeprefix(subject)})" if instead else "")
