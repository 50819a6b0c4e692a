"""What a node reports of itself, as far as several subjects need it. Certificates are PEM; no key is among them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeVar

from .subjects.containerd.containerd import Containerd
from .subjects.control_plane.control_plane import ControlPlane
from .subjects.kubelet.kubelet import Kubelet, KubeletConf
from .system.network import Link
from .system.packages.package_manager import Source

T = TypeVar("T")


@dataclass(frozen=True)
class System:
    """What a host has, Kubernetes apart."""

    addresses: list[str]
    swap: bool
    package_manager: str | None
    missing: list[str]  # Of the programs that a node needs, and `cni` for the plugins.
    directories: list[str]  # The usual ones for binaries that exist.
    links: list[Link] = field(default_factory=list)
    swap_after_boot: bool = False
    resolved: bool = False  # Whether systemd-resolved runs.


@dataclass(frozen=True)
class Facts:
    now: float
    arch: str
    cgroup_v2: bool
    system: System
    hostname: str = ""
    hostname_at_boot: str = ""
    machine_id: str = ""  # systemd's, then the firmware's UUID, which differs between the clones of a virtual machine.
    foreign: str | None = None  # A distribution of Kubernetes that kubeadm did not set up.
    kubelet: Kubelet | None = None
    kubelet_conf: KubeletConf | None = None
    containerd: Containerd | None = None
    other_runtime: str | None = None
    control_plane: ControlPlane | None = None
    sources: list[Source] = field(default_factory=list)  # Of Kubernetes' packages.
    free: dict[str, list[int]] = field(default_factory=dict)
    """By eviction signal, what is left and what there is in all."""
    disks: dict[str, list[int]] = field(default_factory=dict)
    """By each directory that an upgrade writes to, its device and its free bytes."""
    records: dict[str, str] = field(default_factory=dict)  # The text of each of paths.RECORDS that exists.
    of_subjects: list[object] = field(default_factory=list)  # What the subjects' probes found.

    def find(self, kind: type[T]) -> T | None:
        return next((facts for facts in self.of_subjects if isinstance(facts, kind)), None)
