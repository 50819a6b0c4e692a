"""Brings a node up with no help from the API: new certificates for expired ones, and its services started."""

from __future__ import annotations

import os
import time

from .. import paths
from ..protocol import UNCHANGED, NodeError, NodeTask, Result, empty, from_earlier_step
from ..subjects import certificates
from ..subjects.kubelet.kubelet import RepairKubelet
from ..subjects.kubelet.kubelet_change import restart_kubelet
from ..system import files, kubeconfig, logs, pki
from ..system.commands import answers, run, wait
from ..system.processes import host_processes, stop_server
from ..system.systemd import journal, units

_BACK_OFF_SECONDS = 25  # A static pod absent for longer gets a kubelet restart, which ends its back-off.


class RenewWithoutApi(NodeTask):
    kubeadm: str
    kubeadm_config: str
    names: list[str]

    def run(self) -> None:
        certificates.renew(self.kubeadm, self.kubeadm_config, self.names)


class InstallKubeletCertificate(NodeTask):
    """It goes where the kubelet keeps those that it gets by itself, so that it goes on rotating them."""

    rotated_path: str
    certificate: str | None = from_earlier_step()

    def run(self) -> None:
        public = pki.certified_key(str(self.certificate))
        named = kubeconfig.pem(files.read(paths.KUBELET_KUBECONFIG) or "", "client-key")
        for key in pki.PRIVATE_KEY.findall(f"{files.read(self.rotated_path)}\n{named}"):
            if run("openssl", "pkey", "-pubout", stdin=f"{key}\n").stdout == public:
                path = f"{os.path.dirname(self.rotated_path)}/kubelet-client-{time.strftime('%Y-%m-%d-%H-%M-%S')}.pem"
                files.write(path, f"{self.certificate}{key}\n")
                files.symlink(path, self.rotated_path)
                RepairKubelet(certificate=self.rotated_path).run()
                return
        raise NodeError(f"The key of the kubelet's certificate is not in {self.rotated_path}. Run again.")


class StartEtcd(NodeTask):
    even_if_running: bool = False

    def run(self) -> None:
        run("systemctl", "daemon-reload")
        if self.even_if_running:
            run("systemctl", "stop", "etcd")
        run("systemctl", "reset-failed", "etcd", check=False)
        # It reports that it has started only once it has a quorum.
        run("systemctl", "enable", "--now", "--no-block", "etcd")


class StartKubelet(NodeTask):
    """A new kubelet starts every static pod at once, however often it has crashed."""

    stop_first: dict[str, str] = empty(dict)  # Static pods that have to start again, each with its URL.

    def run(self) -> Result:
        run("systemctl", "daemon-reload")
        run("systemctl", "stop", "kubelet")
        for name, url in self.stop_first.items():
            stop_server(name, url)
        return Result(values={"since": restart_kubelet()})


class AwaitControlPlane(NodeTask):
    """An API server exits if etcd is late, and the kubelet then holds it back for up to five minutes."""

    components: dict[str, str]  # Each with the URL that tells that it is well.
    timeout: float

    def run(self) -> Result:
        began = time.time()
        all_ran = time.monotonic()

        def down() -> list[str]:
            running = host_processes(*self.components)
            return [name for name, url in self.components.items() if name not in running or not answers(url)]

        def obstacle() -> str | None:
            nonlocal all_ran
            if len(host_processes(*self.components)) == len(self.components):
                all_ran = time.monotonic()
            elif time.monotonic() - all_ran > _BACK_OFF_SECONDS:
                restart_kubelet()
                all_ran = time.monotonic()
            return f"{', '.join(missing)} does not answer" if (missing := down()) else None

        try:
            wait(obstacle, self.timeout, interval=1)
        except NodeError as error:
            said = [line for name in down()[:1] for line in logs.quoted(name, logs.of_component(name))]
            if not units("kubelet")["kubelet"].process:
                said = ["The kubelet does not start:", *journal("kubelet", began)]
            advice = "If etcd has lost its data or its quorum for good, use the playbook restore."
            raise NodeError(
                "\n".join([str(error), *said, f"Fix that, and run the same command again. {advice}"])
            ) from None
        return UNCHANGED
