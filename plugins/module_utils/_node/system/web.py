"""Opens a URL with the standard library, and with the logins and CAs that Ansible's own downloads would use."""

from __future__ import annotations

import base64
import contextlib
import glob
import netrc
import os
import ssl
import urllib.request
from typing import Any
from urllib.parse import urlsplit

_MORE_CA_DIRECTORIES = ("/etc/pki/ca-trust/extracted/pem", "/etc/pki/tls/certs", "/etc/ansible")


def open_url(url: str, user: str, password: str, timeout: float) -> Any:
    """Returns the response. The login goes only to the URL's own server, and not where that redirects to."""
    request = urllib.request.Request(url)
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    if user:
        passwords.add_password(None, urlsplit(url).netloc, user, password)
    elif login := _login_in_netrc(urlsplit(url).hostname or ""):
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")

    opener = urllib.request.build_opener(
        urllib.request.HTTPSHandler(context=_trusting_context()),
        urllib.request.HTTPBasicAuthHandler(passwords),
        urllib.request.HTTPDigestAuthHandler(passwords),
    )
    return opener.open(request, timeout=timeout)


def _login_in_netrc(host: str) -> str | None:
    try:
        entry = netrc.netrc(os.environ.get("NETRC")).authenticators(host)
    except (OSError, netrc.NetrcParseError):
        # The parser's message would quote the file.
        return None
    if entry is None:
        return None
    user, _account, password = entry
    return f"{user}:{password}"


def _trusting_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    for directory in _MORE_CA_DIRECTORIES:
        for file in glob.glob(f"{directory}/*"):
            if file.endswith((".pem", ".cer", ".crt")):
                with contextlib.suppress(OSError):
                    context.load_verify_locations(file)
    return context
