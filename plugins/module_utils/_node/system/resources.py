"""What a node has left of the resources whose lack makes the kubelet evict pods."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

_WORKING_SET = ("Active(anon)", "Inactive(anon)", "Active(file)", "Unevictable")


def free(kubelet_root: str, image_root: str, proc: Path = Path("/proc")) -> dict[str, list[int]]:
    """What is left and what there is in all, by the kubelet's eviction signal, and counted as it counts."""
    lines = re.findall(r"(?m)^(\S+):\s+(\d+) kB", (proc / "meminfo").read_text(encoding="utf-8"))
    memory = {name: int(size) * 1024 for name, size in lines}
    pids = int((proc / "sys/kernel/pid_max").read_text(encoding="utf-8"))
    threads = int((proc / "loadavg").read_text(encoding="utf-8").split()[3].partition("/")[2])
    working_set = sum(memory.get(name, 0) for name in _WORKING_SET)
    by_signal = {
        "memory.available": [memory["MemTotal"] - working_set, memory["MemTotal"]],
        "pid.available": [pids - threads, pids],
    }
    for name, root in (("nodefs", kubelet_root), ("imagefs", image_root)):
        with contextlib.suppress(FileNotFoundError):
            disk = os.statvfs(root)
            by_signal[f"{name}.available"] = [disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize]
            by_signal[f"{name}.inodesFree"] = [disk.f_ffree, disk.f_files]
    # btrfs counts no inodes.
    return {signal: [left, total] for signal, (left, total) in by_signal.items() if total}


def disks(*places: str) -> dict[str, list[int]]:
    """Returns for each directory its file system's device, and the bytes that root can still write there."""
    by_place = {}
    for place in places:
        existing = next(path for path in (Path(place), *Path(place).parents) if path.exists())
        disk = os.statvfs(existing)
        by_place[place] = [existing.stat().st_dev, disk.f_bfree * disk.f_frsize]
    return by_place
