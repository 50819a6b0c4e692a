"""Finds a node's certificates. Of a key, only the public half is ever reported."""

from __future__ import annotations

import glob
import os
import re

from . import files, kubeconfig, paths
from .facts import ControlPlane, Pair, Signer
from .system import NodeError, host_processes, run

COMPONENTS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd")
READ_AT_START = {
    "apiserver-kubelet-client": "kube-apiserver",
    "front-proxy-client": "kube-apiserver",
    "controller-manager.conf": "kube-controller-manager",
    "scheduler.conf": "kube-scheduler",
}
"""The certificates that need their component restarted. The others are read again as they are used."""
CONSUMERS = {"calico": "/etc/calico/certs", "cilium": "/etc/cilium/certs"}
CONSUMER_FILES = ("cert.crt", "key.pem", "ca_cert.crt")

_LEAVES = ("apiserver", "apiserver-kubelet-client", "apiserver-etcd-client", "front-proxy-client")
_ETCD_LEAVES = ("server", "peer", "healthcheck-client")
_KUBECONFIGS = ("admin.conf", "super-admin.conf", "controller-manager.conf", "scheduler.conf")
_AUTHORITIES = {"ca": "ca", "front-proxy-ca": "front-proxy-ca", "etcd-ca": "etcd/ca"}


def certificates_in(text: str | None) -> str | None:
    """The certificates of a PEM file, without any key that it also holds."""
    blocks = re.findall(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", text or "")
    return "".join(f"{block}\n" for block in blocks) or None


def in_kubeconfig(text: str, key: str) -> str | None:
    return certificates_in(kubeconfig.pem(text, key))


def api_server_flag(name: str) -> str | None:
    match = re.search(rf"(?m)^[^#\n]*--{name}=([^\s\"']+)", files.read(f"{paths.MANIFESTS}/kube-apiserver.yaml") or "")
    return match.group(1) if match else None


def directory() -> str:
    return os.path.dirname(api_server_flag("tls-cert-file") or f"{paths.KUBERNETES}/pki/")


def control_plane(patches_dir: str) -> ControlPlane | None:
    manifests = {name: text for name in COMPONENTS if (text := files.read(f"{paths.MANIFESTS}/{name}.yaml"))}
    if not manifests.keys() - {"etcd"}:
        return None
    root = directory()
    places = {name: f"{root}/{name}.crt" for name in _LEAVES}
    places.update({f"etcd-{name}": f"{root}/etcd/{name}.crt" for name in _ETCD_LEAVES})
    places.update({name: f"{paths.KUBERNETES}/{name}" for name in _KUBECONFIGS})
    certificates, not_embedded = {}, []
    for name, path in places.items():
        text = files.read(path) or ""
        if pem := in_kubeconfig(text, "client-certificate") if name in _KUBECONFIGS else certificates_in(text):
            certificates[name] = pem
        if name in _KUBECONFIGS and kubeconfig.named_file(text, "client-certificate"):
            not_embedded.append(name)
    running = host_processes(*set(READ_AT_START.values()))
    newer: dict[str, list[str]] = {}
    for name, component in READ_AT_START.items():
        if (
            name in certificates
            and component in running
            and os.stat(places[name]).st_mtime > running[component].started
        ):
            newer.setdefault(component, []).append(places[name])
    authorities = {name: certificates_in(files.read(f"{root}/{stem}.crt")) for name, stem in _AUTHORITIES.items()}
    patches = files.read_all(sorted(glob.glob(f"{glob.escape(patches_dir)}/*")))
    return ControlPlane(
        manifests=manifests,
        certificates=certificates,
        authorities={name: pem for name, pem in authorities.items() if pem},
        signs=[name for name, stem in _AUTHORITIES.items() if os.path.exists(f"{root}/{stem}.key")],
        newer=newer,
        patches=patches_dir if patches else None,
        patch_files={os.path.basename(path): text for path, text in patches.items()},
        not_embedded=not_embedded,
    )


def etcd_clients(name: str, cert_dir: str) -> dict[str, Pair]:
    """Each place where this host may have an etcd client certificate; the controller knows which one counts."""
    shared = f"{paths.KUBERNETES}/ssl/apiserver-etcd-client"
    places = {
        "node": (f"{cert_dir}/node-{name}.pem", f"{cert_dir}/node-{name}-key.pem", f"{cert_dir}/ca.pem"),
        "shared": (f"{shared}.crt", f"{shared}.key", f"{paths.KUBERNETES}/ssl/etcd/ca.crt"),
    }
    used = [api_server_flag(option) for option in ("etcd-certfile", "etcd-keyfile", "etcd-cafile")]
    if all(used) and not os.path.exists(f"{paths.MANIFESTS}/etcd.yaml"):
        certificate, key, ca = (os.path.realpath(str(path)) for path in used)
        places["apiserver"] = (certificate, key, ca)
    return {place: _pair(*trio) for place, trio in places.items()}


def _pair(certificate_path: str, key_path: str, ca_path: str) -> Pair:
    contents = [files.read(path) for path in (certificate_path, key_path, ca_path)]
    if contents[0] is None:
        return Pair(certificate_path, key_path, ca_path)
    return Pair(
        certificate_path,
        key_path,
        ca_path,
        certificate=certificates_in(contents[0]) or "",
        public_key=public_key(key_path),
        ca=certificates_in(contents[2]),
        linked=[
            place
            for place in CONSUMERS.values()
            if contents == [files.read(f"{place}/{file}") for file in CONSUMER_FILES]
        ],
    )


def public_key(key_path: str) -> str | None:
    try:
        return run("openssl", "pkey", "-in", key_path, "-passin", "pass:", "-pubout").stdout
    except NodeError:
        return None


def etcd_signers(cert_dir: str) -> dict[str, Signer]:
    places = {
        "stacked": (f"{directory()}/etcd/ca.crt", f"{directory()}/etcd/ca.key"),
        "hosts": (f"{cert_dir}/ca.pem", f"{cert_dir}/ca-key.pem"),
    }
    return {
        place: Signer(certificate, key, certificates_in(files.read(certificate)), os.path.isfile(key))
        for place, (certificate, key) in places.items()
    }
