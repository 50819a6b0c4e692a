"""Waits for a control plane to be whole, before it is taken down and after it is back."""

from __future__ import annotations

import os
import time
from typing import Any

from . import etcd, paths
from .orders import Spare, Steady
from .system import NodeError, answers, host_processes, wait


def check(order: Spare) -> dict[str, Any]:
    """Early, to spare the node a drain that would be in vain. `prepare_to_stop` has the last word."""
    wait(lambda: _obstacle(order), order.timeout, interval=0.5)
    return {"changed": False}


def prepare_to_stop(order: Spare | None) -> None:
    """To be called right before an API server or an etcd member is stopped, with nothing slow in between."""
    if order is None:
        return
    try:
        check(order)
        if order.stops_etcd and not _member_is_down():
            etcd.step_down(order.addresses, order.timeout)
    except NodeError as error:
        what = "etcd member" if order.stops_etcd else "API server"
        raise NodeError(f"This host's {what} was not stopped. {error}") from None


def _obstacle(order: Spare) -> str | None:
    if _member_is_down():
        return None
    if order.needs_etcd and (trouble := etcd.trouble(order.addresses if order.stops_etcd else ())):
        return trouble
    if order.other_servers and not any(answers(f"https://{server}/readyz") for server in order.other_servers):
        return f"no other API server answers ({', '.join(order.other_servers)}). Fix one, then run again"
    return None


def _is_stacked() -> bool:
    return os.path.exists(f"{paths.MANIFESTS}/etcd.yaml")


def _member_is_down() -> bool:
    """Then this control plane serves nobody, and stopping it takes nothing away."""
    return _is_stacked() and not host_processes("etcd") and not etcd.answers()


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

    try:
        wait(obstacle, order.timeout, interval=0.5)
    except NodeError as error:
        trouble = None if _member_is_down() else etcd.trouble(order.addresses)
        if trouble:
            raise NodeError(f"{error} The kubelet is not the cause, and stays as it is: {trouble}.") from None
        raise NodeError(str(error), kubelet_at_fault=True) from None
    etcd.await_health(order.timeout)
    return {"changed": False}
