"""Renews a control plane's certificates."""

from __future__ import annotations

import contextlib
import os
import socket
import ssl
from typing import Iterator
from urllib.parse import urlsplit

from .. import paths
from ..protocol import NodeError, empty
from ..system import etcd, files, kubeconfig, pki
from ..system.commands import run, wait, without_verification
from ..system.files import Write
from ..transaction import Transaction, Values
from ..undo_log import UndoLog
from .control_plane import control_plane, control_plane_checks
from .control_plane.component_config import components_are_in_effect
from .control_plane.static_pods import RestartStaleStaticPods

CERTIFICATES_DIR = "/CERTIFICATES_DIR"  # Stands for the scratch directory in `RenewCertificates.reissue_config`.
_RELOAD_SECONDS = 75  # An API server watches its certificate, and also looks at it once a minute.


class RenewCertificates(Transaction):
    directory = paths.PREVIOUS_COMPONENTS
    service = "The control plane"

    kubeadm: str
    kubeadm_config: str
    certificates: list[str]
    reissue_config: str  # If not empty, the API server's certificate is issued again from it.
    timeout: float
    other_pods: RestartStaleStaticPods
    restart_follows: bool
    """Whether a component that reads a certificate only as it starts is restarted next, which ends the transaction."""
    records: list[Write] = empty(list)  # They list the names that we have added to the API server's certificate.
    some_expired: bool = False  # Then etcd may not answer until the certificates are renewed.

    @property
    def is_confirmed_later(self) -> bool:
        return self.restart_follows

    def replaced_files(self) -> list[str]:
        places = control_plane.certificate_paths(pki.directory())
        names = set(self.certificates)
        if self.reissue_config:
            names.add("apiserver")
        certificates = [places[name] for name in sorted(names)]
        keys = [f"{path[: -len('.crt')]}.key" for path in certificates if path.endswith(".crt")]

        replaced = certificates + keys
        if "admin.conf" in names and kubeconfig.root_has_copy():
            replaced.append(paths.ROOTS_KUBECONFIG)
        return replaced + [record.path for record in self.records]

    def prepare(self) -> None:
        if not self.some_expired:
            etcd.await_health(self.timeout)

    def apply(self) -> Values:
        with self._taking_effect():
            renew(self.kubeadm, self.kubeadm_config, self.certificates)
            if self.reissue_config:
                _reissue(self)
                files.apply(self.records)
        return {}

    def is_in_effect(self) -> bool:
        return components_are_in_effect()

    @contextlib.contextmanager
    def reverting(self, log: UndoLog) -> Iterator[Values]:
        with self._taking_effect():
            yield {}

    def after_commit(self) -> None:
        etcd.await_health(self.timeout)

    @contextlib.contextmanager
    def _taking_effect(self) -> Iterator[None]:
        """On leaving, the new files are in use, except by the components that have yet to restart."""
        follows_its_file = _serves_its_file()
        yield
        if follows_its_file:
            stale = "the API server has not read its new certificate"
            wait(lambda: None if _serves_its_file() else stale, _RELOAD_SECONDS, interval=0.3)
        self.other_pods.restart_and_wait()


def _serves_its_file() -> bool:
    """Whether this host's API server serves the certificate that is on the disk now."""
    try:
        server = urlsplit(control_plane_checks.own_server())
        with socket.create_connection((server.hostname, server.port or 443), 3) as connection:
            secured = without_verification().wrap_socket(connection)
            with secured:
                served = ssl.DER_cert_to_PEM_cert(secured.getpeercert(binary_form=True) or b"")
    except (NodeError, OSError):
        return False
    return served.strip() in (pki.certificates_in(files.read(f"{pki.directory()}/apiserver.crt")) or "")


def renew(kubeadm: str, config: str, names: list[str]) -> None:
    has_copy = kubeconfig.root_has_copy()
    with files.scratch(config=config) as directory:
        for name in names:
            run(kubeadm, "certs", "renew", name, f"--config={directory}/config")
    if has_copy:
        files.write(paths.ROOTS_KUBECONFIG, str(files.read(paths.ADMIN_KUBECONFIG)))


def _reissue(task: RenewCertificates) -> None:
    """Issues the API server's certificate with other names.

    `certs renew` keeps the old names and `init phase certs` keeps an existing file, so it is made somewhere else.
    """
    root = pki.directory()
    with files.scratch() as directory:
        files.write(f"{directory}/config", task.reissue_config.replace(CERTIFICATES_DIR, directory))
        for name in ("ca.crt", "ca.key"):
            os.symlink(f"{root}/{name}", f"{directory}/{name}")
        run(task.kubeadm, "init", "phase", "certs", "apiserver", f"--config={directory}/config")
        for name in ("apiserver.key", "apiserver.crt"):
            files.write(f"{root}/{name}", str(files.read(f"{directory}/{name}")))
