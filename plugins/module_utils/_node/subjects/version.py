"""Fetches a release of Kubernetes ahead of the slot, and installs it."""

from __future__ import annotations

import glob
import os
import re
from dataclasses import dataclass
from typing import Sequence

from .. import paths
from ..protocol import NodeError, NodeTask, Result
from ..system import files
from ..system.commands import run
from ..system.images import present_images, pull_image
from ..system.packages import package_managers


@dataclass(frozen=True)
class StageRelease(NodeTask):
    version: str
    bin_dir: str
    package: str | None
    binaries: list[str]
    kubeadm_config: str = ""
    """On a control plane, whose images must be there."""

    def run(self) -> Result:
        if self.package:
            package_managers.MANAGERS[self.package].stage(self.binaries, self.version, self.bin_dir)
        kubeadm = paths.staged(self.bin_dir, "kubeadm", self.version)
        found = run(kubeadm, "version", "--output=short").stdout.strip()
        if not re.match(rf"v{re.escape(self.version)}\b", found):
            raise NodeError(
                f"The kubeadm downloaded as {self.version} is {found}. Check the mirror and kubeadm_download_url."
            )
        if self.kubeadm_config:
            with files.scratch(config=self.kubeadm_config) as directory:
                images, config = (kubeadm, "config", "images"), f"--config={directory}/config"
                if set(run(*images, "list", config).stdout.split()) - present_images():
                    run(*images, "pull", config, timeout=1800)
        return Result()


@dataclass(frozen=True)
class PullImages(NodeTask):
    """A failure is only a warning: the kubelet would pull them."""

    images: list[str]

    def run(self) -> Result:
        failed = [image for image in sorted(set(self.images) - present_images()) if not pull_image(image)]
        advice = "could not be pulled ahead; the kubelet will try when it is needed."
        return Result(warnings=[f"{image} {advice}" for image in failed])


@dataclass(frozen=True)
class RemoveStagedFiles(NodeTask):
    names: list[str]

    def run(self) -> Result:
        files.remove(*self.names)
        return Result()


def install_release(names: Sequence[str], version: str, bin_dir: str, package: str | None) -> None:
    if package:
        package_managers.MANAGERS[package].install(names, version)
        return
    for name in names:
        files.link(paths.staged(bin_dir, name, version), os.path.realpath(f"{bin_dir}/{name}"))


def unstage(bin_dir: str, version: str) -> None:
    files.remove(*glob.glob(paths.staged(glob.escape(bin_dir), "*", version)))
