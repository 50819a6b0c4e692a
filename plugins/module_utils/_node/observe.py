"""Looks at a node, and writes nothing."""

from __future__ import annotations

import os
import re
import shutil
import time
from contextlib import suppress

from . import paths
from .facts import Facts, System
from .protocol import NodeTask, Probe, Result
from .subjects import containerd, control_plane, kubelet
from .system import files, kubeconfig, network, resources, swap
from .system.commands import SEARCH_PATH, flag
from .system.packages.package_managers import FORMATS, MANAGERS
from .system.systemd import as_on_disk, units

_PROGRAMS = ("conntrack", "iptables", "ip", "modprobe", "openssl")
_MACHINE_ID_FILES = ("/etc/machine-id", "/sys/class/dmi/id/product_uuid")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm"}
_FOREIGN = {
    "/var/lib/rancher/k3s/agent": "k3s",
    "/var/lib/rancher/rke2/agent": "RKE2",
    "/var/lib/k0s/kubelet": "k0s",
    "/var/snap/microk8s/current": "MicroK8s",
    "/opt/kops/conf": "kOps",
}


class Observe(NodeTask):
    """Its values are `facts` and, if that is asked for, a control plane's admin `kubeconfig`."""

    patches_dir: str
    probes: list[Probe]
    with_credentials: bool = False
    in_slot: bool = False

    def needs_lock(self) -> bool:
        """In a slot, a step that a killed run left going has to end first."""
        return self.in_slot

    def run(self) -> Result:
        admin = kubeconfig.admin() if self.with_credentials else None
        return Result(changed=False, values={"facts": self._facts(), "kubeconfig": admin})

    def _facts(self) -> Facts:
        machine = os.uname().machine
        services = units("kubelet", "containerd", "crio", "cri-docker")
        agent = kubelet.observe(as_on_disk("kubelet", services["kubelet"])) if "kubelet" in services else None
        kubelet_conf, system = kubelet.observe_kubeconfig(agent, self.in_slot), _system()
        runtime = containerd.observe(services["containerd"], not kubelet_conf) if "containerd" in services else None
        image_root = runtime.root if runtime else paths.CRIO_ROOT
        package = agent.package if agent and kubelet_conf else FORMATS.get(system.package_manager or "")
        return Facts(
            arch=_ARCHITECTURES.get(machine, machine),
            cgroup_v2=os.path.exists("/sys/fs/cgroup/cgroup.controllers"),
            hostname=os.uname().nodename,
            hostname_at_boot=next(iter(re.findall(r"(?m)^\s*([^#\s]+)", files.read("/etc/hostname") or "")), ""),
            machine_id=_machine_id(),
            foreign=next((product for path, product in _FOREIGN.items() if os.path.exists(path)), None),
            kubelet=agent,
            kubelet_conf=kubelet_conf,
            containerd=runtime,
            other_runtime=next((name for name in ("crio", "cri-docker") if name in services), None),
            control_plane=control_plane.observe(self.patches_dir),
            system=system,
            sources=MANAGERS[package].sources() if package else [],
            free=resources.free(flag(agent.flags, "root-dir") or paths.KUBELET_ROOT, image_root) if agent else {},
            disks=resources.disks("/", os.path.dirname(agent.binary), paths.CACHE, paths.SNAPSHOTS, image_root)
            if agent
            else {},
            records=files.read_all(paths.RECORDS),
            of_subjects=[found for probe in self.probes if (found := probe.observe()) is not None],
            now=time.time(),
        )


def _machine_id() -> str:
    parts = []
    for path in _MACHINE_ID_FILES:
        with suppress(OSError):
            parts += (files.read(path) or "").lower().split()
    return " ".join(parts)


def _system() -> System:
    def has(program: str) -> bool:
        return shutil.which(program, path=SEARCH_PATH) is not None

    addresses = network.addresses()
    cni = any(os.path.exists(f"{directory}/loopback") for directory in paths.CNI_DIRECTORIES)
    return System(
        addresses=addresses,
        swap=swap.is_on(),
        package_manager=next((name for name, program in (("apt", "apt-get"), ("dnf", "dnf")) if has(program)), None),
        missing=[program for program in _PROGRAMS if not has(program)] + ([] if cni else ["cni"]),
        directories=[directory for directory in SEARCH_PATH.split(":") if os.path.isdir(directory)],
        links=network.links(addresses),
        swap_after_boot=swap.is_on_after_boot(),
        resolved=os.path.exists(paths.RESOLVED_CONF),
    )
