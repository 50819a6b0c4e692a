"""Kubernetes from deb or rpm packages: one repository per minor version, and the packages held."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shlex
import shutil
import tempfile
from typing import Iterator, Sequence

from . import files, paths
from .system import NodeError, run

_MINOR = re.compile(r"v1\.\d+(?=/(?:deb|rpm)\b)")
_SLOW = 900


def for_minor(source: str, version: str) -> str:
    return _MINOR.sub("v" + version.rpartition(".")[0], source)


class Manager:
    SOURCES: tuple[str, ...]
    KEYS: str

    def repository(self) -> list[str]:
        """The source files of Kubernetes, and the keys that they name."""
        sources = self._sources()
        return [*sources, *(key for text in sources.values() for key in re.findall(self.KEYS, text))]

    def stage(self, names: Sequence[str], version: str, bin_dir: str) -> None:
        """Download the packages, and put the kubeadm in them where a downloaded one would be."""
        self._hold(names)
        for path, text in self._sources().items():
            if not any(minor == "v" + version.rpartition(".")[0] for minor in _MINOR.findall(text)):
                files.write(path, for_minor(text, version))
        with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="slotwise-") as scratch:
            self._download(names, version, scratch)
            files.link(f"{scratch}/usr/bin/kubeadm", paths.staged(bin_dir, "kubeadm", version))

    def install(self, names: Sequence[str], version: str) -> None:
        raise NotImplementedError

    def _hold(self, names: Sequence[str]) -> None:
        """Before the newer repository is named, so that an unattended upgrade does not take from it."""

    def _download(self, names: Sequence[str], version: str, unpack_to: str) -> None:
        raise NotImplementedError

    def _sources(self) -> dict[str, str]:
        found = files.read_all(path for pattern in self.SOURCES for path in sorted(glob.glob(pattern)))
        return {path: text for path, text in found.items() if _MINOR.search(text) and "cri-o" not in text}


class Apt(Manager):
    SOURCES = ("/etc/apt/sources.list.d/*.list", "/etc/apt/sources.list.d/*.sources")
    KEYS = r"(?i)signed-by[=:]\s*(/[^\s\]]+)"
    _INSTALL = (
        *("apt-get", "install", "--yes", "--reinstall", "--allow-change-held-packages"),
        *("-o", "DPkg::Lock::Timeout=300", "-o", "Dpkg::Options::=--force-confold"),
    )

    def install(self, names: Sequence[str], version: str) -> None:
        with _no_service_actions():
            # An install that was cut off blocks every later one.
            run("dpkg", "--force-confold", "--configure", "--pending", timeout=_SLOW, check=False)
            run(*self._INSTALL, *self._pinned(names, version), timeout=_SLOW)
        self._hold(names)

    def _hold(self, names: Sequence[str]) -> None:
        run("apt-mark", "hold", *names, check=False)

    def _download(self, names: Sequence[str], version: str, unpack_to: str) -> None:
        # Some other source may be broken. If ours is, the version will be missing.
        update = run("apt-get", "update", timeout=_SLOW, check=False)
        pinned = self._pinned(names, version, update.stderr)
        run(*self._INSTALL, "--download-only", *pinned, timeout=_SLOW)
        kubeadm = next(pin for pin in pinned if pin.startswith("kubeadm="))
        cached = glob.glob(f"/var/cache/apt/archives/{glob.escape(kubeadm.replace('=', '_'))}_*.deb")
        if not cached:
            # apt does not cache what comes from a file: source.
            run("env", "-C", unpack_to, "apt-get", "download", kubeadm, timeout=_SLOW)
            cached = glob.glob(f"{unpack_to}/*.deb")
        run("dpkg-deb", "--extract", cached[0], unpack_to)

    def _pinned(self, names: Sequence[str], version: str, complaint: str = "") -> list[str]:
        offered = run("apt-cache", "madison", *names).stdout
        pins = []
        for name in names:
            match = re.search(rf"^\s*{name} \|\s*({re.escape(version)}(?:-\S+)?) \|", offered, re.M)
            if not match:
                raise NodeError(
                    f"No apt source offers {name} {version}. Check kube_version and the sources. {complaint}"
                )
            pins.append(f"{name}={match.group(1)}")
        return pins


class Dnf(Manager):
    """The repository's own `exclude=` line is what holds these packages."""

    SOURCES = ("/etc/yum.repos.d/*.repo",)
    KEYS = r"gpgkey\s*=\s*file://(\S+)"
    _DNF = ("dnf", "--assumeyes", "--setopt=disable_excludes=all")

    def install(self, names: Sequence[str], version: str) -> None:
        pins = [f"{name}-{version}" for name in names]
        # After a rollback the database has the new version, and the disk the old binary.
        verb = "install" if run("rpm", "--query", *pins, check=False).returncode else "reinstall"
        run(*self._DNF, verb, *pins, timeout=_SLOW)

    def _download(self, names: Sequence[str], version: str, unpack_to: str) -> None:
        pins = [f"{name}-{version}" for name in names]
        run(*self._DNF, "--refresh", "install", "--downloadonly", *pins, timeout=_SLOW)
        run(*self._DNF, "download", f"--destdir={unpack_to}", f"kubeadm-{version}", timeout=_SLOW)
        package = shlex.quote(glob.glob(f"{unpack_to}/kubeadm-*.rpm")[0])
        run("sh", "-c", f"rpm2archive - <{package} | tar -xzC {shlex.quote(unpack_to)}")


MANAGERS: dict[str, Manager] = {"deb": Apt(), "rpm": Dnf()}


def owner(binary: str) -> str | None:
    if binary in (files.read("/var/lib/dpkg/info/kubelet.list") or "").splitlines():
        return "deb"
    if shutil.which("rpm") and not run("rpm", "--query", "--file", binary, check=False).returncode:
        return "rpm"
    return None


@contextlib.contextmanager
def _no_service_actions() -> Iterator[None]:
    """Keep package scripts from starting the kubelet before its settings are in place."""
    policy, aside, deny = "/usr/sbin/policy-rc.d", "/usr/sbin/policy-rc.d.slotwise", "#!/bin/sh\n# slotwise\nexit 101\n"
    if os.path.lexists(policy) and files.read(policy) != deny:
        os.replace(policy, aside)
    files.write(policy, deny, 0o755)
    try:
        yield
    finally:
        files.remove(policy)
        if os.path.lexists(aside):
            os.replace(aside, policy)
