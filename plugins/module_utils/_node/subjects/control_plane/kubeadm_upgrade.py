"""Runs `kubeadm upgrade`."""

from __future__ import annotations

import json
import math
import re
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, Callable

from ... import paths, smoke
from ...protocol import NodeError, NodeTask, Result, empty
from ...smoke import SmokeFailure
from ...system import etcd, etcd_snapshots, files, images, kubeconfig, logs
from ...system.commands import run, wait, wait_out_errors
from ...system.processes import Process, end_server, host_processes
from ...transaction import Values
from ...undo_log import UndoLog
from . import admin_access, control_plane
from .component_config import ReconfigureComponents, is_up
from .control_plane import CheckQuorum
from .kubeadm_config import KUBEADM_CONFIG

_API_SERVER_MANIFEST = f"{paths.MANIFESTS}/kube-apiserver.yaml"
_KUBEADM_TIMEOUT = 1800
_PHASES_ON_THE_HOST = ("control-plane", "kubelet-config", "post-upgrade")


class KubeadmUpgrade(NodeTask):
    """kubeadm does only its work on this host. In the API it would put back all that an operator has changed."""

    kubeadm: str
    version: str
    first: bool  # `kubeadm upgrade apply`, and not `upgrade node`.
    patches: str | None
    kubelet_patch: dict[str, object]
    kubelet_flags: str | None
    """The text of kubeadm-flags.env afterwards. kubeadm would drop from it what it cannot parse."""
    ignore_preflight: list[str]
    timeout: float
    quorum: CheckQuorum | None  # This and the fields below are for a control plane only.
    manifests: dict[str, dict[str, object]] = empty(dict)
    """What kubeadm is to write, by component. Without etcd's, etcd is left alone."""
    images: list[str] = empty(list)  # The images that the manifests name and kubeadm does not know of.
    create: dict[str, dict[str, object]] = empty(dict)
    """RBAC objects that are new in this release, by their paths in the API."""
    transaction: ReconfigureComponents | None = None
    """It has the smoke checks, and the other files that those manifests need."""
    without_new_settings: dict[str, str] = empty(dict)
    """By component whose settings change too, its manifest of the new version without them. That is the way back."""
    api_server_url: str | None = None  # Where the API server that is to be replaced listens.

    def admin_rights(self) -> tuple[str, ...]:
        if self.quorum is None:
            return ()
        return admin_access.TO_UPGRADE_FIRST if self.first else admin_access.TO_UPGRADE

    def run(self) -> Result:
        command = self._command()
        skipped = ["addon"]
        if self.first:
            skipped += ["upload-config", "bootstrap-token"]

        message = ""
        if self.quorum:
            _require_images(self.images)
            etcd.await_health(self.timeout)
            if self.first:
                message = f"etcd snapshot: {etcd_snapshots.keep_snapshot()}"
            # The preflight checks run by themselves: they take a while, and the quorum is to be checked after them.
            run(*command, f"--skip-phases={','.join([*skipped, *_PHASES_ON_THE_HOST])}", timeout=_KUBEADM_TIMEOUT)
            skipped.append("preflight")
            # The certificates are renewed already. By itself, kubeadm restarts etcd with every API server.
            command += ["--certificate-renewal=false", f"--etcd-upgrade={str('etcd' in self.manifests).lower()}"]

        for path, item in self.create.items():
            wait_out_errors(partial(_create, path, item), self.timeout)
        self._upgrade_host(command, skipped)

        if self.first:
            wait_out_errors(partial(_store_version, self.version), self.timeout)
        if self.quorum:
            etcd.await_health(self.timeout)
        return Result(message=message, values={"kept": self._kept} if self.quorum else {})

    def _command(self) -> list[str]:
        if self.first:
            command = [self.kubeadm, "upgrade", "apply", f"v{self.version}", "--yes"]
        else:
            command = [self.kubeadm, "upgrade", "node"]
        if self.ignore_preflight:
            command.append(f"--ignore-preflight-errors={','.join(self.ignore_preflight)}")
        return command

    def _upgrade_host(self, command: list[str], skipped: list[str]) -> None:
        UndoLog(paths.PREVIOUS).keep([paths.KUBEADM_KUBELET_CONFIG, paths.KUBEADM_FLAGS])
        with files.scratch(**_patches(self)) as directory:
            if self.patches:
                shutil.copytree(self.patches, directory, dirs_exist_ok=True)
            command = [*command, f"--skip-phases={','.join(skipped)}", f"--patches={directory}"]
            try:
                if self.transaction:
                    self._replace_components(self.transaction, command)
                else:
                    run(*command, timeout=_KUBEADM_TIMEOUT)
            finally:
                if self.kubelet_flags is not None:
                    files.write(paths.KUBEADM_FLAGS, self.kubelet_flags)

    @property
    def _kept(self) -> str:
        return f"its control plane stays at {self.version}"

    def _replace_components(self, transaction: ReconfigureComponents, command: list[str]) -> None:
        """Runs kubeadm inside the transaction.

        kubeadm puts the manifests back if a component does not come up, and never once it has succeeded.
        """
        transaction = replace(transaction, checks=smoke.expand(transaction.checks))
        upgraded = False

        def apply() -> Values:
            nonlocal upgraded
            control_plane.prepare_to_stop(self.quorum)
            files.apply(write for component in transaction.components for write in component.writes)
            early_failure = self._run_kubeadm(transaction, command)
            upgraded = True
            for name, manifest in self.without_new_settings.items():
                UndoLog(transaction.directory).keep_instead(f"{paths.MANIFESTS}/{name}.yaml", manifest)
            if early_failure:
                raise early_failure
            wait(partial(_absent, transaction), self.timeout, interval=0.3)
            return {}

        try:
            transaction.carry_out(apply)
        except NodeError as error:
            if not upgraded:
                # kubeadm may have got through some components, so the host stays unfinished.
                raise NodeError(str(error)) from None
            final = f"kubeadm cannot undo an upgrade, so {self._kept}, and the run stops at this host."
            raise NodeError(f"{error}\n{final}") from None

    def _run_kubeadm(self, transaction: ReconfigureComponents, command: list[str]) -> SmokeFailure | None:
        """Returns the failure for which the API server's new settings were taken out while kubeadm ran."""
        earlier_logs = {name: logs.of_component(name) for name in self.manifests}
        old = host_processes("kube-apiserver").get("kube-apiserver")
        manifest = files.read(_API_SERVER_MANIFEST)
        failure = None
        with ThreadPoolExecutor(1) as pool:
            kubeadm = pool.submit(run, *command, timeout=_KUBEADM_TIMEOUT)
            _wait_during(kubeadm, lambda: files.read(_API_SERVER_MANIFEST) != manifest, interval=0.2)
            if old and self.api_server_url and not kubeadm.done():
                # Left to the kubelet, it would keep its successor out for 30 s after it has stopped listening.
                end_server(old, self.api_server_url, by_kubelet=True)
            if "kube-apiserver" in self.without_new_settings:
                failure = self._try_new_settings(transaction, old, kubeadm)
        try:
            kubeadm.result()
        except NodeError as error:
            lines = [str(failure)] if failure else []
            lines.append(str(error))
            lines += _logs_of_crashes(earlier_logs)
            raise NodeError("\n".join(lines)) from None
        return failure

    def _try_new_settings(
        self, transaction: ReconfigureComponents, old: Process | None, kubeadm: Future[Any]
    ) -> SmokeFailure | None:
        """Smoke-checks the new API server while kubeadm runs, and takes its new settings out if it fails.

        kubeadm would wait five minutes for an API server that locks kubeadm or the kubelet out.
        """
        (server,) = [component for component in transaction.components if component.name == "kube-apiserver"]

        def is_new_and_up() -> bool:
            process = server.process()
            if process is None or (old and process.pid == old.pid):
                return False
            return is_up(server.name, server.url)

        _wait_during(kubeadm, is_new_and_up, interval=0.3)
        try:
            if not kubeadm.done():
                smoke.require(transaction.checks, UndoLog(transaction.directory).worked)
        except SmokeFailure as failure:
            if kubeadm.done():
                # It may have put the old release back. Otherwise the transaction's own checks come next.
                return None
            failed = server.process()
            files.write(_API_SERVER_MANIFEST, self.without_new_settings[server.name])
            if failed:
                end_server(failed, server.url, by_kubelet=True)
            return failure
        return None


