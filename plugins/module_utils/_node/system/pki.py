"""Finds a node's certificates. Of a key, only the public half is ever reported."""

from __future__ import annotations

import os
import re

from .. import paths
from ..protocol import NodeError
from . import files, kubeconfig
from .commands import run

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def certificates_in(text: str | None) -> str | None:
    """The certificates of a PEM file, without any key that it also holds. Their lines end in LF, so they compare."""
    blocks = _CERTIFICATE.findall((text or "").replace("\r\n", "\n"))
    return "".join(f"{block}\n" for block in blocks) or None


def with_first_certificate(text: str, certificate: str) -> str:
    """Returns a PEM file with its first certificate replaced. The file may go on with a chain, or with its key."""
    return _CERTIFICATE.sub(certificate.strip().replace("\n", files.line_end(text)), text, count=1)


def in_kubeconfig(text: str, key: str) -> str | None:
    return certificates_in(kubeconfig.pem(text, key))


def api_server_flag(name: str) -> str | None:
    return component_flag("kube-apiserver", name)


def component_flag(component: str, name: str) -> str | None:
    match = re.search(rf"(?m)^[^#\n]*--{name}=([^\s\"']+)", files.read(f"{paths.MANIFESTS}/{component}.yaml") or "")
    return match.group(1) if match else None


def first_providers(encryption_config: str) -> list[str]:
    live = re.sub(r"(?m)(^|\s)#.*", "", encryption_config)
    return re.findall(r"""providers["']?\s*:[\s\[{"'-]*(\w+)""", live)


def directory() -> str:
    return os.path.dirname(api_server_flag("tls-cert-file") or f"{paths.KUBERNETES}/pki/")


def certified_key(certificate: str) -> str:
    """The public key in a certificate, in the form that `public_key` gives."""
    return run("openssl", "x509", "-noout", "-pubkey", stdin=certificate).stdout


def public_key(key_path: str) -> str | None:
    try:
        return run("openssl", "pkey", "-in", key_path, "-passin", "pass:", "-pubout").stdout
    except NodeError:
        return None
