"""A small certificate authority."""

import base64
import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


@dataclass(frozen=True)
class Identity:
    certificate: x509.Certificate
    key: rsa.RSAPrivateKey

    @property
    def certificate_pem(self) -> str:
        return self.certificate.public_bytes(serialization.Encoding.PEM).decode()

    @property
    def key_pem(self) -> str:
        return self.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        ).decode()


def issue(
    name: str,
    ca: Identity | None = None,
    *,
    groups: Sequence[str] = (),
    hosts: Sequence[str] = (),
    days: int = 365,
    intermediate: bool = False,
) -> Identity:
    """A certificate for both client and server use or, with no `ca`, a new authority."""
    key = rsa.generate_private_key(65537, 2048)
    organizations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    subject = x509.Name([*organizations, x509.NameAttribute(NameOID.COMMON_NAME, name)])
    signer = ca.key if ca else key
    now = datetime.now(UTC)
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(ca.certificate.subject if ca else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now + timedelta(days=min(days, 0) - 1))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=ca is None or intermediate, path_length=None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    if ca and not intermediate:
        usages = [ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH]
        builder = builder.add_extension(x509.ExtendedKeyUsage(usages), critical=False)
    else:
        # Signatures, certificates and revocation lists. From 3.13 on, Python rejects an authority that does not say.
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        builder = builder.add_extension(usage, critical=True)
    if hosts:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_host_name, hosts)), critical=False)
    return Identity(builder.sign(signer, hashes.SHA256()), key)


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def kubeconfig(server: str, ca: Identity, user: Identity, bundle: str = "") -> str:
    def embed(pem: str) -> str:
        return base64.b64encode(pem.encode()).decode()

    cluster = {"server": server, "certificate-authority-data": embed(bundle or ca.certificate_pem)}
    credentials = {"client-certificate-data": embed(user.certificate_pem), "client-key-data": embed(user.key_pem)}
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": credentials}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
    )


def load(certificate_pem: bytes, key_pem: bytes) -> Identity:
    key = serialization.load_pem_private_key(key_pem, None)
    assert isinstance(key, rsa.RSAPrivateKey)
    return Identity(x509.load_pem_x509_certificate(certificate_pem), key)


def expired(pem: str, authorities: Sequence[Identity]) -> str:
    """The same certificate, signed again to have ended two days ago. CAs and foreign ones are left as they are."""
    old, now = x509.load_pem_x509_certificate(pem.encode()), datetime.now(UTC)
    ca = next((each for each in authorities if each.certificate.subject == old.issuer != old.subject), None)
    if ca is None:
        return pem
    dates = now - timedelta(days=367), now - timedelta(days=2)
    builder = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), old.serial_number, *dates, list(old.extensions)
    )
    return Identity(builder.sign(ca.key, hashes.SHA256()), ca.key).certificate_pem.strip()


def ending_in(ca: Identity, days: int) -> str:
    """The CA's certificate, as if it had been made ten years before it ends."""
    old, end = ca.certificate, datetime.now(UTC) + timedelta(days=days)
    dates = end - timedelta(days=3650), end
    builder = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), old.serial_number, *dates, list(old.extensions)
    )
    return Identity(builder.sign(ca.key, hashes.SHA256()), ca.key).certificate_pem.strip()
