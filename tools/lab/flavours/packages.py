"""kubeadm from held Debian packages, with one repository for each minor version."""

import shutil
from pathlib import Path

from .. import debs, releases
from ..shape import Host
from ..shell import write
from .kubeadm import Kubeadm

KEYRING = "etc/apt/keyrings/kubernetes-apt-keyring.gpg"


class Packages(Kubeadm):
    def layers(self) -> list[Path]:
        debs.repositories()
        return []

    def install(self, host: Host) -> None:
        disk = self.lab.disk(host.name)
        source = f"deb [signed-by=/{KEYRING}] {debs.url(self.shape.version)} /\n"
        write(disk / "etc/apt/sources.list.d/kubernetes.list", source)
        shutil.copyfile(debs.repositories() / "keyring.gpg", write(disk / KEYRING, ""))
        self.lab.start(host.name)
        pinned = " ".join(f"{name}={self.shape.version}-{debs.REVISION}" for name in releases.NODE_PROGRAMS)
        steps = [
            "apt-get update -q",
            f"apt-get install -qy -o Dpkg::Options::=--force-unsafe-io {pinned}",
            "apt-get clean",
            f"apt-mark hold {' '.join(releases.NODE_PROGRAMS)}",
            "systemctl enable kubelet",
        ]
        self.lab.ssh(host.name, " && ".join(steps))
