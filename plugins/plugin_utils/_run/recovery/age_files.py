"""Files in the format of the tool `age`. Their plaintext is only ever in memory."""

import hashlib
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import IO, Any

from ..._common import SlotwiseError, library
from ..._operations.backup.backup_options import IDENTITY, RECIPIENTS

_MAGIC = b"age-encryption.org/v1\n"
_LARGEST_IDENTITY = 1 << 20


class CannotOpen(SlotwiseError):
    """Its message says why, and continues a sentence about the file."""


def is_encrypted(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def _pyrage() -> ModuleType:
    return library("pyrage", "An encrypted backup")


def recipients_of(keys: Sequence[str]) -> list[Any]:
    pyrage = _pyrage()
    recipients = []
    for key in keys:
        kind = pyrage.ssh if key.startswith("ssh-") else pyrage.x25519
        try:
            recipients.append(kind.Recipient.from_str(key))
        except pyrage.RecipientError:
            raise SlotwiseError(f"{RECIPIENTS} has {key[:40]}..., which is damaged. Copy that key again.") from None
    return recipients


def write(pieces: Iterable[bytes], file: IO[bytes], path: Path, keys: Sequence[str]) -> None:
    """Encrypts the pieces to `file`, which is open at `path`, and reads that back whole.

    For that it is also encrypted to a key that only this process ever has. pyrage does not report every failed write.
    """
    pyrage = _pyrage()
    own_key = pyrage.x25519.Identity.generate()
    source = _Source(iter(pieces))
    read_back = _Digest()
    try:
        pyrage.encrypt_io(source, file, [*recipients_of(keys), own_key.to_public()])
        file.flush()
        os.fsync(file.fileno())
        with path.open("rb") as written:
            pyrage.decrypt_io(written, read_back, [own_key])
    except (OSError, pyrage.EncryptError, pyrage.DecryptError) as error:
        raise source.failure or OSError(str(error)) from None
    if read_back.sha256.digest() != source.sha256.digest():
        raise OSError("it does not read back as it was written")


class _Source:
    """A file to read the pieces from. It keeps their error, of which pyrage would pass on only the words."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.sha256 = hashlib.sha256()
        self.failure: Exception | None = None
        self._pieces = pieces
        self._current = io.BytesIO()

    def read(self, size: int) -> bytes:
        try:
            while not (data := self._current.read(size)) and (piece := next(self._pieces, None)) is not None:
                self.sha256.update(piece)
                self._current = io.BytesIO(piece)
        except Exception as error:
            self.failure = error
            raise
        return data


class _Digest:
    """A file to write to, which keeps only a hash."""

    def __init__(self) -> None:
        self.sha256 = hashlib.sha256()

    def write(self, data: bytes) -> int:
        self.sha256.update(data)
        return len(data)

    def flush(self) -> None:
        pass


def plaintext(path: Path, identity_file: str) -> IO[bytes]:
    """Raises CannotOpen for a wrong key, and ValueError for a file that is damaged."""
    return io.BytesIO(_decrypted(path, path.stat().st_mtime_ns, identity_file))


@lru_cache(maxsize=1)
def _decrypted(path: Path, _modified: int, identity_file: str) -> bytes:
    pyrage = _pyrage()
    identities = _identities(identity_file)
    content = io.BytesIO()
    with path.open("rb") as file:
        try:
            pyrage.decrypt_io(file, content, identities)
        except (OSError, pyrage.DecryptError) as error:
            if "No matching keys" in str(error):
                raise CannotOpen(f"is not encrypted to the key in {IDENTITY} ({identity_file})") from None
            raise ValueError from None
    return content.getvalue()


def _identities(typed: str) -> list[Any]:
    """A file has age's keys, one on each line and perhaps with comments; or one SSH key."""
    pyrage = _pyrage()
    try:
        with Path(typed).expanduser().open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_LARGEST_IDENTITY)
    except OSError as error:
        raise CannotOpen(f"is encrypted, and {IDENTITY} ({typed}) cannot be read: {error.strerror}") from None

    keys = [line.strip() for line in text.upper().splitlines() if line.strip().startswith("AGE-SECRET-KEY-")]
    try:
        if keys:
            return [pyrage.x25519.Identity.from_str(key) for key in keys]
        return [pyrage.ssh.Identity.from_buffer(f"{text.strip()}\n".encode())]
    except pyrage.IdentityError:
        raise CannotOpen(
            f"is encrypted, and {IDENTITY} ({typed}) has no private key of age, nor one of SSH without a passphrase"
        ) from None
