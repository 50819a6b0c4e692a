"""What the lab benchmarks share: a clock, the `ping` play, and the shell commands that an operator would type."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from tools.lab import Lab, Shape, releases, units
from tools.lab.shape import MIRROR
from tools.lab.shell import in_parallel, write

PING = "- hosts: all\n  gather_facts: false\n  become: true\n  tasks:\n    - ansible.builtin.ping:\n"


def up(**shape: Any) -> Lab:
    return Lab.up(f"bench-{os.getpid()}", Shape(**shape))


def timed(work: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.monotonic()
    work(*arguments, **options)
    return time.monotonic() - start


def ping(lab: Lab, *arguments: str) -> float:
    return timed(lab.playbook, write(lab.directory / "ping.yml", PING), *arguments)


def download(version: str, *names: str) -> str:
    """A command that puts verified binaries in /root."""
    site = f"{MIRROR}/release/v{version}/bin/linux/amd64"
    one = 'curl -fsSO {0}/{1} && echo "$(curl -fsS {0}/{1}.sha256) {1}" | sha256sum -c && chmod +x {1}'
    return " && ".join(one.format(site, name) for name in names)


def join(lab: Lab, hosts: Sequence[str]) -> None:
    """All at once, with one token."""

    def install(host: str) -> None:
        lab.ssh(host, f"{download(releases.OLD, 'kubeadm', 'kubelet')} && mv kubeadm kubelet /usr/local/bin")
        lab.put(host, "/etc/systemd/system/kubelet.service", units.kubelet_service("/usr/local/bin"))
        lab.put(host, "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf", units.kubeadm_drop_in("/usr/local/bin"))

    in_parallel(install, hosts)
    command = lab.ssh("cp1", "kubeadm token create --ttl 15m --print-join-command")
    start = f"systemctl enable kubelet && sysctl -w net.ipv4.ip_forward=1 && {command}"
    in_parallel(lambda host: lab.ssh(host, start), hosts)
    lab.kubectl("wait", *(f"node/{host}" for host in hosts), "--for=condition=Ready", "--timeout=120s")
