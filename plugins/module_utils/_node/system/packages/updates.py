"""What updating the operating system has in common between apt and dnf."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import struct
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Collection, Mapping

from ... import paths
from ...protocol import NodeError
from ..commands import wait
from .package_manager import LOCK_SECONDS

SPARED = (
    *("kubelet", "kubeadm", "kubectl", "kubernetes*", "cri-tools*", "containernetworking-plugins"),
    *("containerd*", "runc", "crun", "cri-o*", "cri-dockerd", "docker-ce*", "docker.io", "moby-*"),
    *("etcd", "etcd-server", "etcd-client"),
)
"""Kubernetes, the container runtime and etcd. They move only with their own variables."""

INSTALL_SECONDS = 3600
_WORD = re.compile(r"[A-Za-z0-9][\w.+~^:-]*", re.ASCII)


@dataclass(frozen=True)
class Update:
    name: str
    installed: str | None
    version: str


@dataclass(frozen=True)
class Offer:
    """What a host's repositories have for it."""

    versions: dict[str, str] = field(default_factory=dict)  # By package.
    spared: list[str] = field(default_factory=list)  # That have an update too, and are left as they are.
    complaint: str = ""  # About a repository that could not be read.
    knows_security: bool = True  # Whether any repository says which updates are for security.


class Updater:
    """Updates a host. It has package lists and downloads of its own, as a timer may refresh or clean the host's."""

    def offer(self, *, security_only: bool) -> Offer:
        """Asks the repositories. Nothing on the host changes."""
        raise NotImplementedError

    def is_interrupted(self) -> bool:
        """Whether an install was cut short, so that the next has to finish it. It waits for one that is still going."""
        raise NotImplementedError

    def pending(self, versions: Mapping[str, str]) -> list[Update]:
        """Returns those of the versions that are newer than what is installed."""
        for name, version in versions.items():
            if not (_WORD.fullmatch(name) and _WORD.fullmatch(version)) or self._is_spared(name):
                raise NodeError(f"{name} {version} is not an update of the operating system. Make a new plan.")

        installed = self._installed()
        updates = [Update(name, installed.get(name), version) for name, version in sorted(versions.items())]
        return [
            update for update in updates if not update.installed or self._is_newer(update.version, update.installed)
        ]

    def download(self, versions: Mapping[str, str]) -> None:
        """An earlier run's downloads are tried first, as the repository may have dropped those versions since."""
        if os.path.isdir(paths.OS_UPDATES):
            with contextlib.suppress(NodeError):
                self._download(versions)
                return

        shutil.rmtree(paths.OS_UPDATES, ignore_errors=True)
        os.makedirs(paths.OS_UPDATES, mode=0o700)
        try:
            self._refresh(paths.OS_UPDATES)
            self._download(versions)
        except NodeError as error:
            shutil.rmtree(paths.OS_UPDATES)
            raise NodeError(
                f"The planned updates cannot be downloaded. {error}\nIf the repository has replaced them, make a new "
                "plan; if it is down, run again."
            ) from None

    def install(self, versions: Mapping[str, str]) -> None:
        self.download(versions)
        try:
            self._install(versions)
        except NodeError as error:
            raise NodeError(
                f"The updates could not be installed, and packages are not rolled back. {error}\nRepair the package "
                "on this host, or wait for a corrected one, and run again."
            ) from None
        shutil.rmtree(paths.OS_UPDATES)

    def _is_spared(self, name: str) -> bool:
        return any(fnmatchcase(self._bare(name), pattern) for pattern in SPARED)

    def _bare(self, name: str) -> str:
        """Returns the package's name without its architecture."""
        raise NotImplementedError

    def _installed(self) -> dict[str, str]:
        """Returns the newest installed version of each package."""
        raise NotImplementedError

    def _is_newer(self, version: str, than: str) -> bool:
        raise NotImplementedError

    def _refresh(self, directory: str) -> str:
        """Fetches the repositories' lists into the directory. Returns what went wrong with any of them."""
        raise NotImplementedError

    def _download(self, versions: Mapping[str, str]) -> None:
        raise NotImplementedError

    def _install(self, versions: Mapping[str, str]) -> None:
        raise NotImplementedError


def require_no_more(resolved: Mapping[str, str], planned: Mapping[str, str], unfinished: Collection[str] = ()) -> None:
    """`resolved` is what the package manager would install, when it is asked for the `planned` versions."""
    more = [
        f"{name} {version}"
        for name, version in sorted(resolved.items())
        if planned.get(name) != version and name not in unfinished
    ]
    if more:
        raise NodeError(f"They now need {', '.join(more)}, which the plan does not have.")


def await_locks(locks: Collection[str]) -> None:
    def obstacle() -> str | None:
        held = next(filter(_is_locked, locks), None)
        return held and f"another program, such as an automatic update, still holds {held}. Let it end, and run again"

    wait(obstacle, LOCK_SECONDS, interval=1)


def _is_locked(path: str) -> bool:
    """Asks without taking the lock. Holding it, even for a moment, could make another program's install fail."""
    question = struct.pack("h", fcntl.F_WRLCK).ljust(32, b"\0")
    try:
        with open(path, "rb") as lock:
            answer = fcntl.fcntl(lock, fcntl.F_GETLK, question)
    except FileNotFoundError:
        return False
    return bool(struct.unpack_from("h", answer)[0] != fcntl.F_UNLCK)
