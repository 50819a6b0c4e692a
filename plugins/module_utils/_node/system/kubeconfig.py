"""The kubeconfigs on a node: reading them, changing them, and calling the API with them.

A node has no library for YAML. A kubeconfig with one cluster, one user and each value on its key's line is read here,
since a worker may have no kubectl. Any other is first put into that form by kubectl.
"""

from __future__ import annotations

import base64
import functools
import http.client
import json
import os
import re
import socket
import ssl
from contextlib import closing, contextmanager
from typing import Any, Iterator
from urllib.parse import urlsplit

from .. import paths
from ..protocol import NodeError
from . import files
from .commands import run

CREDENTIALS = ("certificate-authority", "client-certificate", "client-key")
_SETTINGS = ("server", "tls-server-name", "token", *CREDENTIALS, *(f"{key}-data" for key in CREDENTIALS))
_DOUBLE_QUOTED = r'"(?:[^"\\\n]|\\["\\/]|\\u[0-9a-fA-F]{4})*"'
_SINGLE_QUOTED = r"'(?:[^'\n]|'')*'"
_PLAIN = r"""[^\s"'#&*!|>,{}](?:[^\s,}]| +(?=[^\s#,}]))*"""
_SCALAR = f"{_DOUBLE_QUOTED}|{_SINGLE_QUOTED}|{_PLAIN}"
_COMMENT = r"(?<![^\s\ufeff])#.*"
_PARTIAL_CHAIN = 0x80000
"""Trust an intermediate CA by itself, as Go does. Python has a name for this flag only from 3.10."""


def value(text: str, key: str) -> str | None:
    """Returns a setting of the current context's cluster or user, or None if it is empty."""
    for entry in _entries(_simplified(text), key):
        if setting := _value_of(entry):
            return setting
    return None


def named_file(text: str, key: str) -> str | None:
    """Returns the file that a credential is read from, or None if the credential is embedded or absent."""
    if value(text, f"{key}-data"):
        return None
    path = value(text, key)
    return os.path.join(paths.KUBERNETES, path) if path else None


def pem(text: str, key: str) -> str | None:
    """Returns a credential, whether it is embedded or in a file that the kubeconfig names."""
    embedded = value(text, f"{key}-data")
    if embedded:
        return base64.b64decode(embedded).decode(errors="replace")
    path = named_file(text, key)
    return files.read(path) if path else None


def repointed(text: str, server: str | None, certificate: str | None) -> str:
    """Returns the kubeconfig with that server, and with that file for both its certificate and its key.

    None leaves a part as it is.
    """
    if server and server != value(text, "server"):
        text = _with_setting(text, "server", server, instead_of="server")
    if certificate:
        for key in ("client-certificate", "client-key"):
            if named_file(text, key) != certificate:
                text = _with_setting(text, key, certificate, instead_of=f"{key}(?:-data)?")
    return text


def root_has_copy() -> bool:
    """Whether root's kubeconfig is a copy of admin.conf, as kubeadm advises and Kubespray makes it."""
    return files.read(paths.ROOTS_KUBECONFIG) == (files.read(paths.ADMIN_KUBECONFIG) or "")


def admin() -> str | None:
    """Returns admin.conf's current cluster and user, with their files embedded, so that it works on the controller."""
    text = files.read(paths.ADMIN_KUBECONFIG)
    if not text:
        return None
    text = _simplified(files.readable(text))
    for key in CREDENTIALS:
        if path := named_file(text, key):
            content = files.read(path)
            if not content:
                raise NodeError(f"{paths.ADMIN_KUBECONFIG} names {path}, which is missing or empty. Put it back.")
            embedded = base64.b64encode(content.encode(errors="surrogateescape")).decode()
            text = _with_setting(text, f"{key}-data", embedded, instead_of=f"{key}(?:-data)?")
    return text


def call(kubeconfig: str, method: str, path: str, body: object = None) -> tuple[int, Any]:
    """Calls the API, and returns the status and the decoded answer. A PATCH is a merge patch."""
    with _request(kubeconfig, method, path, body) as response:
        return response.status, json.loads(response.read())


def ask(kubeconfig: str, method: str, path: str, body: object = None, through: str = "") -> tuple[int, str]:
    """Calls the API, and returns the status and the start of the answer.

    The server `through` must have the name that the kubeconfig's server has.
    """
    with _request(kubeconfig, method, path, body, through) as response:
        return response.status, response.read(1 << 14).decode(errors="replace")


def metrics(server: str, name: str) -> list[str]:
    """The lines of one metric of one API server."""
    with _request(paths.ADMIN_KUBECONFIG, "GET", "/metrics", None, server, any_name=True) as response:
        if response.status != 200:
            raise NodeError(f"{server}/metrics answers {response.status}")
        return [line.decode() for line in response if line.startswith(f"{name}{{".encode())]


def login(kubeconfig: str) -> ssl.SSLContext:
    """Returns a TLS context for a request with the kubeconfig's client certificate."""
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


def _entries(text: str, keys: str) -> list[re.Match[str]]:
    """The entries whose key matches the pattern `keys`. The group `value` is None unless it is on the key's line."""
    key = rf"""(?<![^\s\ufeff{{,])(?P<quote>["']?)(?:{keys})(?P=quote)[ \t]*:"""
    matches = re.finditer(rf"{_COMMENT}|(?P<key>{key})(?:[ \t]*(?P<value>{_SCALAR}))?", text)
    return [entry for entry in matches if entry["key"]]


def _value_of(entry: re.Match[str]) -> str:
    typed = entry["value"] or ""
    if typed.startswith('"'):
        return str(json.loads(typed, strict=False))
    if typed.startswith("'"):
        return typed[1:-1].replace("''", "'")
    return "" if typed in ("null", "~") else typed


def _with_setting(text: str, key: str, new: str, instead_of: str) -> str:
    """Replaces the entries whose key matches the pattern `instead_of`. In a simple kubeconfig, all other bytes stay."""
    text = _simplified(text)
    for entry in reversed(_entries(text, instead_of)):
        quote = entry["quote"]
        needs_quotes = quote or not re.fullmatch(r"\w[\w/.:+=-]*|/[\w/.+=-]*", new)
        typed = json.dumps(new) if needs_quotes else new
        text = f"{text[: entry.start()]}{quote}{key}{quote}: {typed}{text[entry.end() :]}"
    return text


def _is_simple(text: str) -> bool:
    # A context has the key `user` too, with a name as its value.
    users = [entry for entry in _entries(text, "user") if entry["value"] is None]
    if len(users) > 1 or len(_entries(text, "server")) > 1:
        return False
    return all(entry["value"] is not None for entry in _entries(text, "|".join(_SETTINGS)))


def _simplified(text: str) -> str:
    return text if _is_simple(text) else _current_context_by_kubectl(text)


@functools.lru_cache(maxsize=None)
def _current_context_by_kubectl(text: str) -> str:
    view = ("config", "view", "--kubeconfig=/dev/stdin", "--minify", "--raw", "--output=json")
    try:
        return run("kubectl", *view, stdin=files.readable(text)).stdout
    except NodeError as error:
        raise NodeError(
            f"A kubeconfig in {paths.KUBERNETES} has several clusters or users, or a value that is not on its key's "
            f"line, and only kubectl reads that. Install kubectl on this host, or simplify the file. {error}"
        ) from None
