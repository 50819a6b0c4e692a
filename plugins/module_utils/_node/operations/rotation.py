"""A rotation on a host: its record and its keys, and the transaction that takes the host through one stage."""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import dataclass, replace
from typing import Any, Iterator, Mapping, Sequence

from .. import paths
from ..protocol import UNCHANGED, NodeError, NodeTask, Result, empty, from_earlier_step
from ..subjects.control_plane import control_plane
from ..subjects.control_plane.component_config import is_up
from ..subjects.control_plane.control_plane import CheckQuorum
from ..subjects.control_plane.static_pods import RestartStaleStaticPods
from ..subjects.etcd import etcd_service
from ..subjects.kubelet.kubelet_change import await_health, restart_kubelet
from ..system import etcd, files
from ..system.commands import run, wait
from ..system.files import Write
from ..system.processes import stop_server
from ..transaction import Transaction, Values
from ..undo_log import UndoLog
from . import credentials
from .credentials import FindCredentials, HostCredentials, Replacement


@dataclass(frozen=True)
class Keys:
    """The private keys of one thing that is rotated."""

    old: str | None = None
    new: str | None = None


def keys_name(thing: str) -> str:
    """Each thing's keys are a value of their own, since each may come from another host."""
    return f"keys_of_{thing}"


class RequireUnchanged(NodeTask):
    """A plan may have waited for its confirmation while another run took the rotation further."""

    records: dict[str, str]  # The text of each of the host's records, as the plan read it.
    find: FindCredentials
    seen: HostCredentials

    def run(self) -> Result:
        def shared(found: HostCredentials) -> object:
            # A kubelet renews its own certificates.
            return [each.public for each in found.found if each.key_path != each.path], found.encryption

        of_rotation = (paths.ROTATION, f"{paths.PREVIOUS_ROTATION}/index.json")
        has_other_records = any(files.read(path) != self.records.get(path) for path in of_rotation)
        if has_other_records or shared(self.find.find()) != shared(self.seen):
            raise NodeError("Another run has changed the certificates or keys since the plan was made. Run again.")
        return UNCHANGED


class BeginRotation(NodeTask):
    """Keeps the keys, and then the record. A host gets a new key only if it has the old one."""

    old_keys: dict[str, str]  # By what is rotated, the file with its key. The encryption key has none.
    record: str | None = from_earlier_step()
    new_keys: dict[str, str] | None = from_earlier_step()

    def with_values(self, values: Mapping[str, Any]) -> BeginRotation:
        """Runs on the controller, so the keys that are not this host's never travel to it."""
        filled = super().with_values(values)
        if filled.new_keys is None:
            return filled
        return replace(filled, new_keys={name: key for name, key in filled.new_keys.items() if name in self.old_keys})

    def run(self) -> None:
        new_keys = self.new_keys or {}
        keys = {name: {"old": files.read(path), "new": new_keys.get(name)} for name, path in self.old_keys.items()}
        files.write(paths.ROTATION_KEYS, files.record(keys=keys))
        files.write(paths.ROTATION, str(self.record))


class RecordRotation(NodeTask):
    record: str

    def run(self) -> None:
        files.write(paths.ROTATION, self.record)


class EndRotation(NodeTask):
    def run(self) -> None:
        files.erase(paths.PREVIOUS_ROTATION)
        files.remove(paths.ROTATION_KEYS, paths.ROTATION)


class ReadKeys(NodeTask):
    """Its values are the `Keys` that this host has kept for these things, each under its `keys_name`."""

    things: list[str]

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        stored: dict[str, Any] = json.loads(files.read(paths.ROTATION_KEYS) or "{}").get("keys", {})
        values = {keys_name(thing): Keys(**stored.get(thing, {})) for thing in self.things}
        return Result(changed=False, values=values)


class ReadAuthorityKeys(NodeTask):
    """Its values are `Keys` with the text of each of these files as the old key, each under its `keys_name`."""

    key_paths: dict[str, str]  # By what is rotated.

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        values = {keys_name(thing): Keys(files.read(path)) for thing, path in self.key_paths.items()}
        return Result(changed=False, values=values)


