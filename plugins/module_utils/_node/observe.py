"""Looks at a node, and writes nothing."""

from __future__ import annotations

import base64
import glob
import os
import re
import shutil
import time
from pathlib import Path
from typing import Iterable

from . import balancer, envfile, files, packages, paths, pki
from .facts import Balancer, Containerd, Facts, Kubelet, Membership, Vacancy
from .system import SEARCH_PATH, NodeError, Process, Unit, flag, run, units

CNI_DIRECTORIES = ("/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni")
BALANCERS = {
    "nginx": ("/etc/nginx/nginx.conf", f"{paths.MANIFESTS}/nginx-proxy.yml"),
    "haproxy": ("/etc/haproxy/haproxy.cfg", f"{paths.MANIFESTS}/haproxy.yml"),
}
_PROGRAMS = ("conntrack", "iptables", "ip", "modprobe", "openssl")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm"}
_FOREIGN = {
    "/var/lib/rancher/k3s/agent": "k3s",
    "/var/lib/rancher/rke2/agent": "RKE2",
    "/var/lib/k0s/kubelet": "k0s",
    "/var/snap/microk8s/current": "MicroK8s",
    "/opt/kops/conf": "kOps",
}


def observe(name: str, etcd_cert_dir: str, patches_dir: str, ask_reboot: bool) -> Facts:
    machine = os.uname().machine
    services = units("kubelet", "containerd", "crio", "cri-docker")
    kubelet = _kubelet(services["kubelet"]) if "kubelet" in services else None
    membership = _membership()
    control_plane = pki.control_plane(patches_dir)
    return Facts(
        arch=_ARCHITECTURES.get(machine, machine),
        cgroup_v2=os.path.exists("/sys/fs/cgroup/cgroup.controllers"),
        foreign=next((product for path, product in _FOREIGN.items() if os.path.exists(path)), None),
        reboot=_reboot_request() if ask_reboot else None,
        kubelet=kubelet,
        membership=membership,
        containerd=_containerd(services["containerd"]) if "containerd" in services else None,
        other_runtime=next((runtime for runtime in ("crio", "cri-docker") if runtime in services), None),
        control_plane=control_plane,
        balancer=_balancer(),
        vacancy=_vacancy(),
        etcd_clients=pki.etcd_clients(name, etcd_cert_dir),
        etcd_signers=pki.etcd_signers(etcd_cert_dir),
        repository=files.pack(packages.MANAGERS[kubelet.package].repository()) if kubelet and kubelet.package else {},
        records=files.read_all(paths.RECORDS),
        now=time.time(),
    )


def _kubelet(unit: Unit) -> Kubelet:
    texts = files.read_all(unit.environment_files)
    binary, *flags = envfile.expand(unit.command, unit.environment, texts.values())
    config_path, config_dir = flag(flags, "config"), flag(flags, "config-dir")
    drop_ins = [path for path in files.tree(config_dir) if path.endswith(".conf")] if config_dir else []
    inputs = [*unit.files, *filter(None, [config_path]), *drop_ins]
    texts.update(files.read_all(inputs))
    running, bin_dir = unit.process, os.path.dirname(binary)
    version = _version(running.exe) if running else None
    newer = _newer(running, binary, [*texts, *_emptied(running, config_dir, drop_ins)])
    return Kubelet(
        binary=binary,
        version=version,
        binary_version=version if running and binary not in newer else _version(binary),
        flags=running.argv[1:] if running else [],
        command=unit.command,
        environment=unit.environment,
        environment_files=unit.environment_files,
        unit_files=unit.files,
        config_path=config_path,
        config_dir=config_dir,
        files=texts,
        newer=newer,
        package=packages.owner(binary),
        tools=[tool for tool in ("kubeadm", "kubectl") if os.path.exists(f"{bin_dir}/{tool}")],
        staged=sorted(glob.glob(f"{glob.escape(bin_dir)}/{paths.STAGED}*")),
    )


