"""Kubernetes binaries: from conda-forge where micromamba is installed, else from the official downloads."""

import os
import shutil
import threading
import urllib.request
from pathlib import Path

from .cache import ARCH, cached, sha256
from .shell import LabError, run

OLD, NEW_FIRST, NEW = VERSIONS = ("1.33.4", "1.34.0", "1.34.3")
OLDEST, OLDER = EARLIER = ("1.31.4", "1.32.3")  # Fetched only for a cluster that starts at one of them.
NODE_PROGRAMS = ("kubeadm", "kubelet", "kubectl")
IMAGE_PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy")
PROGRAMS = NODE_PROGRAMS + IMAGE_PROGRAMS
COREDNS = "1.8.4"
COREDNS_AGAIN = "1.8.5"  # A second tag of the same program, as conda-forge has no other release.
COREDNS_BROKEN = "1.8.6"  # A third, whose pods become Ready and resolve nothing.
OFFICIAL_SITE = "https://dl.k8s.io"

# Two micromamba processes contend for one package cache.
_conda = threading.Lock()


def earlier_from(version: str) -> list[str]:
    """The releases that a cluster of this version needs besides `VERSIONS`: its own, and those on its way up."""
    if version not in EARLIER:
        return []
    return list(EARLIER[EARLIER.index(version) :])


def binaries(version: str) -> Path:
    """A directory with every program of the release, each beside its `.sha256`."""

    def build(target: Path) -> None:
        if shutil.which("micromamba"):
            _install_from_conda(version, target)
        else:
            download(OFFICIAL_SITE, version, target)

    return cached(f"kubernetes-{version}", PROGRAMS, build)


def coredns() -> Path:
    def build(target: Path) -> None:
        if not shutil.which("micromamba"):
            raise LabError("The lab takes CoreDNS from conda-forge. Install micromamba.")
        with _conda:
            run("micromamba", "create", "-qy", "-p", target / "conda", "-c", "conda-forge", f"coredns={COREDNS}")

    return cached("coredns", COREDNS, build) / "conda/bin/coredns"


def site_path(version: str) -> str:
    return f"release/v{version}/bin/linux/{ARCH}"


def download(site: str, version: str, target: Path) -> None:
    for program in PROGRAMS:
        for name in (program, f"{program}.sha256"):
            url = f"{site}/{site_path(version)}/{name}"
            try:
                with urllib.request.urlopen(url, timeout=60) as response, (target / name).open("wb") as stream:
                    shutil.copyfileobj(response, stream)
            except OSError as error:
                raise LabError(f"Cannot download {url}: {error}. With micromamba, conda-forge is used.") from error
        if sha256(target / program) != (target / f"{program}.sha256").read_text().strip():
            raise LabError(f"{program} {version} from {site} does not match its checksum. Try again.")
        (target / program).chmod(0o755)


def _install_from_conda(version: str, target: Path) -> None:
    prefix = target / "conda"
    packages = (f"kubernetes-{part}={version}" for part in ("server", "client"))
    with _conda:
        run("micromamba", "create", "-qy", "--always-copy", "-p", prefix, "-c", "conda-forge", *packages)
    for program in PROGRAMS:
        os.rename(prefix / "bin" / program, target / program)
        (target / program).chmod(0o755)
        (target / f"{program}.sha256").write_text(sha256(target / program))
    shutil.rmtree(prefix)
