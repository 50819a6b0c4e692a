"""Renews a control plane's certificates."""

from __future__ import annotations

import os

from .. import paths
from ..protocol import NodeTask, empty
from ..system import etcd, files, kubeconfig, pki
from ..system.commands import run
from ..system.files import Write

CERTIFICATES_DIR = "/CERTIFICATES_DIR"  # Stands for the scratch directory in `RenewCertificates.reissue_config`.


class RenewCertificates(NodeTask):
    kubeadm: str
    kubeadm_config: str
    certificates: list[str]
    reissue_config: str  # If not empty, the API server's certificate is issued again from it.
    timeout: float
    records: list[Write] = empty(list)  # Of the names that we have added.
    some_expired: bool = False  # Then etcd may not answer until they are renewed.

    def run(self) -> None:
        if not self.some_expired:
            etcd.await_health(self.timeout)
        renew(self.kubeadm, self.kubeadm_config, self.certificates)
        if self.reissue_config:
            _reissue(self)
            files.apply(self.records)
        etcd.await_health(self.timeout)


def renew(kubeadm: str, config: str, names: list[str]) -> None:
    has_copy = kubeconfig.root_has_copy()
    with files.scratch(config=config) as directory:
        for name in names:
            run(kubeadm, "certs", "renew", name, f"--config={directory}/config")
    if has_copy:
        files.write(paths.ROOTS_KUBECONFIG, str(files.read(paths.ADMIN_KUBECONFIG)))


def _reissue(task: RenewCertificates) -> None:
    """`certs renew` keeps the old names and `init phase certs` keeps an existing file, so make it somewhere else."""
    root = pki.directory()
    with files.scratch() as directory:
        files.write(f"{directory}/config", task.reissue_config.replace(CERTIFICATES_DIR, directory))
        for name in ("ca.crt", "ca.key"):
            os.symlink(f"{root}/{name}", f"{directory}/{name}")
        run(task.kubeadm, "init", "phase", "certs", "apiserver", f"--config={directory}/config")
        for name in ("apiserver.key", "apiserver.crt"):
            files.write(f"{root}/{name}", str(files.read(f"{directory}/{name}")))
