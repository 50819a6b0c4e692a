"""apt's source files, in either format, and what apt has downloaded for an entry."""

from __future__ import annotations

import glob
import re
from typing import Iterator

from .package_manager import Source

_LINE = re.compile(r"(?m)^[ \t]*deb[ \t]+(?:\[([^#\n]*?)\][ \t]*)?([^#\s]+)[ \t]+([^#\s]+).*\n?")
_STANZA = re.compile(r"(?m)(?:^[^\r\n].*\n?)+")


def entries(path: str, text: str) -> Iterator[Source]:
    """Those in force. An entry's URL is that of the directory with its InRelease."""

    def entry(match: re.Match[str], uri: str, suite: str, signed_by: str) -> Source:
        below = suite.strip("./") if suite.endswith("/") else f"dists/{suite}"
        named = [] if "-----BEGIN" in signed_by else re.findall(r"(?<![^\s,\"])/[^\s,\"]+", signed_by)
        url, keys = f"{uri.rstrip('/')}/{below}".rstrip("/"), dict.fromkeys(named, "")
        return Source("deb", path, match.start(), match[0], url, "", keys, bool(named) or "-----BEGIN" in signed_by)

    if path.endswith(".list"):
        for line in _LINE.finditer(text):
            yield entry(line, line[2].strip('"'), line[3], " ".join(re.findall(r"(?i)signed-by=(\S+)", line[1] or "")))
        return
    for stanza in _STANZA.finditer(text):
        live = re.sub(r"(?m)^#.*\n?", "", stanza[0])
        fields = {name.lower(): value for name, value in re.findall(r"(?m)^([\w-]+):(.*(?:\n[ \t].*)*)", live)}
        if fields.get("enabled", "").strip().lower() not in ("no", "false", "off", "0"):
            for uri in fields.get("uris", "").split():
                for suite in fields.get("suites", "").split():
                    yield entry(stanza, uri, suite, fields.get("signed-by", ""))


def downloaded(source: Source, name: str) -> list[str]:
    """The files of that name that the last `apt-get update` left."""
    address = re.sub(r"^\w+:(?://(?:[^/]*@)?)?", "", source.url)
    quoted = re.sub(r'[\\|{}\[\]<>"^~_=!@#$%&*]', lambda match: f"%{ord(match[0]):02x}", address).replace("/", "_")
    prefix = f"/var/lib/apt/lists/{glob.escape(quoted)}"
    return [path for between in ("_", "_._", "_*_binary-*_") for path in glob.glob(prefix + between + name)]
