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
    """Returns the hashes of the CA's keys. There are several while the CA is being rotated."""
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
    os_packages: Mapping[str, str] | None = None  # The versions, if the plan has looked for updates.

    @classmethod
    def parse(cls, entry: Mapping[str, Any]) -> "Approved":
        return cls(
            actions=[(str(action["id"]), str(action["reason"])) for action in entry["actions"]],
            level=Level[entry.get("level", "api").upper()],
            drain=entry.get("drain") is True,
            restarts=frozenset(entry.get("restarts", ())),
            terms=dict(entry.get("terms", {})),
            incomplete=entry["incomplete"] is True,
            changes_members=any(action["kind"] in ("join", "remove", "etcd_member") for action in entry["actions"]),
            losses=frozenset(str(loss["id"]) for loss in entry.get("losses", ())),
            bound=Binding.parse(entry["bound"]) if "bound" in entry else None,
            registers=any(action["kind"] in ("join", "reregister") for action in entry["actions"]),
            defragments=any(action["kind"] == "etcd_defragment" for action in entry["actions"]),
            os_packages=_versions(entry.get("os_packages")),
        )


def _versions(stored: Mapping[str, Any] | None) -> dict[str, str] | None:
    return None if stored is None else {name: str(version) for name, version in stored.items()}


@dataclass(frozen=True)
class ApprovedPlan:
    path: str
    ca: Sequence[str]
    hosts: Mapping[str, Approved]
    cluster: Approved
    sha256: str = field(default="", compare=False)  # Of the file.

    @classmethod
    def parse(cls, path: str, content: bytes) -> "ApprovedPlan":
        def refusal(why: str, advice: str = AGAIN) -> SlotwiseError:
            return SlotwiseError(f"{VARIABLE} ({path}) {why}. Nothing was changed. {advice}")

        try:
            document = json.loads(content)
            hosts = document["hosts"]
            cluster = document["cluster"]
            if document["version"] > JSON_VERSION:
                raise refusal("was written by a newer slotwise.kube", "Upgrade the collection on this controller.")
            if "ca" not in cluster:
                raise refusal("is from slotwise.kube 0.1.0, whose plans do not say which cluster they are for")
            if any(map(_is_refused, (*hosts.values(), cluster))):
                raise refusal("is a plan that was refused, and so is not whole")
            approved = {name: Approved.parse(entry) for name, entry in hosts.items()}
            ca = [str(key_hash) for key_hash in cluster["ca"]]
            return cls(path, ca, approved, Approved.parse(cluster), hashlib.sha256(content).hexdigest())
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            where = f" ({error})" if isinstance(error, json.JSONDecodeError) else ""
            why = f"is not a plan's JSON, or is damaged{where}"
            raise refusal(why, "Name a file that slotwise_plan_file wrote.") from None

    def binding_of(self, host: str) -> Binding | None:
        return self.hosts[host].bound if host in self.hosts else None

    def check_identity(self, cluster: Cluster) -> None:
        ours = identity(cluster)
        if not set(self.ca) & {*ours, *x509.replaced_hashes(cluster.ca)}:
            raise SlotwiseError(
                f"{VARIABLE} ({self.path}) is for another cluster: its CA's key is {names(self.ca) or 'not given'}, "
                f"and this cluster's is {names(ours) or 'not known'}. Nothing was changed. Check the inventory and "
                "that path."
            )

    def check(self, plan: Plan, cluster: Cluster, state: str) -> None:
        """Raises SlotwiseError if the plan goes beyond the approved one. `state` says what has been touched by now."""
        if not plan.empty and any(entry.bound is None for entry in self.hosts.values()):
            raise SlotwiseError(
                f"{VARIABLE} ({self.path}) is from slotwise.kube 0.2.0, whose plans do not say which machines, "
                f"variables and files were approved. {state}. {AGAIN}"
            )
        if differences := self.differences(plan, cluster):
            lines = [f"{names(hosts, 9)}: {difference}" for difference, hosts in differences.items()]
            shown = lines[:_MOST_DIFFERENCES]
            if len(lines) > _MOST_DIFFERENCES:
                shown.append(f"and {len(lines) - _MOST_DIFFERENCES} more")
            heading = f"The run would do what the approved plan ({self.path}) does not say:"
            raise SlotwiseError(
                f"{bullets(heading, shown)}\n{state}. Undo that difference, or have a new plan approved."
            )

    def differences(self, plan: Plan, cluster: Cluster) -> dict[str, list[str]]:
        """Returns each difference from the approved plan, with the hosts that have it."""
        cause = None
        if plan.goal is Goal.UPDATE_ENDPOINTS:
            cause = next((entry for entry in self.hosts.values() if entry.changes_members), None)

        hosts_by_difference: dict[str, list[str]] = {}
        for name, host in plan.hosts.items():
            approved = self.hosts.get(name, Approved())
            of_host = _of_follower(host, approved, cause, plan) if cause else _of_host(host, approved, plan, cluster)
            for difference in of_host:
                hosts_by_difference.setdefault(difference, []).append(name)
        if not cause:
            for difference in _unapproved(plan.cluster_changes, self.cluster, cluster, resumed=False):
                hosts_by_difference.setdefault(difference, []).append("cluster")
        return hosts_by_difference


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
    """Compares a host whose lists of API servers and etcd members follow a join or a removal, the `cause`.

    Those lists cannot be known before the cause is done, so only the host's identity and inputs are compared.
    """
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
    stands_in = plan.cluster is not None and plan.cluster.host == host.host and bool(plan.cluster.all_changes)
    return stands_in or bool(host.all_changes)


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
    resumed = host.unfinished and approved.level >= Level.RESTART
    unapproved = list(_unapproved(host.all_changes, approved, cluster, resumed))
    yield from unapproved
    if unapproved or not host.all_changes:
        return

    if host.whole_level > approved.level:
        yield f"it needs a {host.whole_level}; approved was {approved.level}"
    elif host.drain and not (approved.drain or (approved.incomplete and approved.level >= Level.DRAIN)):
        yield "it would be drained"

    allowed = set(approved.restarts)
    if resumed and CONTAINERD in approved.restarts:
        # The kubelet is stopped while containerd restarts, and an interrupted run may have left it so.
        allowed.add(KUBELET)
    extra_restarts = host.restarts - allowed
    if extra_restarts and not approved.incomplete:
        yield f"{', '.join(sorted(extra_restarts))} would be restarted"


