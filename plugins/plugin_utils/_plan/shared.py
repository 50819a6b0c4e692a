"""What one part of a host's plan tells the others, as plain values. So no subject has to import another."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from .._common import Version

T = TypeVar("T")


@dataclass(frozen=True)
class Shared:
    """Traits, and values that are found by their type."""

    values: tuple[object, ...] = ()

    def __or__(self, other: Shared) -> Shared:
        return Shared((*self.values, *other.values))

    def __contains__(self, trait: Trait) -> bool:
        return trait in self.values

    def every(self, kind: type[T]) -> list[T]:
        return [value for value in self.values if isinstance(value, kind)]

    def find(self, kind: type[T]) -> T | None:
        return next(iter(self.every(kind)), None)


class Trait(enum.Enum):
    """What a host's steps do or need, as far as the rounds, the checks or another subject go by that."""

    NEEDS_PODS = enum.auto()  # The plan has to be made again, with the host's pods.
    AWAITS_STAGING = enum.auto()  # A dry run has to wait until the host's binaries are staged.
    GOES_BACK = enum.auto()  # To an older release, so a worker has to be ahead of the control planes.
    REBOOTS = enum.auto()  # The kubelet goes by it, so `reboot` is before it in the list of subjects.
    # That would need no repair and no drain. The control plane's restarter goes by it, so it follows the kubelet's.
    MAY_RESTART_KUBELET = enum.auto()
    RESTARTS_KUBELET = enum.auto()  # For the kubelet's own settings, files or version.
    AWAITS_SERVING_CERTIFICATE = enum.auto()  # Its new kubelet's API answers only once a request is approved.
    HAS_NEXT_STEP = enum.auto()  # Some of its changes wait until all hosts are through, and the run then plans again.
    CHANGES_MIRRORS = enum.auto()
    CHANGES_COMPONENTS = enum.auto()  # In their transaction, which also settles one that was left open.
    DISTURBS_CONTROL_PLANE = enum.auto()  # From outside that transaction, so the last checks wait for it.
    UPGRADES_CONTROL_PLANE = enum.auto()
    SNAPSHOTS_BEFORE_KUBEADM = enum.auto()
    NEEDS_BACKUPS_SNAPSHOT = enum.auto()  # The controller has to send it.
    AWAITS_STARTUP = enum.auto()  # Its steps leave it stopped, and the plan that starts the cluster ends its work.
    DEFRAGMENTS_ETCD = enum.auto()
    INTERRUPTS_ETCD = enum.auto()  # Its member stops serving for a while.
    JOINS_ETCD = enum.auto()  # An etcd on hosts. That needs a slot, whatever the level.
    LEAVES_ETCD = enum.auto()


@dataclass(frozen=True)
class StagedRelease:
    """The release of Kubernetes that a node gets ahead of its slot."""

    version: Version
    bin_dir: str
    package: str | None
    binaries: list[str]


@dataclass(frozen=True)
class NeededImages:
    names: Sequence[str]


@dataclass(frozen=True)
class WantedRuntime:
    """The container runtime that the host moves to, as its Node will report it."""

    name: str


@dataclass(frozen=True)
class KubeletRewrite:
    """What `kubeadm upgrade` needs, to write the kubelet's files as the plan has shown them."""

    patch: dict[str, Any]
    flags: str


@dataclass(frozen=True)
class KubeletRestart:
    keeps_readiness: bool  # Whether its pods stay Ready, and are not probed anew.


@dataclass(frozen=True)
class LastChecks:
    """The node is changed in place. It is verified afterwards, and gets the operator's gates and task files."""

    version: Version | None  # That its kubelet has to report.
    broken_pods: tuple[str, ...]  # That are not waited for.


@dataclass(frozen=True)
class OsUpdates:
    """Which updates of the operating system a host gets."""

    security_only: bool
    versions: Mapping[str, str] | None = None  # By package, once a plan has fixed them.
