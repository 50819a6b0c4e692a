"""Hides secrets in text that is about to be shown or stored. It is the one rule, on nodes and on the controller.

A secret is known by its place (in a URL, or under a name such as `password`), or because `remember` was told of it.
"""

from __future__ import annotations

import json
import re
from functools import lru_cache
from typing import Any, Iterable, Iterator, Mapping, NamedTuple, Pattern
from urllib.parse import quote, unquote

HIDDEN = "(hidden)"

_SECRET_WORD = re.compile(r"secret|passw(?:or)?d|passphrase|token|credential")
_SECRET_ENDING = re.compile(
    r"(?:^|-)(?:auth|authorization|cookie|headers?|pass|pwd|command"
    r"|(?:api|access|account|certificate|client|encryption|license|private|shared|signing)-?key(?:-data)?)$"
)
_SAYS_ONLY_WHERE_OR_HOW = re.compile(
    r"^requestheader-|-(?:config|dir|duration|expiration|file|mode|name|path|period|policy|strategy|syncs|timeout"
    r"|ttl|url|version)$"
)
_GATES = ("slotwise-gates", "rolling-slots-gates")
_GIVES_NOTHING_AWAY = re.compile(r"""|""|true|false|unset|its default|\(hidden\)|/[a-z]+/[\w./-]*""", re.IGNORECASE)
_REMARK = re.compile(r" \([a-z ]+\)$")
_ORDINARY = re.compile(
    r".{0,5}|[A-Za-z]{1,7}|v?\d+(?:\.\d+)+(?:/\d+)?|(?:\d+(?:\.\d+)?(?:[num]?s|[mhd%]|[kKMGT]i?))+", re.DOTALL
)
"""Short words, versions, addresses, durations and quantities. Hiding these everywhere would leave no plan to read."""
_STANDS_OUT = 12  # A shorter secret is hidden only where it is not a part of a longer word.

_AFTER_SCHEME = re.compile(r"(?<=://)(?:(?!://)\S)+")
_UP_TO_QUERY = re.compile(r"(?:[^/?]*@)?(?:[\w.-]+|\[[\w:]+\])(?::\d+)?(?:/[^?]*)?(?=\?)")
_HOST_AND_PATH = re.compile(r"/|[\w-]+\.[\w.-]+/")
_NOT_AFTER_A_LOGIN = re.compile(r"@sha\d+:|@[A-Z]+@")  # An image's digest, or the mark for a version in a URL.
_PUNCTUATION = "\"'`)]},.;:"

_PRIVATE_KEY = re.compile(r"(?is)AGE-SECRET-KEY-\w+|-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|\Z)")

_QUOTED = r"""\\".*?\\"|"(?:[^"\\\n]|\\.)*"?|'[^'\n]*'?"""
_NAME = r"[A-Za-z][\w.-]{0,200}"
_JSON_VALUE = re.compile(rf"{_QUOTED}|\{{[^}}\n]*\}}?|\[[^\]\n]*\]?|[^,}}\n]+")
_ASSIGNMENTS = (
    # A flag, or a variable of the environment.
    (re.compile(rf"(?<![\w.])({_NAME})="), re.compile(rf"""{_QUOTED}|\S*[^\s"'`,\]]""")),
    # A key in JSON.
    (re.compile(rf"""["']({_NAME})\\?["'](?:: ?| = )"""), _JSON_VALUE),
    # A key in YAML or TOML that is quoted from a file.
    (re.compile(r"(?m)^[ \t]+([a-z][\w-]{0,200})(?:: | = )"), re.compile(r".+")),
    # An HTTP header.
    (re.compile(r"\b((?:Proxy-)?Authorization|Cookie|X-[\w-]{1,200}): ?"), re.compile(r"""[^"'\n]+""")),
)

_IDENTIFIERS = frozenset(
    ("id", "kind", "level", "check", "severity", "restarts", "ca", "host", "hosts", "node", "event", "outcome")
)

_remembered: set[str] = set()


