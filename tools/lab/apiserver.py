"""A real etcd and kube-apiserver as plain processes on loopback, for tests that need no nodes."""

import json
import socket
import ssl
import subprocess
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from . import audit, debian, pki, releases
from .shell import LabError, run, wait_for, write


class Process:
    """A server that can be started again on the same port, and that dies with the thread that started it."""

    def __init__(self, command: Sequence[str], log: Path) -> None:
        self._command = command
        self._log = log
        self._child: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        if self._child is None:
            with self._log.open("ab") as log:
                command = ["setpriv", "--pdeathsig=KILL", *self._command]
                self._child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def stop(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.wait()
            self._child = None

    def require_alive(self) -> None:
        if self._child is None or self._child.poll() is not None:
            raise LabError(f"{self._log.stem} has exited:\n{self._log.read_text()[-2000:]}")


class Server(Process):
    """One kube-apiserver."""

    def __init__(self, command: Sequence[str], directory: Path, tls: ssl.SSLContext) -> None:
        port = free_port()
        self.url = f"https://127.0.0.1:{port}"
        self.audit_log = directory / f"audit-{port}.log"
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )
        own = [f"--secure-port={port}", f"--audit-log-path={self.audit_log}"]
        super().__init__([*command, *own], directory / f"kube-apiserver-{port}.log")

    def start(self) -> None:
        super().start()
        wait_for(f"the API server at {self.url}", self._is_ready, 600)

    def _is_ready(self) -> bool:
        self.require_alive()
        for path in ("/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-node-lease"):
            self._opener.open(self.url + path, timeout=5).close()
        return True


class Api:
    """An API with RBAC and an audit log. No controller acts on its objects."""

    def __init__(self, directory: Path, ca: pki.Identity | None = None, flags: Sequence[str] = ()) -> None:
        self._directory = directory
        self._binaries = releases.binaries(releases.NEW)
        self._ca = ca or pki.issue("kubernetes")
        serving = pki.issue("kube-apiserver", self._ca, hosts=["127.0.0.1", "localhost", "kubernetes"])
        self.ca_file = write(directory / "ca.crt", self._ca.certificate_pem)
        certificate = write(directory / "apiserver.crt", serving.certificate_pem)
        key = write(directory / "apiserver.key", serving.key_pem, 0o600)
        probe = pki.issue("lab", self._ca, groups=["system:masters"])
        self._tls = ssl.create_default_context(cafile=self.ca_file)
        self._tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        self._tls.load_cert_chain(write(directory / "lab.pem", probe.certificate_pem + probe.key_pem, 0o600))

        self.etcd_url = f"http://127.0.0.1:{free_port()}"
        etcd_flags = [
            f"--data-dir={directory / 'etcd'}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            "--listen-peer-urls=http://127.0.0.1:0",
            "--unsafe-no-fsync",
        ]
        self._etcd = Process([*debian.tool("usr/bin/etcd"), *etcd_flags], directory / "etcd.log")
        command = [
            str(self._binaries / "kube-apiserver"),
            f"--etcd-servers={self.etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=Node,RBAC",
            "--enable-bootstrap-token-auth",
            # Both count on controllers: one to make each namespace's account, one to lift a new Node's taint.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            f"--client-ca-file={self.ca_file}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            "--allow-privileged=true",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--audit-policy-file={write(directory / 'audit-policy.json', json.dumps(audit.POLICY))}",
            "--audit-log-maxsize=10000",
            *flags,
        ]
        self._server = Server(command, directory, self._tls)
        self.url = self._server.url
        self.kubeconfig = self.kubeconfig_for("admin", groups=["system:masters"])

    def __enter__(self) -> Self:
        try:
            self._etcd.start()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in (self._server, self._etcd):
            process.stop()

    def start(self) -> None:
        """Start the server, if it is stopped, and wait until it is ready."""
        self._server.start()

    def stop(self) -> None:
        """Kill the server. etcd keeps the objects."""
        self._server.stop()

    def kubeconfig_for(self, user: str, groups: Sequence[str] = ()) -> str:
        """The path of a new kubeconfig. The user may do only what the test grants."""
        identity = pki.issue(user, self._ca, groups=groups)
        path = self._directory / f"kubeconfig-{identity.certificate.serial_number:x}"
        return str(write(path, pki.kubeconfig(self.url, self._ca, identity), 0o600))

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        options = (f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self._directory / 'kubectl'}")
        return run(self._binaries / "kubectl", *options, *arguments, stdin=stdin)

    def audit(self, since: str = "") -> list[audit.Json]:
        return audit.events([self._server.audit_log], since)


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])
