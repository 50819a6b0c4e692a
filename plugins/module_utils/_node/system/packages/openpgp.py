"""Fingerprints and expiry dates of OpenPGP public keys (RFC 4880), for nodes that have no gpg.

No signature is verified here. apt does that, and ignores whatever the primary key has not signed.
"""

from __future__ import annotations

import base64
import hashlib
import math
import re
import time
from dataclasses import dataclass
from typing import Iterator

_SIGNATURE, _PRIMARY_KEY = 2, 6
_CREATED, _LIFETIME, _ISSUER, _ISSUER_FINGERPRINT = 2, 9, 16, 33
_CERTIFICATIONS = (0x10, 0x11, 0x12, 0x13)
_DIRECT, _REVOCATION = 0x1F, 0x20
_BEGIN, _END = b"-----BEGIN PGP PUBLIC KEY BLOCK-----", b"-----END PGP PUBLIC KEY BLOCK-----"
# Inside a deb822 source, a block is indented and has a dot for its empty line.
_BLOCK = re.compile(_BEGIN + rb"[ \t]*(?P<newline>\r?\n)(?P<body>(?s:.*?))^(?P<indent>[ \t]*)" + _END, re.M)


@dataclass(frozen=True)
class Key:
    fingerprint: str  # Empty unless the key is of version 4, and has certified itself.
    packets: bytes
    expires: float = math.inf
    signed: int = 0  # When it last signed itself or a subkey.
    revoked: bool = False

    @property
    def expiry_date(self) -> str:
        return time.strftime("%Y-%m-%d", time.gmtime(self.expires))

    def supersedes(self, other: Key) -> bool:
        same = bool(self.fingerprint) and self.fingerprint == other.fingerprint
        return same and not other.revoked and (self.expires, self.signed) > (other.expires, other.signed)


def keys(keyring: bytes) -> list[Key]:
    """Of a binary or armored file. Empty if it is damaged, or something else."""
    try:
        parts = [keyring] if _is_binary(keyring) else [_dearmor(block["body"]) for block in _BLOCK.finditer(keyring)]
        return [key for part in parts for key in _keys(part)]
    except (ValueError, IndexError):
        return []


def refreshed(keyring: bytes, offered: bytes) -> bytes:
    """The keyring in its own form, with the later copies that are offered of the keys that it already has."""
    copies = keys(offered)

    def latest(packets: bytes) -> bytes:
        return b"".join(next((new for new in copies if new.supersedes(key)), key).packets for key in _keys(packets))

    def rearmored(block: re.Match[bytes]) -> bytes:
        old = _dearmor(block["body"])
        new = latest(old)
        return block[0] if new == old else _armor(new, block["newline"], block["indent"])

    if not keys(keyring):
        return keyring
    return latest(keyring) if _is_binary(keyring) else _BLOCK.sub(rearmored, keyring)


def signers(signed: bytes, keyring: bytes) -> list[Key]:
    """The keys that a signed file, or a signature, says it is from. A key's own signatures name it and its subkeys."""
    armored = re.search(rb"(?s)-----BEGIN PGP SIGNATURE-----(.*)-----END", signed)
    try:
        packets = _packets(_dearmor(armored[1]) if armored else signed)
        issuers = [_signature(body)[1] for tag, _start, body in packets if tag == _SIGNATURE and body[0] == 4]
    except (ValueError, IndexError):
        return []
    return [key for key in keys(keyring) if any(issuer and issuer in key.packets for issuer in issuers)]


def _is_binary(keyring: bytes) -> bool:
    return _BEGIN not in keyring


def _dearmor(body: bytes) -> bytes:
    lines = (line.strip() for line in body.splitlines())
    data = (line for line in lines if b":" not in line and line != b"." and not re.fullmatch(rb"=\S{4}", line))
    return base64.b64decode(b"".join(data), validate=True)


