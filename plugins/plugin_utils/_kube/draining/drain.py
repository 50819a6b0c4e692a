"""Takes one node out of service, and puts it back."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from ..._common import SlotwiseError, bullets, span
from .. import events, health, permissions, records
from ..client import Client
from ..objects.pods import Pod, pods_on
from ..records import Cordon
from . import consent, eviction_record, kubelet_watch, preconditions, recreation, surge
from .consent import ConsentError
from .disruption_budgets import Workloads
from .drain_options import DrainOptions
from .eviction import PodRemover
from .preconditions import DrainError
from .recreation import NotRecreated, RecreationCheck
from .surge import Surges
from .workloads import OrphanFinder

API_PATIENCE = 120


@dataclass
class DrainResult:
    cordon: Cordon  # The cordon that the Node had before.
    changed: bool = False
    evicted: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def preview(client: Client, node: str, options: DrainOptions) -> DrainResult:
    """Returns what `drain` would do. For a node that can never drain, it fails as `drain` would."""
    patient = client.patient(API_PATIENCE)
    cordon = records.cordon_of(records.get_node(patient, node))
    if not options.enabled:
        return DrainResult(cordon)

    permissions.require(patient, permissions.DRAIN_CHECKS)
    workloads = preconditions.drainable(patient, node, options, Surges(client))
    preconditions.require_webhooks(patient, node, workloads, options, progress=None)
    if not options.waives_recreation:
        recreation.require_no_failed_drain(patient, node)

    moving = sorted(pod.key for pod in workloads.pods_on(node) if options.moves(pod))
    return DrainResult(cordon, changed=bool(moving) or cordon is Cordon.NONE, evicted=moving)


def drain(client: Client, node: str, options: DrainOptions, progress: Callable[[str], None]) -> DrainResult:
    """Cordon the node and move its pods. If that fails, our cordon is lifted: the node is as fit for work as before."""
    if not options.enabled:
        return preview(client, node, options)

    patient = client.patient(API_PATIENCE)
    surges = Surges(patient, events.operator())
    boot = _boot_id(patient, node)
    permissions.require(patient, permissions.DRAIN_CHECKS)
    workloads = preconditions.drainable(patient, node, options, surges)
    moving = [pod for pod in workloads.pods_on(node) if options.moves(pod)]
    if kubelet_watch.await_watching(client, node, moving, progress):
        # Other drains may have brought it more pods meanwhile.
        workloads = preconditions.drainable(patient, node, options, surges)
    preconditions.require_webhooks(patient, node, workloads, options, progress)
    recreation_check = RecreationCheck(patient, node, progress, waived=options.waives_recreation)
    recreation_check.require_earlier_drains()

    cordon_before = _cordon(patient, node, boot, workloads.pods_on(node))
    events.emit(client, node, "DrainStarted", f"{events.operator()} is draining the node")

    def guard(removal: PodRemover) -> None:
        # A pod may be given an annotation while a PodDisruptionBudget holds it.
        consent.require_eviction(node, removal.left.values(), options, f"{node} did not drain:")
        recreation_check.look(removal.removed)

    removal = PodRemover(client, node, progress, guard)
    outcome = DrainResult(cordon_before)
    try:
        recreation_check.begin(_await_jobs(patient, node, options, progress))
        try:
            if options.surge:
                _start_replacements(patient, node, options, surges, progress)
                _require_drainable_after_surges(node, workloads, options, surges)
            _remove_pods(patient, node, options, removal, outcome.warnings)
            tolerated = None
        except SlotwiseError as error:
            if options.required or isinstance(error, ConsentError | NotRecreated):
                raise
            tolerated = error
            _abandon(client, node, options, error)
        recreation_check.finish([*removal.removed, *removal.abandoned])
    except SlotwiseError as error:
        with suppress(SlotwiseError):
            recreation_check.give_up(removal.removed)
        _abandon(client, node, options, error)
        raise DrainError(f"{error}\n{_uncordon_after_failure(patient, node, options)}") from None

    if tolerated:
        outcome.warnings.append(f"{tolerated}\nGoing on, since upgrade_node_fail_if_drain_fails is false.")
    else:
        events.emit(client, node, "Drained", f"Pods moved off the node: {len(removal.removed)}")
    outcome.warnings += [f"There is {decline}." for decline in surges.declines()]
    _note_removed(node, removal, outcome)
    return outcome


def uncordon(
    client: Client,
    node: str,
    timeout: float,
    since: int | None = None,
    version: str | None = None,
    daemonsets: bool = False,
) -> Cordon:
    """Wait until the node is fit for pods, then lift our cordon. If it is not, it stays cordoned and keeps its slot."""
    patient = client.patient(API_PATIENCE)
    deadline = time.monotonic() + timeout
    stored = records.get_node(patient, node)
    record = records.read(stored, records.CORDON) or {}
    try:
        health.await_ready(client, node, timeout=timeout, since=since, version=version)
        if daemonsets and records.cordon_of(stored) is not Cordon.OPERATOR:
            seconds_left = max(round(deadline - time.monotonic()), 0)
            has_rebooted = record.get("boot") != _boot_id(patient, node)
            old_starts = record.get("daemon_starts", ()) if has_rebooted else ()
            health.await_daemonsets(client, node, seconds_left, record.get("unready_daemonsets", ()), old_starts)
    except health.WaitTimeout as error:
        events.emit(client, node, "VerificationFailed", str(error), warning=True)
        if records.cordoned_by_us(stored):
            raise health.WaitTimeout(
                f"{error} The node stays cordoned, and keeps its slot until a run finishes it."
            ) from None
        raise

    eviction_record.clear_interrupted(patient, stored)
    cordon = records.uncordon(patient, node)
    if cordon is Cordon.OURS:
        events.emit(client, node, "Uncordoned", f"{events.operator()} found the node Ready and put it back in service")
    return cordon


def warnings_after_uncordon(node: str, cordon: Cordon) -> list[str]:
    if cordon is Cordon.OPERATOR:
        return [f"{node} stays cordoned: someone else cordoned it. `kubectl uncordon {node}` lifts that."]
    return []


def _cordon(client: Client, node: str, boot: str, pods: list[Pod]) -> Cordon:
    """Cordons the node, and records how its DaemonSet pods are, for `uncordon` to compare with."""
    return records.cordon(
        client,
        node,
        events.operator(),
        boot=boot,
        unready_daemonsets=sorted({pod.workload for pod in health.unready_daemons(pods)}),
        daemon_starts=sorted({pod.started for pod in pods if pod.daemon and pod.started}),
    )


def _boot_id(client: Client, node: str) -> str:
    status = records.get_node(client, node).get("status", {})
    return str(status.get("nodeInfo", {}).get("bootID", ""))


def _await_jobs(client: Client, node: str, options: DrainOptions, progress: Callable[[str], None]) -> list[Pod]:
    """Waits for the Jobs' pods that ask not to be evicted. Returns the pods to evict, all of which have consent.

    Nothing is evicted meanwhile, so a Job that outlasts the deadline leaves the node as it was.
    """
    orphans = OrphanFinder(client)
    pods: list[Pod] = []

    def obstacle() -> str | None:
        nonlocal pods
        pods = [pod for pod in orphans.resolved(pods_on(client, node)) if options.moves(pod)]
        consent.require(node, pods, options, f"{node} did not drain:")
        jobs = [pod for pod in pods if consent.is_awaited(pod, options)]
        if not jobs:
            return None
        return f"{node} is draining: the Job's pod {jobs[0].key} has yet to finish ({jobs[0].protection})"

    timeout = options.eviction.timeout * (options.eviction.retries + 1)
    still_running = health.poll(obstacle, timeout, progress=progress)
    if still_running:
        heading = f"{node} did not drain, as a Job still runs after {span(timeout)} (drain_timeout, drain_retries):"
        consent.require_eviction(node, pods, options, heading)
    return pods


def _start_replacements(
    client: Client, node: str, options: DrainOptions, surges: Surges, progress: Callable[[str], None]
) -> None:
    """Surges the node's pods, and returns when each replacement is Ready or has been given up.

    The wait has no deadline here, because `Surges.is_pending` keeps one for each pod.
    """

    def obstacle() -> str | None:
        pods = [pod for pod in pods_on(client, node) if surges.applies(pod, options)]
        for pod in pods:
            if not pod.surge:
                surges.start(pod)
        late = [pod for pod in pods if not pod.surge or surges.is_pending(pod, options)]
        if not late:
            return None
        return f"{node} is draining: the replacement of pod {late[0].key} is not Ready yet"

    health.poll(obstacle, interval=0.3, progress=progress)


def _require_drainable_after_surges(node: str, workloads: Workloads, options: DrainOptions, surges: Surges) -> None:
    """Raises DrainError if a budget needs a surge that was declined, as it would hold every attempt to its end.

    `workloads` has the budgets as they were before the drain.
    """
    if not surges.declined:
        return
    if reasons := workloads.never(node, options):
        raise DrainError(bullets(f"{node} did not drain:", [*reasons, *surges.declines()]))


def _remove_pods(client: Client, node: str, options: DrainOptions, removal: PodRemover, warnings: list[str]) -> None:
    def remaining(pods: list[Pod]) -> list[Pod]:
        abandoned = {pod.uid for pod in removal.abandoned}
        return [pod for pod in pods if options.moves(pod) and pod.uid not in abandoned]

    def remove(pods: list[Pod]) -> None:
        removal.add(pods)
        removal.run(options.eviction)
        if options.fallback:
            removal.run(options.deletion, delete=True)
        if removal.left:
            limits = f"drain_timeout {options.eviction.timeout:g}s, drain_retries {options.eviction.retries}"
            raise DrainError(bullets(f"{node} did not drain ({limits}):", removal.obstacles()))

    remove(remaining(OrphanFinder(client).resolved(pods_on(client, node))))

    # The scheduler may have placed a pod here before it saw the cordon.
    arrivals = remaining(pods_on(client, node))
    late = [pod for pod in arrivals if not pod.tolerates_cordon]
    if late:
        remove(late)
        arrivals = remaining(pods_on(client, node))
    if arrivals:
        heading = f"{node} did not drain, as pods came in spite of the cordon:"
        consent.require_eviction(node, arrivals, options, heading)
        warnings.append(f"Pods came back to {node} in spite of the cordon: {', '.join(pod.key for pod in arrivals)}.")

    if options.detach_timeout and any(pod.claims for pod in removal.removed):
        try:
            health.await_volumes_detached(client.patient(0), node, options.detach_timeout)
        except health.WaitTimeout as error:
            warnings.append(str(error))


def _note_removed(node: str, removal: PodRemover, outcome: DrainResult) -> None:
    gone = [*removal.removed, *removal.abandoned]
    outcome.evicted = sorted(pod.key for pod in gone if pod.uid not in removal.deleted)
    outcome.deleted = sorted(pod.key for pod in gone if pod.uid in removal.deleted)
    outcome.changed = bool(gone) or outcome.cordon is Cordon.NONE

    def warn(fate: str, keys: list[str]) -> None:
        if keys:
            outcome.warnings.append(f"Pods on {node} {fate}: {', '.join(keys)}.")

    warn("deleted in spite of any PodDisruptionBudget (drain_fallback_enabled)", outcome.deleted)
    warn("gone for good, having no controller", [pod.key for pod in gone if not (pod.owner or pod.finished)])
    warn("not confirmed stopped, since the node is not Ready", [pod.key for pod in removal.abandoned])


def _abandon(client: Client, node: str, options: DrainOptions, error: SlotwiseError) -> None:
    """Gives surged pods back to their ReplicaSets, and tells the Node's Events of the failure."""
    if options.surge:
        patient = client.patient(API_PATIENCE)
        with suppress(SlotwiseError):
            surge.give_back(patient, pods_on(patient, node))
    events.emit(client, node, "DrainFailed", str(error), warning=True)


def _uncordon_after_failure(client: Client, node: str, options: DrainOptions) -> str:
    if not options.uncordon_on_failure:
        return "It stays cordoned (upgrade_node_uncordon_after_drain_failure), and keeps its slot."
    try:
        cordon = records.uncordon(client, node)
    except SlotwiseError as error:
        return f"It stays cordoned until the next run, since lifting the cordon failed too: {error}"
    state = "It was cordoned before, and stays so." if cordon is Cordon.OPERATOR else "Its cordon was lifted."
    return f"{state} Clear the cause and run again; docs/steering.md lists the remedies."
