"""One context of a kubeconfig, read as kubectl reads it: where the cluster is, and who we are to it."""

import base64
import ipaddress
import json
import os
import ssl
import subprocess
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies_environment

import yaml

from .._common import SlotwiseError, yaml_text

EXEC_TIMEOUT = 120
# Token files are rotated in place, and not every exec plugin states an expiry.
_REREAD_SECONDS = 60


class KubeconfigError(SlotwiseError):
    """The kubeconfig cannot be used. The message never quotes the file, which holds keys."""


@dataclass(frozen=True)
class Credentials:
    headers: Mapping[str, str] = field(repr=False)
    certificate: bytes | None = field(repr=False)
    key: bytes | None = field(repr=False)
    good_until: float  # On the monotonic clock.


@dataclass(frozen=True)
class _Entry:
    """A cluster or a user, with the file that its relative paths start from."""

    source: Path
    values: Mapping[str, Any] = field(repr=False)

    def read(self, key: str) -> bytes:
        path = self.source.parent / os.path.expanduser(str(self.values[key]))
        try:
            return path.read_bytes()
        except OSError as error:
            raise KubeconfigError(f"{self.source} names the {key} {path}: {error.strerror}.") from None

    def pem(self, key: str) -> bytes | None:
        if not self.values.get(f"{key}-data"):
            return self.read(key) if self.values.get(key) else None
        try:
            return base64.b64decode(self.values[f"{key}-data"])
        except (ValueError, TypeError):
            raise KubeconfigError(f"{self.source}: {key}-data is not base64. Copy the file again.") from None


class Context:
    def __init__(self, kubeconfig: str, name: str | None = None) -> None:
        """`kubeconfig` is a path, or several joined as in $KUBECONFIG; the first to define a name wins."""
        entries, current = _merge(kubeconfig)
        name = name or current
        contexts = ", ".join(sorted(entries["context"])) or "none"
        if name not in entries["context"]:
            cause = f"has no context {name!r}" if name else "has no current-context"
            raise KubeconfigError(f"{kubeconfig} {cause}. Set rolling_slots_context; its contexts are: {contexts}.")
        context = entries["context"][name].values
        for kind in ("cluster", "user") if context.get("user") else ("cluster",):
            if str(context.get(kind)) not in entries[kind]:
                raise KubeconfigError(
                    f"{kubeconfig}: context {name} names the {kind} {context.get(kind)!r}, which is missing."
                )
        self._cluster = entries["cluster"][str(context["cluster"])]
        self._user = entries["user"].get(str(context.get("user")), _Entry(self._cluster.source, {}))
        self.server = server_url(self._cluster.values.get("server"), f"{kubeconfig}: the server of context {name}")
        self.server_name: str | None = self._cluster.values.get("tls-server-name")
        self.verify = self._cluster.values.get("insecure-skip-tls-verify") is not True
        self.ca_pem = (self._cluster.pem("certificate-authority") or b"").decode(errors="replace")

    def proxy(self, url: str) -> str | None:
        """The proxy for `url`: the cluster's `proxy-url`, else the environment's, by Go's rules."""
        if self._cluster.values.get("proxy-url"):
            return str(self._cluster.values["proxy-url"])
        parts, proxies = urlsplit(url), getproxies_environment()
        exempt = ["localhost", "127.0.0.0/8", "::1", *proxies.get("no", "").lower().replace(",", " ").split()]
        if parts.scheme not in proxies or any(_covers(rule, parts.hostname or "", parts.netloc) for rule in exempt):
            return None
        proxy = proxies[parts.scheme]
        return proxy if "://" in proxy else f"http://{proxy}"

    def credentials(self) -> Credentials:
        user = self._user.values
        certificate, key = self._user.pem("client-certificate"), self._user.pem("client-key")
        token, lifetime = user.get("token"), float("inf")
        if user.get("tokenFile"):
            token, lifetime = self._user.read("tokenFile").decode(), _REREAD_SECONDS
        elif user.get("auth-provider"):
            token = (user["auth-provider"].get("config") or {}).get("id-token")
            if not token:
                raise KubeconfigError(f"{self._user.source}: this auth-provider is not supported. Use an exec plugin.")
        elif user.get("exec") and not (token or certificate):
            status, lifetime = self._run_plugin(user["exec"])
            token = status.get("token")
            if status.get("clientCertificateData"):
                certificate, key = status["clientCertificateData"].encode(), status.get("clientKeyData", "").encode()
        headers = {}
        if token:
            headers["Authorization"] = f"Bearer {''.join(str(token).split())}"
        elif user.get("username"):
            pair = f"{user['username']}:{user.get('password', '')}"
            headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        if user.get("as-groups") or user.get("as-uid") or user.get("as-user-extra"):
            raise KubeconfigError(f"{self._user.source}: only a user can be impersonated. Remove the as-* settings.")
        if user.get("as"):
            headers["Impersonate-User"] = str(user["as"])
        return Credentials(headers, certificate, key, time.monotonic() + lifetime)

    def tls(self, credentials: Credentials) -> ssl.SSLContext:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # urllib3 then checks the name itself. With this on, its 1.26 releases cannot connect to an IP address.
        tls.check_hostname = False
        try:
            if not self.verify:
                tls.verify_mode = ssl.CERT_NONE
            elif self.ca_pem:
                tls.load_verify_locations(cadata=self.ca_pem)
            else:
                tls.load_default_certs()
            if credentials.certificate:
                # OpenSSL reads keys only from files. These have no name, so not even kill -9 leaves one behind.
                with tempfile.TemporaryFile(buffering=0) as certificate, tempfile.TemporaryFile(buffering=0) as key:
                    os.pwrite(certificate.fileno(), credentials.certificate, 0)
                    os.pwrite(key.fileno(), credentials.key or b"", 0)
                    tls.load_cert_chain(f"/dev/fd/{certificate.fileno()}", f"/dev/fd/{key.fileno()}", password="")
        except (ssl.SSLError, TypeError) as error:
            raise KubeconfigError(f"{self._user.source} holds a bad certificate or key ({error}).") from None
        return tls

    def _run_plugin(self, plugin: Mapping[str, Any]) -> tuple[dict[str, Any], float]:
        command = os.path.expanduser(str(plugin.get("command")))
        if os.sep in command:
            command = str(self._user.source.parent / command)
        spec: dict[str, Any] = {"interactive": False}
        if plugin.get("provideClusterInfo"):
            spec["cluster"] = self._cluster_info()
        request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
        environment = os.environ | {item["name"]: str(item["value"]) for item in plugin.get("env") or ()}
        failed = f"{self._user.source}: the credential plugin {command}"
        try:
            done = subprocess.run(
                [command, *map(str, plugin.get("args") or ())],
                env=environment | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=EXEC_TIMEOUT,
                check=False,
            )
        except OSError as error:
            hint = plugin.get("installHint") or "Install it on the controller."
            raise KubeconfigError(f"{failed} cannot be run: {error.strerror}. {hint}") from None
        except subprocess.TimeoutExpired:
            raise KubeconfigError(f"{failed} took over {EXEC_TIMEOUT}s. Log in with kubectl first.") from None
        if done.returncode:
            raise KubeconfigError(f"{failed} exited with {done.returncode}: {done.stderr.strip()[-500:]}")
        try:
            status = json.loads(done.stdout)["status"]
            if not (status.get("token") or status.get("clientCertificateData")):
                raise ValueError
            if not status.get("expirationTimestamp"):
                return status, _REREAD_SECONDS
            left = datetime.fromisoformat(status["expirationTimestamp"]).timestamp() - time.time()
        except (ValueError, LookupError, TypeError, AttributeError):
            raise KubeconfigError(f"{failed} printed no ExecCredential. Try it with kubectl.") from None
        return status, max(left / 2, left - _REREAD_SECONDS)

    def _cluster_info(self) -> dict[str, Any]:
        values = self._cluster.values
        shared = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
        info = {key: values[key] for key in shared if key in values}
        info["certificate-authority-data"] = base64.b64encode(self.ca_pem.encode()).decode()
        for extension in values.get("extensions") or ():
            if extension.get("name") == "client.authentication.k8s.io/exec":
                info["config"] = extension.get("extension")
        return info


