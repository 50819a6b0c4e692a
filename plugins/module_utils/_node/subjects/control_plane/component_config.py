"""Restarts components of the control plane with other files, and puts them back with no help from the API."""

from __future__ import annotations

import contextlib
import re
import time
from dataclasses import dataclass
from typing import Callable, Iterator, NamedTuple

from ... import paths
from ...protocol import NodeError, NodeTask, Result
from ...system import etcd, files, logs, pki
from ...system.commands import answers, wait, wait_out_errors
from ...system.files import Write
from ...system.processes import Process, end_server, host_processes, static_pod_uid
from ...system.systemd import units
from ...transaction import Transaction, Values
from ...undo_log import UndoLog
from ..kubelet.kubelet_change import restart_kubelet
from . import control_plane, control_plane_checks
from .config_files import FindConfigFiles
from .control_plane import CheckQuorum
from .static_pods import RestartStaleStaticPods

_STABLE_SECONDS = 5
_MOST_STARTS = 2  # The first may fail because the old process still has the port.
_START_SECONDS = 25
_LONGEST_BACK_OFF = 300


class ReadEncryptionProviders(NodeTask):
    """Its values are the `providers` that a configuration writes with, and `lacks_identity`. No key is read out."""

    path: str

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        config = files.read(self.path) or ""
        lists = re.sub(r"(?m)(^|\s)#.*", "", config).split("providers")[1:]
        values = {
            "providers": pki.first_providers(config),
            "lacks_identity": not lists or any("identity" not in listed for listed in lists),
        }
        return Result(changed=False, values=values)


@dataclass(frozen=True)
class ComponentChange:
    name: str
    writes: list[Write]
    url: str  # Its health endpoint.
    previous_url: str

    def manifest(self) -> str | None:
        return files.read(f"{paths.MANIFESTS}/{self.name}.yaml")

    def process(self) -> Process | None:
        return host_processes(self.name).get(self.name)


class _FailedComponent(NamedTuple):
    """A component as it is before its files are put back."""

    component: ComponentChange
    manifest: str | None
    process: Process | None


class ReconfigureComponents(Transaction):
    """Changes all the components, or none. A component with nothing to write is only restarted."""

    directory = paths.PREVIOUS_COMPONENTS
    service = "The control plane"

    components: list[ComponentChange]
    quorum: CheckQuorum | None
    timeout: float
    other_pods: RestartStaleStaticPods
    """They share the control plane's certificates, which a rollback may put back too."""
    may_restart_kubelet: bool = False

    @property
    def _restarts_etcd(self) -> bool:
        return any(component.name == "etcd" for component in self.components)

    def replaced_files(self) -> list[str]:
        return [write.path for component in self.components for write in component.writes]

    def prepare(self) -> None:
        if self.quorum:
            self.quorum.run()

    def apply(self) -> Values:
        for component in self.components:
            if component.name in ("etcd", "kube-apiserver"):
                control_plane.prepare_to_stop(self.quorum)
            self._restart(component)
        self._await_api_server_after_etcd()
        return {"kept": "its control plane keeps the new configuration"} if self.replaced_files() else {}

    def await_service(self) -> Values:
        self.other_pods.restart_and_wait()
        for component in self.components:
            _await_start(component, lambda _process: True, logs.of_component(component.name), self.timeout)
        self._await_api_server_after_etcd()
        return {}

    def after_commit(self) -> None:
        if self._restarts_etcd:
            etcd.await_health(self.timeout)

    def is_in_effect(self) -> bool:
        return components_are_in_effect()

    @contextlib.contextmanager
    def reverting(self, log: UndoLog) -> Iterator[Values]:
        failed = [
            _FailedComponent(component, component.manifest(), component.process()) for component in self.components
        ]
        yield {}
        kubelet = units("kubelet")["kubelet"].process
        kubelet_is_new = kubelet is not None and kubelet.started > log.began
        for component, manifest, process in failed:
            # One that was never replaced still has the previous configuration.
            is_untouched = process is not None and process.started < log.began
            _bring_back(
                component,
                failed=None if is_untouched else process,
                replaced=component.manifest() != manifest,
                kubelet_is_new=kubelet_is_new,
                timeout=self.timeout,
            )
        self._await_api_server_after_etcd()
        self.other_pods.restart_and_wait()

    def _await_api_server_after_etcd(self) -> None:
        """While its etcd was away the API server may have been ended, and the kubelet then backs off.

        One that stays down is left to the smoke checks.
        """

        def obstacle() -> str | None:
            status, _answer = control_plane_checks.as_admin("GET", "/readyz")
            return "kube-apiserver is not ready" if status >= 500 else None

        if self._restarts_etcd and control_plane_checks.AdminIsLetIn.claim in UndoLog(self.directory).worked:
            with contextlib.suppress(NodeError):
                wait_out_errors(obstacle, _LONGEST_BACK_OFF)

    def _restart(self, component: ComponentChange) -> None:
        """Writes the component's files and ends its process, which the kubelet then starts again.

        Moving the manifest away instead would lose it if we were killed.
        """
        old = component.process()
        old_pod = old and static_pod_uid(old.pid)
        earlier_logs = logs.of_component(component.name)
        manifest = component.manifest()
        files.apply(component.writes)
        replaced = component.manifest() != manifest

        def is_new(process: Process) -> bool:
            if old and process.pid == old.pid:
                return False
            return not (replaced and static_pod_uid(process.pid) == old_pod)

        if old:
            end_server(old, component.previous_url, by_kubelet=replaced)
        if not replaced:
            self._await_back_off(component, is_new)
        _await_start(component, is_new, earlier_logs, self.timeout)

    def _await_back_off(self, component: ComponentChange, is_new: Callable[[Process], bool]) -> None:
        """Waits for the restart. The kubelet takes the exit for a crash, and may back off for five minutes.

        A new kubelet forgets earlier crashes, so the kubelet is restarted where that is allowed.
        """
        earlier_logs = logs.of_component(component.name)

        def obstacle() -> str | None:
            process = component.process()
            if process and is_new(process):
                return None
            if logs.of_component(component.name) - earlier_logs:
                return None
            return f"{component.name} has not started again"

        try:
            wait(obstacle, _START_SECONDS if self.may_restart_kubelet else _LONGEST_BACK_OFF)
        except NodeError:
            if self.may_restart_kubelet:
                restart_kubelet()


