"""Credentials that have to be obtained: from an exec plugin, or by refreshing an OIDC token. A run shares them."""

import base64
import fcntl
import hashlib
import json
import logging
import os
import shutil
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .._common import SlotwiseError, write_private

TIMEOUT = 120
_LOG = logging.getLogger("slotwise.kube.login")
_MARGIN = 60
_EXPIRED = "e30.eyJleHAiOjF9.x"  # {"exp":1}. The package refreshes no other kind of token, not even a rejected one.
_INSTALL = "Install it for the Python that runs Ansible: `python3 -m pip install kubernetes`."


class LoginError(SlotwiseError):
    pass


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


def oidc(source: Path, config: Mapping[str, Any], last: Login | None, directory: str | None) -> Login:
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
        if not find_spec("kubernetes"):
            _LOG.warning("The OIDC token cannot be refreshed without the Python package kubernetes. %s", _INSTALL)
        return Login(stored, renew_at=_renew_at(expires))

    if last and last.unsaved_refresh_token:
        refresh_token = last.unsaved_refresh_token
    new = _refreshed(source, {**config, "refresh-token": refresh_token}, directory)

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


def _refreshed(source: Path, config: Mapping[str, Any], directory: str | None) -> dict[str, str]:
    try:
        import certifi
        from kubernetes.client import Configuration
        from kubernetes.config.kube_config import KubeConfigLoader
    except ImportError:
        raise LoginError(
            f"Refreshing the OIDC token in {source} needs the Python package kubernetes. {_INSTALL}"
        ) from None

    provider = {"client-secret": "", **config, "id-token": _EXPIRED}  # The package writes the new tokens into this.
    cause = "it gave no token"

    def refresh(scratch: str) -> None:
        nonlocal cause
        # With no CA named, the package would check no certificate; with one embedded, it would leave a file behind.
        ca_file = config.get("idp-certificate-authority")
        if not ca_file:
            ca_file = ssl.get_default_verify_paths().cafile or certifi.where()
        ca = source.parent / ca_file
        try:
            if embedded := provider.pop("idp-certificate-authority-data", None):
                ca = Path(scratch, "ca")
                ca.write_bytes(base64.b64decode(embedded))
            provider["idp-certificate-authority"] = str(ca)
            document = {
                "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
                "clusters": [{"name": "a", "cluster": {}}],
                "users": [{"name": "a", "user": {"auth-provider": {"name": "oidc", "config": provider}}}],
            }
            KubeConfigLoader(document, "a", temp_file_path=scratch).load_and_set(Configuration())
        except Exception as error:  # pylint: disable=broad-except
            # The error's text may quote the request, so only its OAuth code or its class is shown.
            oauth_code = getattr(error, "error", None)
            underlying = getattr(error, "reason", error)
            cause = str(oauth_code or type(underlying).__name__)

    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        # The package has no time-out.
        refreshing = threading.Thread(target=refresh, args=(scratch,), daemon=True)
        refreshing.start()
        refreshing.join(TIMEOUT)
    if provider["id-token"] == _EXPIRED:
        raise LoginError(
            f"{source}: {config.get('idp-issuer-url')} did not refresh the OIDC token ({cause}). Log in again, "
            "and try it with kubectl."
        )
    return {name: provider[name] for name in ("id-token", "refresh-token")}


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
