"""Changes containerd's files and programs, and restarts it. Containers live on: their shims are separate processes."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import dataclass, field

from .. import paths
from ..protocol import NodeError, NodeTask
from ..system import files, images
from ..system.commands import run
from ..system.files import Write
from ..system.programs import Release
from ..system.systemd import journal, units
from ..undo_log import UndoLog
from .containerd import dump_command


@dataclass(frozen=True)
class ContainerdChange:
    """With nothing in it, containerd is only restarted."""

    socket: str
    writes: list[Write] = field(default_factory=list)
    releases: list[Release] = field(default_factory=list)
    sandbox_image: str = ""  # If that changes.
    hosts_dir: str = paths.CONTAINERD_HOSTS

    def replaced_files(self) -> list[str]:
        return [*(each.path for each in self.writes), *(path for one in self.releases for path in one.replaced_files())]

    def install(self) -> None:
        try:
            for release in self.releases:
                release.install()
        finally:
            for release in self.releases:
                release.unstage()
        files.apply(self.writes)

    def start(self) -> None:
        self.restart()
        image = self.sandbox_image
        if image and image not in images.present() and not images.pull(image, self.hosts_dir):
            raise NodeError(
                f"The sandbox image {image} cannot be pulled, and no pod starts without it. Check its name. If its "
                "registry needs a password, install crictl, or pull it by hand first."
            )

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
        """A plugin that rejects its settings does not stop containerd. A host may have no ctr to ask."""
        listed = run("sh", "-c", 'ctr --address "$0" plugins list', self.socket, check=False).stdout
        rows = [line.split() for line in listed.splitlines()]
        return any(row[-1] == "error" and (row[1] == "cri" or row[0] == "io.containerd.cri.v1") for row in rows if row)


class WriteMirrors(NodeTask):
    """containerd reads these files for each pull."""

    writes: list[Write]

    def run(self) -> None:
        files.apply(self.writes)
        for removed in (each for each in self.writes if each.content is None and each.path.endswith("/hosts.toml")):
            # Even empty, a registry's directory would hide the one for all registries.
            with contextlib.suppress(OSError):
                os.rmdir(os.path.dirname(removed.path))


class ConfigureContainerd(NodeTask):
    """On a host that is no node yet."""

    change: ContainerdChange

    def run(self) -> None:
        previous = UndoLog(paths.PREVIOUS)
        previous.keep(self.change.replaced_files())
        try:
            self.change.install()
            self.change.start()
        except (NodeError, OSError) as error:
            previous.restore()
            self.change.restart()
            raise NodeError(f"{error}\ncontainerd runs with its previous files again.") from None
        finally:
            previous.close()
