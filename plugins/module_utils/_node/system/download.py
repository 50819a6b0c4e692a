"""The one way to fetch a file, on a node or on the controller.

Ansible's get_url is not used, as its arguments and its environment reach sudo's log, the journal and `-vvv`.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import time
from typing import Any, Iterator, NamedTuple
from urllib.parse import unquote

from ..protocol import NodeError, NodeTask, Result
from ..redaction import UrlParts, redact
from . import files, web

_BLOCK = 1 << 20
_TIMEOUT = 60
_ATTEMPTS = 3


class Absent(NodeError):
    """The server says that it has no such file."""


class RemoteFile(NamedTuple):
    url: str
    checksum: str  # `sha256:`, and then the digest or the URL of a file that has it.
    path: str  # Where it goes.


class FetchFiles(NodeTask):
    wanted: list[RemoteFile]
    mode: int

    def run(self) -> Result:
        fetched = [self._fetch(file) for file in self.wanted]
        return Result(changed=any(fetched))

    def _fetch(self, file: RemoteFile) -> bool:
        for _attempt in range(_ATTEMPTS - 1):
            with contextlib.suppress(NodeError):
                return fetch(file, self.mode, _TIMEOUT)
            time.sleep(1)
        try:
            return fetch(file, self.mode, _TIMEOUT)
        except NodeError as error:
            raise NodeError(
                f"Nothing usable came from {redact(file.url)}: {error}. "
                "Check the mirror, the proxy and the checksum variables, and run the same command again."
            ) from None


def fetch(file: RemoteFile, mode: int, timeout: float) -> bool:
    """Puts the file in its place, whole and verified. Returns False if it was there already."""
    address = UrlParts.of(file.url.partition("://")[2]).address
    name = address.rpartition("/")[2]
    directory, base = os.path.split(file.path)
    # It is written beside its place, so that it gets that directory's SELinux label.
    partial = os.path.join(directory, f".{base}.partial")
    try:
        wanted = _wanted_digest(file.checksum, name, timeout)
        if os.path.isfile(file.path) and sha256(file.path) == wanted:
            os.chmod(file.path, mode)
            return False
        with opened(file.url, timeout) as response, open(partial, "wb") as copy:
            while block := response.read(_BLOCK):
                copy.write(block)
            copy.flush()
            os.fsync(copy.fileno())
        actual = sha256(partial)
        if actual == wanted:
            os.chmod(partial, mode)
            os.replace(partial, file.path)
            return True
    except (NodeError, OSError) as error:
        raise NodeError(f"{name} cannot be downloaded ({error})") from None
    finally:
        files.remove(partial)
    raise NodeError(f"the download of {name} does not match its checksum (it has {actual}, and should have {wanted})")


@contextlib.contextmanager
def opened(url: str, timeout: float) -> Iterator[Any]:
    """Yields the response. Any failure, also while it is read, is a NodeError."""
    user = ""
    password = ""
    if url.startswith(("http://", "https://")):
        # urllib would take a password with an @ or a / for a part of the address, and send it to a name server.
        url, user, password = split_login(url)
    try:
        with web.open_url(url, user, password, timeout) as response:
            yield response
    except Exception as error:  # pylint: disable=broad-except
        is_no_file = isinstance(getattr(error, "reason", None), FileNotFoundError)
        if is_no_file or getattr(error, "code", None) in (404, 410):
            raise Absent(redact(str(error))) from None
        raise NodeError(redact(str(error))) from None


def split_login(url: str) -> tuple[str, str, str]:
    """Returns the URL without its login, then the user and the password, both unescaped."""
    scheme, _separator, rest = url.partition("://")
    login = UrlParts.of(rest).login
    if not login:
        return url, "", ""
    user, _colon, password = login.partition(":")
    return f"{scheme}://{rest[len(login) + 1 :]}", unquote(user), unquote(password)


def sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(_BLOCK):
            digest.update(block)
    return digest.hexdigest()


def _wanted_digest(checksum: str, name: str, timeout: float) -> str:
    """A published file has one digest by itself, or a line for each file as sha256sum writes them."""
    source = checksum.partition(":")[2]
    if "://" not in source:
        return source.lower()
    with opened(source, timeout) as response:
        published = response.read(_BLOCK).decode(errors="replace")
    lines = [line for line in published.splitlines() if line.strip()]
    for line in lines:
        digest = re.search(r"\b[0-9a-fA-F]{64}\b", line)
        if digest and (len(lines) == 1 or name in re.split(r"[\s*/()]", line)):
            return str(digest[0]).lower()
    raise NodeError(f"{redact(source)} has no checksum for it")
