"""Restarts a worker's local balancer with another list of API servers."""

from __future__ import annotations

import contextlib
import os
import signal
from typing import Any

from . import files
from .kubelet import answers
from .orders import Rebalance
from .system import host_processes, wait


def rebalance(order: Rebalance) -> dict[str, Any]:
    old = host_processes(order.program).get(order.program)
    # The manifest holds a checksum of the configuration, and the kubelet replaces a pod whose manifest changes.
    replaced = any("/manifests/" in path and files.read(path) != text for path, text in order.files.items())
    for path, text in order.files.items():
        files.write(path, text)
    if old and not replaced:
        with contextlib.suppress(ProcessLookupError):
            os.kill(old.pid, signal.SIGTERM)

    def obstacle() -> str | None:
        new = host_processes(order.program).get(order.program)
        if new is None or (old and new.pid == old.pid):
            return f"{order.program} has not started again"
        reached = answers(f"https://127.0.0.1:{order.port}/livez")
        return None if reached else f"no API server answers through {order.program}"

    wait(obstacle, order.timeout)
    return {}
