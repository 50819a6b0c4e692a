"""containerd, runc and etcd as programs: which release is there, and staging and installing another."""

from __future__ import annotations

import glob
import os
import re
import shutil
import tarfile
from dataclasses import dataclass, field

from ..protocol import NodeError, NodeTask
from . import files
from .commands import SEARCH_PATH, proxied, run
from .packages.package_managers import MANAGERS, Package, package_of
from .processes import Process

_SELINUX = "/sys/fs/selinux/enforce"  # It is there in permissive mode too.
_IN_ARCHIVE = re.compile(r"(?:.*/)?(containerd[\w-]*|ctr|etcd|etcdctl|etcdutl)")


@dataclass(frozen=True)
class Program:
    path: str
    version: str | None  # Of the process, if one runs.
    version_on_disk: str | None
    package: Package | None = None  # Only looked for if it is not the wanted release.


def observe(path: str, running: Process | None, wanted: str | None) -> Program:
    on_disk = version_of(path)
    version = on_disk
    # A process that has ended meanwhile starts again from the disk.
    if running and not running.runs(path) and os.path.exists(running.exe):
        version = version_of(running.exe)
    package = package_of(path) if wanted and wanted != on_disk else None
    return Program(path, version, on_disk, package)


def version_of(path: str) -> str | None:
    try:
        match = re.search(r"\d+\.\d+\.\d+", run(path, "--version").stdout)
    except NodeError:
        return None
    return match[0] if match else None


def put_in_place(staged: str, path: str) -> None:
    """Links a staged program to its path, and has SELinux label it.

    SELinux labels a program by its name, and a hard link keeps the label that the file got under its staged name.
    """
    path = os.path.realpath(path)
    files.link(staged, path)
    if os.path.exists(_SELINUX) and shutil.which("restorecon", path=SEARCH_PATH):
        run("restorecon", path)


@dataclass(frozen=True)
class Release:
    """A program's release to install: as that package, or else from its download into that directory."""

    name: str
    version: str
    directory: str
    package: Package | None = None
    proxies: dict[str, str] = field(default_factory=dict)

    @property
    def download(self) -> str:
        return f"{self.directory}/.slotwise.{self.name}-{self.version}"

    @property
    def unpacked(self) -> str:
        return f"{self.download}.d"

    def replaced_files(self) -> list[str]:
        if self.package:
            listed = MANAGERS[self.package.format].files_of(self.package.name)
            return [path for path in listed if re.search(r"/s?bin/|\.service$", path) and os.path.isfile(path)]
        if not os.path.isdir(self.unpacked):
            raise NodeError(f"{self.name} {self.version} is not staged on this host. Run again.")
        return [f"{self.directory}/{name}" for name in sorted(os.listdir(self.unpacked))]

    def install(self) -> None:
        if self.package:
            with proxied(self.proxies):
                MANAGERS[self.package.format].install_other(self.package.name, self.version)
            return
        for path in self.replaced_files():
            put_in_place(f"{self.unpacked}/{os.path.basename(path)}", path)

    def unstage(self) -> None:
        """Removes what is staged of this program, also the releases that earlier runs staged in vain."""
        for path in glob.glob(f"{glob.escape(self.directory)}/.slotwise.{self.name}-*"):
            if os.path.isdir(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)


class StageProgram(NodeTask):
    release: Release

    def run(self) -> None:
        release = self.release
        if release.package:
            MANAGERS[release.package.format].download_other(release.package.name, release.version)
            return
        try:
            _unpack(release)
            version = version_of(f"{release.unpacked}/{release.name}")
        except (tarfile.TarError, EOFError):
            version = None
        if version != release.version:
            release.unstage()
            problem = f"is {version}" if version else "does not run"
            raise NodeError(
                f"What was downloaded as {release.name} {release.version} {problem}"
                f" on this host. Check {release.name}_download_url."
            )


def _unpack(release: Release) -> None:
    """Unpacks only the programs, and by their names alone, so that no path in the archive leads elsewhere."""
    shutil.rmtree(release.unpacked, ignore_errors=True)
    if release.name == "runc":
        files.link(release.download, f"{release.unpacked}/runc")
        return
    with tarfile.open(release.download) as archive:
        for member in archive:
            match = _IN_ARCHIVE.fullmatch(member.name)
            if not match or not member.isfile():
                continue
            if content := archive.extractfile(member):
                files.write(f"{release.unpacked}/{match[1]}", content.read(), 0o755)