class WriteCredentials(NodeTask):
    """For a CA that has expired. Nothing works with the files as they are, so there is nothing to go back to."""

    replacements: list[Replacement] | None = from_earlier_step()

    def run(self) -> None:
        files.apply(credentials.writes_of(self.replacements or ()))


class ReplaceCredentials(Transaction):
    """All that reads the files is stopped while they are written, so nothing ever loads half of them.

    With the kubelet stopped, no static pod starts early, and a new kubelet holds none back as if it kept crashing.
    """

    directory = paths.PREVIOUS_ROTATION
    service = "What uses the certificates"

    stage: str
    components: dict[str, str]  # Those to restart, each with its health URL.
    restarts_kubelet: bool
    kubelet_url: str | None
    restarts_stacked_etcd: bool
    restarts_etcd_service: bool
    other_pods: RestartStaleStaticPods | None
    quorum: CheckQuorum | None
    timeout: float
    manifests: list[Write] = empty(list)
    replacements: list[Replacement] | None = from_earlier_step()
    key_files: list[Write] | None = from_earlier_step()

    @property
    def mark(self) -> str:
        return self.stage

    def _writes(self) -> list[Write]:
        return [*credentials.writes_of(self.replacements or ()), *(self.key_files or ()), *self.manifests]

    def replaced_files(self) -> list[str]:
        return [write.path for write in self._writes()]

    def prepare(self) -> None:
        _require_replaceable(self._writes())
        control_plane.prepare_to_stop(self.quorum)

    def is_in_effect(self) -> bool:
        """A log that was left open is always taken over, since its files may be half written."""
        return False

    def apply(self) -> Values:
        writes = self._writes()
        with self._stopped() as values:
            credentials.close_key_files(self.replacements or ())
            files.apply(writes)
        return values

    def await_service(self) -> Values:
        with self._stopped() as values:
            return values

    @contextlib.contextmanager
    def reverting(self, log: UndoLog) -> Iterator[Values]:
        with self._stopped() as values:
            yield values

    def after_commit(self) -> None:
        if self.quorum:
            etcd.await_health(self.timeout)

    def _stop(self) -> None:
        if self.restarts_kubelet:
            run("systemctl", "stop", "kubelet")
        # The API server goes after its clients, and before its etcd.
        for name in sorted(self.components, reverse=True):
            stop_server(name, self.components[name])
        if self.restarts_stacked_etcd:
            stop_server("etcd", control_plane.STACKED_ETCD)

    @contextlib.contextmanager
    def _stopped(self) -> Iterator[Values]:
        """The kubelet is started whatever fails, and it starts the static pods. Only a success waits for them."""
        values: Values = {"since": None}
        try:
            self._stop()
            yield values
            # etcd.service has run on meanwhile, so after a failed write it is better left running.
            if self.restarts_etcd_service:
                etcd_service.start(self.timeout)
        finally:
            if self.restarts_kubelet:
                values["since"] = restart_kubelet()

        wait(self._component_that_is_down, self.timeout, interval=0.5)
        if self.other_pods:
            self.other_pods.restart_and_wait()
        if self.restarts_kubelet:
            await_health(self.kubelet_url, self.timeout)

    def _component_that_is_down(self) -> str | None:
        for name, url in self.components.items():
            if not is_up(name, url):
                return f"{name} does not answer at {url}"
        return None


def _require_replaceable(writes: Sequence[Write]) -> None:
    """Finds an immutable file, a read-only directory or a full disk before anything is stopped."""
    with contextlib.ExitStack() as trials:
        for write in writes:
            path = os.path.realpath(write.path)
            # Its name starts with a dot, so the kubelet skips it among the manifests.
            trial = os.path.join(os.path.dirname(path), f"{paths.STAGED}{os.path.basename(path)}.trial")
            try:
                if os.path.exists(path):
                    with open(path, "r+b"):
                        pass
                files.write(trial, bytes(len(write.content or "")))
                trials.callback(files.remove, trial)
            except OSError as error:
                raise NodeError(
                    f"{path} cannot be replaced: {error.strerror}. Nothing was stopped. See `lsattr` and `df` for the "
                    "file and its directory, correct the cause, and run again."
                ) from None
