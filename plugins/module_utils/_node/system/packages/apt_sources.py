"""apt's source files, in either format, and what apt has downloaded for an entry."""

from __future__ import annotations

import glob
import re
from typing import Iterator

from .package_manager import Source

_LINE = re.compile(r"(?m)^[ \t]*deb[ \t]+(?:\[([^#\n]*?)\][ \t]*)?([^#\s]+)[ \t]+([^#\s]+).*\n?")
_STANZA = re.compile(r"(?m)(?:^[^\r\n].*\n?)+")


def entries(path: str, text: str) -> Iterator[Source]:
    """Yields a source file's enabled entries. An entry's URL is that of the directory with its InRelease."""
    if path.endswith(".list"):
        return _one_line_entries(path, text)
    return _deb822_entries(path, text)


def _one_line_entries(path: str, text: str) -> Iterator[Source]:
    for line in _LINE.finditer(text):
        options, uri, suite = line.groups()
        signed_by = " ".join(re.findall(r"(?i)signed-by=(\S+)", options or ""))
        yield _entry(path, line, uri.strip('"'), suite, signed_by)


def _deb822_entries(path: str, text: str) -> Iterator[Source]:
    for stanza in _STANZA.finditer(text):
        uncommented = re.sub(r"(?m)^#.*\n?", "", stanza[0])
        pairs = re.findall(r"(?m)^([\w-]+):(.*(?:\n[ \t].*)*)", uncommented)
        fields = {name.lower(): value for name, value in pairs}
        if fields.get("enabled", "").strip().lower() in ("no", "false", "off", "0"):
            continue
        for uri in fields.get("uris", "").split():
            for suite in fields.get("suites", "").split():
                yield _entry(path, stanza, uri, suite, fields.get("signed-by", ""))


def _entry(path: str, match: re.Match[str], uri: str, suite: str, signed_by: str) -> Source:
    directory = suite.strip("./") if suite.endswith("/") else f"dists/{suite}"
    has_inline_key = "-----BEGIN" in signed_by
    key_files = [] if has_inline_key else re.findall(r"(?<![^\s,\"])/[^\s,\"]+", signed_by)
    return Source(
        package="deb",
        path=path,
        start=match.start(),
        text=match[0],
        url=f"{uri.rstrip('/')}/{directory}".rstrip("/"),
        keys=dict.fromkeys(key_files, ""),
        names_keys=bool(key_files) or has_inline_key,
    )


def downloaded(source: Source, name: str) -> list[str]:
    """Returns the source's files of that name that the last `apt-get update` left."""
    address = re.sub(r"^\w+:(?://(?:[^/]*@)?)?", "", source.url)
    quoted = re.sub(r'[\\|{}\[\]<>"^~_=!@#$%&*]', lambda match: f"%{ord(match[0]):02x}", address).replace("/", "_")
    prefix = f"/var/lib/apt/lists/{glob.escape(quoted)}"
    return [path for between in ("_", "_._", "_*_binary-*_") for path in glob.glob(prefix + between + name)]
