"""Makes a node of a host."""

from __future__ import annotations

import base64
import json
import os
import secrets
import shutil
import time
from typing import Any

from .. import paths, restarts
from ..protocol import NodeError, NodeTask, Result, from_earlier_step
from ..system import files, kubeconfig
from ..system.commands import run
from ..system.packages import package_managers
from ..system.systemd import journal, units
from .version import install_release, unstage

_KUBECONFIGS = ("kubelet", "bootstrap-kubelet")


class PrepareHost(NodeTask):
    """Files that must be there before packages are installed."""

    copies: dict[str, str]
    files: dict[str, str]
    directories: list[str]

    def run(self) -> None:
        for directory in self.directories:
            os.makedirs(directory, mode=0o755, exist_ok=True)
        package_managers.APT.unpack(self.copies)
        for path, content in self.files.items():
            files.write(path, content, 0o644)


class ShareCertificates(NodeTask):
    """On a control plane, for one that joins."""

    kubeadm: str
    cluster_config: str
    patches: str | None
    wanted_files: list[str]

    def run(self) -> Result:
        """kubeadm encrypts the certificates into a Secret. Files that the flags name go by the controller."""
        key = secrets.token_hex(32)
        init = {"apiVersion": json.loads(self.cluster_config)["apiVersion"], "kind": "InitConfiguration"}
        with files.scratch(
            config=f"{json.dumps({**init, 'certificateKey': key})}\n---\n{self.cluster_config}"
        ) as directory:
            upload = ("init", "phase", "upload-certs", "--upload-certs", "--skip-certificate-key-print")
            run(self.kubeadm, *upload, f"--config={directory}/config")
        patches = files.tree(self.patches) if self.patches else []
        return Result(
            changed=False, values={"certificate_key": key, "shared": files.pack([*self.wanted_files, *patches])}
        )


class JoinNode(NodeTask):
    version: str
    bin_dir: str
    package: str | None
    binaries: list[str]
    files: dict[str, str]
    symlinks: dict[str, str]  # Made after kubeadm has run, but for those of directories.
    sysctls: dict[str, str]
    cni_dir: str | None
    config: dict[str, object]  # kubeadm's JoinConfiguration, without the secrets.
    endpoint: str
    ca: str
    server: str | None  # Where the kubelet should connect afterwards, if not to the endpoint.
    registered: bool
    record: str | None  # Of a join, as the plan saw it.
    timeout: float
    token: str | None = from_earlier_step()
    certificate_key: str | None = from_earlier_step()
    shared: dict[str, str] | None = from_earlier_step()

    def run(self) -> Result:
        record = files.read(paths.JOIN)
        if record and record != self.record and json.loads(record)["done"]:
            unstage(self.bin_dir, self.version)
            return Result(changed=False, message="Another run has joined it meanwhile.")
        began = int(time.time())
        files.write(paths.JOIN, files.record(done=False))
        warnings = _prepare_kernel(self.sysctls)
        _prepare_runtime(self.cni_dir)
        if not self.registered:
            _forget_earlier_attempt()
            _install(self)
        try:
            if not self.registered:
                _run_kubeadm(self, began)
        finally:
            # It holds the token.
            files.remove(paths.BOOTSTRAP_KUBECONFIG)
        for path, target in self.symlinks.items():
            files.symlink(target, path)
        text = str(files.read(paths.KUBELET_KUBECONFIG))
        moved = kubeconfig.repointed(text, self.server, None)
        files.write(paths.KUBELET_KUBECONFIG, moved)
        since = restarts.restart_kubelet() if self.registered or moved != text else began
        unstage(self.bin_dir, self.version)
        files.write(paths.JOIN, files.record(done=True, at=time.time()))
        return Result(warnings=warnings, values={"since": since})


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
    source = next((place for place in paths.CNI_DIRECTORIES if os.path.exists(f"{place}/loopback")), None)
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


def _install(task: JoinNode) -> None:
    install_release(task.binaries, task.version, task.bin_dir, task.package)
    for path, target in task.symlinks.items():
        if path.startswith(paths.KUBERNETES) and not os.path.exists(path):
            os.makedirs(target, mode=0o755, exist_ok=True)
            files.symlink(target, path)
    os.makedirs(paths.MANIFESTS, mode=0o755, exist_ok=True)
    files.unpack(task.shared or {})
    for path, content in task.files.items():
        files.write(path, content, 0o644 if "/systemd/" in path else 0o600)
    run("systemctl", "enable", "kubelet")
    run("systemctl", "daemon-reload")


def _run_kubeadm(task: JoinNode, began: int) -> None:
    """Discovery is by a file that holds the CA itself, which also works where anonymous requests are refused."""
    cluster = {"server": task.endpoint, "certificate-authority-data": base64.b64encode(task.ca.encode()).decode()}
    discovery = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "cluster", "cluster": cluster}],
        "users": [{"name": "bootstrap", "user": {"token": task.token}}],
        "contexts": [{"name": "join", "context": {"cluster": "cluster", "user": "bootstrap"}}],
        "current-context": "join",
    }
    os.environ["PATH"] = f"{task.bin_dir}:{os.environ.get('PATH', '')}"
    with files.scratch(discovery=json.dumps(discovery)) as directory:
        config: dict[str, Any] = dict(task.config)
        config["discovery"] = {"file": {"kubeConfigPath": f"{directory}/discovery"}, "tlsBootstrapToken": task.token}
        if "controlPlane" in config:
            config["controlPlane"] = {**config["controlPlane"], "certificateKey": task.certificate_key}
        files.write(f"{directory}/config", json.dumps(config))
        try:
            run(f"{task.bin_dir}/kubeadm", "join", f"--config={directory}/config", timeout=4 * task.timeout + 600)
        except NodeError as error:
            message = "\n".join([str(error), *journal("kubelet", began), "Fix the cause, and run scale again."])
            for secret in filter(None, (task.token, task.certificate_key)):
                message = message.replace(secret, "********")
            raise NodeError(message) from None
