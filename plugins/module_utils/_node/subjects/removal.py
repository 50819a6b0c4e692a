"""Takes a host out of the cluster."""

from __future__ import annotations

import contextlib
import os

from .. import paths
from ..protocol import UNCHANGED, NodeError, NodeTask, Result
from ..system import etcd, files
from ..system.commands import run
from ..system.etcd_gateway import Gateway
from . import control_plane
from .control_plane import CheckQuorum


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


class ResetNode(NodeTask):
    kubeadm: str
    remove: list[str]
    quorum: CheckQuorum | None
    socket: str  # The container runtime's. With two on a host, kubeadm would stop rather than choose.

    def run(self) -> None:
        control_plane.prepare_to_stop(self.quorum)
        # The etcd member is gone already. If kubeadm could not remove it, it would only warn, and wipe its data.
        reset = ("reset", "--force", "--skip-phases=remove-etcd-member", f"--cri-socket={self.socket}")
        run(self.kubeadm, *reset, timeout=600)
        run("systemctl", "disable", "--now", "kubelet")
        for path in [*self.remove, *paths.UNDO_LOGS, *paths.RECORDS]:
            files.clear(path)
        for directory in (*paths.UNDO_LOGS, *paths.COPIES_OF_SECRETS, paths.HOME):
            with contextlib.suppress(OSError):
                os.rmdir(directory)
