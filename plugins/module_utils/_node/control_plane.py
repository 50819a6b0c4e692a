"""Waits for a control plane to be whole, before it is taken down and after it is back."""

from __future__ import annotations

import time
from typing import Any

from . import etcd
from .kubelet import answers
from .orders import Spare, Steady
from .system import host_processes, wait


def spare(order: Spare) -> dict[str, Any]:
    etcd.await_health(order.timeout)
    etcd.step_down(order.addresses, order.timeout)
    return {"changed": False}


def await_steady(order: Steady) -> dict[str, Any]:
    """A kubelet of another minor release replaces every static pod, some seconds after it has started."""
    pids: dict[str, int] = {}
    since = time.monotonic()

    def obstacle() -> str | None:
        nonlocal pids, since
        now = {name: process.pid for name, process in host_processes("etcd", *order.components).items()}
        down = [name for name, url in order.components.items() if name not in now or not answers(url)]
        if down or now != pids:
            pids, since = now, time.monotonic()
        if down:
            return f"{', '.join(down)} does not answer"
        return None if time.monotonic() - since >= order.seconds else "the control plane's components keep restarting"

    wait(obstacle, order.timeout, interval=0.5)
    etcd.await_health(order.timeout)
    return {"changed": False}
