"""Restarts the kubelet and containerd for whichever subjects ask: each once, and only after its checks."""

import os
from dataclasses import replace

from ....module_utils._node import paths
from ....module_utils._node.smoke import SmokeCheck
from ....module_utils._node.subjects.containerd.containerd_change import ContainerdChange
from ....module_utils._node.subjects.control_plane.control_plane import STACKED_ETCD
from ....module_utils._node.subjects.kubelet.kubelet_change import RestartKubelet
from ....module_utils._node.subjects.os_packages import OsUpdate
from ....module_utils._node.transaction import AwaitService, Confirm, RollBack, Settle
from ..._common import Version
from ..._kube.objects.nodes import Node
from ..._plan import (
    CONTAINERD,
    KUBELET,
    Check,
    Cluster,
    Draft,
    Goal,
    Host,
    Level,
    Phase,
    Restarter,
    Trait,
    downloads,
    open_transactions,
)
from ..._plan.components import kernel_defaults, kubeadm, quorum, runtimes, version_change
from ..._plan.inventory.wanted import Wanted
from ..._plan.shared import KubeletRestart, WantedRuntime
from . import (
    eviction_thresholds,
    planned_start,
    pod_admission,
    release_rules,
    restart_checks,
    running_settings,
    smoke_checks,
)
from .planned_start import PlannedStart


def add_steps(host: Host, cluster: Cluster, asked: frozenset[str], draft: Draft) -> None:
    node = cluster.node_of(host)
    is_unverified = open_transactions.is_unverified(host, node, paths.PREVIOUS)
    is_unsettled = is_unverified or open_transactions.is_open(host, paths.PREVIOUS)
    if not (asked or is_unsettled):
        return
    planned = planned_start.of(host, cluster, Draft())
    if KUBELET in asked:
        _check_runtime(host, node, planned, draft)
        _check_kubelet(host, node, planned, draft)
        if kernel_defaults.FILE in planned.start.edit.files:
            draft.note(f"{kernel_defaults.FILE} keeps the sysctls that protectKernelDefaults needs after a reboot")
        draft.share(KubeletRestart(_keeps_readiness(planned)))
    elif asked & kubeadm.PORTS.keys() and _is_harmless(host, node, planned):
        draft.share(Trait.MAY_RESTART_KUBELET)

    if asked & {KUBELET, CONTAINERD}:
        _restart_kubelet(host, cluster, planned, draft)
    elif is_unsettled:
        _settle_kubelet(host, cluster, planned, draft)


def check_unchanged_restart(host: Host, cluster: Cluster, draft: Draft) -> tuple[str | None, list[SmokeCheck]]:
    """For an operation that restarts the kubelet with the files that it has, whatever the inventory wants of them.

    Returns the kubelet's health URL, and its smoke checks.
    """
    wanted = Wanted(waived=host.wanted.waived, drain=host.wanted.drain, timeout=host.wanted.timeout)
    as_it_is = replace(host, wanted=wanted, facts=replace(host.seen, records={}))
    planned = planned_start.of(as_it_is, cluster, Draft())
    _check_kubelet(as_it_is, cluster.node_of(host), planned, draft)
    draft.share(KubeletRestart(_keeps_readiness(planned)))
    checks = smoke_checks.of_restart(as_it_is, cluster, planned.start, None)
    return running_settings.health_url(planned.start.settings), checks


def _check_runtime(host: Host, node: Node, planned: PlannedStart, draft: Draft) -> None:
    if planned.version and planned.version != Version.find(host.kubelet.version):
        wanted = host.shared.find(WantedRuntime)
        release_rules.check_support(host.final or planned.version, wanted.name if wanted else node.runtime, draft)


def _keeps_readiness(planned: PlannedStart) -> bool:
    resets = planned.start.settings.get(("featureGates", "ChangeContainerStatusOnKubeletRestart")) is True
    return planned.version is not None and planned.version.minor >= 35 and not resets


def _settle_kubelet(host: Host, cluster: Cluster, planned: PlannedStart, draft: Draft) -> None:
    runtime = ContainerdChange(runtimes.socket(host)) if runtimes.uses_containerd(host) else None
    url = running_settings.health_url(planned.start.settings)
    # For a rollback to another release, which replaces the static pods.
    stops_etcd = quorum.has_member(host, cluster) and not cluster.external_etcd
    check = quorum.check(host, cluster, Draft(), stops_etcd=stops_etcd) if host.is_control_plane else None
    unchanged = RestartKubelet(
        checks=smoke_checks.of_restart(host, cluster, planned.start, runtime),
        version=None,
        bin_dir=os.path.dirname(host.kubelet.binary),
        package=None,
        binaries=[],
        writes=[],
        state_files=[],
        restart_kubelet=True,
        containerd=runtime,
        reboot=False,
        health_url=url,
        # It is not known where the kubelet answered before that change.
        previous_health_url=None,
        stop_first={},
        quorum=check,
        timeout=host.wanted.timeout,
    )
    if open_transactions.is_open(host, paths.PREVIOUS):
        open_transactions.settle(draft, Level.RESTART, Phase.RESTARTED, unchanged)
    draft.step(Phase.ROLLBACK, RollBack(unchanged))


