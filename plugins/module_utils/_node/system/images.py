"""The container runtime's images."""

from __future__ import annotations

import contextlib
import os
from typing import Iterator

from .. import paths
from ..protocol import NodeError
from .commands import run

CTR = ("ctr", "--namespace", "k8s.io", "images")


def present() -> set[str]:
    try:
        return set(run(*CTR, "list", "--quiet").stdout.split())
    except NodeError:
        return set()


def pull(image: str) -> bool:
    """crictl goes through the runtime's mirrors and credentials; ctr knows only its hosts directory."""
    for command in (("crictl", "pull"), (*CTR, "pull", f"--hosts-dir={paths.CONTAINERD_HOSTS}")):
        with contextlib.suppress(NodeError):
            run(*command, image, timeout=300)
            return True
    return False


@contextlib.contextmanager
def mounted(image: str, root: str) -> Iterator[str]:
    """Its files, at that directory."""
    os.makedirs(root, exist_ok=True)
    try:
        run(*CTR, "mount", image, root)
    except NodeError:
        raise NodeError(f"containerd does not have {image}") from None
    try:
        yield root
    finally:
        run(*CTR, "unmount", "--rm", root)