def _logs_of_crashes(earlier_logs: dict[str, set[str]]) -> list[str]:
    """Quotes the logs of the components that crashed under kubeadm, given the log files that each had before."""
    new_logs = {name: logs.of_component(name) - earlier for name, earlier in earlier_logs.items()}
    lines = []
    for name, log_files in new_logs.items():
        # kubeadm starts a component once, and its rollback once more. Only a crash makes a third start.
        if len(log_files) > 2:
            lines += logs.quoted(name, log_files)
    return lines


def _wait_during(kubeadm: Future[Any], has_happened: Callable[[], bool], interval: float) -> None:
    """Waits until something has happened or kubeadm has ended. The deadline is kubeadm's own time-out."""
    wait(lambda: None if kubeadm.done() or has_happened() else "kubeadm is at work", math.inf, interval)


def _absent(transaction: ReconfigureComponents) -> str | None:
    down = [component.name for component in transaction.components if not is_up(component.name, component.url)]
    return f"{', '.join(down)} does not answer" if down else None


def _require_images(needed: list[str]) -> None:
    if not needed:
        return
    for image in set(needed) - images.present():
        if not images.pull(image):
            raise NodeError(
                f"The image {image} cannot be pulled, so nothing was upgraded. Its registry is a hand edit of the "
                "manifest. Put the image there, or give the edit up with slotwise_discard_edits."
            )


