"""Makes a node of a host."""

from __future__ import annotations

import base64
import copy
import glob
import json
import os
import secrets
import shutil
import time
from dataclasses import dataclass
from typing import Any

from .. import paths
from ..protocol import NodeError, NodeTask, Result, from_earlier_step
from ..redaction import redact, remember
from ..subjects.control_plane import admin_access
from ..subjects.control_plane.kubeadm_upgrade import manifest_patches
from ..subjects.kubelet.kubelet_change import restart_kubelet
from ..subjects.version import install_release, unstage
from ..system import etcd, files, kubeconfig, swap
from ..system.commands import flag, proxied, run
from ..system.etcd_gateway import Gateway
from ..system.packages.package_manager import Source
from ..system.packages.package_managers import MANAGERS
from ..system.systemd import journal, units
from . import foreign_files

_WITHDRAWAL_SECONDS = 60
MODULES_FILE = "/etc/modules-load.d/slotwise.conf"
SYSCTL_FILE = "/etc/sysctl.d/90-slotwise.conf"
KERNEL_FILES = (MODULES_FILE, SYSCTL_FILE)


class FindFiles(NodeTask):
    """Its values are, for each of these paths that exists, the size of every file at or below it."""

    names: list[str]

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        def sizes(path: str) -> dict[str, int]:
            below = files.tree(path) if os.path.isdir(path) and not path.startswith("/sys/") else [path]
            return {file: os.path.getsize(file) for file in below}

        return Result(changed=False, values={path: sizes(path) for path in self.names if os.path.exists(path)})


class FindPackageVersion(NodeTask):
    package: str
    name: str
    proxies: dict[str, str]

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        with proxied(self.proxies):
            return Result(changed=False, values={"version": MANAGERS[self.package].offered(self.name)})


class PrepareHost(NodeTask):
    """Files that must be there before packages are installed."""

    copies: dict[str, str]
    directories: list[str]
    source: Source | None
    version: str
    set_aside: list[str]

    def run(self) -> Result:
        warnings = foreign_files.set_aside(self.set_aside)
        if self.source:
            MANAGERS[self.source.package].add(self.source, self.version)
        for directory in self.directories:
            os.makedirs(directory, mode=0o755, exist_ok=True)
        files.unpack(self.copies)
        return Result(warnings=warnings)


class InstallPackages(NodeTask):
    """What a node needs of its OS."""

    package: str
    names: list[str]

    def run(self) -> Result:
        try:
            return Result(changed=MANAGERS[self.package].install_missing(self.names))
        except NodeError as error:
            advice = "Check the host's package sources, the proxy variables and slotwise_packages, and run again."
            raise NodeError(f"{', '.join(self.names)} cannot be installed: {error}\n{advice}") from None


class ShareCertificates(NodeTask):
    """On a control plane, for one that joins."""

    kubeadm: str
    documents: str  # Its InitConfiguration, in JSON on one line, and then the cluster's.
    patches: str | None
    wanted_files: list[str]
    lists_etcd: bool  # For a manifest of etcd that is not kubeadm's own, and so lacks the members.

    def admin_rights(self) -> tuple[str, ...]:
        return admin_access.TO_SHARE_CERTIFICATES

    def run(self) -> Result:
        """kubeadm encrypts the certificates into a Secret. Files that the flags name go by the controller."""
        shared = files.pack([*self.wanted_files, *(files.tree(self.patches) if self.patches else [])])
        if missing := [path for path in self.wanted_files if path not in shared]:
            raise NodeError(f"{missing[0]} has gone since the plan was made. Run again.")
        key = secrets.token_hex(32)
        init, _newline, rest = self.documents.partition("\n")
        init_with_key = json.dumps({**json.loads(init), "certificateKey": key})
        with files.scratch(config=f"{init_with_key}\n{rest}") as directory:
            upload = ("init", "phase", "upload-certs", "--upload-certs", "--skip-certificate-key-print")
            run(self.kubeadm, *upload, f"--config={directory}/config")
        members = etcd.listed(Gateway.of_host()) if self.lists_etcd else []
        peers = [f"{member.name}={url}" for member in members for url in member.peer_urls]
        return Result(changed=False, values={"certificate_key": key, "shared": shared, "etcd_peers": peers})


