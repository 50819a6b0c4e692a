"""The kubelet: what it runs with, what it would start with, and how it logs in."""

from __future__ import annotations

import glob
import os
import re
from dataclasses import dataclass, field

from ... import paths
from ...protocol import NodeError, NodeTask, empty
from ...system import envfile, files, kubeconfig, pki
from ...system.commands import flag, run
from ...system.packages import package_managers
from ...system.processes import Process, changed_since_start
from ...system.systemd import Unit


@dataclass(frozen=True)
class Kubelet:
    binary: str
    version: str | None  # The running process's; None if none runs.
    binary_version: str | None
    flags: list[str]  # The running process's.
    command: list[str]  # This and the next two give the flags of the next start.
    environment: str
    environment_files: list[str]
    unit_files: list[str]
    config_path: str | None
    config_dir: str | None
    files: dict[str, str]  # The text of each file above that exists, and of the drop-ins in `config_dir`.
    newer: list[str] = field(default_factory=list)  # What changed after the process started.
    package: str | None = None  # `deb` or `rpm`, if a package owns the binary.
    tools: list[str] = field(default_factory=list)  # Which of kubeadm and kubectl lie beside it.
    staged: list[str] = field(default_factory=list)
    static_pods: dict[str, str] = field(default_factory=dict)  # The text of each file that it loads as a static pod.


@dataclass(frozen=True)
class KubeletConf:
    """From kubelet.conf, its kubeconfig."""

    server: str
    ca: str
    certificate: str | None
    rotated_path: str = ""
    rotated: str | None = None
    """The certificate that the kubelet renews by itself. It starts with the one above, and then goes on with this."""
    missing: list[str] = field(default_factory=list)  # The files that the kubeconfig names, and that are not there.
    can_bootstrap: bool = False
    unusable: str | None = None  # Why the API cannot be reached with it. That is tried only in the slot.


class RepairKubelet(NodeTask):
    """Writes what lets the kubelet come back as the same Node. No rollback undoes it."""

    files: dict[str, str] = empty(dict)
    certificate: str | None = None  # A file with a certificate and its key, for the kubeconfig to name.
    server: str | None = None

    def run(self) -> None:
        for path, content in self.files.items():
            files.write(path, content)
        text = str(files.read(paths.KUBELET_KUBECONFIG))
        files.write(paths.KUBELET_KUBECONFIG, kubeconfig.repointed(text, self.server, self.certificate))


def observe(unit: Unit) -> Kubelet:
    texts = files.read_all(unit.environment_files)
    binary, *flags = envfile.expand(unit.command, unit.environment, texts.values())
    config_path = flag(flags, "config")
    config_dir = flag(flags, "config-dir")
    drop_ins = [path for path in files.tree(config_dir) if path.endswith(".conf")] if config_dir else []
    config_files = [config_path, *drop_ins] if config_path else drop_ins
    texts.update(files.read_all([*unit.files, *config_files]))

    running = unit.process
    bin_dir = os.path.dirname(binary)
    version = _version(running.exe) if running else None
    newer = changed_since_start(running, binary, [*texts, *_directory_to_check(running, config_dir, drop_ins)])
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
        package=package_managers.owner(binary),
        tools=[tool for tool in ("kubeadm", "kubectl") if os.path.exists(f"{bin_dir}/{tool}")],
        staged=sorted(glob.glob(f"{glob.escape(bin_dir)}/{paths.STAGED}*")),
        static_pods=_static_pods(flags, [texts.get(path, "") for path in config_files]),
    )


def _static_pods(flags: list[str], configs: list[str]) -> dict[str, str]:
    """Reads the static pods. The kubelet loads every file in their directory whose name does not start with a dot."""
    configured = paths.MANIFESTS
    for text in configs:
        if path := kubeconfig.value(text, "staticPodPath"):
            configured = path
    directory = flag(flags, "pod-manifest-path") or configured
    return files.read_all(sorted(glob.glob(f"{glob.escape(directory.rstrip('/'))}/*")))


def _version(binary: str) -> str | None:
    try:
        return run(binary, "--version").stdout.split()[-1]
    except (NodeError, IndexError):
        return None


def _directory_to_check(running: Process | None, directory: str | None, members: list[str]) -> list[str]:
    """Returns the drop-ins' directory unless a drop-in is newer itself. A deleted one shows only on its directory."""
    if not running or not directory or any(map(running.predates, members)):
        return []
    return [directory]


def observe_kubeconfig(kubelet: Kubelet | None, ask_api: bool) -> KubeletConf | None:
    text = files.read(paths.KUBELET_KUBECONFIG)
    if text is None:
        return None
    directory = flag(kubelet.flags if kubelet else [], "cert-dir") or f"{paths.KUBELET_ROOT}/pki"
    rotated = f"{directory}/kubelet-client-current.pem"
    named = {kubeconfig.named_file(text, key) for key in kubeconfig.CREDENTIALS}
    return KubeletConf(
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
    """Returns why the kubeconfig cannot reach the API, if so.

    A running kubelet keeps its connection, so it may be well although a new kubelet could make none.
    """
    proxied = re.search(r"(?i)https_proxy=|proxy-url", " ".join([text, kubelet.environment, *kubelet.files.values()]))
    if proxied or not pki.in_kubeconfig(text, "client-certificate"):
        return None
    try:
        status, _answer = kubeconfig.call(paths.KUBELET_KUBECONFIG, "GET", "/version")
    except NodeError as error:
        return str(error)
    return f"the API server rejects the credentials in {paths.KUBELET_KUBECONFIG}" if status == 401 else None
