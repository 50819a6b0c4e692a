"""containerd, runc and etcd on the lab's mirror, as on their projects' release pages. They are Debian's builds."""

import re
import shutil
import tarfile
from collections.abc import Iterable
from pathlib import Path

from . import debian
from .cache import ARCH, cached, sha256
from .lab import Lab
from .shape import MIRROR
from .shell import run, write

GITHUB = f"{MIRROR}/github"
_PACKAGES = {"containerd": ["containerd"], "runc": ["runc"], "etcd": ["etcd-server", "etcd-client"]}


def publish(lab: Lab) -> dict[str, tuple[str, str]]:
    """Returns each program's two releases: the one that the lab's hosts have, and Debian testing's."""
    repositories = (debian.repository(), debian.testing_packages())

    def build(target: Path) -> None:
        for name, packages in _PACKAGES.items():
            for repository in repositories:
                for package in packages:
                    run("dpkg-deb", "--extract", _package(repository, package), target / "tree")
                _release(target, name, _version(repository, name), target.glob("tree/usr/*bin/*"))
                shutil.rmtree(target / "tree")

    site = cached("archives", [repository.parent.name for repository in repositories], build)
    (lab.directory / "mirror/github").mkdir(parents=True, exist_ok=True)
    run("cp", "-rsf", f"{site}/.", lab.directory / "mirror/github")
    return {name: (_version(repositories[0], name), _version(repositories[1], name)) for name in _PACKAGES}


def publish_broken(lab: Lab, name: str, version: str, starts: str = "echo error: broken; exit 1") -> None:
    """A release that says its version. Otherwise it runs that shell command, and so by default does not start."""
    script = f'#!/bin/sh\ncase "$*" in *--version*|*dump*) echo {name} {version};; *) {starts};; esac\n'
    _release(lab.directory / "mirror/github", name, version, [write(lab.directory / "broken" / name, script, 0o755)])


def _package(repository: Path, name: str) -> Path:
    return next(repository.glob(f"{name}_*.deb"))


def _version(repository: Path, program: str) -> str:
    return str(re.findall(r"_(\d+\.\d+\.\d+)", _package(repository, _PACKAGES[program][0]).name)[0])


def _release(site: Path, name: str, version: str, programs: Iterable[Path]) -> None:
    project, file, sums, inside = {
        "containerd": ("containerd", f"containerd-{version}-linux-{ARCH}.tar.gz", "", "bin"),
        "runc": ("opencontainers", f"runc.{ARCH}", "runc.sha256sum", ""),
        "etcd": ("etcd-io", f"etcd-v{version}-linux-{ARCH}.tar.gz", "SHA256SUMS", f"etcd-v{version}-linux-{ARCH}"),
    }[name]
    path = write(site / project / name / f"releases/download/v{version}" / file, "")
    if inside:
        with tarfile.open(path, "w:gz", compresslevel=1) as archive:
            for program in programs:
                archive.add(program, f"{inside}/{program.name}")
    else:
        shutil.copy(next(program for program in programs if program.name == name), path)
    write(path.with_name(sums or f"{file}.sha256sum"), f"{sha256(path)}  {file}\n")
