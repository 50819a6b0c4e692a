"""Takes a host out of the cluster."""

from __future__ import annotations

import contextlib
import os

from .. import paths
from ..protocol import UNCHANGED, NodeError, NodeTask, Result, empty
from ..subjects.control_plane import control_plane
from ..subjects.control_plane.control_plane import CheckQuorum
from ..system import etcd, files
from ..system.commands import run
from ..system.etcd_gateway import Gateway
from . import foreign_files


class RemoveEtcdMember(NodeTask):
    """On a control plane that stays."""

    node: str  # Its name, if that is the member's too.
    addresses: list[str]
    timeout: float
    only_check: bool = False

    def run(self) -> Result:
        if self.only_check:
            gateway = Gateway.of_host()
            member = etcd.leaving(etcd.with_learners(gateway), self.node, self.addresses)
            if member and not any(gateway.status(url) for url in gateway.endpoints if url != member.url):
                raise NodeError(
                    "No other etcd member answers among the API server's --etcd-servers. Run upgrade first."
                )
            return UNCHANGED
        etcd.remove_member(self.node, self.addresses, self.timeout)
        return Result()


class RemoveEtcdLearner(NodeTask):
    """Removes a learner that never started. If it has started since the plan was made, it stays."""

    member_id: str
    timeout: float

    def run(self) -> Result:
        return Result(changed=etcd.remove_learner(Gateway.of_host(), self._is_meant, self.timeout))

    def _is_meant(self, learner: etcd.Member) -> bool:
        return learner.id == self.member_id and not learner.name


class ResetNode(NodeTask):
    kubeadm: str
    remove: list[str]
    quorum: CheckQuorum | None
    socket: str  # The container runtime's. With two on a host, kubeadm would stop rather than choose.
    etcd_data_dir: str | None = None
    set_aside: list[str] = empty(list)  # What kubeadm would delete, and must not.
    spared: list[str] = empty(list)  # The same, where it is to be back in its place afterwards.

    def run(self) -> Result:
        control_plane.prepare_to_stop(self.quorum)
        run("systemctl", "stop", "kubelet", check=False)
        warnings = foreign_files.set_aside(self.set_aside)
        # The etcd member is gone already. If kubeadm could not remove it, it would only warn, and wipe its data.
        reset = ("reset", "--force", "--skip-phases=remove-etcd-member", f"--cri-socket={self.socket}")
        with foreign_files.spared(self.spared):
            run(self.kubeadm, *reset, timeout=600)
        run("systemctl", "disable", "--now", "kubelet")
        if self.etcd_data_dir:
            etcd.erase_data(self.etcd_data_dir)
        for path in [*self.remove, *paths.UNDO_LOGS, *paths.RECORDS, paths.ROTATION_KEYS]:
            files.erase(path)
        with contextlib.suppress(OSError):
            os.rmdir(paths.HOME)
        return Result(warnings=warnings)
