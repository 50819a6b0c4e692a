"""Whether the OS asks for a reboot."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass

from ..protocol import Probe
from ..system.commands import run


@dataclass(frozen=True)
class RebootRequest:
    sign: str


class FindRebootRequest(Probe):
    def observe(self) -> RebootRequest | None:
        if os.path.exists("/run/reboot-required"):
            return RebootRequest("/run/reboot-required exists")
        if shutil.which("needs-restarting") and run("needs-restarting", "-r", check=False).returncode == 1:
            return RebootRequest("`needs-restarting -r` says so")
        return None