def _armor(packets: bytes, newline: bytes, indent: bytes) -> bytes:
    text = base64.b64encode(packets)
    lines = [text[start : start + 64] for start in range(0, len(text), 64)]
    checksum = b"=" + base64.b64encode(_crc24(packets).to_bytes(3, "big"))
    return (newline + indent).join([_BEGIN, b"." if indent else b"", *lines, checksum, _END])


def _crc24(data: bytes) -> int:
    crc = 0xB704CE
    for byte in data:
        crc ^= byte << 16
        for _bit in range(8):
            crc = (crc << 1) ^ (0x1864CFB if crc & 0x800000 else 0)
    return crc


def _keys(data: bytes) -> Iterator[Key]:
    starts = [start for tag, start, _body in _packets(data) if tag == _PRIMARY_KEY]
    if starts[0] != 0:
        raise ValueError("not a public key")
    for start, end in zip(starts, [*starts[1:], len(data)]):
        yield _key(data[start:end])


def _key(packets: bytes) -> Key:
    (_tag, _start, primary), *rest = _packets(packets)
    if primary[0] != 4:
        return Key("", packets)
    digest = hashlib.sha1(b"\x99" + (len(primary) & 0xFFFF).to_bytes(2, "big") + primary).digest()
    own = []
    for body in (body for tag, _start, body in rest if tag == _SIGNATURE and body[0] == 4):
        hashed, issuer = _signature(body)
        if issuer == digest[-8:]:
            own.append((_number(hashed.get(_CREATED, b"")), body[1], _number(hashed.get(_LIFETIME, b""))))
    # A direct signature is often there for another purpose, and then says nothing of the expiry.
    lifetimes = [life for _made, kind, life in sorted(own) if kind in _CERTIFICATIONS or (kind == _DIRECT and life)]
    if not lifetimes:
        return Key("", packets)
    return Key(
        fingerprint=digest.hex().upper(),
        packets=packets,
        expires=_number(primary[1:5]) + lifetimes[-1] if lifetimes[-1] else math.inf,
        signed=max(own)[0],
        revoked=any(kind == _REVOCATION for _made, kind, _life in own),
    )


def _signature(body: bytes) -> tuple[dict[int, bytes], bytes]:
    """The subpackets that it covers, and the ID of the key that made it."""
    end = 6 + _number(body[4:6])
    hashed = _subpackets(body[6:end])
    either = {**_subpackets(body[end + 2 : end + 2 + _number(body[end : end + 2])]), **hashed}
    return hashed, either.get(_ISSUER_FINGERPRINT, either.get(_ISSUER, b""))[-8:]


def _packets(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """The tag, offset and body of each."""
    start = 0
    while start < len(data):
        header = data[start]
        if header & 0xC0 == 0xC0 and not 224 <= data[start + 1] < 255:
            tag, (length, body) = header & 0x3F, _length(data, start + 1)
        elif header & 0xC0 == 0x80 and header & 3 != 3:
            tag, body = header >> 2 & 0xF, start + 1 + (1 << (header & 3))
            length = _number(data[start + 1 : body])
        else:
            raise ValueError("not a packet of a key")
        if body + length > len(data):
            raise ValueError("truncated")
        yield tag, start, data[body : body + length]
        start = body + length


def _subpackets(data: bytes) -> dict[int, bytes]:
    found, start = {}, 0
    while start < len(data):
        length, body = _length(data, start)
        found[data[body] & 0x7F] = data[body + 1 : body + length]
        start = body + length
    return found


def _length(data: bytes, start: int) -> tuple[int, int]:
    """The length that is written at `start`, and the offset after it."""
    first = data[start]
    if first < 192:
        return first, start + 1
    if first < 255:
        return ((first - 192) << 8) + data[start + 1] + 192, start + 2
    return _number(data[start + 1 : start + 5]), start + 5


def _number(data: bytes) -> int:
    return int.from_bytes(data, "big")
