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
from .subjects.containerd import containerd
from .subjects.control_plane import control_plane
from .subjects.kubelet import kubelet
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
    rotates: bool = False

    def needs_lock(self) -> bool:
        """In a slot, and for a rotation's plan, a step that a killed run left going has to end first."""
        return self.in_slot or self.rotates

    def run(self) -> Result:
        admin = kubeconfig.admin() if self.with_credentials else None
        return Result(changed=False, values={"facts": self._facts(), "kubeconfig": admin})

    def _facts(self) -> Facts:
        machine = os.uname().machine
        services = units("kubelet", "containerd", "crio", "cri-docker")
        agent = None
        if "kubelet" in services:
            agent = kubelet.observe(as_on_disk("kubelet", services["kubelet"]))
        kubelet_conf = kubelet.observe_kubeconfig(agent, ask_api=self.in_slot)
        system = _system()

        runtime = None
        if "containerd" in services:
            runtime = containerd.observe(services["containerd"], with_settings=not kubelet_conf)
        image_root = runtime.root if runtime else paths.CRIO_ROOT
        package = agent.package if agent and kubelet_conf else FORMATS.get(system.package_manager or "")

        return Facts(
            arch=_ARCHITECTURES.get(machine, machine),
            cgroup_v2=os.path.exists("/sys/fs/cgroup/cgroup.controllers"),
            hostname=os.uname().nodename,
            hostname_at_boot=_hostname_at_boot(),
            machine_id=_machine_id(),
            foreign=next((product for path, product in _FOREIGN.items() if os.path.exists(path)), None),
            kubelet=agent,
            kubelet_conf=kubelet_conf,
            containerd=runtime,
            other_runtime=next((name for name in ("crio", "cri-docker") if name in services), None),
            control_plane=control_plane.observe(self.patches_dir),
            system=system,
            sources=MANAGERS[package].sources() if package else [],
            free=_free_resources(agent, image_root),
            disks=_upgrade_disks(agent, image_root),
            records=files.read_all(paths.RECORDS),
            of_subjects=self._run_probes(),
            now=time.time(),
        )

    def _run_probes(self) -> list[object]:
        findings = [probe.observe() for probe in self.probes]
        return [finding for finding in findings if finding is not None]


def _free_resources(agent: kubelet.Kubelet | None, image_root: str) -> dict[str, list[int]]:
    if agent is None:
        return {}
    kubelet_root = flag(agent.flags, "root-dir") or paths.KUBELET_ROOT
    return resources.free(kubelet_root, image_root)


def _upgrade_disks(agent: kubelet.Kubelet | None, image_root: str) -> dict[str, list[int]]:
    if agent is None:
        return {}
    return resources.disks("/", os.path.dirname(agent.binary), paths.CACHE, paths.SNAPSHOTS, image_root)


def _hostname_at_boot() -> str:
    first_name = re.search(r"(?m)^\s*([^#\s]+)", files.read("/etc/hostname") or "")
    return first_name[1] if first_name else ""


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
    missing = [program for program in _PROGRAMS if not has(program)]
    if not any(os.path.exists(f"{directory}/loopback") for directory in paths.CNI_DIRECTORIES):
        missing.append("cni")

    package_manager = None
    if has("apt-get"):
        package_manager = "apt"
    elif has("dnf"):
        package_manager = "dnf"

    return System(
        addresses=addresses,
        swap=swap.is_on(),
        package_manager=package_manager,
        missing=missing,
        directories=[directory for directory in SEARCH_PATH.split(":") if os.path.isdir(directory)],
        links=network.links(addresses),
        swap_after_boot=swap.is_on_after_boot(),
        resolved=os.path.exists(paths.RESOLVED_CONF),
    )