@dataclass(frozen=True)
class StackedMember:
    """The etcd member that kubeadm adds for a new control plane."""

    address: str
    data_dir: str
    others: list[str]  # The client URLs of the members that there are.
    pki: str

    def withdraw(self) -> str:
        """kubeadm leaves its learner behind when it fails, and etcd then takes no other member."""
        certificate = f"{self.pki}/healthcheck-client"
        if not (self.others and os.path.exists(f"{certificate}.crt")):
            return ""
        gateway = Gateway(self.others, f"{self.pki}/ca.crt", f"{certificate}.crt", f"{certificate}.key")
        try:
            removed = etcd.remove_learner(gateway, lambda one: self.address in one.peer_hosts, _WITHDRAWAL_SECONDS)
        except NodeError as error:
            return f"It may be left in etcd as a learner, which has no vote. The next run removes that. {error}"
        if not removed:
            return ""
        return (
            f"Its etcd member at {self.address} did not start or catch up, and was taken out of etcd again. See its "
            "log in /var/log/pods, and check that the members reach each other on port 2380."
        )


class JoinNode(NodeTask):
    version: str
    bin_dir: str
    package: str | None
    binaries: list[str]
    files: dict[str, str]
    late_files: dict[str, str]  # Written after kubeadm has run.
    directories: list[str]
    empty_files: list[str]  # Logs that a volume wants to find.
    symlinks: dict[str, str]  # Made after kubeadm has run, but for those of directories.
    sysctls: dict[str, str]
    swap_off: bool
    runtime: str  # Its service.
    cni_dir: str | None
    proxies: dict[str, str]
    config: dict[str, Any]  # kubeadm's JoinConfiguration, without the secrets.
    endpoint: str
    ca: str
    server: str | None  # Where the kubelet should connect afterwards, if not to the endpoint.
    registered: bool
    record: str | None  # Of a join, as the plan saw it.
    timeout: float
    manifests: dict[str, dict[str, Any]]  # What kubeadm is to write, for the components with hand edits.
    member: StackedMember | None
    set_aside: list[str]
    wrote: dict[str, str | None]  # For our record: the files that are ours from now on, with their fingerprints.
    token: str | None = from_earlier_step()
    certificate_key: str | None = from_earlier_step()
    shared: dict[str, str] | None = from_earlier_step()
    etcd_peers: list[str] | None = from_earlier_step()

    def run(self) -> Result:
        record = files.read(paths.JOIN)
        if record and record != self.record and json.loads(record)["done"]:
            unstage(self.bin_dir, self.version)
            return Result(changed=False, message="Another run has joined it meanwhile.")
        began = int(time.time())
        warnings = []
        if not self.registered:
            run("systemctl", "stop", "kubelet", check=False)
            warnings = foreign_files.set_aside(self.set_aside)
        files.write(paths.JOIN, files.record(done=False, wrote=self.wrote))
        try:
            warnings += self._join(began)
        except (NodeError, OSError):
            # What someone puts in the place of a file that we never wrote is not ours.
            wrote = {path: content for path, content in self.wrote.items() if os.path.lexists(path)}
            files.write(paths.JOIN, files.record(done=False, wrote=wrote))
            raise
        text = str(files.read(paths.KUBELET_KUBECONFIG))
        moved = kubeconfig.repointed(text, self.server, None)
        files.write(paths.KUBELET_KUBECONFIG, moved)
        since = restart_kubelet() if self.registered or moved != text else began
        unstage(self.bin_dir, self.version)
        files.write(paths.JOIN, files.record(done=True, at=time.time(), wrote=self.wrote))
        return Result(warnings=warnings, values={"since": since})

    def _join(self, began: int) -> list[str]:
        """Returns warnings."""
        warnings = _prepare_kernel(self.sysctls)
        if self.swap_off:
            swap.turn_off()
        _prepare_runtime(self.runtime, self.cni_dir)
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
        for path, content in self.late_files.items():
            files.write(path, content)
        return warnings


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
    files.write(MODULES_FILE, "".join(f"{module}\n" for module in features), 0o644)
    lines = "".join(f"{name} = {value}\n" for name, value in sysctls.items())
    files.write(SYSCTL_FILE, lines, 0o644)
    for name, value in sysctls.items():
        path = "/proc/sys/" + name.replace(".", "/")
        if (files.read(path) or value).strip() != value:
            with open(path, "w", encoding="ascii") as setting:
                setting.write(value)
    return warnings