def components_are_in_effect() -> bool:
    """Whether each component runs with the manifest, the certificates and the other files that are on the disk now."""
    observed = control_plane.observe(patches_dir="")
    named = FindConfigFiles(names=[], flags=[]).observe()
    if observed is None or observed.newer:
        return False
    if named and any(file.is_newer for of_component in named.by_component.values() for file in of_component.values()):
        return False
    # kubeadm may write etcd's manifest again with nothing changed, and etcd then goes on running.
    changes_etcd = f"{paths.MANIFESTS}/etcd.yaml" in UndoLog(paths.PREVIOUS_COMPONENTS).changed_paths()
    return all(_runs_its_manifest(name) for name in observed.manifests if name != "etcd" or changes_etcd)


def is_up(name: str, url: str) -> bool:
    """Whether the component says that it has finished starting. Whom it lets in is for the smoke checks to find."""
    if not answers(url):
        return False
    if name != "kube-apiserver":
        return True
    try:
        # Where anonymous requests are refused, only an administrator learns that it is not ready.
        status, _answer = control_plane_checks.as_admin("GET", "/readyz")
    except NodeError:
        return True
    return status < 500


def _runs_its_manifest(name: str) -> bool:
    process = host_processes(name).get(name)
    return process is not None and not process.predates(f"{paths.MANIFESTS}/{name}.yaml")


def _await_start(
    component: ComponentChange, is_new: Callable[[Process], bool], earlier_logs: set[str], timeout: float
) -> None:
    name = component.name
    started: set[str] = set()

    def obstacle(process: Process | None) -> str | None:
        started.update(logs.of_component(name) - earlier_logs)
        if len(started) > _MOST_STARTS and not process:
            raise NodeError("It exits as soon as it starts.")
        if not (process and is_new(process)):
            return "the kubelet has not started it"
        return None if is_up(name, component.url) else f"it does not answer at {component.url}"

    try:
        _await_stable(component, obstacle, timeout)
    except NodeError as error:
        failure = f"{name} did not come up with its new configuration. {error}"
        raise NodeError("\n".join([failure, *logs.quoted(name, started)])) from None


def _await_stable(component: ComponentChange, obstacle: Callable[[Process | None], str | None], timeout: float) -> None:
    healthy_since: dict[int, float] = {}

    def unstable() -> str | None:
        process = component.process()
        reason = obstacle(process)
        if reason or not process:
            healthy_since.clear()
            return reason
        since = healthy_since.setdefault(process.pid, time.monotonic())
        return None if time.monotonic() - since >= _STABLE_SECONDS else "it keeps restarting"

    wait(unstable, timeout + _STABLE_SECONDS, interval=0.3)


def _bring_back(
    component: ComponentChange, failed: Process | None, replaced: bool, kubelet_is_new: bool, timeout: float
) -> None:
    if failed:
        end_server(failed, component.url, by_kubelet=replaced)

    def is_failed(process: Process | None) -> bool:
        return failed is not None and process is not None and process.pid == failed.pid

    def obstacle(process: Process | None) -> str | None:
        is_back = process and not is_failed(process) and is_up(component.name, component.previous_url)
        return None if is_back else f"{component.name} does not answer"

    if component.name == "kube-apiserver" and kubelet_is_new:
        with contextlib.suppress(NodeError):
            _await_stable(component, obstacle, _START_SECONDS)
            return
        # A kubelet that has not reached the API since it started ends no pod, and so never starts the restored one.
        restart_kubelet()
        if failed and is_failed(component.process()):
            end_server(failed, component.url)
    _await_stable(component, obstacle, max(timeout, _LONGEST_BACK_OFF))
