"""The operating system's packages: which updates are pending, and their download and installation."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, field

from ..protocol import UNCHANGED, NodeError, NodeTask, Probe, Result, empty
from ..system import etcd
from ..system.commands import SEARCH_PATH, proxied, wait
from ..system.packages.apt_updates import AptUpdater
from ..system.packages.dnf_updates import DnfUpdater
from ..system.packages.updates import Offer, Update, Updater
from . import reboot
from .control_plane import control_plane
from .control_plane.control_plane import CheckQuorum

REBOOTS = "reboots"  # The name of a step's value: whether the host is to reboot, where the plan has left that open.


@dataclass(frozen=True)
class OsPackages:
    updates: list[Update] = field(default_factory=list)
    offer: Offer = field(default_factory=Offer)
    is_interrupted: bool = False
    reboot_reason: str | None = None
    problem: str = ""  # Why it cannot be told what is pending.


class FindOsUpdates(Probe):
    security_only: bool
    fixed: dict[str, str] | None  # The versions that an earlier plan has chosen. No repository is asked then.
    proxies: dict[str, str] = empty(dict)

    def observe(self) -> OsPackages:
        try:
            updater = _updater()
            is_interrupted = updater.is_interrupted()
            if self.fixed is None:
                with proxied(self.proxies):
                    offer = updater.offer(security_only=self.security_only)
            else:
                offer = Offer(self.fixed)
            return OsPackages(updater.pending(offer.versions), offer, is_interrupted, reboot.reason_to_reboot())
        except NodeError as error:
            return OsPackages(problem=str(error))


class DownloadOsUpdates(NodeTask):
    versions: dict[str, str]

    def run(self) -> None:
        _updater().download(self.versions)


@dataclass(frozen=True)
class OsUpdate:
    """What a host's slot installs. On a node it is a part of the kubelet's transaction."""

    versions: dict[str, str]
    installs: bool  # Also with no versions, to finish an install that was interrupted.
    reboots_if_needed: bool  # Otherwise the plan has settled whether it reboots.
    proxies: dict[str, str] = field(default_factory=dict)

    def install(self, *, plans_reboot: bool) -> bool:
        """Returns whether the host is to reboot."""
        if self.installs:
            with proxied(self.proxies):
                _updater().install(self.versions)
        if self.reboots_if_needed:
            return reboot.reason_to_reboot() is not None
        return plans_reboot


class UpdateEtcdHost(NodeTask):
    """For a host that runs etcd and no kubelet."""

    update: OsUpdate
    reboot: bool
    quorum: CheckQuorum

    def run(self) -> Result:
        reboots = self.update.install(plans_reboot=self.reboot)
        if reboots:
            control_plane.prepare_to_stop(self.quorum)
        return Result(values={REBOOTS: reboots})


class AwaitEtcdMember(NodeTask):
    timeout: float

    def run(self) -> Result:
        wait(lambda: None if etcd.answers() else "its etcd does not answer. See `journalctl -u etcd`", self.timeout, 1)
        etcd.await_health(self.timeout)
        return UNCHANGED


def _updater() -> Updater:
    if shutil.which("apt-get", path=SEARCH_PATH):
        return AptUpdater()
    if shutil.which("dnf", path=SEARCH_PATH):
        return DnfUpdater()
    raise NodeError("It has neither apt nor dnf. Set slotwise_os_updates: none for this host.")
