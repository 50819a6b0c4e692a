"""kubeadm from rpm packages, by dnf 4. The hosts are Debian's all the same, with apt-get taken away."""

from pathlib import Path

from .. import releases, rpms
from ..shape import Host
from ..shell import write
from .kubeadm import Kubeadm

REPO = "etc/yum.repos.d/kubernetes.repo"


class Rpm(Kubeadm):
    def layers(self) -> list[Path]:
        rpms.repositories()
        return []

    def install(self, host: Host) -> None:
        exclude = f"exclude={' '.join(releases.NODE_PROGRAMS)}\n"
        write(self.lab.disk(host.name) / REPO, rpms.repo_file(self.shape.version) + exclude)
        self.lab.start(host.name)
        pinned = " ".join(f"{name}-{self.shape.version}" for name in releases.NODE_PROGRAMS)
        self.lab.ssh(host.name, f"dnf install -qy --disableexcludes=kubernetes {pinned} && systemctl enable kubelet")