def manifest_patches(manifests: dict[str, dict[str, Any]]) -> dict[str, str]:
    """Returns the patch files that make kubeadm write these manifests.

    kubeadm applies patches in the order of their names, so `~` comes after the operator's own.
    """
    patches = {}
    for name, manifest in manifests.items():
        operations = [{"op": "replace", "path": f"/{part}", "value": manifest[part]} for part in ("metadata", "spec")]
        patches[f"{name}~planned+json.json"] = json.dumps(operations)
    return patches


def _patches(task: KubeadmUpgrade) -> dict[str, str]:
    patches = manifest_patches(task.manifests)
    if task.kubelet_patch:
        # `#` comes before the operator's own.
        patches["kubeletconfiguration#local+merge.json"] = json.dumps(task.kubelet_patch)
    return patches


def _create(path: str, item: dict[str, object]) -> str | None:
    status, answer = kubeconfig.call(paths.ADMIN_KUBECONFIG, "POST", path.rpartition("/")[0], item)
    return None if status in (201, 409) else f"{path} cannot be created: {answer.get('message')}"


def _store_version(version: str) -> str | None:
    """Puts the version in kubeadm-config, for the other nodes' kubeadm. All else there stays as it was typed."""
    status, answer = kubeconfig.call(paths.ADMIN_KUBECONFIG, "GET", KUBEADM_CONFIG)
    if status == 200:
        patch = {
            "metadata": {"resourceVersion": answer["metadata"]["resourceVersion"]},
            "data": {"ClusterConfiguration": with_version(answer["data"]["ClusterConfiguration"], version)},
        }
        status, answer = kubeconfig.call(paths.ADMIN_KUBECONFIG, "PATCH", KUBEADM_CONFIG, patch)
    return None if status == 200 else f"kubeadm-config does not have the new version: {answer.get('message')}"


def with_version(config: str, version: str) -> str:
    return re.sub(r"""(?m)^([^#\n]*\bkubernetesVersion["']?\s*:\s*["']?)[^\s"',}]+""", rf"\g<1>v{version}", config)
