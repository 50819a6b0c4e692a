"""Running commands on a node, and waiting."""

from __future__ import annotations

import contextlib
import fcntl
import http.client
import os
import signal
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from typing import Callable, Iterator, Mapping, Sequence

from ..protocol import NodeError

# sudo's secure_path lacks /usr/local/bin on some distributions, and kubeadm looks the kubelet up by name.
SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin"
_LONGEST_STEP = 900
_LOCK = "/run/lock"


def run(*command: str, stdin: str = "", timeout: float = 120, check: bool = True) -> subprocess.CompletedProcess[str]:
    # After apt, needrestart would otherwise restart every service that has an outdated library.
    environment = {**os.environ, "LC_ALL": "C", "DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_MODE": "l"}
    environment["PATH"] = f"{os.environ.get('PATH', '')}:{SEARCH_PATH}".lstrip(":")
    name = " ".join([os.path.basename(command[0]), *command[1:4]])
    try:
        # AnsibleModule.run_command has no time-out.
        done = subprocess.run(  # pylint: disable=ansible-bad-function
            command, input=stdin, capture_output=True, errors="replace", timeout=timeout, env=environment, check=False
        )
    except subprocess.TimeoutExpired:
        raise NodeError(f"`{name}` did not end within {timeout:g}s.") from None
    except OSError as error:
        raise NodeError(f"Cannot run {command[0]}: {error.strerror}.") from None
    if check and done.returncode:
        lines = (done.stderr.strip() or done.stdout.strip()).splitlines()
        raise NodeError("\n".join([f"`{name}` failed with status {done.returncode}:", *lines[-25:]]))
    return done


@contextlib.contextmanager
def proxied(proxies: Mapping[str, str]) -> Iterator[None]:
    """Sets the proxy variables. It is only for downloads: kubeadm would copy the variables into the manifests."""
    before = dict(os.environ)
    os.environ.update(proxies)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def wait(obstacle: Callable[[], str | None], timeout: float, interval: float = 0.1) -> None:
    """Waits until `obstacle` returns None. At the time-out, its last answer is the reason in the NodeError."""
    deadline = time.monotonic() + timeout
    while (reason := obstacle()) is not None:
        if time.monotonic() >= deadline:
            raise NodeError(f"After {timeout:g}s, {reason}.")
        time.sleep(interval)


def answers(url: str) -> bool:
    """Whether a server on this host says that it is well, or will not say so to a stranger."""
    try:
        status = status_of(url)
    except NodeError:
        return False
    return status < 400 or status in (401, 403)


def without_verification(context: ssl.SSLContext | None = None) -> ssl.SSLContext:
    """Returns a TLS context that takes any certificate. It is only for a server on this host."""
    context = context or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def status_of(url: str, token: str = "", context: ssl.SSLContext | None = None) -> int:
    """Returns the status of a GET from a server on this host, whose certificate is not verified.

    `context` may have a client certificate.
    """
    context = without_verification(context)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    try:
        with opener.open(request, timeout=3) as response:
            return int(response.status)
    except urllib.error.HTTPError as error:
        return error.code
    except (OSError, http.client.HTTPException) as error:
        raise NodeError(f"{url} does not answer ({getattr(error, 'reason', error)})") from None


@contextlib.contextmanager
def exclusive() -> Iterator[None]:
    """Run a step to its end even if SSH goes away, and after any step that an earlier, killed run left going."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # Locking a directory that exists anyway leaves no file behind.
    handle = os.open(_LOCK, os.O_RDONLY)

    def obstacle() -> str | None:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return "a step of another run is still at work on this host"
        return None

    try:
        wait(obstacle, _LONGEST_STEP)
        yield
    finally:
        os.close(handle)


def flag(argv: Sequence[str], name: str) -> str | None:
    """The value of `--name=value` or `--name value`. The last one counts."""
    value = None
    for word, following in zip(argv, [*argv[1:], ""]):
        if word.startswith(f"--{name}="):
            value = word.partition("=")[2]
        elif word == f"--{name}":
            value = following
    return value


def wait_out_errors(attempt: Callable[[], str | None], timeout: float) -> None:
    """Waits as `wait` does, and takes a NodeError for one more obstacle."""

    def obstacle() -> str | None:
        try:
            return attempt()
        except NodeError as error:
            return str(error).rstrip(".")

    wait(obstacle, timeout, interval=1)
