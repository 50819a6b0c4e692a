"""Two more apt repositories on the lab's mirror, one of them for security, with small packages that get updates."""

import shutil
import tempfile
from pathlib import Path

from . import debian
from .cache import ARCH
from .lab import Lab
from .shape import MIRROR
from .shell import run, write

LABELS = {"security": "Debian-Security", "stable": "Debian"}
LIBRARY = "lab-library"
"""A service has it loaded, and no script restarts that service. So its update needs a reboot."""
_FILES = "usr/lib/lab"
_SERVICE = f"""\
[Service]
Environment=LD_PRELOAD=/{_FILES}/{LIBRARY}.so
ExecStart=/usr/bin/sleep infinity
[Install]
WantedBy=multi-user.target
"""


def publish(lab: Lab, name: str, version: str, *, suite: str = "security", postinst: str = "", **control: str) -> None:
    """The earlier versions stay in the repository. `control` has more fields, such as Depends."""
    with tempfile.TemporaryDirectory() as directory:
        tree = Path(directory, "tree")
        fields = {"Package": name, "Version": version, "Architecture": ARCH, "Maintainer": "The slotwise.kube authors"}
        fields |= {"Description": f"{name} for the test lab", **control}
        write(tree / "DEBIAN/control", "".join(f"{field}: {value}\n" for field, value in fields.items()))
        write(tree / _FILES / name, version)
        if postinst:
            write(tree / "DEBIAN/postinst", f"#!/bin/sh\n{postinst}\n", 0o755)
        if name == LIBRARY:
            shutil.copy(next(debian.bare_root().glob("usr/lib/*/libz.so.1")), tree / _FILES / f"{name}.so")
            write(tree / "usr/lib/systemd/system/lab-daemon.service", _SERVICE)
        run("dpkg-deb", "--root-owner-group", "--build", tree, repository(lab, suite))
    index(lab)


def repository(lab: Lab, suite: str) -> Path:
    directory = lab.directory / "mirror/updates" / suite
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def index(lab: Lab) -> None:
    for suite, label in LABELS.items():
        debian.index(repository(lab, suite), label)


def subscribe(lab: Lab, host: str, *packages: str) -> None:
    """Adds the repositories to a host, and installs those packages as they are by now."""
    sources = "".join(f"deb [trusted=yes] {MIRROR}/updates/{suite} ./\n" for suite in LABELS)
    lab.put(host, "/etc/apt/sources.list.d/updates.list", sources)
    if packages:
        lab.ssh(host, f"apt-get update -q && apt-get install -qy {' '.join(packages)}")
    if any(package.startswith(LIBRARY) for package in packages):
        lab.ssh(host, "systemctl enable --now lab-daemon")


def installed(lab: Lab, host: str) -> dict[str, str]:
    """The lab's packages on a host, with their versions. One that is not wholly installed has its state too."""
    listed = lab.ssh(host, "dpkg-query -W -f '${Package} ${Version} ${db:Status-Status}\\n' 'lab-*'", check=False)
    rows = (line.removesuffix(" installed").partition(" ") for line in listed.splitlines())
    return {name: version for name, _space, version in rows if "not-installed" not in version}
