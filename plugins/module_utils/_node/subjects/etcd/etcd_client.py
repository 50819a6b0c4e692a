"""etcd's certificates: finding and issuing them. A key never leaves its host."""

from __future__ import annotations

import os
import secrets
from dataclasses import dataclass, field, replace

from ... import paths
from ...protocol import NodeError, NodeTask, Probe, Result, empty, from_earlier_step
from ...smoke import Smoke, SmokeCheck
from ...system import files, pki
from ...system.commands import run
from ...system.etcd_gateway import Gateway
from ...transaction import Transaction, Values

CONSUMERS = {"calico": "/etc/calico/certs", "cilium": "/etc/cilium/certs"}
CONSUMER_FILES = ("cert.crt", "key.pem", "ca_cert.crt")
_CLIENT_EXTENSIONS = "basicConstraints=CA:FALSE\nkeyUsage=digitalSignature,keyEncipherment\nextendedKeyUsage=clientAuth"


@dataclass(frozen=True)
class EtcdClientFiles:
    certificate_path: str
    key_path: str
    ca_path: str
    certificate: str | None = None
    public_key: str | None = None
    ca: str | None = None
    linked: list[str] = field(default_factory=list)  # The consumers' directories that hold the same three files.


@dataclass(frozen=True)
class EtcdCA:
    certificate_path: str
    key_path: str
    certificate: str | None
    has_key: bool


@dataclass(frozen=True)
class EtcdCertificates:
    """By each place where they may be. The controller knows which one counts."""

    clients: dict[str, EtcdClientFiles]
    authorities: dict[str, EtcdCA]


class FindEtcdCertificates(Probe):
    host: str
    directory: str

    def observe(self) -> EtcdCertificates:
        return EtcdCertificates(_clients(self.host, self.directory), _authorities(self.directory))


class CreateSigningRequest(NodeTask):
    key_path: str
    common_name: str
    bits: int

    def run(self) -> Result:
        os.makedirs(os.path.dirname(self.key_path), mode=0o700, exist_ok=True)
        key = run("openssl", "genpkey", "-algorithm", "RSA", "-pkeyopt", f"rsa_keygen_bits:{self.bits}").stdout
        files.write(_next_key(self.key_path), key)
        subject = "/CN=" + "".join(f"\\{letter}" if letter in "\\/+=" else letter for letter in self.common_name[:64])
        request = run("openssl", "req", "-new", "-key", _next_key(self.key_path), "-subj", subject).stdout
        return Result(values={"request": request})


class SignCertificate(NodeTask):
    """Leaves the CA's directory as it is: the serial is random, so there is no serial file."""

    ca_path: str
    ca_key_path: str
    days: int
    names: list[str] = empty(list)  # With these, such as `IP:192.0.2.1`, it is a server's too.
    expiring: str = ""  # A certificate to sign again, with its key and its names, in place of a request.
    request: str | None = from_earlier_step()

    def run(self) -> Result:
        serving = f",serverAuth\nsubjectAltName={','.join(self.names)}" if self.names else ""
        with files.scratch(extensions=f"{_CLIENT_EXTENSIONS}{serving}\n") as directory:
            try:
                signed = run(
                    *("openssl", "x509", "-sha256", "-CA", self.ca_path, "-CAkey", self.ca_key_path),
                    *("-passin", "pass:", "-days", str(self.days)),
                    *("-set_serial", hex(secrets.randbits(127) | 1 << 120)),
                    *(() if self.expiring else ("-req", "-extfile", f"{directory}/extensions")),
                    stdin=self.expiring or str(self.request),
                )
            except NodeError as error:
                raise NodeError(
                    f"The CA in {self.ca_key_path} cannot sign. Restore it from a backup. {error}"
                ) from None
        return Result(changed=False, values={"certificate": signed.stdout})


class EtcdLetsIn(SmokeCheck):
    """By new connections. etcd's clients keep theirs, so a bad certificate would show much later."""

    name = Smoke.ETCD_LOGIN

    client: Gateway | None = None  # By default this host's member is asked, as itself and as its API server does.

    def expanded(self) -> list[SmokeCheck]:
        if self.client:
            return [EtcdMemberLetsIn(replace(self.client, endpoints=[url])) for url in self.client.endpoints]
        own = Gateway.of_service()
        clients = (own, Gateway.of_host())
        return [EtcdMemberLetsIn(replace(each, endpoints=[url])) for each in clients for url in own.endpoints]


class EtcdMemberLetsIn(SmokeCheck):
    name = Smoke.ETCD_LOGIN

    client: Gateway

    @property
    def claim(self) -> str:
        return f"etcd at {self.client.endpoints[0]} answered a read with {self.client.certificate}"

    def problem(self) -> str | None:
        self.client.ask("/v3/kv/range", {"key": "AA==", "count_only": True})
        return None