class UrlParts(NamedTuple):
    """What follows a URL's scheme. Unlike urlsplit, it allows for a password with an `@`, a `/` or a `?` in it."""

    login: str
    address: str
    query: str

    @classmethod
    def of(cls, text: str) -> UrlParts:
        before_query = _UP_TO_QUERY.match(text)
        searched = before_query[0] if before_query else text
        searched = _NOT_AFTER_A_LOGIN.split(searched, maxsplit=1)[0]
        login = "" if _HOST_AND_PATH.match(text) else searched.rpartition("@")[0]
        rest = text[len(login) + 1 :] if login else text
        address, _mark, query = rest.partition("?")
        return cls(login, address, query)


def redact(text: str, name: str = "") -> str:
    """Returns the text with its secrets hidden. If the text is the value of a setting or a flag, give that `name`."""
    # The keys of a mapping speak for themselves: a volume that is called `secrets` has none in its description.
    if is_secret_name(name) and not ("." in name and text.startswith('{"')):
        remark = _REMARK.search(text)
        value = text[: remark.start()] if remark else text
        if not _GIVES_NOTHING_AWAY.fullmatch(value.strip('"')):
            return HIDDEN + text[len(value) :]
    return _redacted(text)


def one_line(error: Exception) -> str:
    """Returns an error's message, redacted and shortened, to be quoted inside a sentence."""
    return redact(" ".join(str(error).split())).rstrip(".")[:300]


def redact_document(document: Any) -> Any:
    """Redacts each text in JSON data, but for the keys and the identifiers that scripts and later runs go by."""

    def walk(item: Any, key: object) -> Any:
        if isinstance(item, Mapping):
            return {name: walk(inner, name) for name, inner in item.items()}
        if isinstance(item, (list, tuple)):
            return [walk(inner, key) for inner in item]
        if isinstance(item, str) and key not in _IDENTIFIERS:
            return redact(item)
        return item

    return walk(document, None)


def remember(secrets: Iterable[str]) -> list[str]:
    """From now on this process hides these texts wherever they stand. Returns those that are new to it."""
    new = sorted({secret.strip() for secret in secrets if not is_ordinary(secret)} - _remembered)
    if new:
        _remembered.update(new)
        _forget_results()
    return new


def forget() -> None:
    _remembered.clear()
    _forget_results()


def is_ordinary(text: str) -> bool:
    return len(text) < 100 and bool(_ORDINARY.fullmatch(text.strip()))


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a variable, setting, flag or header is named as a secret is. Any of a setting's headers is one."""
    if not re.fullmatch(r"[\w.-]+", name):
        return False
    dashed = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_", "-", name.strip("-")).lower()
    parents, _dot, last_part = dashed.rpartition(".")
    if dashed.startswith(_GATES) or dashed.endswith("webhook-url") or parents.endswith(("header", "headers")):
        return True
    if _SAYS_ONLY_WHERE_OR_HOW.search(last_part):
        return False
    return bool(_SECRET_WORD.search(last_part) or _SECRET_ENDING.search(last_part))


def secrets_in(value: Any, name: str = "") -> Iterator[str]:
    """Yields the parts of a variable's value that `redact` would hide, for a program may quote them out of place."""
    for secret in _secrets_in_value(value, name):
        yield secret
        # A header's value, without the header's name and without a word such as Bearer.
        header = re.fullmatch(r"(?:[\w-]+: ?)?(?:(?:Bearer|Basic|Token) )?(\S+)", secret)
        if header:
            yield header[1]


def _secrets_in_value(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, Mapping):
        are_headers = "header" in name.lower()
        for key, item in value.items():
            yield from _secrets_in_value(item, name if are_headers else str(key))
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _secrets_in_value(item, name)
        yield from _after_secret_flags([item for item in value if isinstance(item, str)])
    elif isinstance(value, (str, int)):
        yield from _secrets_in_text(str(value), name)


