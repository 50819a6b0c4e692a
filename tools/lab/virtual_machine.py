"""A host with a kernel of its own, under QEMU's software emulation. It starts as a fresh server does."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from . import cgroups, debian
from .shape import HUB, Host
from .shell import LabError, run, write
from .state import State

_QEMU = "qemu-system-x86_64"


def boot(state: State, host: Host) -> None:
    """Returns when the host reboots."""
    if not shutil.which(_QEMU):
        raise LabError("A virtual host needs QEMU. On Debian or Ubuntu, install qemu-system-x86.")
    os.chdir(state.host_directory(host.name))
    if not Path("root.img").exists():
        _make_disks(host)
    _load_newest_kernel()
    run("ip", "-batch", "-", stdin=f"tuntap add {host.link} mode tap\nlink set {host.link} master br0 up")
    cgroups.join(state.cgroups(host.name))
    options = {
        "accel": "tcg,thread=multi",
        "cpu": "max",
        "smp": "2",
        "m": "3G",
        "display": "none",
        "serial": "file:console",
        "kernel": "vmlinuz",
        "initrd": "initrd.img",
        "append": "root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off",
        "netdev": f"tap,id=lab,ifname={host.link},script=no,downscript=no",
    }
    arguments = [word for name, value in options.items() for word in (f"-{name}", value)]
    for disk in ("root.img", "swap.img"):
        arguments += ["-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"]
    for device in ("virtio-rng-pci", f"virtio-net-pci,netdev=lab,mac=02:77:00:00:00:{host.number:02x}"):
        arguments += ["-device", device]
    subprocess.run([_QEMU, "-no-reboot", *arguments], check=True)


def _load_newest_kernel() -> None:
    """As a boot loader would, from the host's own disk."""
    releases = re.findall(r"vmlinuz-(\S+)", run("debugfs", "-c", "-R", "ls /boot", "root.img"))
    newest = max(releases, key=lambda release: [int(number) for number in re.findall(r"\d+", release)])
    for name in ("vmlinuz", "initrd.img"):
        run("debugfs", "-c", "-R", f"dump /boot/{name}-{newest} {name}", "root.img")


def _make_disks(host: Host) -> None:
    network = f"[Match]\nName=eth0\n[Network]\nAddress={host.address}/24\nGateway={HUB}\n"
    write(Path("upper/etc/systemd/network/lab.network"), network)
    write(Path("upper/etc/fstab"), "/dev/vda / ext4 defaults 0 1\n/dev/vdb none swap sw 0 0\n")
    for key in debian.bare_root().glob("etc/ssh/ssh_host_*"):
        shutil.copy(key, "upper/etc/ssh")
    script = (
        'mkdir root work && mount -t overlay -o "lowerdir=$(cat layers),upperdir=upper,workdir=work" overlay root'
        " && systemctl --root root --quiet enable systemd-networkd && rm -f root/etc/apt/apt.conf.d/*proxy*"
        " && mke2fs -q -t ext4 -d root root.img 16G && truncate -s 256M swap.img && mkswap swap.img"
    )
    run("unshare", "--mount", "sh", "-c", script)