def server_url(typed: object, what: str) -> str:
    url = str(typed or "").strip().rstrip("/")
    url = url if "://" in url else f"https://{url}"
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise KubeconfigError(f"{what} is {typed!r}: give a URL such as https://cp1:6443.")


def _merge(kubeconfig: str) -> tuple[dict[str, dict[str, _Entry]], str]:
    paths = [Path(os.path.expanduser(part)).absolute() for part in kubeconfig.split(os.pathsep) if part]
    if "\n" in kubeconfig.strip() or kubeconfig.lstrip().startswith("{") or not paths:
        raise KubeconfigError("rolling_slots_kubeconfig must be the path of a kubeconfig on the controller.")
    entries: dict[str, dict[str, _Entry]] = {"cluster": {}, "user": {}, "context": {}}
    current = ""
    for path in [path for path in paths if os.path.exists(path)] or paths:
        try:
            document = yaml_text.load(path.read_bytes()) or {}
            current = current or str(document.get("current-context") or "")
            for kind, named in entries.items():
                for item in document.get(f"{kind}s") or ():
                    named.setdefault(str(item["name"]), _Entry(path, dict(item.get(kind) or {})))
        except OSError as error:
            raise KubeconfigError(
                f"Cannot read the kubeconfig {path} on the controller: {error.strerror}. Check its path."
            ) from None
        except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError):
            raise KubeconfigError(
                f"{path} is not a kubeconfig. `kubectl config view` will say what is wrong."
            ) from None
    return entries, current


def _covers(rule: str, host: str, host_and_port: str) -> bool:
    """Whether one NO_PROXY entry exempts the host."""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(rule, strict=False)
    except ValueError:
        return rule in ("*", host, host_and_port) or host.endswith("." + rule.lstrip("*."))
