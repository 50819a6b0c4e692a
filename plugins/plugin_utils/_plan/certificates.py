"""A control plane's certificates: which to renew or reissue, and which components must then restart."""

from __future__ import annotations

import contextlib
import ipaddress

from ...module_utils._node import orders
from ...module_utils._node.certificates import CERTIFICATES_DIR
from ...module_utils._node.facts import ControlPlane
from ...module_utils._node.pki import READ_AT_START
from . import kubeadm, x509
from .model import Cluster, Host, HostPlan, Level, Refusal

_CA_WARNING = 365 * x509.DAY


def decide(
    host: Host, control_plane: ControlPlane, now: float, kubeadm_path: str, cluster: Cluster, plan: HostPlan
) -> None:
    for name, pem in control_plane.authorities.items():
        last = max(x509.load(pem), key=lambda authority: authority.expires, default=None)
        if last and last.expires - now < _CA_WARNING:
            plan.notes.append(f"the certificate authority {name} {last.life(now)}; it has to be rotated by hand")

    renew = []
    for name, pem in control_plane.certificates.items():
        certificate = next(iter(x509.load(pem)), None)
        if certificate is None:
            raise Refusal(f"Its certificate {name} is damaged. Restore it, or make it anew with `kubeadm init phase`.")
        if certificate.expires - now >= host.wanted.renewal_window:
            continue
        if _authority(name) in control_plane.signs:
            renew.append(name)
            plan.change("certificate", Level.RESTART, f"certificate {name} {certificate.life(now)}")
        else:
            plan.notes.append(f"certificate {name} {certificate.life(now)}, and its CA's key is not here to renew it")

    for component, changed in control_plane.newer.items():
        plan.change("certificate", Level.RESTART, f"{', '.join(changed)} changed after {component} started")
    reissue = _reissue(host, control_plane, cluster, plan)
    restart = {READ_AT_START[name] for name in renew if name in READ_AT_START} | control_plane.newer.keys()
    if not (renew or reissue or restart):
        return
    # An upgrade that follows restarts every component anyway.
    replaced = any(change.kind == "control_plane" and change.before.startswith("kube-") for change in plan.changes)
    parts = kubeadm.components(control_plane)
    plan.orders["renew"] = orders.Renew(
        kubeadm=kubeadm_path,
        kubeadm_config=kubeadm.documents(cluster.config, host.node_name, control_plane),
        certificates=renew,
        reissue_config=reissue,
        restart={
            name: part.health_url
            for name, part in parts.items()
            if name in restart and not (replaced and part.version != host.wanted.version)
        },
        timeout=host.wanted.timeout,
    )


def _authority(name: str) -> str:
    if name.startswith("etcd-") or name == "apiserver-etcd-client":
        return "etcd-ca"
    return "front-proxy-ca" if name == "front-proxy-client" else "ca"


def _reissue(host: Host, control_plane: ControlPlane, cluster: Cluster, plan: HostPlan) -> str:
    """The names that the certificate has all stay: someone may be using them."""
    server = cluster.config.get("apiServer") or {}
    has = [
        name for certificate in x509.load(control_plane.certificates.get("apiserver"))[:1] for name in certificate.names
    ]
    missing = [
        name
        for name in dict.fromkeys(map(_canonical, [*host.wanted.sans, *server.get("certSANs", ())]))
        if name not in has
    ]
    if not missing or not has:
        return ""
    if "ca" not in control_plane.signs:
        raise Refusal(
            f"The API server's certificate lacks {', '.join(missing)}, and the CA's key is not here to reissue it."
        )
    plan.change("certificate", Level.RESTART, f"certificate apiserver lacks the name {', '.join(missing)}")
    names = {**server, "certSANs": [*has, *missing]}
    return kubeadm.documents(
        cluster.config, host.node_name, control_plane, apiServer=names, certificatesDir=CERTIFICATES_DIR
    )


def _canonical(name: str) -> str:
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(name))
    return name.lower()
