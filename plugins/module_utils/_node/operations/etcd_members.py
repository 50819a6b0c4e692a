"""Adds this host to an etcd that runs on hosts, and takes it out again."""

from __future__ import annotations

import os
import re
import shutil
from urllib.parse import urlsplit

from .. import paths
from ..protocol import UNCHANGED, NodeError, NodeTask, Result, from_earlier_step
from ..subjects.etcd import etcd_service
from ..system import envfile, etcd, files
from ..system.commands import run, wait_out_errors
from ..system.etcd import Member
from ..system.etcd_gateway import Gateway
from ..system.files import Write
from ..system.programs import Release
from ..system.systemd import units
from . import foreign_files

_KEY = re.compile(r"(ca|(admin|member|node)-[^/]+)-key\.pem(\.previous)?")  # As Kubespray names them, and we do.


class ShareEtcdKey(NodeTask):
    """Every member gets the CA's key, as with Kubespray. Otherwise it would be lost with the original members."""

    path: str

    def run(self) -> Result:
        return Result(changed=False, values={"ca_key": files.read(self.path)})


class JoinEtcd(NodeTask):
    """As a learner, which has no vote until it has all the data. So one that does not come up costs no quorum."""

    gateway: Gateway  # To the other members, with this one's certificate.
    name: str
    peer_url: str
    data_dir: str
    environment_file: str
    environment: str
    unit_files: list[Write]
    record: Write  # Of the settings in `environment` that are ours.
    release: Release | None
    ca_key_path: str
    timeout: float
    ca_key: str | None = from_earlier_step()

    def run(self) -> Result:
        member = self._member()
        has_data = os.path.isdir(f"{self.data_dir}/member")
        if member and member.name and not member.learner and has_data:
            return Result(changed=False, message="Another run has added it meanwhile.")
        if member and member.name and not has_data:
            etcd.remove_member("", self._addresses(), self.timeout, self.gateway)
            member = None
        if self.release:
            self.release.install()
            self.release.unstage()
        warnings = self._write_ca_key()
        if not (member and member.name):
            warnings += self._set_data_aside()
        try:
            if member is None:
                wait_out_errors(lambda: etcd.add_learner(self.gateway, [self.peer_url]), self.timeout)
            self._start()
            wait_out_errors(lambda: etcd.promote(self.gateway, self._addresses()), self.timeout)
        except (NodeError, OSError) as error:
            raise NodeError(f"{error}\n{self._withdraw()}") from None
        return Result(warnings=warnings)

    def _addresses(self) -> list[str]:
        return [urlsplit(self.peer_url).hostname or ""]

    def _member(self) -> Member | None:
        return etcd.own(etcd.listed(self.gateway), self._addresses())

    def _write_ca_key(self) -> list[str]:
        """Returns warnings. With another CA's key in its place, the host would later sign what no member accepts."""
        if not self.ca_key or files.read(self.ca_key_path) == self.ca_key:
            return []
        warnings = foreign_files.set_aside([self.ca_key_path])
        files.write(self.ca_key_path, self.ca_key)
        return warnings

    def _set_data_aside(self) -> list[str]:
        run("systemctl", "stop", "etcd", check=False)
        return foreign_files.set_aside([f"{self.data_dir}/member"])

    def _start(self) -> None:
        peers = [(each.name, url) for each in etcd.listed(self.gateway) for url in each.peer_urls]
        cluster = ",".join(f"{self.name if url == self.peer_url else name}={url}" for name, url in peers)
        text = envfile.assign(self.environment, "ETCD_INITIAL_CLUSTER", cluster)
        files.write(self.environment_file, envfile.assign(text, "ETCD_INITIAL_CLUSTER_STATE", "existing"), 0o640)
        files.apply([*self.unit_files, self.record])
        os.makedirs(self.data_dir, mode=0o700, exist_ok=True)
        run("systemctl", "enable", "etcd")
        etcd_service.start(self.timeout)

    def _withdraw(self) -> str:
        try:
            if (member := self._member()) and not member.learner:
                return "It is a voting member of etcd by now. Fix it, or remove it with remove_node."
            run("systemctl", "disable", "--now", "etcd", check=False)
            etcd.remove_member("", self._addresses(), self.timeout, self.gateway)
        except NodeError as error:
            return f"It may be left as a learner, which has no vote. {error}"
        shutil.rmtree(f"{self.data_dir}/member", ignore_errors=True)
        return "etcd has the members that it had."


class StopEtcdMember(NodeTask):
    """Before its removal, if the others can do without it. A member that is removed drops its requests."""

    addresses: list[str]
    timeout: float

    def run(self) -> Result:
        if not units("etcd")["etcd"].process or not etcd.answers():
            return UNCHANGED
        everyone = etcd.members()
        member = etcd.leaving(everyone, "", self.addresses)
        etcd.transfer_leadership(self.addresses, self.timeout)
        if sum(each.healthy for each in everyone if each is not member) <= len(everyone) // 2:
            return UNCHANGED
        run("systemctl", "stop", "etcd")
        return Result()


class ResetEtcd(NodeTask):
    data_dir: str | None = None
    key_dir: str | None = None  # Kubespray gives every member the keys of all.
    kept_key: str | None = None
    clear_copies: bool = False

    def run(self) -> None:
        run("systemctl", "disable", "--now", "etcd")
        if self.key_dir:
            keys = [path for path in files.tree(self.key_dir) if _KEY.fullmatch(os.path.relpath(path, self.key_dir))]
            files.remove(*(path for path in keys if path != self.kept_key))
        if self.clear_copies:
            for directory in paths.COPIES_OF_SECRETS:
                files.clear(directory)
            for path in (*paths.UNDO_LOGS, paths.ROTATION):
                files.erase(path)
            # Where the CA's only key stays on this host, so does the only copy of the key that is to replace it.
            if not self.kept_key:
                files.remove(paths.ROTATION_KEYS)
        if self.data_dir:
            etcd.erase_data(self.data_dir)
