"""Restarts the static pods, such as kube-vip, that mount a certificate and read it only as they start."""

from __future__ import annotations

import os

from ...protocol import NodeTask, Result
from ...system import cri
from ...system.commands import wait

_GRACE_SECONDS = 30


class RestartStaleStaticPods(NodeTask):
    socket: str  # The container runtime's.
    mounted: dict[str, list[str]]  # By pod, as namespace/name, the certificates and kubeconfigs that it mounts.
    timeout: float

    def run(self) -> Result:
        """Only stops the stale containers, and so needs no kubelet. The kubelet starts them again."""
        stale = self.stale()
        for container in stale:
            cri.stop(self.socket, container, _GRACE_SECONDS)
        return Result(changed=bool(stale))

    def stale(self) -> list[cri.Container]:
        containers = cri.running_containers(self.socket) if self.mounted else []
        return [container for container in containers if self._predates_its_files(container)]

    def restart_and_wait(self) -> None:
        stopped = {container.pod for container in self.stale()}

        def obstacle() -> str | None:
            absent = stopped - {container.pod for container in cri.running_containers(self.socket)}
            return f"the static pod {min(absent)} has not started again" if absent else None

        if stopped:
            self.run()
            wait(obstacle, self.timeout, interval=0.5)

    def _predates_its_files(self, container: cri.Container) -> bool:
        present = filter(os.path.exists, self.mounted.get(container.pod, ()))
        return any(os.stat(path).st_ctime > container.created for path in present)
