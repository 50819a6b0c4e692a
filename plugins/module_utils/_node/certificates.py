"""Renews a control plane's certificates, and issues those of etcd's clients."""

from __future__ import annotations

import os
import secrets
import shutil
from typing import Any

from . import control_plane, etcd, files, kubelet, pki
from .kubeadm import scratch
from .orders import Install, Renew, Request, Sign
from .system import NodeError, answers, end_server, host_processes, run, wait

CERTIFICATES_DIR = "/CERTIFICATES_DIR"
"""Stands for the scratch directory in `Renew.reissue_config`."""
_START_SECONDS = 25
_LONGEST_BACK_OFF = 300
_CLIENT_EXTENSIONS = (
    "basicConstraints=CA:FALSE\nkeyUsage=digitalSignature,keyEncipherment\nextendedKeyUsage=clientAuth\n"
)


def renew(order: Renew) -> dict[str, Any]:
    etcd.await_health(order.timeout)
    with scratch(config=order.kubeadm_config) as directory:
        for name in order.certificates:
            run(order.kubeadm, "certs", "renew", name, f"--config={directory}/config")
    if order.reissue_config:
        _reissue(order)
    for component, url in order.restart.items():
        control_plane.prepare_to_stop(order.spare if component == "kube-apiserver" else None)
        _restart(component, url, order)
    etcd.await_health(order.timeout)
    return {}


def _reissue(order: Renew) -> None:
    """`certs renew` keeps the old names and `init phase certs` keeps an existing file, so make it somewhere else."""
    root = pki.directory()
    with scratch() as directory:
        files.write(f"{directory}/config", order.reissue_config.replace(CERTIFICATES_DIR, directory))
        for name in ("ca.crt", "ca.key"):
            os.symlink(f"{root}/{name}", f"{directory}/{name}")
        run(order.kubeadm, "init", "phase", "certs", "apiserver", f"--config={directory}/config")
        for name in ("apiserver.key", "apiserver.crt"):
            files.write(f"{root}/{name}", str(files.read(f"{directory}/{name}")))


def _restart(component: str, url: str, order: Renew) -> None:
    """The kubelet restarts a container that exits. Moving the manifest away would lose it if we were cut off."""
    old = end_server(component, url)

    def absent() -> str | None:
        new = host_processes(component).get(component)
        return f"{component} has not started again" if new is None or (old and new.pid == old.pid) else None

    try:
        wait(absent, _START_SECONDS if order.may_restart_kubelet else _LONGEST_BACK_OFF)
    except NodeError:
        # The kubelet takes the exit for a crash, and after earlier ones waits up to five minutes. A new one forgets.
        if order.may_restart_kubelet:
            kubelet.restart()
    wait(lambda: absent() or (None if answers(url) else f"{component} does not answer at {url}"), order.timeout)


def request(order: Request) -> dict[str, Any]:
    os.makedirs(os.path.dirname(order.key_path), mode=0o700, exist_ok=True)
    key = run("openssl", "genpkey", "-algorithm", "RSA", "-pkeyopt", f"rsa_keygen_bits:{order.bits}").stdout
    files.write(_next_key(order.key_path), key)
    subject = "/CN=" + "".join(f"\\{letter}" if letter in "\\/+=" else letter for letter in order.common_name[:64])
    return {"request": run("openssl", "req", "-new", "-key", _next_key(order.key_path), "-subj", subject).stdout}


def sign(order: Sign) -> dict[str, Any]:
    """Leaves the CA's directory as it is: the serial is random, so there is no serial file."""
    with scratch(extensions=_CLIENT_EXTENSIONS) as directory:
        try:
            signed = run(
                *("openssl", "x509", "-req", "-sha256", "-CA", order.ca_path, "-CAkey", order.ca_key_path),
                *("-passin", "pass:", "-days", str(order.days), "-extfile", f"{directory}/extensions"),
                *("-set_serial", hex(secrets.randbits(127) | 1 << 120)),
                stdin=str(order.request),
            )
        except NodeError as error:
            raise NodeError(
                f"The etcd CA in {order.ca_key_path} cannot sign. Restore it from a backup. {error}"
            ) from None
    return {"certificate": signed.stdout, "changed": False}


def install(order: Install) -> dict[str, Any]:
    """etcd's clients keep their connections, so a bad pair would show only much later. Hence the checks."""
    if order.certificate:
        new_key = _next_key(order.key_path)
        if run("openssl", "x509", "-noout", "-pubkey", stdin=order.certificate).stdout != pki.public_key(new_key):
            raise NodeError("The new etcd client certificate does not match its key. Is another run at work here?")
        with scratch(ca=order.ca) as directory:
            # The signer's clock may be a little ahead of this one.
            verify = ("openssl", "verify", "-no_check_time", "-purpose", "sslclient", "-CAfile", f"{directory}/ca")
            run(*verify, stdin=order.certificate)
        for path in (order.key_path, order.certificate_path):
            if os.path.exists(path):
                shutil.copy2(path, f"{path}.previous")
        files.write(order.key_path, str(files.read(new_key)))
        files.write(order.certificate_path, order.certificate, 0o644)
        files.remove(new_key)
    if order.ca not in (pki.certificates_in(files.read(order.ca_path)) or ""):
        files.write(order.ca_path, order.ca, 0o644)
    for consumer in order.consumers:
        os.makedirs(consumer, mode=0o750, exist_ok=True)
        for source, name in zip((order.certificate_path, order.key_path, order.ca_path), pki.CONSUMER_FILES):
            files.link(source, f"{consumer}/{name}")
    return {}


def _next_key(key_path: str) -> str:
    return f"{key_path}.next"
