"""One context of a kubeconfig, read as kubectl reads it: where the cluster is, and who we are to it."""

import base64
import ipaddress
import os
import ssl
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies_environment

import yaml

from ...module_utils._node.system.pki import certificates_in
from .._common import SlotwiseError, yaml_text
from . import logins
from .logins import Login

_REREAD_SECONDS = 60  # Token files are rotated in place.


class KubeconfigError(SlotwiseError):
    """The kubeconfig cannot be used. The message never quotes the file, which holds keys."""


@dataclass(frozen=True)
class Credentials:
    headers: Mapping[str, str] = field(repr=False)
    certificate: bytes | None = field(repr=False)
    key: bytes | None = field(repr=False)
    good_until: float  # On the monotonic clock.
    login: Login | None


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
        embedded = self.values.get(f"{key}-data")
        if not embedded:
            return self.read(key) if self.values.get(key) else None
        try:
            return base64.b64decode(embedded)
        except (ValueError, TypeError):
            raise KubeconfigError(f"{self.source}: {key}-data is not base64. Copy the file again.") from None


class Context:
    def __init__(self, kubeconfig: str, name: str | None = None) -> None:
        """`kubeconfig` is a path, or several joined as in $KUBECONFIG; the first to define a name wins."""
        entries, current = _merge(kubeconfig)
        name = name or current
        self._given = kubeconfig, name
        if name not in entries["context"]:
            contexts = ", ".join(sorted(entries["context"])) or "none"
            cause = f"has no context {name!r}" if name else "has no current-context"
            raise KubeconfigError(f"{kubeconfig} {cause}. Set rolling_slots_context; its contexts are: {contexts}.")

        context = entries["context"][name].values
        required = ["cluster"]
        if context.get("user"):
            required.append("user")
        for kind in required:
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
        """Returns the proxy for `url`: the cluster's `proxy-url`, or else the environment's, by Go's rules."""
        if self._cluster.values.get("proxy-url"):
            return str(self._cluster.values["proxy-url"])

        parts = urlsplit(url)
        proxies = getproxies_environment()
        if parts.scheme not in proxies:
            return None
        no_proxy = proxies.get("no", "").lower().replace(",", " ").split()
        exempt = ["localhost", "127.0.0.0/8", "::1", *no_proxy]
        if any(_covers(rule, parts.hostname or "", parts.netloc) for rule in exempt):
            return None

        proxy = proxies[parts.scheme]
        return proxy if "://" in proxy else f"http://{proxy}"

    def credentials(self, directory: str | None = None, rejected: Login | None = None) -> Credentials:
        """Reads or obtains the user's credentials. A login is kept in `directory`, which is private to the run."""
        user = self._user.values
        certificate = self._user.pem("client-certificate")
        key = self._user.pem("client-key")
        token = user.get("token")
        lifetime = float("inf")
        login = None
        if user.get("tokenFile"):
            token = self._user.read("tokenFile").decode()
            lifetime = _REREAD_SECONDS
        elif self.logs_in:
            login = self._log_in(directory, rejected)
            token = login.token
            lifetime = login.renew_at - time.time()
            if login.certificate:
                certificate = login.certificate.encode()
                key = login.key.encode()
        return Credentials(self._headers(token), certificate, key, time.monotonic() + lifetime, login)

    def _headers(self, token: object) -> dict[str, str]:
        user = self._user.values
        headers = {}
        if token:
            without_whitespace = "".join(str(token).split())
            headers["Authorization"] = f"Bearer {without_whitespace}"
        elif user.get("username"):
            pair = f"{user['username']}:{user.get('password', '')}"
            headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"

        if user.get("as-groups") or user.get("as-uid") or user.get("as-user-extra"):
            raise KubeconfigError(f"{self._user.source}: only a user can be impersonated. Remove the as-* settings.")
        if user.get("as"):
            headers["Impersonate-User"] = str(user["as"])
        return headers

    def tls(self, credentials: Credentials) -> ssl.SSLContext:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # urllib3 then checks the name itself. With this on, its 1.26 releases cannot connect to an IP address.
        tls.check_hostname = False
        # Go trusts an intermediate CA by itself.
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            if not self.verify:
                tls.verify_mode = ssl.CERT_NONE
            elif self.ca_pem:
                tls.load_verify_locations(cadata=certificates_in(self.ca_pem) or "none")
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

    @property
    def logs_in(self) -> bool:
        """Whether the user's credentials have to be obtained, and are then kept in the run's directory."""
        user = self._user.values
        if user.get("tokenFile"):
            return False
        if user.get("auth-provider"):
            return True
        has_static = any(user.get(key) for key in ("token", "client-certificate", "client-certificate-data"))
        return bool(user.get("exec")) and not has_static

    def _log_in(self, directory: str | None, rejected: Login | None) -> Login:
        def obtain(last: Login | None) -> Login:
            # Read again: kubectl may have refreshed the token meanwhile.
            user = Context(*self._given)._user
            if provider := user.values.get("auth-provider"):
                return logins.oidc(user.source, provider.get("config") or {}, last)
            return logins.run_plugin(user.source, user.values["exec"], self._cluster_info())

        return logins.shared(directory, self._given, obtain, rejected)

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
    if "://" not in url:
        url = f"https://{url}"
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise KubeconfigError(f"{what} is {typed!r}: give a URL such as https://cp1:6443.")


def context_names(kubeconfig: str) -> list[str]:
    entries, _current = _merge(kubeconfig)
    return list(entries["context"])


def _merge(kubeconfig: str) -> tuple[dict[str, dict[str, _Entry]], str]:
    """Returns the entries of all the files, by kind and then by name, and the name of the current context."""
    paths = [Path(os.path.expanduser(part)).absolute() for part in kubeconfig.split(os.pathsep) if part]
    is_content = "\n" in kubeconfig.strip() or kubeconfig.lstrip().startswith("{")
    if is_content or not paths:
        raise KubeconfigError("rolling_slots_kubeconfig must be the path of a kubeconfig on the controller.")

    # A missing file is an error only if all are missing.
    existing = [path for path in paths if os.path.exists(path)]
    if existing:
        paths = existing

    entries: dict[str, dict[str, _Entry]] = {"cluster": {}, "user": {}, "context": {}}
    current = ""
    for path in paths:
        try:
            document = yaml_text.load(path.read_bytes()) or {}
            if not current:
                current = str(document.get("current-context") or "")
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