def _unapproved(changes: Sequence[Change], approved: Approved, cluster: Cluster, resumed: bool) -> Iterator[str]:
    """Describes each change that the approval does not cover."""
    for change in changes:
        if _is_covered(change, approved, cluster, resumed):
            continue
        subject = change.reason.partition(": ")[0] + ": "
        instead = next((reason for _id, reason in approved.actions if reason.startswith(subject)), "")
        if any(reason == change.reason for _id, reason in approved.actions):
            yield f"{change.reason} (with other values than were approved, which the plan does not show)"
        elif instead:
            yield f"{change.reason} (approved: {instead.removeprefix(subject)})"
        else:
            yield change.reason


def _is_covered(change: Change, approved: Approved, cluster: Cluster, resumed: bool) -> bool:
    """`resumed` is for a host that is half-way through its slot, whose files and processes may be in any state."""
    if change.cause is Cause.INTERRUPTION and approved.actions:
        return True
    if change.cause is Cause.RELEASE and approved.incomplete:
        return True

    change_id = id_of(change, cluster)
    reasons = [reason for action_id, reason in approved.actions if action_id == change_id]
    if resumed:
        return bool(reasons) or not change.binding
    # Another running value is someone's edit, which the reviewer has not seen.
    was_edited = change.before and change.binding and not change.outcome and change.reason not in reasons
    return bool(reasons) and not was_edited
