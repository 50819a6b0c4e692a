"""The kubeconfigs that kubeadm writes on a node: reading them, changing them, and calling the API with them."""

from __future__ import annotations

import base64
import http.client
import json
import os
import re
import socket
import ssl
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Iterator
from urllib.parse import urlsplit

from .. import paths
from ..protocol import NodeError
from . import files

CREDENTIALS = ("certificate-authority", "client-certificate", "client-key")
_PARTIAL_CHAIN = 0x80000
"""Trust an intermediate CA by itself, as Go does. Python has a name for this flag only from 3.10."""


def value(text: str, key: str) -> str | None:
    match = re.search(rf"""(?m)(?:^[\s\ufeff-]*|[{{,]\s*)["']?{key}["']?\s*:[ \t]*["']?([^\s"',}}]+)""", text)
    return match.group(1) if match else None


def named_file(text: str, key: str) -> str | None:
    path = None if value(text, f"{key}-data") else value(text, key)
    return path and os.path.join(paths.KUBERNETES, path)


def pem(text: str, key: str) -> str | None:
    """Embedded, or from the file that is named."""
    embedded, path = value(text, f"{key}-data"), named_file(text, key)
    return base64.b64decode(embedded).decode(errors="replace") if embedded else path and files.read(path)


def repointed(text: str, server: str | None, certificate: str | None) -> str:
    """With that server, and with that file for both its certificate and its key. None leaves a part as it is."""
    parts = {"server": server, "client-certificate": certificate, "client-key": certificate}

    def replace(match: re.Match[str]) -> str:
        new = parts[match["key"]]
        quote = match["quote"]
        return f"{quote}{match['key']}{quote}: {quote}{new}{quote}" if new else match.group()

    entry = rf"""(?<![\w-])(?P<quote>["']?)(?P<key>{"|".join(parts)})(?:-data)?(?P=quote):[ \t]*["']?[^\s"',}}]+["']?"""
    return re.sub(entry, replace, text)


def root_has_copy() -> bool:
    """Of admin.conf, as kubeadm advises and Kubespray makes."""
    return files.read(paths.ROOTS_KUBECONFIG) == (files.read(paths.ADMIN_KUBECONFIG) or "")


def admin() -> str | None:
    """With any file that it names embedded, so that it works on the controller."""

    def embed(match: re.Match[str]) -> str:
        content = Path(paths.KUBERNETES, match.group(2)).read_bytes()
        return f"{match.group(1)}-data: {base64.b64encode(content).decode()}"

    text = files.read(paths.ADMIN_KUBECONFIG)
    return text and re.sub(rf"\b({'|'.join(CREDENTIALS)}): *(\S+)", embed, files.readable(text))


def call(kubeconfig: str, method: str, path: str, body: object = None) -> tuple[int, Any]:
    """The status and the answer. A PATCH is a merge patch."""
    with _request(kubeconfig, method, path, body) as response:
        return response.status, json.loads(response.read())


def ask(kubeconfig: str, method: str, path: str, body: object = None, through: str = "") -> tuple[int, str]:
    """The status and the start of the answer. The server `through` must have the name that the file's server has."""
    with _request(kubeconfig, method, path, body, through) as response:
        return response.status, response.read(1 << 14).decode(errors="replace")


def metrics(server: str, name: str) -> list[str]:
    """The lines of one metric of one API server."""
    with _request(paths.ADMIN_KUBECONFIG, "GET", "/metrics", None, server, any_name=True) as response:
        if response.status != 200:
            raise NodeError(f"{server}/metrics answers {response.status}")
        return [line.decode() for line in response if line.startswith(f"{name}{{".encode())]


def login(kubeconfig: str) -> ssl.SSLContext:
    """For a request with its client certificate."""
    try:
        return _tls(files.read(kubeconfig) or "")
    except (OSError, ValueError) as error:
        raise NodeError(f"{kubeconfig} cannot be used ({error})") from None


@contextmanager
def _request(
    kubeconfig: str, method: str, path: str, body: object, through: str = "", any_name: bool = False
) -> Iterator[http.client.HTTPResponse]:
    text = files.read(kubeconfig) or ""
    named = urlsplit(value(text, "server") or "")
    server = urlsplit(through) if through else named
    headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
    if token := value(text, "token"):
        headers["Authorization"] = f"Bearer {token}"
    try:
        context = _tls(text)
        context.check_hostname = not any_name
        name = value(text, "tls-server-name") or named.hostname
        with closing(http.client.HTTPSConnection(server.netloc, context=context)) as connection:
            connection.sock = socket.create_connection((server.hostname, server.port or 443), 10)
            connection.sock = context.wrap_socket(connection.sock, server_hostname=name)
            content = None if body is None else json.dumps(body)
            connection.request(method, server.path.rstrip("/") + path, content, headers)
            yield connection.getresponse()
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise NodeError(f"{server.geturl()} cannot be reached with {kubeconfig} ({error})") from None


def _tls(text: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= _PARTIAL_CHAIN
    context.load_verify_locations(cadata=(pem(text, "certificate-authority") or "").encode("ascii", "ignore").decode())
    if certificate := pem(text, "client-certificate"):
        # OpenSSL reads a key only from a file. This one is in memory, and has no name.
        with open(os.memfd_create("key"), "w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(f"{certificate}\n{pem(text, 'client-key')}")
            file.flush()
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
    return context
