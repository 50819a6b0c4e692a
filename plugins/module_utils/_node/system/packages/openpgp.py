"""Fingerprints and expiry dates of OpenPGP public keys (RFC 4880), for nodes that have no gpg.

A minimal Debian has neither gpg nor sq. apt brings only gpgv or sqv, and those cannot list, compare or extract keys.
Taking the repository's Release.key unread would trust whichever keys it holds.

No signature is verified here. apt does that, and ignores whatever the primary key has not signed.
"""

from __future__ import annotations

import base64
import hashlib
import math
import re
import time
from dataclasses import dataclass
from typing import Iterator, NamedTuple

# The tags of packets.
_SIGNATURE = 2
_PRIMARY_KEY = 6

# The types of a signature's subpackets.
_CREATED = 2
_LIFETIME = 9
_ISSUER = 16
_ISSUER_FINGERPRINT = 33

# The types of signatures.
_CERTIFICATIONS = (0x10, 0x11, 0x12, 0x13)
_DIRECT = 0x1F
_REVOCATION = 0x20

_BEGIN = b"-----BEGIN PGP PUBLIC KEY BLOCK-----"
_END = b"-----END PGP PUBLIC KEY BLOCK-----"
# Inside a deb822 source, a block is indented and has a dot for its empty line.
_BLOCK = re.compile(_BEGIN + rb"[ \t]*(?P<newline>\r?\n)(?P<body>(?s:.*?))^(?P<indent>[ \t]*)" + _END, re.MULTILINE)


class _Packet(NamedTuple):
    tag: int
    start: int  # The offset of its header.
    body: bytes

    @property
    def is_v4_signature(self) -> bool:
        return self.tag == _SIGNATURE and self.body[0] == 4


class _SelfSignature(NamedTuple):
    """A signature that a key made on itself or on a subkey. These sort by their age."""

    created: int
    kind: int
    key_lifetime: int  # In seconds; 0 if it sets none.

    @property
    def decides_expiry(self) -> bool:
        """A direct signature is often there for another purpose, and then says nothing of the expiry."""
        return self.kind in _CERTIFICATIONS or (self.kind == _DIRECT and self.key_lifetime != 0)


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
    """Returns the keys of a binary or armored file. There are none if the file is damaged, or is no keyring."""
    try:
        parts = [keyring] if _is_binary(keyring) else [_dearmor(block["body"]) for block in _BLOCK.finditer(keyring)]
        return [key for part in parts for key in _keys(part)]
    except (ValueError, IndexError):
        return []


def refreshed(keyring: bytes, offered: bytes) -> bytes:
    """The keyring in its own form, with the later copies that are offered of the keys that it already has."""
    copies = keys(offered)

    def latest_copy(key: Key) -> Key:
        return next((copy for copy in copies if copy.supersedes(key)), key)

    def latest(packets: bytes) -> bytes:
        return b"".join(latest_copy(key).packets for key in _keys(packets))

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
        issuers = [_signature(packet.body)[1] for packet in packets if packet.is_v4_signature]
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
    starts = [packet.start for packet in _packets(data) if packet.tag == _PRIMARY_KEY]
    if starts[0] != 0:
        raise ValueError("not a public key")
    for start, end in zip(starts, [*starts[1:], len(data)]):
        yield _key(data[start:end])


def _key(packets: bytes) -> Key:
    first, *rest = _packets(packets)
    primary = first.body
    if primary[0] != 4:
        return Key("", packets)

    digest = hashlib.sha1(b"\x99" + (len(primary) & 0xFFFF).to_bytes(2, "big") + primary).digest()
    signatures = sorted(_self_signatures(rest, key_id=digest[-8:]))
    lifetimes = [signature.key_lifetime for signature in signatures if signature.decides_expiry]
    if not lifetimes:
        return Key("", packets)

    created = _number(primary[1:5])
    lifetime = lifetimes[-1]
    return Key(
        fingerprint=digest.hex().upper(),
        packets=packets,
        expires=created + lifetime if lifetime else math.inf,
        signed=signatures[-1].created,
        revoked=any(signature.kind == _REVOCATION for signature in signatures),
    )


def _self_signatures(packets: list[_Packet], key_id: bytes) -> Iterator[_SelfSignature]:
    for packet in packets:
        if not packet.is_v4_signature:
            continue
        hashed, issuer = _signature(packet.body)
        if issuer == key_id:
            yield _SelfSignature(
                created=_number(hashed.get(_CREATED, b"")),
                kind=packet.body[1],
                key_lifetime=_number(hashed.get(_LIFETIME, b"")),
            )


def _signature(body: bytes) -> tuple[dict[int, bytes], bytes]:
    """Returns the subpackets that a signature covers, and the ID of the key that made it."""
    hashed_end = 6 + _number(body[4:6])
    hashed = _subpackets(body[6:hashed_end])

    unhashed_start = hashed_end + 2
    unhashed_end = unhashed_start + _number(body[hashed_end:unhashed_start])
    subpackets = {**_subpackets(body[unhashed_start:unhashed_end]), **hashed}
    issuer = subpackets.get(_ISSUER_FINGERPRINT, subpackets.get(_ISSUER, b""))
    return hashed, issuer[-8:]


def _packets(data: bytes) -> Iterator[_Packet]:
    start = 0
    while start < len(data):
        header = data[start]
        if header & 0xC0 == 0xC0 and not 224 <= data[start + 1] < 255:  # The new format, unless it comes in parts.
            tag = header & 0x3F
            length, body_start = _length(data, start + 1)
        elif header & 0xC0 == 0x80 and header & 3 != 3:  # The old format, unless its length is left open.
            tag = header >> 2 & 0xF
            body_start = start + 1 + (1 << (header & 3))
            length = _number(data[start + 1 : body_start])
        else:
            raise ValueError("not a packet of a key")

        end = body_start + length
        if end > len(data):
            raise ValueError("truncated")
        yield _Packet(tag, start, data[body_start:end])
        start = end


def _subpackets(data: bytes) -> dict[int, bytes]:
    by_type = {}
    start = 0
    while start < len(data):
        length, body_start = _length(data, start)
        by_type[data[body_start] & 0x7F] = data[body_start + 1 : body_start + length]
        start = body_start + length
    return by_type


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
