"""Finds a node's certificates. Of a key, only the public half is ever reported."""

from __future__ import annotations

import os
import re

from .. import paths
from ..protocol import NodeError
from . import files, kubeconfig
from .commands import run

PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]+-----END [A-Z ]*PRIVATE KEY-----")
_BLOCK = "-----BEGIN {0}-----[^-]+-----END {0}-----"
_CERTIFICATE = re.compile(_BLOCK.format("CERTIFICATE"))
_PUBLIC = re.compile(_BLOCK.format("(?:CERTIFICATE|PUBLIC KEY)") + r"(?:\r?\n)?")


def certificates_in(text: str | None) -> str | None:
    """The certificates of a PEM file, without any key that it also holds. Their lines end in LF, so they compare."""
    return "".join(filter(_CERTIFICATE.match, public_blocks(text))) or None


def public_blocks(text: str | None) -> list[str]:
    """Each certificate and each public key of a PEM file, with lines that end in LF."""
    return [f"{block.strip()}\n" for block in _PUBLIC.findall((text or "").replace("\r\n", "\n"))]


def with_public_blocks(text: str, blocks: str) -> str | None:
    """Returns a PEM file with these blocks in place of its certificates and public keys, or None if it has none."""
    first = _PUBLIC.search(text)
    if first is None:
        return None
    return text[: first.start()] + blocks + _PUBLIC.sub("", text[first.end() :])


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
