"""Runs the tasks of one module run on a node."""

from __future__ import annotations
from .protocol import NodeError
from .protocol import NodeTask
from .protocol import Result
from typing import Sequence
import contextlib
from .system.commands import exclusive


def run_tasks(tasks: Sequence[NodeTask]) -> list[Result]:
    """In order, up to the first that fails."""
    results: list[Result] = []
    try:
        with exclusive() if any(task.needs_lock for task in tasks) else contextlib.nullcontext():
            for task in tasks:
                values = {name: value for result in results for name, value in result.values.items()}
                results.append(task.with_values(values).run())
    except NodeError as error:
        results.append(error.result)
    except OSError as error:
        results.append(NodeError(str(error)).result)
    return results


def _files_to_send() -> None:
    """Never called. Ansible sends a node the files that a module imports, and the codec loads those that it needs."""
    # pylint: disable=unused-import
    # ruff: noqa: F401, I001
    from . import observe, restarts
    from .subjects import certificates
    from .subjects import etcd_client
    from .subjects import join
    from .subjects import kubeadm_upgrade
    from .subjects import load_balancer
    from .subjects import node_labels
    from .subjects import reboot
    from .subjects import removal
    from .subjects import version
