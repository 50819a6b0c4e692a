"""The server, peer and admin certificates of an etcd on hosts, which are renewed as they near their end."""

from ....module_utils._node import paths
from ....module_utils._node.subjects.etcd_client import EtcdLetsIn, ReplaceCertificate, SignCertificate
from ..._common import x509
from .. import Cluster, Draft, Host, Level, Phase, Role, Subject, open_transactions, proposes
from ..etcd import etcd_hosts
from . import etcd_client


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    own, now = etcd_hosts.service(host), host.seen.now
    checks = host.wanted.unless_waived(EtcdLetsIn())
    for path, pem in own.certificates.items() if own and cluster.external_etcd and not host.in_slot else ():
        certificate = next(iter(x509.load(pem)), None)
        if certificate is None or certificate.expires - now >= host.wanted.renewal_window:
            continue
        reason, signer = f"etcd's certificate {path} {certificate.life(now)}", etcd_client.signer(cluster)
        if not (signer and signer[1].has_key and certificate.signed_by(x509.load(signer[1].certificate))):
            draft.note(f"{reason}, and is not renewed: no host that answered has its signer's key in etcd_cert_dir")
            continue
        name, ca = signer
        days = host.wanted.of(etcd_client.Variables).certificate_days
        draft.change("etcd_certificate", Level.FILES, reason, outcome=f"a new {path}")
        draft.step(Phase.STAGE, SignCertificate(ca.certificate_path, ca.key_path, days, expiring=pem), on=name)
        draft.step(Phase.STAGE, ReplaceCertificate(checks, path, str(ca.certificate)))
    is_left_open = open_transactions.is_open(host, paths.PREVIOUS_ETCD_CERTIFICATES)
    if own and is_left_open and not (draft.proposal.changes or host.in_slot):
        unchanged = ReplaceCertificate(checks, own.options.get("cert-file", ""), own.ca or "")
        open_transactions.settle(draft, Level.FILES, Phase.PREPARE, unchanged)


SUBJECT = Subject(propose, roles=(Role.ETCD,))
