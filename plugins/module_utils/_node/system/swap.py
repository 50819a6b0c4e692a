"""Swap, with which a kubelet does not start unless it is told to."""

from __future__ import annotations

import os
import re

from . import files
from .commands import run
from .systemd import units

FSTAB = "/etc/fstab"
_ENTRY = re.compile(r"(?m)^[ \t]*[^#\s]\S*[ \t]+\S+[ \t]+swap\b(?![ \t]+\S*\bnoauto\b).*")
_TARGET = "/etc/systemd/system/swap.target"
_SERVICES = ("dphys-swapfile", "zram-config", "zramswap")  # They call swapon themselves.


def is_on() -> bool:
    return len((files.read("/proc/swaps") or "").splitlines()) > 1


def is_on_after_boot() -> bool:
    return bool(_ENTRY.search(files.read(FSTAB) or "")) and os.path.realpath(_TARGET) != os.devnull


def turn_off() -> None:
    """Turns swap off for good. systemd also finds swap partitions and zram by itself, and its target starts them."""
    if fstab := files.read(FSTAB):
        files.write(FSTAB, _ENTRY.sub(r"# Turned off by slotwise.kube, for the kubelet: \g<0>", fstab))
    run("systemctl", "mask", "swap.target", *(f"{name}.service" for name in units(*_SERVICES)))
    run("swapoff", "--all", timeout=900)
