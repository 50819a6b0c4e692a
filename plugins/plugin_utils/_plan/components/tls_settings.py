"""TLS versions and cipher suites, as the control plane, the kubelet and etcd take them."""

import re

from ..._common import strings, text

_VERSIONS = ("VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13")
_NEEDED_BY_HTTP2 = ("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256")


def version(value: object) -> str:
    by_lower = {name.lower(): name for name in _VERSIONS}
    if text(value).lower() not in by_lower:
        raise ValueError(f"give one of {', '.join(_VERSIONS)}")
    return by_lower[text(value).lower()]


def cipher_suites(value: object) -> str:
    """Returns the suites with commas between them."""
    suites = [suite.upper() for suite in strings(value)]
    if not all(re.fullmatch(r"TLS_\w+", suite) for suite in suites):
        raise ValueError(f"give a list of Go's names for them, such as {_NEEDED_BY_HTTP2[0]}")
    # Those of TLS 1.3 name no key exchange, and cannot be chosen.
    if any("_WITH_" in suite for suite in suites) and set(suites).isdisjoint(_NEEDED_BY_HTTP2):
        raise ValueError(f"HTTP/2 needs {' or '.join(_NEEDED_BY_HTTP2)}, and no server would start; add one")
    return ",".join(suites)
