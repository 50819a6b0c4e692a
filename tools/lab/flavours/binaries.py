"""kubeadm with plain binaries in /usr/local/bin."""

import os
from pathlib import Path

from .. import releases, units
from ..cache import cached
from ..shape import Host
from ..shell import write
from .kubeadm import Kubeadm

BIN_DIR = "/usr/local/bin"


class Binaries(Kubeadm):
    def layers(self) -> list[Path]:
        source = releases.binaries(self.shape.version)

        def build(layer: Path) -> None:
            (layer / BIN_DIR[1:]).mkdir(parents=True)
            for program in releases.NODE_PROGRAMS:
                os.link(source / program, layer / BIN_DIR[1:] / program)

        return [cached(f"layer-{self.shape.version}", source.name, build)]

    def install(self, host: Host) -> None:
        systemd = self.lab.disk(host.name) / "etc/systemd/system"
        write(systemd / "kubelet.service", units.kubelet_service(BIN_DIR))
        write(systemd / "kubelet.service.d/10-kubeadm.conf", units.kubeadm_drop_in(BIN_DIR))
        self.lab.start(host.name)
        self.lab.ssh(host.name, "systemctl enable kubelet")
