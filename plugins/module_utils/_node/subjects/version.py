"""Fetches a release of Kubernetes and its images ahead of the slot, and installs it."""

from __future__ import annotations

import glob
import re
from typing import Mapping, Sequence

from .. import paths
from ..protocol import NodeError, NodeTask, Result
from ..system import files, images, programs
from ..system.commands import proxied, run
from ..system.packages import package_managers


class StageRelease(NodeTask):
    version: str
    bin_dir: str
    package: str | None
    binaries: list[str]
    kubeadm_config: str = ""  # Set on a control plane, whose images must be there.

    def run(self) -> None:
        if self.package:
            package_managers.MANAGERS[self.package].stage(self.binaries, self.version, self.bin_dir)
        kubeadm = paths.staged(self.bin_dir, "kubeadm", self.version)
        reported = run(kubeadm, "version", "--output=short").stdout.strip()
        if not re.match(rf"v{re.escape(self.version)}\b", reported):
            raise NodeError(
                f"The kubeadm downloaded as {self.version} is {reported}. Check the mirror and kubeadm_download_url."
            )
        if self.kubeadm_config:
            with files.scratch(config=self.kubeadm_config) as directory:
                config = f"--config={directory}/config"
                needed = set(run(kubeadm, "config", "images", "list", config).stdout.split())
                if needed - images.present():
                    run(kubeadm, "config", "images", "pull", config, timeout=1800)


class PullImages(NodeTask):
    """Pulls images ahead of their use. A failure is only a warning, as the kubelet would pull them."""

    images: list[str]

    def run(self) -> Result:
        absent = sorted(set(self.images) - images.present())
        failed = [image for image in absent if not images.pull(image)]
        advice = "could not be pulled ahead; the kubelet will try when it is needed."
        return Result(warnings=[f"{image} {advice}" for image in failed])


class RemoveStagedFiles(NodeTask):
    names: list[str]

    def run(self) -> None:
        files.remove(*self.names)


def install_release(
    names: Sequence[str], version: str, bin_dir: str, package: str | None, proxies: Mapping[str, str]
) -> None:
    if package:
        with proxied(proxies):
            package_managers.MANAGERS[package].install(names, version)
        return
    for name in names:
        programs.put_in_place(paths.staged(bin_dir, name, version), f"{bin_dir}/{name}")


def unstage(bin_dir: str, version: str) -> None:
    files.remove(*glob.glob(paths.staged(glob.escape(bin_dir), "*", version)))