class InstallCertificate(Transaction):
    directory = paths.PREVIOUS_ETCD_CLIENT
    service = "etcd's client"

    certificate_path: str
    key_path: str
    ca_path: str
    ca: str
    consumers: list[str]
    certificate: str | None = from_earlier_step()

    def replaced_files(self) -> list[str]:
        linked = [f"{consumer}/{name}" for consumer in self.consumers for name in CONSUMER_FILES]
        return [self.certificate_path, self.key_path, self.ca_path, *linked]

    def prepare(self) -> None:
        if self.certificate:
            if pki.certified_key(self.certificate) != pki.public_key(_next_key(self.key_path)):
                raise NodeError("The new etcd client certificate does not match its key. Is another run at work here?")
            _verify(self.certificate, self.ca, "-purpose", "sslclient")

    def apply(self) -> Values:
        if self.certificate:
            new_key = _next_key(self.key_path)
            files.write(self.key_path, str(files.read(new_key)))
            files.write(self.certificate_path, self.certificate, 0o644)
            files.remove(new_key)
        if self.ca not in (pki.certificates_in(files.read(self.ca_path)) or ""):
            files.write(self.ca_path, self.ca, 0o644)
        for consumer in self.consumers:
            os.makedirs(consumer, mode=0o750, exist_ok=True)
            for source, name in zip((self.certificate_path, self.key_path, self.ca_path), CONSUMER_FILES):
                files.link(source, f"{consumer}/{name}")
        return {}


class ReplaceCertificate(Transaction):
    """The new one has the same key. etcd reads its certificates for each new connection, so nothing restarts."""

    directory = paths.PREVIOUS_ETCD_CERTIFICATES
    service = "etcd"

    path: str
    ca: str
    consumers: list[str] = empty(list)
    certificate: str | None = from_earlier_step()

    def replaced_files(self) -> list[str]:
        return [self.path, *(f"{consumer}/{CONSUMER_FILES[0]}" for consumer in self.consumers)]

    def prepare(self) -> None:
        if pki.certified_key(str(self.certificate)) != pki.certified_key(str(files.read(self.path))):
            raise NodeError(f"{self.path} has changed since the plan was made. Run again.")
        _verify(str(self.certificate), self.ca)

    def apply(self) -> Values:
        old = str(files.read(self.path))
        files.write(self.path, pki.with_first_certificate(old, str(self.certificate)))
        for consumer in self.consumers:
            files.link(self.path, f"{consumer}/{CONSUMER_FILES[0]}")
        return {}


def _verify(certificate: str, ca: str, *purpose: str) -> None:
    with files.scratch(ca=ca) as directory:
        # The signer's clock may be a little ahead of this one.
        verify = ("openssl", "verify", "-no_check_time", "-partial_chain", *purpose)
        run(*verify, "-CAfile", f"{directory}/ca", stdin=certificate)


def _next_key(key_path: str) -> str:
    return f"{key_path}.next"


def _clients(name: str, cert_dir: str) -> dict[str, EtcdClientFiles]:
    shared = f"{paths.KUBERNETES}/ssl/apiserver-etcd-client"
    places = {
        "node": (f"{cert_dir}/node-{name}.pem", f"{cert_dir}/node-{name}-key.pem", f"{cert_dir}/ca.pem"),
        "shared": (f"{shared}.crt", f"{shared}.key", f"{paths.KUBERNETES}/ssl/etcd/ca.crt"),
    }
    used = [pki.api_server_flag(option) for option in ("etcd-certfile", "etcd-keyfile", "etcd-cafile")]
    if all(used) and not os.path.exists(f"{paths.MANIFESTS}/etcd.yaml"):
        certificate, key, ca = (os.path.realpath(str(path)) for path in used)
        places["apiserver"] = (certificate, key, ca)
    return {place: _client_files(*trio) for place, trio in places.items()}


def _client_files(certificate_path: str, key_path: str, ca_path: str) -> EtcdClientFiles:
    contents = [files.read(path) for path in (certificate_path, key_path, ca_path)]
    if contents[0] is None:
        return EtcdClientFiles(certificate_path, key_path, ca_path)
    return EtcdClientFiles(
        certificate_path,
        key_path,
        ca_path,
        certificate=pki.certificates_in(contents[0]) or "",
        public_key=pki.public_key(key_path),
        ca=pki.certificates_in(contents[2]),
        linked=[
            place
            for place in CONSUMERS.values()
            if contents == [files.read(f"{place}/{file}") for file in CONSUMER_FILES]
        ],
    )


def _authorities(cert_dir: str) -> dict[str, EtcdCA]:
    places = {
        "stacked": (f"{pki.directory()}/etcd/ca.crt", f"{pki.directory()}/etcd/ca.key"),
        "hosts": (f"{cert_dir}/ca.pem", f"{cert_dir}/ca-key.pem"),
    }
    return {
        place: EtcdCA(certificate, key, pki.certificates_in(files.read(certificate)), os.path.isfile(key))
        for place, (certificate, key) in places.items()
    }
