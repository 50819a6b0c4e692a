"""The images in a node's container runtime."""

from __future__ import annotations

import contextlib

from ..protocol import NodeError
from .commands import run

CTR = ("ctr", "--namespace", "k8s.io", "images")


def present_images() -> set[str]:
    try:
        return set(run(*CTR, "list", "--quiet").stdout.split())
    except NodeError:
        return set()


def pull_image(image: str) -> bool:
    """crictl goes through the runtime's mirrors and credentials; ctr knows only its hosts directory."""
    for command in (("crictl", "pull"), (*CTR, "pull", "--hosts-dir=/etc/containerd/certs.d")):
        with contextlib.suppress(NodeError):
            run(*command, image, timeout=300)
            return True
    return False
