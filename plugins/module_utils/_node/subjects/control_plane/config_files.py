"""Finds the files that components read only as they start. Every observation runs this, so it restarts nothing."""

from __future__ import annotations

import os
from dataclasses import dataclass

from ... import paths
from ...protocol import NodeTask, Probe, Result
from ...system import files, pki
from ...system.processes import Process, host_processes
from ...undo_log import UndoLog

ENCRYPTION = "encryption-provider-config"
KEY_FILE = "secrets_encryption.yaml"  # Kubespray's name for it, beside the certificates.
ADMISSION = "admission-control-config-file"
AUDIT_POLICY = "audit-policy-file"
FLAGS_READ_AT_START = {
    "kube-apiserver": (
        ADMISSION,
        AUDIT_POLICY,
        ENCRYPTION,
        "audit-webhook-config-file",
        "authentication-token-webhook-config-file",
        "authorization-policy-file",
        "authorization-webhook-config-file",
        "egress-selector-config-file",
        "oidc-ca-file",
        "token-auth-file",
        "tracing-config-file",
    ),
    "kube-controller-manager": ("cloud-config",),
    "kube-scheduler": ("config",),
}
FLAGS_READ_AGAIN = {"kube-apiserver": ("authentication-config", "authorization-config")}
_FLAGS_OF_NO_SECRET = (ADMISSION, AUDIT_POLICY, "config")
_OF_ADMISSION = ("admission-controls", "eventratelimit", "podnodeselector", "podsecurity", "resourcequota")


@dataclass(frozen=True)
class NamedFile:
    exists: bool = False
    text: str | None = None  # Only if it was asked for.
    is_newer: bool = False  # Whether it changed after the component started.


@dataclass(frozen=True)
class ConfigFiles:
    by_component: dict[str, dict[str, NamedFile]]  # And then by the host's path.


class FindConfigFiles(Probe):
    """Looks where the flags say. A file that is mounted under another name takes `ReadConfigFile`."""

    names: list[str]  # More files of the API server's to read.
    flags: list[str]  # More flags whose files are read, and not only looked at.

    def observe(self) -> ConfigFiles | None:
        if not os.path.exists(f"{paths.MANIFESTS}/kube-apiserver.yaml"):
            return None
        wanted = {component: self._to_look_at(component) for component in FLAGS_READ_AT_START}
        running = host_processes(*wanted) if any(wanted.values()) else {}
        by_component = {}
        for component, names in wanted.items():
            process = running.get(component)
            by_component[component] = {path: _look_at(path, process, reads) for path, reads in names.items()}
        return ConfigFiles(by_component)

    def _to_look_at(self, component: str) -> dict[str, bool]:
        """Returns each path, with whether to read it."""
        names = {}
        for flag in (*FLAGS_READ_AT_START[component], *FLAGS_READ_AGAIN.get(component, ())):
            path = pki.component_flag(component, flag)
            if path:
                names[path] = flag in (*_FLAGS_OF_NO_SECRET, *self.flags)
            if path and flag == ADMISSION:
                names.update((f"{paths.ADMISSION_CONTROLS}/{name}.yaml", True) for name in _OF_ADMISSION)
        if component == "kube-apiserver":
            names.update(dict.fromkeys(self.names, True))
            if ENCRYPTION in self.flags:
                names[f"{pki.directory()}/{KEY_FILE}"] = True
        return names


class ReadConfigFile(NodeTask):
    """Its value is `file`."""

    component: str
    path: str
    with_text: bool
    observed_at: float  # So that no answer outlives the observation that it belongs to.

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        process = host_processes(self.component).get(self.component)
        return Result(changed=False, values={"file": _look_at(self.path, process, self.with_text)})


def _look_at(path: str, process: Process | None, reads: bool) -> NamedFile:
    if not os.path.isfile(path):
        return NamedFile()
    is_newer = process is not None and UndoLog(paths.PREVIOUS_COMPONENTS).has_changed_under(process, path)
    return NamedFile(exists=True, text=files.read(path) if reads else None, is_newer=is_newer)
