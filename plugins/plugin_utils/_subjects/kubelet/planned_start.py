"""How the kubelet will next start, after all that its slot will have changed."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..._common import Version
from ..._plan import Cluster, Draft, Host, Trait
from ..._plan.components import layouts, version_change
from . import kubelet_upgrade, restart_checks
from .kubelet_upgrade import Rewrite
from .next_start import NextStart, next_start


@dataclass(frozen=True)
class PlannedStart:
    start: NextStart
    version: Version | None
    pin: Mapping[str, str]  # From `restart_checks.pinned_name`.
    rewrite: Rewrite | None  # Of its files, if kubeadm is to write them.


def of(host: Host, cluster: Cluster, draft: Draft) -> PlannedStart:
    """`draft` only gets the dry runs that this needs."""
    layout = layouts.detect(host.seen)
    change = version_change.of(host, cluster)
    pin = restart_checks.pinned_name(host, layout, Trait.REBOOTS in host.shared)
    starts = version_change.of_next_start(host, cluster)
    if not (change and change.runs_kubeadm and layout.kubeadm_writes_config):
        return PlannedStart(next_start(host, cluster, layout, pin), starts, pin, None)
    flags = {**host.kubelet.files, **pin}.get(layout.flags_path, "")
    dropped: set[str] = set()
    while True:
        rewrite = kubelet_upgrade.rewrite(host, layout, cluster, change.target, flags, dropped)
        start = next_start(host, cluster, layout, rewrite.files)
        gate = restart_checks.unknown_gate(restart_checks.rejection(host, start, change.target, draft) or "")
        if gate is None or gate in dropped or not kubelet_upgrade.may_drop(host, cluster, gate):
            return PlannedStart(start, starts, pin, rewrite)
        dropped.add(gate)
