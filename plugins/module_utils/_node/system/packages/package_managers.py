"""The package managers, and which of them owns a binary."""

from __future__ import annotations

import shutil

from .. import files
from ..commands import run
from .apt import Apt
from .dnf import Dnf
from .package_manager import PackageManager

MANAGERS: dict[str, PackageManager] = {"deb": Apt(), "rpm": Dnf()}
FORMATS = {"apt": "deb", "dnf": "rpm"}


def owner(binary: str) -> str | None:
    if binary in (files.read("/var/lib/dpkg/info/kubelet.list") or "").splitlines():
        return "deb"
    if shutil.which("rpm") and not run("rpm", "--query", "--file", binary, check=False).returncode:
        return "rpm"
    return None
