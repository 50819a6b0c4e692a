"""The container runtime's images."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Iterator

from .. import paths
from ..protocol import NodeError
from .commands import run

CTR = ("ctr", "--namespace", "k8s.io", "images")
_TRIAL = "slotwise-trial"
_TRIAL_SECONDS = 3


def present() -> set[str]:
    try:
        return set(run(*CTR, "list", "--quiet").stdout.split())
    except NodeError:
        return set()


def pull(image: str) -> bool:
    """Returns whether the image could be pulled.

    crictl comes first, as it goes through the runtime's mirrors and credentials; ctr knows only its hosts directory.
    """
    for command in (("crictl", "pull"), (*CTR, "pull", f"--hosts-dir={paths.CONTAINERD_HOSTS}")):
        with contextlib.suppress(NodeError):
            run(*command, image, timeout=300)
            return True
    return False


def exits_at_once(image: str, socket: str) -> bool:
    """Runs the image for a moment, with no network. False also if `ctr` cannot start it, which says little of it."""
    ctr = ("ctr", "--address", socket, "--namespace", "k8s.io")

    def remove() -> None:
        run(*ctr, "tasks", "delete", "--force", _TRIAL, check=False)
        run(*ctr, "containers", "delete", _TRIAL, check=False)

    try:
        remove()
        try:
            run(*ctr, "run", "--detach", "--null-io", image, _TRIAL)
            time.sleep(_TRIAL_SECONDS)
            tasks = [line.split() for line in run(*ctr, "tasks", "list").stdout.splitlines()]
        finally:
            remove()
    except NodeError:
        return False
    return any(task[0] == _TRIAL and task[-1] == "STOPPED" for task in tasks)


@contextlib.contextmanager
def mounted(image: str, root: str) -> Iterator[str]:
    """Mounts the image's files at the directory `root`."""
    os.makedirs(root, exist_ok=True)
    try:
        run(*CTR, "mount", image, root)
    except NodeError:
        raise NodeError(f"containerd does not have {image}") from None
    try:
        yield root
    finally:
        run(*CTR, "unmount", "--rm", root)
