"""Runs the tasks of one module run on a node."""

from __future__ import annotations

import contextlib
from typing import Sequence

from .protocol import NodeTask, Result, as_node_error
from .system.commands import exclusive


def run_tasks(tasks: Sequence[NodeTask]) -> list[Result]:
    """Runs the tasks in order, up to the first that fails."""
    results: list[Result] = []
    try:
        needs_lock = any(task.needs_lock() for task in tasks)
        with exclusive() if needs_lock else contextlib.nullcontext():
            for task in tasks:
                values = {name: value for result in results for name, value in result.values.items()}
                results.append(task.with_values(values).run() or Result())
    except Exception as error:  # pylint: disable=broad-except
        results.append(as_node_error(error).result)
    return results


def _files_to_send() -> None:
    """Never called. Ansible sends a node the files that a module imports, and the codec loads those that it needs."""
    # pylint: disable=unused-import
    from . import dry_run, gate, observe, preflight
    from .operations import component_files, etcd_members, etcd_restore, foreign_files, host_files, join, lock
    from .operations import rejoin, removal, restored_etcd, snapshots, startup
    from .subjects import add_ons, certificates, load_balancer, node_labels, reboot, version
    from .subjects.containerd import containerd_change
    from .subjects.control_plane import component_config, kubeadm_config, kubeadm_upgrade, named_files
    from .subjects.etcd import etcd_client, etcd_health, etcd_service, etcd_upkeep
    from .subjects.kubelet import container_probes, kubelet_change