def _version(binary: str) -> str | None:
    try:
        return run(binary, "--version").stdout.split()[-1]
    except (NodeError, IndexError):
        return None


def _newer(running: Process | None, binary: str, inputs: Iterable[str]) -> list[str]:
    if running is None:
        return []
    newer = [path for path in inputs if running.predates(path)]
    return newer if running.runs(binary) else [binary, *newer]


def _emptied(running: Process | None, directory: str | None, members: list[str]) -> list[str]:
    """A deleted drop-in shows only on its directory."""
    if not running or not directory or any(map(running.predates, members)):
        return []
    return [directory]


def _membership() -> Membership | None:
    text = files.read(paths.KUBELET_KUBECONFIG)
    if text is None:
        return None
    server = re.search(r"^\s*server:\s*[\"']?([^\s\"']+)", text, re.M)
    return Membership(
        server=server.group(1) if server else "",
        ca=pki.in_kubeconfig(text, "certificate-authority") or "",
        certificate=pki.in_kubeconfig(text, "client-certificate"),
    )


def _containerd(unit: Unit) -> Containerd:
    path = flag(unit.command, "config") or paths.CONTAINERD_CONFIG
    config = files.read(path) or ""
    imports = re.search(r"^imports\s*=\s*\[(.*?)\]", config, re.M | re.S)
    patterns = re.findall(r"[\"']([^\"']+)[\"']", imports.group(1)) if imports else []
    imported = [match for pattern in patterns for match in glob.glob(os.path.join(os.path.dirname(path), pattern))]
    drop_ins = [name for name in unit.files[1:] if name.startswith("/etc/")]
    return Containerd(
        running=unit.process is not None,
        config="\n".join([config, *files.read_all(imported).values()]),
        newer=_newer(unit.process, unit.command[0], [path, *imported, *unit.files, *unit.environment_files]),
        copies=files.pack([*files.tree(os.path.dirname(paths.CONTAINERD_CONFIG)), *drop_ins]),
    )


def _balancer() -> Balancer | None:
    for program, (config_path, manifest_path) in BALANCERS.items():
        config, manifest = files.read(config_path), files.read(manifest_path)
        if config is not None and manifest is not None:
            running = balancer.running(program, balancer.port(config))
            newer = running is not None and os.stat(config_path).st_mtime > running.started
            return Balancer(program, config_path, config, manifest_path, manifest, newer)
    return None


def _vacancy() -> Vacancy:
    def has(program: str) -> bool:
        return shutil.which(program, path=SEARCH_PATH) is not None

    ipv4 = re.findall(r"\|-- (\S+)\n\s+/32 host LOCAL", files.read("/proc/net/fib_trie") or "")
    cni = any(os.path.exists(f"{directory}/loopback") for directory in CNI_DIRECTORIES)
    return Vacancy(
        addresses=sorted({address for address in ipv4 if not address.startswith("127.")}),
        swap=len((files.read("/proc/swaps") or "").splitlines()) > 1,
        package_manager=next((name for name, program in (("apt", "apt-get"), ("dnf", "dnf")) if has(program)), None),
        missing=[program for program in _PROGRAMS if not has(program)] + ([] if cni else ["cni"]),
        directories=[directory for directory in SEARCH_PATH.split(":") if os.path.isdir(directory)],
    )


def _reboot_request() -> str | None:
    if os.path.exists("/run/reboot-required"):
        return "/run/reboot-required exists"
    if shutil.which("needs-restarting") and run("needs-restarting", "-r", check=False).returncode == 1:
        return "`needs-restarting -r` says so"
    return None


def admin_kubeconfig() -> str | None:
    """With any file that it names embedded, so that it works on the controller."""

    def embed(match: re.Match[str]) -> str:
        content = Path(paths.KUBERNETES, match.group(2)).read_bytes()
        return f"{match.group(1)}-data: {base64.b64encode(content).decode()}"

    text = files.read(paths.ADMIN_KUBECONFIG)
    return text and re.sub(r"\b(certificate-authority|client-certificate|client-key): *(\S+)", embed, text)
