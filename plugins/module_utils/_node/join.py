"""Makes a node of a host."""

from __future__ import annotations

import base64
import json
import os
import secrets
import shutil
import time
from typing import Any

from . import files, kubeconfig, kubelet, packages, paths
from .kubeadm import scratch
from .observe import CNI_DIRECTORIES
from .orders import Join, SaveNode, Seed, Share
from .system import NodeError, journal, run, units

_KUBECONFIGS = ("kubelet", "bootstrap-kubelet")


def seed(order: Seed) -> dict[str, Any]:
    for directory in order.directories:
        os.makedirs(directory, mode=0o755, exist_ok=True)
    packages.APT.unpack(order.copies)
    for path, content in order.files.items():
        files.write(path, content, 0o644)
    return {}


def share(order: Share) -> dict[str, Any]:
    """kubeadm encrypts the certificates into a Secret. Files that the components' flags name go by the controller."""
    key = secrets.token_hex(32)
    init = {"apiVersion": json.loads(order.cluster_config)["apiVersion"], "kind": "InitConfiguration"}
    with scratch(config=f"{json.dumps({**init, 'certificateKey': key})}\n---\n{order.cluster_config}") as directory:
        upload = ("init", "phase", "upload-certs", "--upload-certs", "--skip-certificate-key-print")
        run(order.kubeadm, *upload, f"--config={directory}/config")
    patches = files.tree(order.patches) if order.patches else []
    return {"certificate_key": key, "shared": files.pack([*order.wanted_files, *patches]), "changed": False}


def save_node(order: SaveNode) -> dict[str, Any]:
    files.write(paths.SAVED_NODE, files.record(node=order.node))
    return {}


def join(order: Join) -> dict[str, Any]:
    record = files.read(paths.JOIN)
    if record and record != order.record and json.loads(record)["done"]:
        kubelet.unstage(order.bin_dir, order.version)
        return {"changed": False, "msg": "Another run has joined it meanwhile."}
    began = int(time.time())
    files.write(paths.JOIN, files.record(done=False))
    warnings = _prepare_kernel(order.sysctls)
    _prepare_runtime(order.cni_dir)
    if not order.registered:
        _forget_earlier_attempt()
        _install(order)
    try:
        if not order.registered:
            _run_kubeadm(order, began)
    finally:
        # It holds the token.
        files.remove(paths.BOOTSTRAP_KUBECONFIG)
    for path, target in order.symlinks.items():
        files.symlink(target, path)
    text = str(files.read(paths.KUBELET_KUBECONFIG))
    moved = kubeconfig.repointed(text, order.server, None)
    files.write(paths.KUBELET_KUBECONFIG, moved)
    since = kubelet.restart() if order.registered or moved != text else began
    kubelet.unstage(order.bin_dir, order.version)
    files.write(paths.JOIN, files.record(done=True, at=time.time()))
    return {"since": since, "warnings": warnings}


def _prepare_kernel(sysctls: dict[str, str]) -> list[str]:
    """Asks before it acts: a feature may be built in, and a container may not set what is already right."""
    warnings = []
    features = {
        "overlay": "overlay" in (files.read("/proc/filesystems") or ""),
        "br_netfilter": os.path.isdir("/proc/sys/net/bridge"),
    }
    for module, present in features.items():
        if not present and run("modprobe", module, check=False).returncode:
            warnings.append(f"The kernel module {module} cannot be loaded. Pods or Services may not work here.")
    files.write("/etc/modules-load.d/slotwise.conf", "".join(f"{module}\n" for module in features), 0o644)
    lines = "".join(f"{name} = {value}\n" for name, value in sysctls.items())
    files.write("/etc/sysctl.d/90-slotwise.conf", lines, 0o644)
    for name, value in sysctls.items():
        path = "/proc/sys/" + name.replace(".", "/")
        if (files.read(path) or value).strip() != value:
            with open(path, "w", encoding="ascii") as setting:
                setting.write(value)
    return warnings


def _prepare_runtime(cni_dir: str | None) -> None:
    unit = units("containerd").get("containerd")
    if unit is None:
        return
    source = next((place for place in CNI_DIRECTORIES if os.path.exists(f"{place}/loopback")), None)
    if cni_dir and source and not os.path.exists(f"{cni_dir}/loopback"):
        shutil.copytree(source, cni_dir, dirs_exist_ok=True)
    if unit.process is None:
        run("systemctl", "daemon-reload")
    run("systemctl", "enable", "--now", "--no-reload", "containerd")


def _forget_earlier_attempt() -> None:
    """kubeadm refuses a host with these files, and writes some of them before it can fail."""
    run("systemctl", "stop", "kubelet", check=False)
    files.remove(*(f"{paths.KUBERNETES}/{name}.conf" for name in _KUBECONFIGS), f"{paths.KUBERNETES}/pki/ca.crt")
    shutil.rmtree(f"{paths.KUBELET_ROOT}/pki", ignore_errors=True)


def _install(order: Join) -> None:
    kubelet.install(order.binaries, order.version, order.bin_dir, order.package)
    for path, target in order.symlinks.items():
        if path.startswith(paths.KUBERNETES) and not os.path.exists(path):
            os.makedirs(target, mode=0o755, exist_ok=True)
            files.symlink(target, path)
    os.makedirs(paths.MANIFESTS, mode=0o755, exist_ok=True)
    files.unpack(order.shared or {})
    for path, content in order.files.items():
        files.write(path, content, 0o644 if "/systemd/" in path else 0o600)
    run("systemctl", "enable", "kubelet")
    run("systemctl", "daemon-reload")


def _run_kubeadm(order: Join, began: int) -> None:
    """Discovery is by a file that holds the CA itself, which also works where anonymous requests are refused."""
    cluster = {"server": order.endpoint, "certificate-authority-data": base64.b64encode(order.ca.encode()).decode()}
    discovery = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "cluster", "cluster": cluster}],
        "users": [{"name": "bootstrap", "user": {"token": order.token}}],
        "contexts": [{"name": "join", "context": {"cluster": "cluster", "user": "bootstrap"}}],
        "current-context": "join",
    }
    os.environ["PATH"] = f"{order.bin_dir}:{os.environ.get('PATH', '')}"
    with scratch(discovery=json.dumps(discovery)) as directory:
        config: dict[str, Any] = dict(order.config)
        config["discovery"] = {"file": {"kubeConfigPath": f"{directory}/discovery"}, "tlsBootstrapToken": order.token}
        if "controlPlane" in config:
            config["controlPlane"] = {**config["controlPlane"], "certificateKey": order.certificate_key}
        files.write(f"{directory}/config", json.dumps(config))
        try:
            run(f"{order.bin_dir}/kubeadm", "join", f"--config={directory}/config", timeout=4 * order.timeout + 600)
        except NodeError as error:
            message = "\n".join([str(error), *journal("kubelet", began), "Fix the cause, and run scale again."])
            for secret in filter(None, (order.token, order.certificate_key)):
                message = message.replace(secret, "********")
            raise NodeError(message) from None
