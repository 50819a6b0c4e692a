"""Calls etcd through its JSON gateway: a kubeadm host has no etcdctl."""

from __future__ import annotations

import base64
import http.client
import json
import os
import socket
import ssl
from dataclasses import dataclass
from typing import Any, Iterator
from urllib.parse import urlsplit

from .. import paths
from ..protocol import NodeError
from . import envfile, files
from .commands import flag
from .pki import api_server_flag
from .systemd import Unit, units

_VALUES_TO_A_PAGE = 100  # An object has at most 1.5 MiB.
_KEYS_TO_A_PAGE = 5000


@dataclass(frozen=True)
class Gateway:
    endpoints: list[str]
    ca: str | None
    certificate: str | None
    key: str | None

    @classmethod
    def of_host(cls) -> Gateway:
        """Reaches etcd as this host's API server does, stacked or not.

        A host with no API server uses its member's own certificate.
        """
        if not os.path.exists(f"{paths.MANIFESTS}/kube-apiserver.yaml"):
            return cls.of_service()
        return cls(
            endpoints=_urls(api_server_flag("etcd-servers")),
            ca=api_server_flag("etcd-cafile"),
            certificate=api_server_flag("etcd-certfile"),
            key=api_server_flag("etcd-keyfile"),
        )

    @classmethod
    def of_service(cls) -> Gateway:
        """Reaches this host's etcd.service, with its own certificate. With no such service there is no endpoint."""
        unit = units("etcd").get("etcd")
        return cls.of_member(options(unit) if unit else {})

    @classmethod
    def of_member(cls, given: dict[str, str]) -> Gateway:
        return cls(
            endpoints=_urls(given.get("advertise-client-urls")),
            ca=given.get("trusted-ca-file"),
            certificate=given.get("cert-file"),
            key=given.get("key-file"),
        )

    def ask(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """Returns the answer of the first endpoint that gives one."""
        failure = NodeError("Neither the API server's manifest nor etcd.service says where etcd is.")
        for endpoint in self.endpoints:
            try:
                return next(self.call(endpoint, path, body))
            except NodeError as error:
                failure = error
        raise failure

    def put(self, key: str, value: str) -> None:
        self.ask("/v3/kv/put", {"key": encoded(key.encode()), "value": encoded(value.encode())})

    def entries(self, prefix: str, *, keys_only: bool = False) -> Iterator[tuple[str, bytes]]:
        """Yields each key under the prefix, which ends with a slash, with its value."""
        start = prefix.encode()
        # 0 is the character after the slash.
        span = {"range_end": encoded(start[:-1] + b"0"), "keys_only": keys_only}
        limit = _KEYS_TO_A_PAGE if keys_only else _VALUES_TO_A_PAGE
        while True:
            page = self.ask("/v3/kv/range", {"key": encoded(start), "limit": limit, **span})
            for entry in page.get("kvs", ()):
                yield base64.b64decode(entry["key"]).decode(errors="replace"), base64.b64decode(entry.get("value", ""))
            if not page.get("more"):
                return
            start = base64.b64decode(page["kvs"][-1]["key"]) + b"\0"

    def status(self, endpoint: str | None) -> dict[str, Any]:
        """Returns what the member at the endpoint says of itself, which is empty if it does not answer."""
        if not endpoint:
            return {}
        try:
            return next(self.call(endpoint, "/v3/maintenance/status", {}))
        except NodeError:
            return {}

    def call(self, url: str, path: str, body: dict[str, Any] | None, timeout: float = 5) -> Iterator[dict[str, Any]]:
        try:
            yield from (json.loads(line) for line in self.lines(url, path, body, timeout) if line.strip())
        except ValueError as error:
            raise NodeError(f"etcd at {url} does not answer: {error}.") from None

    def lines(self, url: str, path: str, body: dict[str, Any] | None = None, timeout: float = 5) -> Iterator[bytes]:
        address = urlsplit(url)
        try:
            connection = http.client.HTTPConnection(address.netloc or "localhost", timeout=timeout)
            if address.scheme == "https":
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                context.load_verify_locations(self.ca or "")
                context.load_cert_chain(str(self.certificate), self.key)
                connection = http.client.HTTPSConnection(address.netloc, timeout=timeout, context=context)
            try:
                if address.scheme == "unix":
                    connection.sock = socket.socket(socket.AF_UNIX)
                    connection.sock.settimeout(timeout)
                    connection.sock.connect(address.path)
                if body is None:
                    connection.request("GET", path, None)
                else:
                    connection.request("POST", path, json.dumps(body))
                response = connection.getresponse()
                if response.status != 200:
                    raise NodeError(f"etcd at {url} answers {response.status}: {response.read(300).decode().strip()}.")
                yield from response
            finally:
                connection.close()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise NodeError(f"etcd at {url} does not answer: {error}.") from None


def options(unit: Unit) -> dict[str, str]:
    """Returns etcd.service's options, by the names of their flags. Each may also be given as a variable."""
    variables = envfile.variables(unit.environment, files.read_all(unit.environment_files).values())
    by_flag = {}
    for variable, value in variables.items():
        if variable.startswith("ETCD_"):
            name = variable[len("ETCD_") :].lower().replace("_", "-")
            by_flag[name] = value
    for word in unit.command:
        if word.startswith("--"):
            name = word[len("--") :].partition("=")[0]
            by_flag[name] = flag(unit.command, name) or "true"
    return by_flag


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _urls(listed: str | None) -> list[str]:
    return [url for url in (listed or "").split(",") if url]
