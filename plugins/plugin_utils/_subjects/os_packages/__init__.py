"""Updates of the operating system's packages, and the reboot that they may need."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

from ....module_utils._node.subjects.os_packages import (
    AwaitEtcdMember,
    DownloadOsUpdates,
    FindOsUpdates,
    OsPackages,
    OsUpdate,
    UpdateEtcdHost,
)
from ....module_utils._node.system.packages.updates import Offer, Update
from ..._common import boolean, choice, names, variable
from ..._plan import (
    KUBELET,
    Cause,
    Change,
    Check,
    Cluster,
    Draft,
    Goal,
    Host,
    Level,
    Phase,
    Probe,
    Refusal,
    Role,
    Subject,
    Trait,
    proposes,
)
from ..._plan.components import etcd_hosts, quorum
from ..._plan.shared import OsUpdates


def _scope(value: object) -> str:
    if str(value).strip().lower() in ("false", "no", "off"):
        return "none"
    return choice("security", "all", "none")(value)


@dataclass(frozen=True)
class Variables:
    scope: str | None = variable("slotwise_os_updates", _scope)
    may_reboot: bool = variable("slotwise_reboot", boolean, default=True)


def wanted_updates(host: Host, goal: Goal) -> OsUpdates | None:
    """`patch` takes security updates unless it is told otherwise. `upgrade` takes none unless it is told to."""
    scope = host.wanted.of(Variables).scope
    if goal is Goal.PATCH:
        scope = scope or "security"
    if goal not in (Goal.PLAN, Goal.UPGRADE, Goal.PATCH) or scope in (None, "none"):
        return None
    return OsUpdates(security_only=scope == "security")


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    if host.os_updates is None:
        return
    found = host.fact(OsPackages)
    if found.problem:
        raise Refusal(f"Its pending updates cannot be listed. {found.problem}")
    _check_repositories(host.os_updates, found.offer, draft)

    is_node = host.roles != {Role.ETCD}
    level = Level.DRAIN if is_node else Level.RESTART
    versions = {update.name: update.version for update in found.updates}
    draft.share(replace(host.os_updates, versions=versions))
    draft.add(changes=_changes(tuple(found.updates), level))
    if found.is_interrupted:
        draft.change("os_repair", level, "an interrupted dpkg is finished", cause=Cause.INTERRUPTION)
    installs = bool(draft.proposal.changes)
    if installs and not host.in_slot:
        draft.step(Phase.STAGE, DownloadOsUpdates(versions), is_never_postponed=True)

    reboots_if_needed = _plan_reboot(host, found, installs, draft)
    if not draft.proposal.changes:
        return
    update = OsUpdate(versions, installs, reboots_if_needed, host.wanted.proxies)
    if is_node:
        draft.share(update)
        draft.restart(KUBELET)
    else:
        _update_etcd_host(host, cluster, update, draft)


def _check_repositories(wanted: OsUpdates, offer: Offer, draft: Draft) -> None:
    if offer.complaint:
        problem = f"A package repository cannot be read, so updates may be missing: {offer.complaint.rstrip('.')}."
        draft.refuse(Check.REPOSITORIES, f"{problem} Fix it, or remove it from the host.")
    elif wanted.security_only and not offer.knows_security:
        raise Refusal(
            "None of its package repositories says which updates are for security, so none would ever be installed. "
            "Add the distribution's security repository, or set slotwise_os_updates to all or none."
        )
    if offer.spared:
        draft.note(f"not updated, as Kubernetes, the container runtime and etcd would move: {names(offer.spared, 8)}")


@lru_cache(maxsize=64)
def _changes(updates: tuple[Update, ...], level: Level) -> tuple[Change, ...]:
    """Most hosts of a fleet have the same hundred updates, so their changes are made once."""
    draft = Draft()
    for update in updates:
        subject = f"the package {update.name}"
        outcome = f"{subject} {update.version}"
        draft.differs("os_package", level, subject, update.installed or "none", update.version, outcome=outcome)
    return draft.proposal.changes


def _plan_reboot(host: Host, found: OsPackages, installs: bool, draft: Draft) -> bool:
    """Returns whether the reboot is left open until the updates are installed."""
    if Trait.REBOOTS in host.shared or not (installs or found.reboot_reason):
        return False
    if not host.wanted.of(Variables).may_reboot:
        why = found.reboot_reason or "its updates may need that"
        draft.note(f"it is not rebooted, as slotwise_reboot is false, though {why}")
        return False

    draft.share(Trait.REBOOTS)
    if installs:
        draft.change("reboot", Level.REBOOT, "a reboot, if its updates need one", outcome="a reboot")
    else:
        reason = f"a reboot is pending: {found.reboot_reason}"
        draft.change("reboot", Level.REBOOT, reason, outcome="a reboot")
    return installs


def _update_etcd_host(host: Host, cluster: Cluster, update: OsUpdate, draft: Draft) -> None:
    if etcd_hosts.member(host, cluster) is None:
        raise Refusal(
            "It is in the group etcd, and no member of the cluster's etcd is found on it, so its quorum cannot be "
            "guarded. Set slotwise_os_updates: none for this host."
        )
    may_reboot = draft.proposal.level is Level.REBOOT
    check = quorum.check(host, cluster, draft, stops_etcd=True)
    draft.step(Phase.CHECK, check)
    draft.step(Phase.APPLY, UpdateEtcdHost(update, may_reboot, check))
    draft.step(Phase.REBOOTED, AwaitEtcdMember(host.wanted.timeout))
    if may_reboot:
        draft.add(restarts=frozenset({"the host"}))
        draft.share(Trait.INTERRUPTS_ETCD)


def probe(host: Host) -> Probe | None:
    wanted = host.os_updates
    if wanted is None:
        return None
    fixed = None if wanted.versions is None else dict(wanted.versions)
    return FindOsUpdates(wanted.security_only, fixed, host.wanted.proxies)


SUBJECT = Subject(
    propose,
    roles=(Role.CONTROL_PLANE, Role.WORKER, Role.ETCD),
    goals=(Goal.UPGRADE, Goal.PATCH),
    variables=Variables,
    probe=probe,
)
