"""Changes containerd's files and programs, and restarts it. Containers live on: their shims are separate processes."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import dataclass, field
from typing import Iterator

from ... import paths, smoke
from ...protocol import NodeError
from ...smoke import Smoke, SmokeCheck
from ...system import cri, files, images
from ...system.commands import run, wait_out_errors
from ...system.files import Write
from ...system.programs import Release
from ...system.systemd import journal, units
from ...transaction import Transaction, Values
from ...undo_log import UndoLog
from . import containerd
from .containerd import dump_command

_IMAGES_TRIED = 3  # Of one registry. Some may need the login of a pod.
_RESOLVE_SECONDS = 15


@dataclass(frozen=True)
class ContainerdChange:
    """What changes in containerd. If nothing is set but the socket, containerd is only restarted."""

    socket: str
    writes: list[Write] = field(default_factory=list)
    releases: list[Release] = field(default_factory=list)
    sandbox_image: str = ""  # Set only if the image changes.

    def replaced_files(self) -> list[str]:
        replaced = [write.path for write in self.writes]
        for release in self.releases:
            replaced += release.replaced_files()
        return replaced

    def install(self) -> None:
        try:
            for release in self.releases:
                release.install()
        finally:
            for release in self.releases:
                release.unstage()
        files.apply(self.writes)
        remove_empty_registries([write.path for write in self.writes])

    def start(self) -> None:
        self.restart()
        if self.sandbox_image and self.sandbox_image not in images.present():
            try:
                # CRI refuses calls for a moment after containerd has started.
                wait_out_errors(self._pull_sandbox_image, smoke.PATIENCE)
            except NodeError as error:
                raise NodeError(
                    f"The sandbox image {self.sandbox_image} cannot be pulled, and no pod starts without it. {error} "
                    "Check its name, and the login for its registry."
                ) from None
        if self.sandbox_image and images.exits_at_once(self.sandbox_image, self.socket):
            raise NodeError(
                f"The sandbox image {self.sandbox_image} exits at once, so no new pod would run. Name a pause image."
            )

    def _pull_sandbox_image(self) -> None:
        _pull(self.socket, self.sandbox_image, timeout=300)

    def restart(self) -> None:
        began = time.time()
        run("systemctl", "daemon-reload")
        checked = run(*dump_command(units("containerd")["containerd"]), check=False)
        if checked.returncode:
            raise NodeError(f"containerd was not restarted, as it rejects its configuration: {checked.stderr.strip()}")
        run("systemctl", "reset-failed", "containerd", check=False)
        failed = run("systemctl", "restart", "containerd", check=False).returncode
        if failed or self._lacks_cri():
            what = "does not start" if failed else "has started without its CRI plugin"
            raise NodeError("\n  ".join([f"containerd {what}. From its journal:", *journal("containerd", began)]))

    def _lacks_cri(self) -> bool:
        """Whether the CRI plugin has failed, which does not stop containerd. A host may have no ctr to ask."""
        listed = run("sh", "-c", 'ctr --address "$0" plugins list', self.socket, check=False).stdout
        for row in map(str.split, listed.splitlines()):
            has_failed = bool(row) and row[-1] == "error"
            if has_failed and (row[1] == "cri" or row[0] == "io.containerd.cri.v1"):
                return True
        return False


class ImagesResolve(SmokeCheck):
    """Stands for a pull of a few of the host's images from each registry."""

    name = Smoke.IMAGE_PULL

    socket: str
    registries: list[str] | None = None  # By default, all that the host has images from.

    def expanded(self) -> list[SmokeCheck]:
        try:
            present = cri.digests(self.socket)
        except NodeError:
            return []
        by_registry: dict[str, list[str]] = {}
        for image in present:
            by_registry.setdefault(image.partition("/")[0], []).append(image)

        checks: list[SmokeCheck] = []
        for registry, its_images in by_registry.items():
            if self.registries is None or registry in self.registries:
                checks += [ImageResolves(self.socket, image) for image in its_images[:_IMAGES_TRIED]]
        return checks


class ImageResolves(SmokeCheck):
    """Pulls an image by its digest, so that no tag moves and no layer is downloaded."""

    name = Smoke.IMAGE_PULL
    advice = "Check the registry's server, mirrors and login."

    socket: str
    image: str

    @property
    def claim(self) -> str:
        return f"{self.image} could be pulled"

    def problem(self) -> str | None:
        _pull(self.socket, self.image, timeout=_RESOLVE_SECONDS)
        return None


def _pull(socket: str, image: str, timeout: float) -> None:
    began = time.time()
    try:
        cri.pull(socket, image, timeout)
    except cri.Refused:
        logged = run("journalctl", "-u", "containerd", f"--since=@{int(began)}", "-o", "cat", "-q", check=False).stdout
        failures = [line for line in logged.splitlines() if image in line and "level=error" in line]
        cause = failures[-1].rpartition(f'{image}\\": ')[2].rstrip('"') if failures else "see its journal"
        raise NodeError(f"containerd cannot pull it: {cause[:400]}") from None


def needs_restart() -> bool:
    """Whether containerd is down, or runs with other files than are on the disk."""
    unit = units("containerd").get("containerd")
    if unit is None:
        return False
    return unit.process is None or bool(containerd.observe(unit, with_settings=False).newer)


class WriteMirrors(Transaction):
    """containerd reads these files for each pull, so nothing restarts."""

    directory = paths.PREVIOUS_MIRRORS
    service = "containerd"

    writes: list[Write]

    def replaced_files(self) -> list[str]:
        return [write.path for write in self.writes]

    def apply(self) -> Values:
        files.apply(self.writes)
        remove_empty_registries(self.replaced_files())
        return {}

    @contextlib.contextmanager
    def reverting(self, log: UndoLog) -> Iterator[Values]:
        restored = log.paths
        yield {}
        remove_empty_registries(restored)


def remove_empty_registries(written: list[str]) -> None:
    """Removes the directories that have lost their hosts.toml. Even empty, one would hide that for all registries."""
    for path in written:
        if path.endswith("/hosts.toml"):
            with contextlib.suppress(OSError):
                os.rmdir(os.path.dirname(path))


class ConfigureContainerd(Transaction):
    """Changes containerd on a host that is no node yet."""

    directory = paths.PREVIOUS
    service = "containerd"

    change: ContainerdChange

    def replaced_files(self) -> list[str]:
        return self.change.replaced_files()

    def apply(self) -> Values:
        self.change.install()
        self.change.start()
        return {}

    def is_in_effect(self) -> bool:
        return not needs_restart()

    @contextlib.contextmanager
    def reverting(self, log: UndoLog) -> Iterator[Values]:
        restored = log.paths
        yield {}
        remove_empty_registries(restored)
        self.change.restart()
