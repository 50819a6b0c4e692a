"""One host's "hardware": `python -m tools.lab.machine LAB HOST`, inside the hub's namespaces.

It boots the host's systemd, boots it again when it asks to reboot, and ends when it powers off or is killed.
"""

import fcntl
import os
import signal
import socket
import stat
import sys
import traceback
import uuid
from collections.abc import Callable
from pathlib import Path

from . import cgroups, linux, virtual_machine
from .shape import HUB, Host, Kind
from .shell import CHECKOUT, run, write
from .state import State

# The kubelet insists on these values. They are the machine's, so each host gets private files in their place.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": "1",
    "vm/panic_on_oom": "0",
    "kernel/panic": "10",
    "kernel/panic_on_oops": "1",
    "kernel/keys/root_maxkeys": "1000000",
    "kernel/keys/root_maxbytes": "25000000",
}
# kmsg is another /dev/null: the machine's kernel log is not the host's.
DEVICES = {"null": 3, "zero": 5, "full": 7, "random": 8, "urandom": 9, "kmsg": 3}
REBOOT = 100


def power_on(state: State, host: Host) -> None:
    fcntl.flock(os.open(state.host_directory(host.name), os.O_RDONLY), fcntl.LOCK_EX)
    boot, outcome = _boot_virtual if host.kind is Kind.VIRTUAL else _boot, REBOOT
    while outcome == REBOOT:
        cgroups.create(state.cgroups(host.name))
        outcome = _in_child(lambda: boot(state, host))
        run("ip", "link", "delete", host.link, check=False)
        cgroups.remove(state.cgroups(host.name))


def _in_child(work: Callable[[], int]) -> int:
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        os._exit(work())
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _boot_virtual(state: State, host: Host) -> int:
    virtual_machine.boot(state, host)
    return REBOOT


def _boot(state: State, host: Host) -> int:
    linux.unshare(linux.NEW_NET)
    commands = [
        f"link add eth0 address 02:77:00:00:00:{host.number:02x} type veth peer name {host.link} netns 1",
        f"address add {host.address}/24 dev eth0",
        "link set lo up",
        "link set eth0 up",
        f"route add default via {HUB}",
    ]
    run("ip", "-batch", "-", stdin="\n".join(commands))
    run("nsenter", "--target=1", "--net", "ip", "link", "set", host.link, "master", "br0", "up")
    # A new namespace copies the hub's value; a new host has forwarding off until its sysctl files say otherwise.
    Path("/proc/sys/net/ipv4/ip_forward").write_text("0")
    linux.unshare(linux.NEW_PID)
    # The kernel reports reboot(2) in a PID namespace as the death of its PID 1 by SIGHUP.
    return REBOOT if _in_child(lambda: _become_init(state, host)) == -signal.SIGHUP else 0


def _become_init(state: State, host: Host) -> int:
    arguments = ["/usr/lib/systemd/systemd"]
    if not cgroups.is_v2():
        arguments += ["SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1", "systemd.unified_cgroup_hierarchy=0"]
    cgroups.join(state.cgroups(host.name))
    linux.unshare(linux.NEW_MOUNT | linux.NEW_UTS | linux.NEW_IPC | linux.NEW_CGROUP)
    linux.change_mount("/", linux.RECURSIVE | linux.PRIVATE)
    socket.sethostname(host.name)
    os.umask(0o022)

    directory = state.host_directory(host.name)
    os.chdir(directory)
    Path("work").mkdir(exist_ok=True)
    linux.mount("overlay", "root", f"lowerdir={Path('layers').read_text()},upperdir=upper,workdir=work")
    os.chdir("root")
    # Overlays do not stack on overlays.
    for name in ("containerd", "kubelet"):
        (directory / name).mkdir(exist_ok=True)
        Path("var/lib", name).mkdir(exist_ok=True)
        linux.bind(directory / name, f"var/lib/{name}")
    _mount_proc(directory)
    _mount_dev(directory)
    if measurements := os.environ.get("SLOTWISE_COVERAGE"):
        _measure_coverage(Path(measurements))
    linux.mount("sysfs", "sys", flags=linux.READ_ONLY)
    cgroups.mount_at(Path("sys/fs/cgroup"))
    linux.pivot_to_current_directory()
    linux.change_mount("/", linux.RECURSIVE | linux.SHARED)
    os.execve(arguments[0], arguments, {"container": "lab"})


def _mount_proc(directory: Path) -> None:
    linux.mount("proc", "proc")
    linux.bind("proc/sys", "proc/sys")
    linux.bind("proc/sys/net", "proc/sys/net")
    linux.change_mount("proc/sys", linux.REMOUNT | linux.BIND | linux.READ_ONLY)
    for name, value in {**KERNEL_SETTINGS, "kernel/random/boot_id": str(uuid.uuid4())}.items():
        linux.bind(write(directory / "sysctl" / name, f"{value}\n"), f"proc/sys/{name}")


def _mount_dev(directory: Path) -> None:
    linux.mount("tmpfs", "dev", "mode=755")
    for name, device in {**{name: (1, minor) for name, minor in DEVICES.items()}, "tty": (5, 0)}.items():
        os.mknod(f"dev/{name}", stat.S_IFCHR, os.makedev(*device))
        os.chmod(f"dev/{name}", 0o666)
    linux.mount("devpts", "dev/pts", "newinstance,ptmxmode=666,mode=620,gid=5")
    os.symlink("pts/ptmx", "dev/ptmx")
    linux.bind(write(directory / "console", ""), write(Path("dev/console"), ""))


def _measure_coverage(measurements: Path) -> None:
    Path("dev/coverage").mkdir()
    linux.bind(measurements, "dev/coverage")
    for customization in Path("etc").glob("python3.*/sitecustomize.py"):
        linux.bind(CHECKOUT / "tools/line_coverage/on_hosts.py", customization)
    # Python would cache it again, and the tests would take that for a run's change.
    for cached in Path("usr/lib").glob("python3.*/__pycache__/sitecustomize.*.pyc"):
        linux.bind("/dev/null", cached)


if __name__ == "__main__":
    lab = State(sys.argv[1])
    power_on(lab, lab.shape.host(sys.argv[2]))
