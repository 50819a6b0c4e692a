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
    """For what a plugin tells the operator, such as a URL to log in at. A worker has no standard error of its own."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(record.getMessage())

    _LOG.handlers, _LOG.propagate = [Handler()], False


def shared(
    directory: str | None, who: object, obtain: Callable[[Login | None], Login], rejected: Login | None
) -> Login:
    """Each of Ansible's tasks is a fork, so the run's private directory is where they find the last one."""
    if directory is None:
        return obtain(rejected)
    path = Path(directory, f"login-{hashlib.sha256(json.dumps(who, default=str).encode()).hexdigest()[:32]}")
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
    spec = {"interactive": False, **({"cluster": cluster} if plugin.get("provideClusterInfo") else {})}
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    environment = os.environ | {item["name"]: str(item["value"]) for item in plugin.get("env") or ()}
    failed, said = f"{source}: the credential plugin {command}", list[str]()
    reader, writer = os.pipe()

    def relay() -> None:
        with open(reader, errors="replace", encoding="utf-8") as lines:
            for line in lines:
                said.append(line)
                _LOG.warning("%s", line.rstrip())

    (relaying := threading.Thread(target=relay, daemon=True)).start()
    try:
        done = subprocess.run(
            [command, *map(str, plugin.get("args") or ())],
            env=environment | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=writer,
            timeout=TIMEOUT,
            check=False,
        )
    except OSError as error:
        hint = plugin.get("installHint") or "Install it on the controller."
        raise LoginError(f"{failed} cannot be run: {error.strerror}. {hint}") from None
    except subprocess.TimeoutExpired:
        raise LoginError(f"{failed} took over {TIMEOUT}s. Log in with kubectl first.") from None
    finally:
        os.close(writer)
        # A browser that it has started may keep the pipe open.
        relaying.join(1)
    if done.returncode:
        raise LoginError(f"{failed} exited with {done.returncode}: {''.join(said).strip()[-500:]}")
    try:
        status = json.loads(done.stdout)["status"]
        token, certificate, key = (
            status.get(name) or "" for name in ("token", "clientCertificateData", "clientKeyData")
        )
        expiry = status.get("expirationTimestamp")
        if token or certificate:
            return Login(
                token, certificate, key, _renew_at(datetime.fromisoformat(expiry).timestamp() if expiry else None)
            )
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise LoginError(f"{failed} printed no ExecCredential. Try it with kubectl.")


def oidc(source: Path, config: Mapping[str, Any], last: Login | None, directory: str | None) -> Login:
    """The stored token while it is good, and else a new one, which is saved as kubectl would."""
    stored, refresh_token = str(config.get("id-token") or ""), config.get("refresh-token")
    expires = _expiry(stored)
    if stored and not refresh_token:
        return Login(stored)
    if stored and (expires or float("inf")) > time.time() + _MARGIN and not (last and last.token == stored):
        if not find_spec("kubernetes"):
            _LOG.warning("The OIDC token cannot be refreshed without the Python package kubernetes. %s", _INSTALL)
        return Login(stored, renew_at=_renew_at(expires))
    if not refresh_token:
        raise LoginError(f"{source}: this auth-provider is not supported. Use an exec plugin.")
    new = _refreshed(
        source, {**config, "refresh-token": (last and last.unsaved_refresh_token) or refresh_token}, directory
    )
    unsaved = ""
    try:
        _save(source.resolve(), {str(config[name]): new[name] for name in new if config.get(name)})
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
    given, cause = {"client-secret": "", **config, "id-token": _EXPIRED}, ["it gave no token"]

    def refresh(scratch: str) -> None:
        # With no CA named, the package would check no certificate; with one embedded, it would leave a file behind.
        ca = source.parent / (
            config.get("idp-certificate-authority") or ssl.get_default_verify_paths().cafile or certifi.where()
        )
        try:
            if embedded := given.pop("idp-certificate-authority-data", None):
                (ca := Path(scratch, "ca")).write_bytes(base64.b64decode(embedded))
            given["idp-certificate-authority"] = str(ca)
            document = {
                "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
                "clusters": [{"name": "a", "cluster": {}}],
                "users": [{"name": "a", "user": {"auth-provider": {"name": "oidc", "config": given}}}],
            }
            KubeConfigLoader(document, "a", temp_file_path=scratch).load_and_set(Configuration())
        except Exception as error:  # pylint: disable=broad-except
            # Its text may quote the request.
            cause.append(str(getattr(error, "error", None) or type(getattr(error, "reason", error)).__name__))

    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        # The package has no time-out.
        (refreshing := threading.Thread(target=refresh, args=(scratch,), daemon=True)).start()
        refreshing.join(TIMEOUT)
    if given["id-token"] == _EXPIRED:
        raise LoginError(
            f"{source}: {config.get('idp-issuer-url')} did not refresh the OIDC token ({cause[-1]}). Log in again, "
            "and try it with kubectl."
        )
    return {name: given[name] for name in ("id-token", "refresh-token")}


def _save(path: Path, replacements: Mapping[str, str]) -> None:
    """A provider may accept each refresh token once. All else in the file stays as it was typed."""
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
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (ValueError, LookupError, TypeError):
        return None


def _renew_at(expires: float | None) -> float:
    return float("inf") if expires is None else expires - min(_MARGIN, max(0.0, expires - time.time()) / 2)
