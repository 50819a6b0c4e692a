"""The package managers, and which of them owns a binary."""

from __future__ import annotations

import shutil
from dataclasses import dataclass

from .. import files
from ..commands import run
from .apt import Apt
from .dnf import Dnf
from .package_manager import PackageManager

MANAGERS: dict[str, PackageManager] = {"deb": Apt(), "rpm": Dnf()}
FORMATS = {"apt": "deb", "dnf": "rpm"}


@dataclass(frozen=True)
class Package:
    format: str
    name: str


def package_of(path: str) -> Package | None:
    """Returns the package that owns any file. It is slower than `owner`."""
    for package_format, tool in (("rpm", "rpm"), ("deb", "dpkg-query")):
        if not shutil.which(tool):
            continue
        name = MANAGERS[package_format].owner_of(path)
        if name:
            return Package(package_format, name)
    return None


def owner(binary: str) -> str | None:
    """The format of the package that the kubelet is from."""
    if binary in (files.read("/var/lib/dpkg/info/kubelet.list") or "").splitlines():
        return "deb"
    if shutil.which("rpm") and not run("rpm", "--query", "--file", binary, check=False).returncode:
        return "rpm"
    return None
