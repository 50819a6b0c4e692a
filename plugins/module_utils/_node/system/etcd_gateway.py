"""Calls etcd through its JSON gateway: a kubeadm host has no etcdctl."""

from __future__ import annotations

import http.client
import json
import os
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


@dataclass(frozen=True)
class Gateway:
    endpoints: list[str]
    ca: str | None
    certificate: str | None
    key: str | None

    @classmethod
    def of_host(cls) -> Gateway:
        """As its API server reaches etcd, stacked or not. A host with none uses its member's own certificate."""
        if os.path.exists(f"{paths.MANIFESTS}/kube-apiserver.yaml"):
            servers, *rest = (api_server_flag(f"etcd-{name}") for name in ("servers", "cafile", "certfile", "keyfile"))
            return cls(_urls(servers), *rest)
        return cls.of_service()

    @classmethod
    def of_service(cls) -> Gateway:
        """To the member that is etcd.service here, with its own certificate. With no such member it has no endpoint."""
        unit = units("etcd").get("etcd")
        return cls.of_member(options(unit) if unit else {})

    @classmethod
    def of_member(cls, given: dict[str, str]) -> Gateway:
        credentials = (given.get(name) for name in ("trusted-ca-file", "cert-file", "key-file"))
        return cls(_urls(given.get("advertise-client-urls")), *credentials)

    def ask(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """Of the first endpoint that answers."""
        failure = NodeError("Neither the API server's manifest nor etcd.service says where etcd is.")
        for endpoint in self.endpoints:
            try:
                return next(self.call(endpoint, path, body))
            except NodeError as error:
                failure = error
        raise failure

    def status(self, endpoint: str | None) -> dict[str, Any]:
        """Empty if it does not answer."""
        try:
            return next(self.call(endpoint, "/v3/maintenance/status", {})) if endpoint else {}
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
            connection = http.client.HTTPConnection(address.netloc, timeout=timeout)
            if address.scheme == "https":
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                context.load_verify_locations(self.ca or "")
                context.load_cert_chain(str(self.certificate), self.key)
                connection = http.client.HTTPSConnection(address.netloc, timeout=timeout, context=context)
            try:
                connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body))
                response = connection.getresponse()
                if response.status != 200:
                    raise NodeError(f"etcd at {url} answers {response.status}: {response.read(300).decode().strip()}.")
                yield from response
            finally:
                connection.close()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise NodeError(f"etcd at {url} does not answer: {error}.") from None


def options(unit: Unit) -> dict[str, str]:
    """Of etcd.service, by the names of their flags. Each may also be given as a variable."""
    variables = envfile.variables(unit.environment, files.read_all(unit.environment_files).values())
    found = {name[5:].lower().replace("_", "-"): value for name, value in variables.items() if name[:5] == "ETCD_"}
    flags = [word[2:].partition("=")[0] for word in unit.command if word.startswith("--")]
    return {**found, **{name: flag(unit.command, name) or "true" for name in flags}}


def _urls(listed: str | None) -> list[str]:
    return [url for url in (listed or "").split(",") if url]
