"""Makes a host that a restore left out a member of the restored etcd."""

from __future__ import annotations

import os
from urllib.parse import urlsplit

from .. import paths
from ..protocol import UNCHANGED, NodeError, NodeTask, Result
from ..subjects.etcd import etcd_service
from ..subjects.kubelet.kubelet_change import restart_kubelet
from ..system import etcd, files, logs
from ..system.commands import run, wait_out_errors
from ..system.etcd import Member
from ..system.etcd_gateway import Gateway
from .etcd_restore import StopControlPlane

MEMBERS = "SLOTWISE_MEMBERS"  # Stands for etcd's --initial-cluster, which is known only at the host's turn.


class BeginRejoin(NodeTask):
    """Until FinishRejoin, other playbooks refuse and the next rejoin goes on with this host, also after a reboot."""

    def run(self) -> None:
        files.write(paths.REJOIN, files.record())


class FinishRejoin(NodeTask):
    def run(self) -> Result:
        files.remove(paths.REJOIN)
        return UNCHANGED


class RejoinEtcd(NodeTask):
    """As a learner, so that a member which does not come up costs no quorum. The host's etcd is stopped already."""

    gateway: Gateway  # To the restored members.
    name: str
    peer_urls: list[str]
    data_dir: str
    aside: str  # The old data's new name, in that directory.
    config_path: str  # etcd's manifest, or its service's environment file.
    config: str  # With MEMBERS in it.
    stop: StopControlPlane
    returning: list[str]  # The addresses of all the hosts that this run brings back.
    timeout: float

    def run(self) -> Result:
        member = self._member()
        if member and not member.learner:
            # An earlier run got this far, so the data is the restored cluster's.
            result = self._start()
            self._await_vote()
            return result

        self._remove_learners()
        # With this in place, a member that starts with no data does not found a cluster of its own.
        files.write(self.config_path, self.config.replace(MEMBERS, self._initial_cluster()))
        if os.path.lexists(f"{self.data_dir}/member"):
            os.rename(f"{self.data_dir}/member", f"{self.data_dir}/{self.aside}")
        try:
            wait_out_errors(lambda: etcd.add_learner(self.gateway, self.peer_urls), self.timeout)
            result = self._start()
            self._await_vote()
        except (NodeError, OSError) as error:
            said = [] if self.stop.etcd_service else logs.quoted("etcd", logs.of_component("etcd"))
            raise NodeError("\n".join([str(error), *said, self._withdraw()])) from None
        return result

    def _addresses(self) -> list[str]:
        return [urlsplit(url).hostname or "" for url in self.peer_urls]

    def _member(self) -> Member | None:
        return etcd.own(etcd.listed(self.gateway), self._addresses())

    def _remove_learners(self) -> None:
        """Those that a killed run left. etcd takes one learner at a time."""
        for member in etcd.listed(self.gateway):
            if member.learner and set(member.peer_hosts) & set(self.returning):
                etcd.remove_member("", member.peer_hosts, self.timeout, self.gateway)

    def _initial_cluster(self) -> str:
        others = [f"{member.name}={url}" for member in etcd.listed(self.gateway) for url in member.peer_urls]
        return ",".join([*others, *(f"{self.name}={url}" for url in self.peer_urls)])

    def _start(self) -> Result:
        if self.stop.etcd_service:
            run("systemctl", "enable", "etcd")
            etcd_service.start(self.timeout)
            return Result()
        return Result(values={"since": restart_kubelet()})

    def _await_vote(self) -> None:
        wait_out_errors(lambda: etcd.promote(self.gateway, self._addresses()), self.timeout)

    def _withdraw(self) -> str:
        advice = "Fix that, and run the same command again."
        try:
            member = self._member()
            if member and not member.learner:
                return f"It is a voting member of etcd by now. {advice}"
            self.stop.run()
            self._remove_learners()
        except NodeError as error:
            return f"It may be left as a learner, which has no vote. {error} {advice}"
        return f"Its control plane is stopped, and the restored etcd has the members that it had. {advice}"
