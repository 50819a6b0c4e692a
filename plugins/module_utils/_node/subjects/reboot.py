"""Whether the OS asks for a reboot."""

from __future__ import annotations

import contextlib
import glob
import os
import platform
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..protocol import Probe
from ..system import files
from ..system.commands import run
from ..system.processes import process

_REPLACED_CODE = re.compile(r"(?m)^\S+ r-xp \S+ \S+ \S+ +(/(?:usr|lib|lib64|bin|sbin)/.+) \(deleted\)$")


@dataclass(frozen=True)
class RebootRequest:
    sign: str


class FindRebootRequest(Probe):
    def observe(self) -> RebootRequest | None:
        sign = _sign_of_the_os()
        return RebootRequest(sign) if sign else None


@dataclass(frozen=True)
class OperatingSystem:
    name: str
    kernel: str
    reboot_reason: str


class FindOperatingSystem(Probe):
    def observe(self) -> OperatingSystem:
        name = re.search(r"""(?m)^PRETTY_NAME=["']?([^"'\n]*)""", files.read("/etc/os-release") or "")
        return OperatingSystem(name[1] if name else "", platform.release(), reason_to_reboot() or "")


def reason_to_reboot() -> str | None:
    """Returns why the host has to reboot, for all that is installed to be in use."""
    return _sign_of_the_os() or _replaced_file_in_use()


def _sign_of_the_os() -> str | None:
    if os.path.exists("/run/reboot-required"):
        return "/run/reboot-required exists"
    if shutil.which("needs-restarting") and run("needs-restarting", "-r", check=False).returncode == 1:
        return "`needs-restarting -r` says so"
    if kernel := _kernel_installed_since_boot():
        return f"{kernel} was installed after the host started"
    return None


def _replaced_file_in_use() -> str | None:
    """Names a service that still runs a library or a program which an update has replaced."""
    for pid in sorted(map(int, filter(str.isdigit, os.listdir("/proc")))):
        with contextlib.suppress(OSError):
            if not _is_service(pid):
                continue
            for path in _REPLACED_CODE.findall(Path(f"/proc/{pid}/maps").read_text(errors="replace")):
                # A pod's shim outlives an upgrade of containerd, by design.
                if "containerd-shim" not in path:
                    program = Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
                    return f"{program} still uses the old {path.partition(';')[0].replace('.dpkg-new', '')}"
    return None


def _is_service(pid: int) -> bool:
    """Whether the process is neither in a container nor of someone's login."""
    is_of_host = os.path.samefile(f"/proc/{pid}/root", "/")
    return is_of_host and pid != os.getpid() and "/user.slice/" not in Path(f"/proc/{pid}/cgroup").read_text()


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
