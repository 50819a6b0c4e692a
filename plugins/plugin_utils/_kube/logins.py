"""Credentials that have to be obtained: from an exec plugin, or by refreshing an OIDC token. A run shares them."""

import base64
import fcntl
import hashlib
import http.client
import json
import logging
import os
import shutil
import ssl
import subprocess
import tempfile
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus, urlencode

from .._common import SlotwiseError, write_private

TIMEOUT = 120
_LOG = logging.getLogger("slotwise.kube.login")
_MARGIN = 60


class LoginError(SlotwiseError):
    pass


class _ProviderError(Exception):
    """Its text is a cause that is safe to show. An OIDC provider's own words may quote the request."""


class _Rejected(_ProviderError):
    """The provider has answered with status 400 or 401."""


@dataclass(frozen=True)
class Login:
    token: str = field(default="", repr=False)
    certificate: str = field(default="", repr=False)
    key: str = field(default="", repr=False)
    renew_at: float = float("inf")  # With no stated expiry, it is kept until the server rejects it.
    unsaved_refresh_token: str = field(default="", repr=False)


def speak_through(say: Callable[[str], None]) -> None:
    """Sends to `say` what a plugin tells the operator, such as a URL to log in at. A worker has no standard error."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(record.getMessage())

    _LOG.handlers = [Handler()]
    _LOG.propagate = False


def shared(
    directory: str | None, who: object, obtain: Callable[[Login | None], Login], rejected: Login | None
) -> Login:
    """Returns the run's last login while that is good, and else obtains a new one.

    Each of Ansible's tasks is a fork, so they share the login through the run's private `directory`.
    """
    if directory is None:
        return obtain(rejected)

    digest = hashlib.sha256(json.dumps(who, default=str).encode()).hexdigest()
    path = Path(directory, f"login-{digest[:32]}")
    with open(f"{path}.lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        last = Login(**json.loads(path.read_bytes())) if path.exists() else None
        if last is None or last == rejected or time.time() >= last.renew_at:
            last = obtain(last)
            write_private(path, json.dumps(asdict(last)).encode())
        return last


def run_plugin(source: Path, plugin: Mapping[str, Any], cluster: Mapping[str, Any]) -> Login:
    command = os.path.expanduser(str(plugin.get("command")))
    if os.sep in command:
        command = str(source.parent / command)
    environment = _plugin_environment(plugin, cluster)
    subject = f"{source}: the credential plugin {command}"

    stderr_lines: list[str] = []
    reader, writer = os.pipe()

    def relay() -> None:
        with open(reader, errors="replace", encoding="utf-8") as lines:
            for line in lines:
                stderr_lines.append(line)
                _LOG.warning("%s", line.rstrip())

    relaying = threading.Thread(target=relay, daemon=True)
    relaying.start()
    try:
        process = subprocess.run(
            [command, *map(str, plugin.get("args") or ())],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=writer,
            timeout=TIMEOUT,
            check=False,
        )
    except OSError as error:
        hint = plugin.get("installHint") or "Install it on the controller."
        raise LoginError(f"{subject} cannot be run: {error.strerror}. {hint}") from None
    except subprocess.TimeoutExpired:
        raise LoginError(f"{subject} took over {TIMEOUT}s. Log in with kubectl first.") from None
    finally:
        os.close(writer)
        # A browser that the plugin has started may keep the pipe open.
        relaying.join(1)

    if process.returncode:
        stderr = "".join(stderr_lines).strip()
        raise LoginError(f"{subject} exited with {process.returncode}: {stderr[-500:]}")
    login = _parse_exec_credential(process.stdout)
    if login is None:
        raise LoginError(f"{subject} printed no ExecCredential. Try it with kubectl.")
    return login


def _plugin_environment(plugin: Mapping[str, Any], cluster: Mapping[str, Any]) -> dict[str, str]:
    spec: dict[str, object] = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = cluster
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    configured = {item["name"]: str(item["value"]) for item in plugin.get("env") or ()}
    return os.environ | configured | {"KUBERNETES_EXEC_INFO": json.dumps(request)}


def _parse_exec_credential(output: bytes) -> Login | None:
    try:
        status = json.loads(output)["status"]
        token = status.get("token") or ""
        certificate = status.get("clientCertificateData") or ""
        key = status.get("clientKeyData") or ""
        expiry = status.get("expirationTimestamp")
        expires = datetime.fromisoformat(expiry).timestamp() if expiry else None
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    if not (token or certificate):
        return None
    return Login(token, certificate, key, _renew_at(expires))


def oidc(source: Path, config: Mapping[str, Any], last: Login | None) -> Login:
    """Returns the stored token while it is good, and else a new one, which is saved as kubectl would save it."""
    stored = str(config.get("id-token") or "")
    refresh_token = config.get("refresh-token")
    if not refresh_token:
        if stored:
            return Login(stored)
        raise LoginError(f"{source}: this auth-provider is not supported. Use an exec plugin.")

    expires = _expiry(stored)
    is_fresh = not expires or expires > time.time() + _MARGIN
    is_spent = last is not None and last.token == stored
    if stored and is_fresh and not is_spent:
        return Login(stored, renew_at=_renew_at(expires))

    if last and last.unsaved_refresh_token:
        refresh_token = last.unsaved_refresh_token
    try:
        new = _refreshed(config, str(refresh_token), _provider_tls(source, config))
    except _ProviderError as error:
        raise LoginError(
            f"{source}: {config.get('idp-issuer-url')} did not refresh the OIDC token ({error}). Log in again, "
            "and try it with kubectl."
        ) from None

    unsaved = ""
    replacements = {str(config[name]): new[name] for name in new if config.get(name)}
    try:
        _save(source.resolve(), replacements)
    except OSError as error:
        _LOG.warning(
            "The new OIDC token cannot be saved in %s (%s). You may have to log in again.", source, error.strerror
        )
        unsaved = new["refresh-token"]
    return Login(new["id-token"], renew_at=_renew_at(_expiry(new["id-token"])), unsaved_refresh_token=unsaved)


def _refreshed(config: Mapping[str, Any], refresh_token: str, tls: ssl.SSLContext) -> dict[str, str]:
    """Asks the provider's token endpoint for new tokens, as in section 12 of OpenID Connect Core."""
    issuer = str(config.get("idp-issuer-url")).rstrip("/")
    endpoint = str(_ask_provider(f"{issuer}/.well-known/openid-configuration", tls).get("token_endpoint"))

    client = {"client_id": str(config.get("client-id") or "")}
    secret = str(config.get("client-secret") or "")
    form = {"grant_type": "refresh_token", "refresh_token": refresh_token}
    pair = f"{quote_plus(client['client_id'])}:{quote_plus(secret)}"
    try:
        answer = _ask_provider(endpoint, tls, form, f"Basic {base64.b64encode(pair.encode()).decode()}")
    except _Rejected:
        # Some providers take the client's credentials only in the form. kubectl tries both ways, in this order.
        if secret:
            client["client_secret"] = secret
        answer = _ask_provider(endpoint, tls, form | client)

    if not answer.get("id_token"):
        raise _ProviderError("it gave no token")
    return {"id-token": str(answer["id_token"]), "refresh-token": str(answer.get("refresh_token") or refresh_token)}


