"""Restarts a worker's local balancer with another list of API servers."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from pathlib import Path
from typing import Any, Mapping

from . import files
from .orders import Rebalance
from .system import NodeError, Process, answers, is_static_pod, listeners, wait

_LISTEN = re.compile(r"(?m)^[^#\n]*\b(?:listen|bind)\s+127\.0\.0\.1:(\d+)")


def port(config: str) -> int:
    match = _LISTEN.search(config)
    return int(match[1]) if match else 6443


def running(program: str, on_port: int) -> Process | None:
    """Neither is enough alone: an ingress has the same name, and another server may have the port at its address."""
    return next((found for found in listeners(on_port) if is_static_pod(found.pid, program)), None)


def rebalance(order: Rebalance) -> dict[str, Any]:
    wanted = {path: text.encode() for path, text in order.files.items()}
    previous = {path: Path(path).read_bytes() for path in wanted}
    old = running(order.program, order.port)
    try:
        _restart(order, wanted, old)
    except (NodeError, OSError) as error:
        outcome = (
            "No file was changed, so none was put back." if previous == wanted else _put_back(order, previous, old)
        )
        advice = (
            f"Check {' and '.join(wanted)}, the pod's log in /var/log/pods, and that this host reaches the servers."
        )
        raise NodeError(f"The local balancer did not come up. {error} {outcome} {advice}") from None
    return {}


def _put_back(order: Rebalance, previous: Mapping[str, bytes], old: Process | None) -> str:
    current = running(order.program, order.port)
    # One that was never replaced still has the previous configuration.
    untouched = current and old and current.pid == old.pid
    try:
        _restart(order, previous, None if untouched else current)
    except OSError as error:
        return f"The previous files could not be put back: {error}."
    except NodeError as error:
        return f"The previous files are back, but it does NOT work with them either. {error}"
    return "The previous files are back, and it works again."


def _restart(order: Rebalance, contents: Mapping[str, bytes], old: Process | None) -> None:
    # The manifest holds a checksum of the configuration, and the kubelet replaces a pod whose manifest changes.
    replaced = any("/manifests/" in path and _differs(path, data) for path, data in contents.items())
    # Its workers may outlive it for a moment, and hold the same socket.
    stale = {found.pid for found in listeners(order.port)} if old else set()
    for path, data in contents.items():
        files.write(path, data)
    if old and not replaced:
        with contextlib.suppress(ProcessLookupError):
            os.kill(old.pid, signal.SIGTERM)

    def obstacle() -> str | None:
        new = running(order.program, order.port)
        if new is None or new.pid in stale:
            return f"{order.program} has not started again on port {order.port}"
        reached = answers(f"https://127.0.0.1:{order.port}/livez")
        return None if reached else f"no API server answers through {order.program}"

    wait(obstacle, order.timeout)


def _differs(path: str, data: bytes) -> bool:
    """Other line ends, or quotes around the same checksum, make no other pod."""
    old, new = (text.translate(None, b"\r\"'") for text in (Path(path).read_bytes(), data))
    return old != new
