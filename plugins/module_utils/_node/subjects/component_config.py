"""Restarts components of the control plane with other files, and puts them back with no help from the API."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass
from typing import Callable
from urllib.parse import urlsplit

from .. import paths
from ..protocol import NodeError, NodeTask, Probe, Recovery, Result
from ..system import files, kubeconfig, logs, pki
from ..system.commands import answers, wait
from ..system.files import Write
from ..system.processes import Process, end_server, host_processes, static_pod_uid
from ..undo_log import UndoLog
from . import control_plane
from .control_plane import CheckQuorum

_STABLE_SECONDS = 5
_MOST_STARTS = 2  # The first may fail because the old process still has the port.
_LONGEST_BACK_OFF = 300


@dataclass(frozen=True)
class AuditPolicies:
    looked_for: list[str]
    texts: dict[str, str]  # Of those that are there.
    newer: list[str]  # Those that changed after the API server started.


class FindAuditPolicies(Probe):
    """Reads the policy file that the API server names, and those in `names`."""

    names: list[str]

    def observe(self) -> AuditPolicies | None:
        if not os.path.exists(f"{paths.MANIFESTS}/kube-apiserver.yaml"):
            return None
        names = list(filter(None, [pki.api_server_flag("audit-policy-file"), *self.names]))
        texts = files.read_all(names)
        server = host_processes("kube-apiserver").get("kube-apiserver") if texts else None
        newer = [path for path in texts if server and os.stat(path).st_mtime > server.started]
        return AuditPolicies(names, texts, newer)


class ReadEncryptionProviders(NodeTask):
    """Its value is the names of the providers that an encryption configuration writes with. No key is read out."""

    path: str

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        return Result(changed=False, values={"providers": pki.first_providers(files.read(self.path) or "")})


@dataclass(frozen=True)
class ComponentChange:
    name: str
    writes: list[Write]
    url: str  # That tells that it is well.
    previous_url: str

    def manifest(self) -> str | None:
        return files.read(f"{paths.MANIFESTS}/{self.name}.yaml")

    def process(self) -> Process | None:
        return host_processes(self.name).get(self.name)


class ReconfigureComponents(NodeTask):
    """All of them, or none."""

    components: list[ComponentChange]
    quorum: CheckQuorum | None
    timeout: float

    def run(self) -> Result:
        previous = UndoLog(paths.PREVIOUS_COMPONENTS)
        previous.keep(each.path for component in self.components for each in component.writes)
        begun: list[tuple[ComponentChange, Process | None]] = []
        try:
            for component in self.components:
                control_plane.prepare_to_stop(self.quorum if component.name == "kube-apiserver" else None)
                begun.append((component, component.process()))
                _change(*begun[-1], self.timeout)
        except (NodeError, OSError) as error:
            raise _roll_back(previous, begun, str(error), self.timeout) from None
        previous.close()
        return Result(values={"kept": "its control plane keeps the new configuration"})


def _change(component: ComponentChange, old: Process | None, timeout: float) -> None:
    name, manifest, earlier = component.name, component.manifest(), logs.of_component(component.name)
    old_pod, started = old and static_pod_uid(old.pid), set()
    admitted = name == "kube-apiserver" and _admits_administrator(component.previous_url)
    files.apply(component.writes)
    replaced = component.manifest() != manifest
    if old:
        end_server(old, component.previous_url, by_kubelet=replaced)

    def obstacle(new: Process | None) -> str | None:
        started.update(logs.of_component(name) - earlier)
        if len(started) > _MOST_STARTS and not new:
            raise NodeError("It exits as soon as it starts.")
        if not new or (old and new.pid == old.pid) or (replaced and static_pod_uid(new.pid) == old_pod):
            return "the kubelet has not started it"
        if not answers(component.url):
            return f"it does not answer at {component.url}"
        return "it does not let admin.conf in" if admitted and not _admits_administrator(component.url) else None

    try:
        _await_stable(component, obstacle, timeout)
    except NodeError as error:
        raise NodeError(
            "\n".join([f"{name} did not come up with its new configuration. {error}", *logs.quoted(name, started)])
        ) from None


def _await_stable(component: ComponentChange, obstacle: Callable[[Process | None], str | None], timeout: float) -> None:
    healthy_since: dict[int, float] = {}

    def unstable() -> str | None:
        now = component.process()
        if (reason := obstacle(now)) or not now:
            healthy_since.clear()
            return reason
        since = healthy_since.setdefault(now.pid, time.monotonic())
        return None if time.monotonic() - since >= _STABLE_SECONDS else "it keeps restarting"

    wait(unstable, timeout + _STABLE_SECONDS, interval=0.3)


def _admits_administrator(url: str) -> bool:
    """A server can be healthy, and refuse everyone."""
    try:
        server = f"https://{urlsplit(url).netloc}"
        return kubeconfig.call(paths.ADMIN_KUBECONFIG, "GET", "/api/v1/namespaces/kube-system", at=server)[0] == 200
    except NodeError:
        return False


def _roll_back(
    previous: UndoLog, begun: list[tuple[ComponentChange, Process | None]], failure: str, timeout: float
) -> NodeError:
    failed = [(component.manifest(), component.process()) for component, _original in begun]
    try:
        previous.restore()
        restored = previous.paths
        previous.close()
        for (component, original), (manifest, process) in zip(begun, failed):
            # One that was never replaced still has the previous configuration.
            untouched = process and original and process.pid == original.pid
            _bring_back(component, None if untouched else process, component.manifest() != manifest, timeout)
    except (NodeError, OSError) as error:
        place = paths.PREVIOUS_COMPONENTS
        return NodeError(f"{failure}\nA rollback to the files kept in {place} did not help. {error}")
    return NodeError(failure, Recovery.CHECK_ROLLBACK, service="The control plane", previous_files=restored)


def _bring_back(component: ComponentChange, failed: Process | None, replaced: bool, timeout: float) -> None:
    if failed:
        end_server(failed, component.url, by_kubelet=replaced)

    def obstacle(now: Process | None) -> str | None:
        is_back = now and not (failed and now.pid == failed.pid) and answers(component.previous_url)
        return None if is_back else f"{component.name} does not answer"

    _await_stable(component, obstacle, max(timeout, _LONGEST_BACK_OFF))
