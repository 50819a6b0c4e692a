"""A control plane's certificates: which to renew or reissue, and which components must then restart."""

from __future__ import annotations

import contextlib
import ipaddress
import os
from collections import defaultdict

from ...module_utils._node import orders
from ...module_utils._node.certificates import CERTIFICATES_DIR
from ...module_utils._node.facts import ControlPlane
from ...module_utils._node.pki import READ_AT_START
from .._values import duration
from . import kubeadm, quorum, x509
from .model import Cluster, Host, HostPlan, Level, Refusal

_CA_WARNING = 365 * x509.DAY


def decide(
    host: Host, control_plane: ControlPlane, cluster: Cluster, may_restart_kubelet: bool, plan: HostPlan
) -> None:
    """After the version's decision: the components that it replaces get new certificates, and need no other restart."""
    now, replaced = host.seen.now, set(plan.restarts)
    for name, pem in control_plane.authorities.items():
        last = max(x509.load(pem), key=lambda authority: authority.expires, default=None)
        if last and last.expires - now < _CA_WARNING:
            plan.notes.append(f"the certificate authority {name} {last.life(now)}; it has to be rotated by hand")

    renew, along, left = [], [], defaultdict(list)
    for name, pem in control_plane.certificates.items():
        certificate = next(iter(x509.load(pem)), None)
        if certificate is None:
            raise Refusal(
                f"Its certificate {name} is damaged. Restore it; or move it and its key aside, and make it again with "
                "`kubeadm init phase certs` or `kubeadm init phase kubeconfig`."
            )
        due = certificate.expires - now < host.wanted.renewal_window
        if not due and READ_AT_START.get(name, "kube-apiserver") not in replaced:
            continue
        obstacle = _obstacle(name, certificate, control_plane)
        if due and obstacle:
            plan.notes.append(f"certificate {name} {certificate.life(now)}, and is not renewed: {obstacle}")
        elif due:
            renew.append(name)
            plan.change("certificate", Level.RESTART, f"certificate {name} {certificate.life(now)}")
        elif obstacle or certificate.expires > now + _validity(cluster) + x509.DAY:
            left[obstacle or "a new one would expire sooner"].append(name)
        else:
            along.append(name)
    if along:
        plan.change("certificate", Level.RESTART, f"certificates renewed with the version: {', '.join(along)}")
    plan.notes += [f"not renewed with the version: {', '.join(some)} ({why})" for why, some in left.items()]

    for component, changed in control_plane.newer.items():
        plan.change("certificate", Level.RESTART, f"{', '.join(changed)} changed after {component} started")
    reissue = _reissue(host, control_plane, cluster, plan)
    restart = {READ_AT_START[name] for name in renew if name in READ_AT_START} | control_plane.newer.keys()
    if not (renew or along or reissue or restart):
        return
    restart -= replaced
    plan.restarts |= restart
    if restart and may_restart_kubelet:
        plan.note("if the kubelet holds a restarted component back as if it kept crashing, the kubelet is restarted")
    upgrade = plan.orders.get("upgrade")
    plan.orders["renew"] = orders.Renew(
        kubeadm=upgrade.kubeadm if upgrade else f"{os.path.dirname(host.kubelet.binary)}/kubeadm",
        kubeadm_config=kubeadm.documents(cluster.config, host),
        certificates=[*renew, *along],
        reissue_config=reissue,
        restart={name: part.health_url for name, part in kubeadm.components(control_plane).items() if name in restart},
        may_restart_kubelet=may_restart_kubelet,
        spare=quorum.spare(host, cluster, plan, stops_etcd=False) if "kube-apiserver" in restart else None,
        timeout=host.wanted.timeout,
    )


def expired(host: Host) -> dict[str, str]:
    """A control plane's, each with when it did."""
    control_plane, now = host.seen.control_plane, host.seen.now
    pems = {**control_plane.authorities, **control_plane.certificates} if control_plane else {}
    last = {name: max(x509.load(pem), key=lambda each: each.expires, default=None) for name, pem in pems.items()}
    return {name: each.life(now) for name, each in last.items() if each and each.expires <= now}


def _obstacle(name: str, certificate: x509.Certificate, control_plane: ControlPlane) -> str | None:
    """kubeadm would sign it with the cluster's CA, whoever signed it before."""
    authorities = x509.load(control_plane.authorities.get(_authority(name)))
    if _authority(name) not in control_plane.signs:
        return "the CA's key is not here"
    if authorities and not certificate.signed_by(authorities):
        return "another CA is the signer"
    return "kubeadm renews only an embedded certificate" if name in control_plane.not_embedded else None


def _validity(cluster: Cluster) -> float:
    return duration(cluster.config.get("certificateValidityPeriod") or "8760h")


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
    if obstacle := _obstacle("apiserver", x509.load(control_plane.certificates["apiserver"])[0], control_plane):
        raise Refusal(
            f"The API server's certificate lacks {', '.join(missing)}, and is not reissued: {obstacle}. Have its "
            "signer issue one with those names, or drop them."
        )
    plan.change("certificate", Level.RESTART, f"certificate apiserver lacks the name {', '.join(missing)}")
    names = {**server, "certSANs": [*has, *missing]}
    return kubeadm.documents(cluster.config, host, apiServer=names, certificatesDir=CERTIFICATES_DIR)


def _canonical(name: str) -> str:
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(name))
    return name.lower()