def _check_kubelet(host: Host, node: Node, planned: PlannedStart, draft: Draft) -> None:
    start = planned.start
    starts = planned.version
    restart_checks.check(host, node, start, planned.pin, starts, draft)
    complaint = restart_checks.rejection(host, start, starts, draft) if starts else None
    if complaint:
        draft.refuse(
            Check.FLAGS,
            f"The {starts} kubelet would not start: {complaint}. Correct that where it is set: in the inventory, in "
            "the kubelet's files on the host, or in the kubelet-config ConfigMap.",
        )
    eviction_thresholds.check_pressure(host, start)
    pod_admission.check(host, node, start, draft)


def _is_harmless(host: Host, node: Node, planned: PlannedStart) -> bool:
    """Whether the kubelet could be restarted as it is, with no repair and no drain."""
    with Draft() as trial:
        restart_checks.check(host, node, planned.start, planned.pin, Version.find(host.kubelet.version), trial)
        pod_admission.check(host, node, planned.start, trial)
    return not (trial.proposal.changes or trial.proposal.refusals)


def _restart_kubelet(host: Host, cluster: Cluster, planned: PlannedStart, draft: Draft) -> None:
    """Adds the kubelet's restart. It is also called where only containerd restarts: the same node step does both."""
    running = Version.find(host.kubelet.version) or cluster.node_of(host).version
    starts = planned.version
    change = version_change.of(host, cluster)
    settings = running_settings.compare(host, planned.start)
    reboots = draft.proposal.level is Level.REBOOT
    restarts_kubelet = KUBELET in draft.proposal.restarts

    # A static pod's UID is a hash of the whole Pod type, and nearly every minor release adds a field to that.
    replaces = bool(restarts_kubelet and running and starts and running.minor != starts.minor)
    if reboots:
        draft.restart("the host")
    elif replaces and host.kubelet.static_pods:
        draft.restart("every static pod")

    stops_etcd = quorum.has_member(host, cluster) and (reboots or (replaces and not cluster.external_etcd))
    stops_api_server = host.is_control_plane and (reboots or replaces)
    check = None
    if stops_etcd or stops_api_server:
        check = quorum.check(host, cluster, draft, stops_etcd=stops_etcd)
        draft.step(Phase.CHECK, check)
    if check or (host.is_control_plane and starts != running):
        draft.share(Trait.DISTURBS_CONTROL_PLANE)

    runtime = None
    if CONTAINERD in draft.proposal.restarts:
        # Any subject may ask for this restart, also where containerd's own has planned no change.
        runtime = host.shared.find(ContainerdChange) or ContainerdChange(runtimes.socket(host))
    changes_runtime = bool(runtime and (runtime.writes or runtime.releases))
    restart = RestartKubelet(
        checks=smoke_checks.of_restart(host, cluster, planned.start, runtime),
        version=str(change.target) if change else None,
        bin_dir=os.path.dirname(host.kubelet.binary),
        package=host.kubelet.package,
        binaries=downloads.binaries(host.kubelet) if change else [],
        writes=planned.start.edit.writes() if restarts_kubelet and cluster.goal is not Goal.PATCH else [],
        state_files=sorted(set(filter(None, settings.disturbing.values()))),
        restart_kubelet=restarts_kubelet,
        containerd=runtime,
        reboot=reboots,
        health_url=running_settings.health_url(planned.start.settings),
        previous_health_url=running_settings.health_url(settings.configured),
        stop_first=_stop_first(host, cluster, replaces) if reboots or replaces else {},
        quorum=check,
        timeout=host.wanted.timeout,
        proxies=host.wanted.proxies,
        awaits_certificate=Trait.AWAITS_SERVING_CERTIFICATE in draft.proposal.shared,
        os_update=host.shared.find(OsUpdate),
        replaces_static_pods=replaces,
        reports_new_version=bool(change and change.target not in (running, cluster.node_of(host).version)),
    )

    is_left_open = open_transactions.is_open(host, paths.PREVIOUS)
    if is_left_open and change and change.runs_kubeadm:
        draft.step(Phase.CHECK, Settle(restart))
    draft.step(Phase.APPLY, restart)
    if reboots:
        draft.step(Phase.REBOOTED, AwaitService(restart) if restart.awaits_certificate else Confirm(restart))
    if restart.awaits_certificate:
        draft.step(Phase.RESTARTED, Confirm(restart))
    changes_kubelet = restarts_kubelet and (change or planned.start.edit.files)
    if changes_runtime or changes_kubelet or is_left_open:
        draft.step(Phase.ROLLBACK, RollBack(restart))


def _stop_first(host: Host, cluster: Cluster, replaces: bool) -> dict[str, str]:
    """Returns the components to stop before the restart, each with its health URL.

    A reboot, or a kubelet of another minor release, kills the API server while clients are still sent to it.

    Stopping it first lets a load balancer turn to the others. A lone one has no others.
    """
    control_plane = host.seen.control_plane
    if not (control_plane and len(cluster.control_planes) > 1):
        return {}
    urls = {name: url for name, url in kubeadm.health_urls(control_plane).items() if name == "kube-apiserver"}
    if replaces and "etcd" in control_plane.manifests:
        # Left running, it would be killed just after the new API server has begun to serve from it.
        urls["etcd"] = STACKED_ETCD
    return urls


RESTARTER = Restarter(frozenset({KUBELET, CONTAINERD}), add_steps)
