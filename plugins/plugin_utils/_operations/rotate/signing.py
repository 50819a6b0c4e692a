"""Makes the keys and the certificates of a rotation, on the controller. Each is like its predecessor."""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ..._common import DAY, SlotwiseError
from ..._common.x509 import REPLACES, Certificate, load

# It comes with ansible-core. Only ansible-test's import check runs without it.
with suppress(ImportError):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec, rsa

AUTHORITY_SECONDS = 3650 * DAY  # As kubeadm makes them.
_BACKDATED = 7200  # A host's clock may be this far behind before a plan refuses it.


class Signed(NamedTuple):
    public: str
    key: str | None  # None if the key stays.


def new_authority(old_pem: str, now: float) -> Signed:
    """The new subject differs from the old CA's, since OpenSSL may try the wrong one of two CAs with the same name."""
    old = load(old_pem)[0]
    key = _key_like(old.parsed.public_key())
    serial = x509.NameAttribute(x509.NameOID.SERIAL_NUMBER, _moment(now).strftime("%Y%m%d%H%M%S"))
    subject = x509.Name([*(part for part in old.parsed.subject if part.oid != serial.oid), serial])
    replaced = [x509.UniformResourceIdentifier(REPLACES + each) for each in (old.key_hash, *old.replaces)]
    # Python from 3.13 on rejects a CA that does not say what its key is for.
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    extensions = [
        (usage, True),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.IssuerAlternativeName(replaced), False),
    ]
    life = (now - _BACKDATED, now + max(old.expires - old.begins, AUTHORITY_SECONDS))
    return Signed(_sign(old, subject, key.public_key(), (subject, key), life, extensions), _private_pem(key))


def extended_authority(old_pem: str, key_pem: str, now: float) -> str:
    """With the same key, subject, key identifier and serial number, all that the CA has signed stays valid.

    Hosts for which the CA is signed one by one get certificates that differ at most in an ECDSA signature.
    """
    old = load(old_pem)[0]
    key = _fitting_key(key_pem, old)
    subject = old.parsed.subject
    life = (old.begins, now + AUTHORITY_SECONDS)
    # Older releases of kubeadm gave a CA the number 0. A negative number cannot be written.
    serial = abs(old.parsed.serial_number)
    return _sign(old, subject, key.public_key(), (subject, key), life, [], serial)


def cross_signed(new_pem: str, old: Signed) -> str:
    """Returns the new CA signed by the old CA. In a chain, it satisfies peers that trust only the old CA."""
    new = load(new_pem)[0]
    issuer = load(old.public)[0]
    key = _fitting_key(old.key, issuer)
    life = (new.begins, issuer.expires)
    signer = (issuer.parsed.subject, key)
    return _sign(new, new.parsed.subject, new.parsed.public_key(), signer, life, _issued_by(issuer))


def reissued(leaf_pem: str, authority: Signed, now: float, *, with_new_key: bool) -> Signed:
    leaf = load(leaf_pem)[0]
    issuer = load(authority.public)[0]
    key = _key_like(leaf.parsed.public_key()) if with_new_key else None
    public_key = key.public_key() if key else leaf.parsed.public_key()
    extensions = [(x509.SubjectKeyIdentifier.from_public_key(public_key), False), *_issued_by(issuer)]
    life = (now - _BACKDATED, min(now + leaf.expires - leaf.begins, issuer.expires))
    signer = (issuer.parsed.subject, _fitting_key(authority.key, issuer))
    return Signed(_sign(leaf, leaf.parsed.subject, public_key, signer, life, extensions), key and _private_pem(key))


def new_key_pair(old_public_pem: str) -> Signed:
    key = _key_like(serialization.load_pem_public_key(old_public_pem.encode()))
    public = key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    return Signed(public.decode(), _private_pem(key))


def check_fits(key_pem: str | None, public_pem: str) -> None:
    """Raises SlotwiseError unless the key is that of this CA, or of this public key."""
    certificates = load(public_pem)
    if certificates:
        _fitting_key(key_pem, certificates[0])
    elif _private_key(key_pem).public_key() != serialization.load_pem_public_key(public_pem.encode()):
        raise SlotwiseError("The service-account key does not fit the first public key beside it. Correct the files.")


def _fitting_key(key_pem: str | None, authority: Certificate) -> Any:
    key = _private_key(key_pem)
    if key.public_key() != authority.parsed.public_key():
        raise SlotwiseError(f"The key of the CA {authority.common_name} does not fit its certificate. Restore both.")
    return key


def _private_key(key_pem: str | None) -> Any:
    try:
        # Checking an RSA key takes longer than all else that is done with it.
        return serialization.load_pem_private_key((key_pem or "").encode(), None, unsafe_skip_rsa_key_validation=True)
    except (ValueError, TypeError):
        raise SlotwiseError("A CA's or the service-account key is missing, damaged or has a password.") from None


def _key_like(public_key: Any) -> Any:
    if isinstance(public_key, ec.EllipticCurvePublicKey):
        return ec.generate_private_key(public_key.curve)
    return rsa.generate_private_key(65537, max(2048, getattr(public_key, "key_size", 0)))


def _private_pem(key: Any) -> str:
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    return str(key.private_bytes(*form).decode())


def _issued_by(issuer: Certificate) -> list[tuple[Any, bool]]:
    for extension in issuer.parsed.extensions:
        if isinstance(extension.value, x509.SubjectKeyIdentifier):
            return [(x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(extension.value), False)]
    return []


def _sign(
    model: Certificate,
    subject: x509.Name,
    public_key: Any,
    signer: tuple[x509.Name, Any],
    life: tuple[float, float],
    extensions: list[tuple[Any, bool]],
    serial: int | None = None,
) -> str:
    """The certificate gets these extensions, each with whether it is critical, and the model's other ones."""
    issuer, key = signer
    begins, expires = map(_moment, life)
    if serial is None:
        serial = x509.random_serial_number()
    builder = x509.CertificateBuilder(issuer, subject, public_key, serial, begins, expires)
    not_copied = {x509.AuthorityKeyIdentifier.oid, *(value.oid for value, _critical in extensions)}
    copied = [(each.value, each.critical) for each in model.parsed.extensions if each.oid not in not_copied]
    for value, critical in (*copied, *extensions):
        builder = builder.add_extension(value, critical)
    return Certificate(builder.sign(key, hashes.SHA256())).pem


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
