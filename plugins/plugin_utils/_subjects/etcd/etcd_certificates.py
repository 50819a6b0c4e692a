"""The server, peer and admin certificates of an etcd on hosts, which are renewed as they near their end."""

from ....module_utils._node import paths
from ....module_utils._node.subjects.etcd.etcd_client import EtcdLetsIn, ReplaceCertificate, SignCertificate
from ..._common import x509
from ..._plan import Cluster, Draft, Host, Level, Phase, Role, Subject, open_transactions, proposes
from ..._plan.components import etcd_hosts
from . import etcd_client


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    service = etcd_hosts.service(host)
    if service and cluster.external_etcd and not host.in_slot:
        for path, pem in service.certificates.items():
            _renew_if_due(host, cluster, path, pem, draft)

    is_left_open = open_transactions.is_open(host, paths.PREVIOUS_ETCD_CERTIFICATES)
    if service and is_left_open and not (draft.proposal.changes or host.in_slot):
        checks = host.wanted.unless_waived(EtcdLetsIn())
        unchanged = ReplaceCertificate(checks, service.options.get("cert-file", ""), service.ca or "")
        open_transactions.settle(draft, Level.FILES, Phase.PREPARE, unchanged)


def _renew_if_due(host: Host, cluster: Cluster, path: str, pem: str, draft: Draft) -> None:
    now = host.seen.now
    certificate = next(iter(x509.load(pem)), None)
    if certificate is None or certificate.expires - now >= host.wanted.renewal_window:
        return

    reason = f"etcd's certificate {path} {certificate.life(now)}"
    signer_host, ca = etcd_client.signer(cluster) or (None, None)
    if not (ca and ca.has_key and certificate.signed_by(x509.load(ca.certificate))):
        draft.note(f"{reason}, and is not renewed: no host that answered has its signer's key in etcd_cert_dir")
        return

    days = host.wanted.of(etcd_client.Variables).certificate_days
    checks = host.wanted.unless_waived(EtcdLetsIn())
    draft.change("etcd_certificate", Level.FILES, reason, outcome=f"a new {path}")
    draft.step(Phase.STAGE, SignCertificate(ca.certificate_path, ca.key_path, days, expiring=pem), on=signer_host)
    draft.step(Phase.STAGE, ReplaceCertificate(checks, path, str(ca.certificate)))


SUBJECT = Subject(propose, roles=(Role.ETCD,))