def _secrets_in_text(text: str, name: str) -> Iterator[str]:
    if is_secret_name(name) and not _GIVES_NOTHING_AWAY.fullmatch(text):
        yield text
    yield from (text[start:end].strip("\\\"'") for start, end in _assigned_secrets(text))
    yield from _after_secret_flags(text.split())
    addresses = _AFTER_SCHEME.findall(text)
    # A proxy or a mirror needs no scheme, and a value that is refused may have a space in its password.
    whole = re.fullmatch(r"(?:\w+://)?([\w.%-]+:(?!//).*@\S+)", text)
    if whole:
        addresses.append(whole[1])
    for parts in map(UrlParts.of, addresses):
        yield parts.login
        yield parts.login.partition(":")[2]
        yield parts.query
        yield from re.findall(r"=([^&]+)", parts.query)


def _after_secret_flags(words: list[str]) -> Iterator[str]:
    for flag, following in zip(words, words[1:]):
        is_value = not following.startswith("-") and not _GIVES_NOTHING_AWAY.fullmatch(following)
        if flag.startswith("--") and is_secret_name(flag) and is_value:
            yield following


@lru_cache(maxsize=4096)
def _redacted(text: str) -> str:
    # A line from a host may hold bytes that are not UTF-8, which no terminal and no file would take.
    text = text.encode(errors="replace").decode()
    text = _PRIVATE_KEY.sub(HIDDEN, text)
    text = _AFTER_SCHEME.sub(_redacted_url, text)
    if _remembered:
        text = _remembered_pattern().sub(HIDDEN, text)
    pieces = []
    position = 0
    for start, end in sorted(_assigned_secrets(text)):
        if start >= position:
            pieces += [text[position:start], HIDDEN]
        position = max(position, end)
    return "".join([*pieces, text[position:]])


def _redacted_url(match: re.Match[str]) -> str:
    parts = UrlParts.of(match[0])
    shown = f"{HIDDEN}@{parts.address}" if parts.login else parts.address
    if not parts.query.strip(_PUNCTUATION) or parts.query.startswith(HIDDEN):
        return f"{shown}?{parts.query}" if "?" in match[0][len(parts.login) :] else shown
    punctuation = parts.query[len(parts.query.rstrip(_PUNCTUATION)) :]
    return f"{shown}?{HIDDEN}{punctuation}"


def _assigned_secrets(text: str) -> Iterator[tuple[int, int]]:
    """Yields where each value starts and ends that the text gives to a secret name."""
    for name_pattern, value_pattern in _ASSIGNMENTS:
        end = 0
        for name in name_pattern.finditer(text):
            if name.end() < end or not is_secret_name(name[1]):
                continue
            value = value_pattern.match(text, name.end())
            if value is None:
                continue
            is_hidden = value[0].startswith(HIDDEN) and not value[0][len(HIDDEN) :].strip(_PUNCTUATION)
            if not is_hidden and not _GIVES_NOTHING_AWAY.fullmatch(value[0].strip("\\" + _PUNCTUATION)):
                end = value.end()
                yield value.span()


@lru_cache(maxsize=1)
def _remembered_pattern() -> Pattern[str]:
    spellings = {spelling for secret in _remembered for spelling in _spellings(secret) if not is_ordinary(spelling)}
    longest_first = sorted(spellings, key=len, reverse=True)
    return re.compile("|".join(map(_pattern_for, longest_first)))


def _pattern_for(spelling: str) -> str:
    if len(spelling) >= _STANDS_OUT:
        return re.escape(spelling)
    return rf"(?<![A-Za-z0-9]){re.escape(spelling)}(?![A-Za-z0-9])"


def _spellings(secret: str) -> Iterator[str]:
    """Yields a secret as messages spell it: as it is, in JSON, in a URL, and on one line."""
    yield secret
    yield json.dumps(secret)[1:-1]
    yield json.dumps(secret, ensure_ascii=False)[1:-1]
    yield quote(secret, safe="", errors="replace")
    yield unquote(secret)
    yield " ".join(secret.split())
    # URLs are redacted first, so that is how the rest of a secret with a URL in it is met.
    yield _AFTER_SCHEME.sub(_redacted_url, secret)


def _forget_results() -> None:
    _remembered_pattern.cache_clear()
    _redacted.cache_clear()