def _prepare_runtime(name: str, cni_dir: str | None) -> None:
    unit = units(name).get(name)
    if unit is None:
        raise NodeError(f"It has no {name}.service. Name a package that has one in slotwise_packages.")
    source = next((place for place in paths.CNI_DIRECTORIES if os.path.exists(f"{place}/loopback")), None)
    if cni_dir and source and not os.path.exists(f"{cni_dir}/loopback"):
        # A network plugin may have put programs of its own there.
        for plugin in os.listdir(source):
            if os.path.isfile(f"{source}/{plugin}") and not os.path.lexists(f"{cni_dir}/{plugin}"):
                files.copy(f"{source}/{plugin}", f"{cni_dir}/{plugin}")
    if unit.process is None:
        run("systemctl", "daemon-reload")
    run("systemctl", "enable", "--now", "--no-reload", name)


def _forget_earlier_attempt() -> None:
    """kubeadm refuses a host with these files, and writes them before it can fail. Those of others are set aside."""
    files.remove(paths.KUBELET_KUBECONFIG, paths.BOOTSTRAP_KUBECONFIG, f"{paths.KUBERNETES}/pki/ca.crt")
    for kind in ("client", "server"):
        files.remove(*glob.glob(f"{paths.KUBELET_ROOT}/pki/kubelet-{kind}-*.pem"))


def _install(task: JoinNode) -> None:
    install_release(task.binaries, task.version, task.bin_dir, task.package, task.proxies)
    for path, target in task.symlinks.items():
        if path.startswith(paths.KUBERNETES) and not os.path.exists(path):
            os.makedirs(target, mode=0o755, exist_ok=True)
            files.symlink(target, path)
    for directory in (paths.MANIFESTS, *task.directories):
        os.makedirs(directory, mode=0o755, exist_ok=True)
    for path in task.empty_files:
        if not os.path.exists(path):
            files.write(path, "")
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
        if task.manifests:
            config["patches"] = {"directory": _write_patches(task, f"{directory}/patches")}
        files.write(f"{directory}/config", json.dumps(config))
        try:
            run(f"{task.bin_dir}/kubeadm", "join", f"--config={directory}/config", timeout=4 * task.timeout + 600)
        except NodeError as error:
            remember(filter(None, (task.token, task.certificate_key)))
            withdrawn = task.member.withdraw() if task.member else ""
            raise NodeError(
                redact("\n".join(filter(None, [withdrawn, str(error), *journal("kubelet", began)])))
            ) from None


def _write_patches(task: JoinNode, directory: str) -> str:
    """The operator's own patches, and then ours. So a component has its peers' hand edits at its very first start."""
    manifests = copy.deepcopy(task.manifests)
    if "etcd" in manifests:
        container = manifests["etcd"]["spec"]["containers"][0]
        container["command"] = _joining(container["command"], task.etcd_peers or [])
    if own := task.config.get("patches"):
        shutil.copytree(own["directory"], directory)
    for name, text in manifest_patches(manifests).items():
        files.write(f"{directory}/{name}", text)
    return directory


def _joining(command: list[str], peers: list[str]) -> list[str]:
    """The plan has etcd's command as kubeadm renders it for a first member, whose cluster is only itself."""
    words = [word for word in command if not word.startswith(("--initial-cluster=", "--initial-cluster-state="))]
    everyone = [*peers, str(flag(command, "initial-cluster"))]
    return [*words, f"--initial-cluster={','.join(everyone)}", "--initial-cluster-state=existing"]
