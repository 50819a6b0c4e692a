"""Debian file systems for the nodes, the packages they can install, and the programs the lab itself runs."""

import os
import re
import shlex
import shutil
from pathlib import Path

from .cache import cached
from .shell import LabError, run, write

SUITE = "trixie"
ETCD_VERSION = "3.5.16"
BARE = (
    *("systemd", "systemd-sysv", "dbus", "openssh-server", "python3", "python3-apt", "sudo"),
    *("ca-certificates", "iproute2", "kmod", "procps"),
)
RUNTIME = (
    *("containerd", "runc", "containernetworking-plugins"),
    *("conntrack", "curl", "ethtool", "iptables", "nftables", "socat"),
)
TOOLS = (
    *("busybox-static", "docker-registry", "etcd-client", "etcd-server"),
    *("haproxy", "keepalived", "nginx", "libnginx-mod-stream", "tinyproxy-bin"),
)
RPM = ("createrepo-c", "dnf", "dnf-plugins-core", "gpg", "gpg-agent", "rpm")
ALSO_INSTALLABLE = ("ebtables", "ipset", "iputils-ping", "ipvsadm", "needrestart", "rsync", *RPM)
SERVER = (*BARE, "apparmor", "linux-image-cloud-amd64", "udev")
TESTING = ("dnf5", "python3", "rpm")


def _system(name: str, suite: str, installed: tuple[str, ...], offered: tuple[str, ...] = ()) -> Path:
    """A directory with a file system in `root`, and in `apt` a repository of the packages that are offered to it."""

    def build(target: Path) -> None:
        if os.geteuid() or not shutil.which("mmdebstrap"):
            raise LabError("Building the lab's file system needs root and mmdebstrap. Run `sudo make setup`.")
        (target / "apt").mkdir()
        download = f"APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get install -qy --download-only {' '.join(offered)}"
        run(
            # In a mount namespace of its own, a killed build leaves no mount behind.
            *("unshare", "--mount", "mmdebstrap", "--quiet", "--variant=apt", f"--include={','.join(installed)}"),
            "--dpkgopt=force-unsafe-io",
            # Testing's index is valid for a week, and a mirror or a cache may be older. Its signature still counts.
            *(["--aptopt=Acquire::Check-Valid-Until false"] if suite != SUITE else []),
            f"--customize-hook={download}",
            f"--customize-hook=sync-out /var/cache/apt/archives {shlex.quote(str(target / 'apt'))}",
            *(suite, target / "root"),
            timeout=3600,
        )
        for package in (target / "apt").glob("*%*.deb"):
            package.rename(package.with_name(re.sub(r"\d+%3a", "", package.name)))
        index(target / "apt")

    return cached(name, (suite, installed, offered), build)


def _bootstrap() -> Path:
    return _system("debian", SUITE, BARE, RUNTIME + TOOLS + ALSO_INSTALLABLE)


def index(repository: Path, label: str = "") -> None:
    """Make a directory of packages a flat apt repository."""
    write(repository / "Packages", run("apt-ftparchive", "packages", ".", cwd=repository))
    labelled = ["-o", f"APT::FTPArchive::Release::Label={label}"] if label else []
    write(repository / "Release", run("apt-ftparchive", *labelled, "release", ".", cwd=repository))


def repository() -> Path:
    return _bootstrap() / "apt"


def bare_root() -> Path:
    """A host as a provider hands it over: systemd, sshd and Python."""
    return _bootstrap() / "root"


def runtime_root() -> Path:
    """A bare host with containerd installed."""
    return _with_packages("runtime", RUNTIME)


def rpm_root() -> Path:
    """A host with containerd, and with rpm and dnf 4."""
    return _with_packages("rpm", RUNTIME + RPM)


def server_root() -> Path:
    """A bare host with Debian's own kernel."""
    return _system("server", SUITE, SERVER) / "root"


def testing_root() -> Path:
    """Debian testing, for dnf5. Its systemd does not boot on cgroup v1, so it is only entered with chroot."""
    return _testing() / "root"


def containerd_2() -> Path:
    """A repository with Debian testing's containerd alone, in `apt`, and that package's files in `root`."""

    def build(target: Path) -> None:
        (package,) = _testing().glob("apt/containerd_*.deb")
        (target / "apt").mkdir()
        shutil.copy(package, target / "apt")
        index(target / "apt")
        run("dpkg-deb", "--extract", package, target / "root")
        shutil.rmtree(target / "root/etc")

    return cached("containerd", _testing().name, build)


def testing_packages() -> Path:
    """A repository with Debian testing's containerd, runc and etcd."""
    return _testing() / "apt"


def newer_kernel() -> list[Path]:
    """The packages of Debian testing's kernel, which install on the lab's release too."""
    return sorted(_system("kernel", "forky", ("kmod",), ("linux-image-cloud-amd64",)).glob("apt/linux-*.deb"))


def _testing() -> Path:
    return _system("testing", "forky", TESTING, ("containerd", "etcd-client", "etcd-server", "runc"))


def tools_root() -> Path:
    """Never booted: the source of the programs in images, and of those the lab runs beside the nodes."""
    return _with_packages("tools", (*TOOLS, "nftables"))


def _with_packages(name: str, packages: tuple[str, ...]) -> Path:
    def build(root: Path) -> None:
        run("cp", "-a", f"{bare_root()}/.", root)
        no_services = write(root / "usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n", 0o755)
        write(root / "etc/apt/sources.list", "deb [trusted=yes] file:/mnt ./\n")
        install = f"apt-get update -q && apt-get install -qy --no-install-recommends {' '.join(packages)}"
        script = f'mount --bind "$1" "$2/mnt" && mount -t proc proc "$2/proc" && chroot "$2" sh -c "{install}"'
        environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND": "noninteractive"}
        run("unshare", "--mount", "sh", "-c", script, "sh", repository(), root, env=environment)
        no_services.unlink()

    return cached(name, (_bootstrap().name, packages), build)


def tool(path: str) -> list[str]:
    """The command that runs a program of the tools file system on this machine, whose own libc may be older."""
    root = tools_root()
    loader = next(root.glob("usr/lib/*-linux-gnu/ld-linux-*"))
    return [str(loader), "--library-path", str(loader.parent), str(root / path)]
