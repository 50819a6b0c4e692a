"""Whether the OS asks for a reboot."""

from __future__ import annotations

import glob
import os
import platform
import re
import shutil
from dataclasses import dataclass

from ..protocol import Probe
from ..system.commands import run
from ..system.processes import process


@dataclass(frozen=True)
class RebootRequest:
    sign: str


class FindRebootRequest(Probe):
    def observe(self) -> RebootRequest | None:
        if os.path.exists("/run/reboot-required"):
            return RebootRequest("/run/reboot-required exists")
        if shutil.which("needs-restarting") and run("needs-restarting", "-r", check=False).returncode == 1:
            return RebootRequest("`needs-restarting -r` says so")
        if kernel := _kernel_installed_since_boot():
            return RebootRequest(f"{kernel} was installed after the host started")
        return None


def _kernel_installed_since_boot() -> str | None:
    """Debian asks for no reboot without a hook of unattended-upgrades.

    A kernel that was there at the last start does not count, as the boot loader may be set to pass it over.
    """
    init = process(1)
    running = _numbers(platform.release())
    for path in sorted(glob.glob("/boot/vmlinu[xz]-[0-9]*")):
        if init and init.predates(path) and _numbers(path.partition("-")[2]) >= running:
            return path
    return None


def _numbers(release: str) -> list[int]:
    """Returns a kernel release's numbers before its flavour: 6, 1, 0 and 18 for 6.1.0-18-amd64."""
    numbered = re.match(r"[\d.-]*", release)
    return [int(number) for number in re.findall(r"\d+", numbered[0] if numbered else "")]
