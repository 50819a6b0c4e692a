"""Kubernetes from rpm packages."""

from __future__ import annotations

import glob
import os
import re
import shlex
from typing import Mapping, Sequence

from ...protocol import NodeError
from ..commands import run
from .package_manager import SLOW, PackageManager, live


class Dnf(PackageManager):
    """The repository's own `exclude=` line is what holds these packages."""

    SOURCES = ("/etc/yum.repos.d/*.repo",)
    _DNF = ("dnf", "--assumeyes", "--setopt=disable_excludes=all")

    def keyrings(self, contents: Mapping[str, bytes]) -> list[str]:
        texts = map(live, self.sources(contents).values())
        return sorted({path for text in texts for path in re.findall(r"gpgkey\s*=\s*file://(\S+)", text)})

    def install(self, names: Sequence[str], version: str) -> None:
        pins = [f"{name}-{version}" for name in names]
        # After a rollback the database has the new version, and the disk the old binary.
        verb = "install" if run("rpm", "--query", *pins, check=False).returncode else "reinstall"
        run(*self._DNF, verb, *pins, timeout=SLOW)

    def _download(self, names: Sequence[str], version: str, unpack_to: str, key_advice: str) -> None:
        pins = [f"{name}-{version}" for name in names]
        run(*self._DNF, "--refresh", "install", "--downloadonly", *pins, timeout=SLOW)
        self._extract(self._package("kubeadm", version, unpack_to), unpack_to)

    def _fetch(self, names: Sequence[str], version: str, scratch: str, sources: str | None, key_advice: str) -> None:
        options = [f"--setopt={name}={scratch}/{name}" for name in ("cachedir", "logdir", "persistdir")]
        options += [f"--setopt=reposdir={sources}"] if sources else []
        # The first two write files of their own, and the third hides every other version.
        options.append("--disableplugin=subscription-manager,product-id,versionlock")
        for name in names:
            package = self._package(name, version, scratch, options)
            # `dnf download` checks no signature, and rpm's status is 0 for a package that has none.
            checked = run("rpm", "--checksig", package, check=False)
            if checked.returncode or "signatures OK" not in checked.stdout:
                raise NodeError(
                    f"{name} {version} is not signed by a key that rpm has: {checked.stdout.strip()}. "
                    "Import the repository's key with `rpm --import`."
                )
            self._extract(package, scratch)

    def _package(self, name: str, version: str, directory: str, options: Sequence[str] = ()) -> str:
        arch = os.uname().machine
        download = ("download", f"--arch={arch}", f"--destdir={directory}", f"{name}-{version}")
        run(*self._DNF, *options, *download, timeout=SLOW)
        found = glob.glob(f"{glob.escape(directory)}/{name}-{version}-*.{arch}.rpm")
        if not found:
            raise NodeError(f"No dnf repository offers {name} {version} for {arch}. Check kube_version.")
        return max(found)

    def _extract(self, package: str, directory: str) -> None:
        run("sh", "-c", f"rpm2archive - <{shlex.quote(package)} | tar -xzC {shlex.quote(directory)}")