def _provider_tls(source: Path, config: Mapping[str, Any]) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if embedded := config.get("idp-certificate-authority-data"):
            tls.load_verify_locations(cadata=base64.b64decode(embedded).decode("ascii", "ignore"))
        elif ca_file := config.get("idp-certificate-authority"):
            tls.load_verify_locations(source.parent / ca_file)
        else:
            tls.load_default_certs()
    except (OSError, ValueError):
        raise _ProviderError("its idp-certificate-authority cannot be read") from None
    return tls


def _ask_provider(
    url: str, tls: ssl.SSLContext, form: Mapping[str, str] | None = None, authorization: str = ""
) -> dict[str, Any]:
    """Posts the form, or without one makes a GET. Returns the JSON object in the answer."""
    if not url.startswith("https://"):
        raise _ProviderError("the issuer and its token endpoint must have https URLs")
    body = urlencode(form).encode() if form else None
    try:
        request = urllib.request.Request(url, body, {"Accept": "application/json", "User-Agent": "slotwise.kube"})
        if authorization:
            request.add_unredirected_header("Authorization", authorization)
        opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=tls))
        with opener.open(request, timeout=TIMEOUT) as response:
            if not response.url.startswith("https://"):
                raise _ProviderError("it redirects to a URL without https")
            return dict(json.load(response))
    except urllib.error.HTTPError as error:
        kind = _Rejected if error.code in (400, 401) else _ProviderError
        raise kind(_oauth_code(error)) from None
    except (OSError, ValueError, TypeError, http.client.HTTPException) as error:
        underlying = error.reason if isinstance(error, urllib.error.URLError) else error
        raise _ProviderError(type(underlying).__name__) from None


def _oauth_code(response: urllib.error.HTTPError) -> str:
    with response, suppress(OSError, ValueError, LookupError, TypeError, http.client.HTTPException):
        code = str(json.load(response)["error"])
        if code.replace("_", "").isalpha():
            return code
    return f"status {response.code}"


def _save(path: Path, replacements: Mapping[str, str]) -> None:
    """Saves the new tokens, as a provider may accept each refresh token once. The rest of the file stays as typed."""
    content = path.read_bytes()
    for old, new in replacements.items():
        content = content.replace(old.encode(), new.encode())
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
        partial.write(content)
    shutil.copymode(path, partial.name)
    with suppress(PermissionError):
        os.chown(partial.name, path.stat().st_uid, path.stat().st_gid)
    os.replace(partial.name, path)


def _expiry(token: str) -> float | None:
    try:
        payload = token.split(".")[1]
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
        return float(claims["exp"])
    except (ValueError, LookupError, TypeError):
        return None


def _renew_at(expires: float | None) -> float:
    if expires is None:
        return float("inf")
    seconds_left = max(0.0, expires - time.time())
    return expires - min(_MARGIN, seconds_left / 2)
