"""Looks at a node, and writes nothing."""

from __future__ import annotations

import dataclasses
import glob
import os
import re
import shutil
import time
from typing import Iterable

from . import balancer, envfile, files, kubeconfig, packages, paths, pki, resources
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


def observe(name: str, etcd_cert_dir: str, patches_dir: str, ask_reboot: bool, ask_api: bool) -> Facts:
    machine = os.uname().machine
    services = units("kubelet", "containerd", "crio", "cri-docker")
    kubelet = _kubelet(_as_on_disk(services["kubelet"])) if "kubelet" in services else None
    membership = _membership(kubelet, ask_api)
    control_plane = pki.control_plane(patches_dir)
    containerd = _containerd(services["containerd"]) if "containerd" in services else None
    return Facts(
        arch=_ARCHITECTURES.get(machine, machine),
        cgroup_v2=os.path.exists("/sys/fs/cgroup/cgroup.controllers"),
        hostname=os.uname().nodename,
        hostname_at_boot=next(iter(re.findall(r"(?m)^\s*([^#\s]+)", files.read("/etc/hostname") or "")), ""),
        foreign=next((product for path, product in _FOREIGN.items() if os.path.exists(path)), None),
        reboot=_reboot_request() if ask_reboot else None,
        kubelet=kubelet,
        membership=membership,
        containerd=containerd,
        other_runtime=next((runtime for runtime in ("crio", "cri-docker") if runtime in services), None),
        control_plane=control_plane,
        balancer=_balancer(),
        vacancy=_vacancy(),
        etcd_clients=pki.etcd_clients(name, etcd_cert_dir),
        etcd_signers=pki.etcd_signers(etcd_cert_dir),
        repository=files.pack(packages.MANAGERS[kubelet.package].repository()) if kubelet and kubelet.package else {},
        free=_free(kubelet, containerd) if kubelet else {},
        records=files.read_all(paths.RECORDS),
        now=time.time(),
    )


def _as_on_disk(unit: Unit) -> Unit:
    """Its next start is with what the files say now, which systemd shows only after a reload."""
    if not unit.outdated:
        return unit
    places = (f"{root}/systemd/system/kubelet.service.d/*.conf" for root in ("/usr/lib", "/run", "/etc"))
    found = [*unit.files[1:], *(path for pattern in places for path in glob.glob(pattern))]
    drop_ins = {os.path.basename(path): path for path in found if os.path.exists(path)}
    names = [unit.files[0], *(drop_ins[name] for name in sorted(drop_ins))]
    service = envfile.service(files.read_all(names).values())
    return dataclasses.replace(
        unit,
        command=envfile.words((service.get("ExecStart") or [""])[-1].lstrip("-")) or unit.command,
        environment=" ".join(service.get("Environment", ())),
        environment_files=[path.lstrip("-") for path in service.get("EnvironmentFile", ())],
        files=names,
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
        static_pods=_static_pods(flags, [texts.get(path, "") for path in (config_path or "", *drop_ins)]),
    )


def _static_pods(flags: list[str], configs: list[str]) -> dict[str, str]:
    """The kubelet loads every file in the directory, whatever its name ends in, unless it starts with a dot."""
    named = [path for text in configs if (path := kubeconfig.value(text, "staticPodPath"))]
    directory = flag(flags, "pod-manifest-path") or (named or [paths.MANIFESTS])[-1]
    return files.read_all(sorted(glob.glob(f"{glob.escape(directory.rstrip('/'))}/*")))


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


def _membership(kubelet: Kubelet | None, ask_api: bool) -> Membership | None:
    text = files.read(paths.KUBELET_KUBECONFIG)
    if text is None:
        return None
    directory = flag(kubelet.flags if kubelet else [], "cert-dir") or f"{paths.KUBELET_ROOT}/pki"
    rotated = f"{directory}/kubelet-client-current.pem"
    named = {kubeconfig.named_file(text, key) for key in kubeconfig.CREDENTIALS}
    return Membership(
        server=kubeconfig.value(text, "server") or "",
        ca=pki.in_kubeconfig(text, "certificate-authority") or "",
        certificate=pki.in_kubeconfig(text, "client-certificate"),
        rotated_path=rotated,
        rotated=pki.certificates_in(files.read(rotated)),
        missing=sorted(path for path in named if path and not os.path.exists(path)),
        can_bootstrap=os.path.exists(paths.BOOTSTRAP_KUBECONFIG),
        unusable=_unusable(text, kubelet) if ask_api and kubelet else None,
    )


def _unusable(text: str, kubelet: Kubelet) -> str | None:
    """A running kubelet keeps its connection, so it may be well although a new one could make none."""
    proxied = re.search(r"(?i)https_proxy=|proxy-url", " ".join([text, kubelet.environment, *kubelet.files.values()]))
    if proxied or not pki.in_kubeconfig(text, "client-certificate"):
        return None
    try:
        status, _answer = kubeconfig.call(paths.KUBELET_KUBECONFIG, "GET", "/version")
    except NodeError as error:
        return str(error)
    return f"the API server rejects the credentials in {paths.KUBELET_KUBECONFIG}" if status == 401 else None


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


def _free(kubelet: Kubelet, containerd: Containerd | None) -> dict[str, list[int]]:
    images = "/var/lib/containers/storage"
    if containerd:
        # The keys before the first table are containerd's own.
        named = re.search(r"""(?m)^\s*root\s*=\s*["'](.+?)["']""", re.split(r"(?m)^\s*\[", containerd.config)[0])
        images = named[1] if named else "/var/lib/containerd"
    return resources.free(flag(kubelet.flags, "root-dir") or paths.KUBELET_ROOT, images)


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
