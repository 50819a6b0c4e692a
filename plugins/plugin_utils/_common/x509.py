"""The questions that we ask of a certificate."""

from __future__ import annotations

import hashlib
import ipaddress
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from functools import lru_cache
from typing import Any

from .wording import DAY, days

# It comes with ansible-core. Only ansible-test's import check runs without it.
with suppress(ImportError):
    from cryptography import x509
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key

REPLACES = "urn:slotwise:replaces:"
"""A CA names its predecessors, so every host that trusts it knows that an earlier backup is of this cluster."""


@dataclass(frozen=True)
class Certificate:
    parsed: x509.Certificate

    @property
    def expires(self) -> float:
        # The first name came with cryptography 42, which deprecates the second.
        moment = getattr(self.parsed, "not_valid_after_utc", None) or self.parsed.not_valid_after.replace(tzinfo=UTC)
        return moment.timestamp()

    @property
    def begins(self) -> float:
        moment = getattr(self.parsed, "not_valid_before_utc", None) or self.parsed.not_valid_before.replace(tzinfo=UTC)
        return moment.timestamp()

    @property
    def common_name(self) -> str:
        return "".join(str(part.value) for part in self.parsed.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME))

    @property
    def names(self) -> list[str]:
        listed = self._extension(x509.SubjectAlternativeName) or ()
        return [str(name.value).lower() for name in listed if isinstance(name, x509.DNSName | x509.IPAddress)]

    @property
    def public_key(self) -> str:
        return self.parsed.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()

    @property
    def key_hash(self) -> str:
        """The public key's hash, in the form of kubeadm's --discovery-token-ca-cert-hash."""
        return _hash_of(self.parsed.public_key())

    @property
    def pem(self) -> str:
        return self.parsed.public_bytes(Encoding.PEM).decode()

    @property
    def is_authority(self) -> bool:
        constraints = self._extension(x509.BasicConstraints)
        return bool(constraints and constraints.ca)

    @property
    def replaces(self) -> list[str]:
        """The key hashes of the CAs that rotations have replaced on the way to this one."""
        uris = (str(name.value) for name in self._extension(x509.IssuerAlternativeName) or ())
        return [uri.removeprefix(REPLACES) for uri in uris if uri.startswith(REPLACES)]

    def _extension(self, kind: type[Any]) -> Any:
        try:
            return self.parsed.extensions.get_extension_for_class(kind).value
        except x509.ExtensionNotFound:
            return None

    def signed_by(self, authorities: list[Certificate]) -> bool:
        for authority in authorities:
            try:
                self.parsed.verify_directly_issued_by(authority.parsed)
            except (ValueError, TypeError, InvalidSignature):
                continue
            return True
        return False

    def life(self, now: float) -> str:
        count = int(abs(self.expires - now) // DAY)
        return f"expires in {days(count)}" if self.expires > now else f"expired {days(count)} ago"


def load(pem: str | None) -> list[Certificate]:
    """Returns all certificates in a bundle, or none if the bundle is damaged."""
    try:
        return [Certificate(parsed) for parsed in x509.load_pem_x509_certificates((pem or "").encode())]
    except ValueError:
        return []


@dataclass(frozen=True)
class Request:
    subject: list[tuple[str, str]]  # Sorted, each part as in ("CN", "name").
    names: list[str]  # Its DNS names and addresses.
    has_other_names: bool


def load_request(pem: str) -> Request | None:
    """Returns None for a certificate request that is damaged, or is not signed by its own key."""
    try:
        parsed = x509.load_pem_x509_csr(pem.encode())
        if not parsed.is_signature_valid:
            return None
        extensions = [extension.value for extension in parsed.extensions]
    except (ValueError, x509.DuplicateExtension, x509.UnsupportedGeneralNameType, UnsupportedAlgorithm):
        return None
    asked = [name for value in extensions if isinstance(value, x509.SubjectAlternativeName) for name in value]
    usual = [str(name.value).lower() for name in asked if isinstance(name, x509.DNSName | x509.IPAddress)]
    subject = sorted((part.rfc4514_attribute_name, str(part.value)) for part in parsed.subject)
    return Request(subject, usual, has_other_names=len(usual) < len(asked))


@lru_cache(maxsize=32)
def same_authority(one: str | None, other: str | None) -> bool:
    """Whether two bundles share a public key. That is enough, as a CA may have been renewed, or be in rotation."""
    return bool({ca.public_key for ca in load(one)} & {ca.public_key for ca in load(other)})


def has_authority(bundle: str | None, authority: str) -> bool:
    """Whether the bundle has that CA's key, in a certificate that lasts at least as long."""
    return any(
        each.key_hash == wanted.key_hash and each.expires >= wanted.expires
        for wanted in load(authority)
        for each in load(bundle)
    )


def _hash_of(public_key: Any) -> str:
    encoded = public_key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return f"sha256:{hashlib.sha256(encoded).hexdigest()}"


@lru_cache(maxsize=256)
def key_hash(pem: str) -> str:
    """The key hash of the first certificate, or else of a bare public key. It is empty for any other text."""
    if certificates := load(pem):
        return certificates[0].key_hash
    try:
        return _hash_of(load_pem_public_key(pem.encode()))
    except (ValueError, UnsupportedAlgorithm):
        return ""


def label(pem: str) -> str:
    """How a plan names a CA or a public key."""
    certificates = load(pem)
    kind = f"the CA {certificates[0].common_name}" if certificates else "the public key"
    return f"{kind} ({key_hash(pem)[:19]})"


def key_hashes(pem: str | None) -> list[str]:
    return sorted({authority.key_hash for authority in load(pem)})


def replaced_hashes(pem: str | None) -> list[str]:
    """The key hashes of the CAs that those of this bundle have replaced, and that it no longer has."""
    return sorted({replaced for authority in load(pem) for replaced in authority.replaces} - set(key_hashes(pem)))


def canonical(name: str) -> str:
    """An address or a DNS name, spelt as a certificate has it."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(name))
    return name.lower()
