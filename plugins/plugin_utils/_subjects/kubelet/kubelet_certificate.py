"""A kubelet whose own certificate has expired, and that therefore cannot ask for another."""

from collections.abc import Sequence

from ....module_utils._node.operations.startup import InstallKubeletCertificate, StartKubelet
from ....module_utils._node.subjects.etcd.etcd_client import SignCertificate
from ....module_utils._node.subjects.kubelet.kubelet import RepairKubelet
from ..._common import x509
from ..._plan import KUBELET, Cluster, Draft, Host, Level, Phase, Refusal, Subject, proposes
from ..._plan.components import certificate_dates, kubeadm, layouts
from . import restart_checks

_DAYS = 365  # As the controller manager signs them.


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    if renew(host, cluster.members, Phase.REPAIR, draft):
        # At once: were the run to end before its restart, nothing would show that the kubelet has the old one still.
        draft.step(Phase.REPAIR, *keep_name(host), StartKubelet())
        draft.restart(KUBELET)


def renew(host: Host, others: Sequence[Host], installs_in: Phase, draft: Draft) -> bool:
    """Plans a new certificate if the kubelet's has expired, and returns whether it has.

    The old one is signed again, so that a host gets no other identity than the cluster's CA has given it.
    """
    pem = host.expired_kubelet_certificate
    kubelet_conf = host.seen.kubelet_conf
    if not (pem and kubelet_conf):
        return False
    old = x509.load(pem)[0]
    reason = f"the kubelet's certificate {old.life(host.seen.now)}"
    draft.change("kubelet_certificate", Level.RESTART, reason, outcome="a new certificate for the kubelet")

    holders = []
    for other in others:
        plane = other.facts.control_plane if other.facts else None
        if plane and old.signed_by(x509.load(plane.authorities.get("ca"))):
            holders.append((other, plane))
    signers = [(holder, plane) for holder, plane in holders if "ca" in plane.signs]
    if not signers:
        why = "no control plane that answered has its CA"
        if holders:
            why = "the CA is external: no control plane has its key"
        raise Refusal(
            f"Its kubelet's certificate has expired, and {why}. Have that CA issue one for {old.common_name} in the "
            f"group system:nodes, and put it with its key in {kubelet_conf.rotated_path}."
        )

    signer, plane = signers[0]
    certificate_dates.check_clocks(host, signer)
    directory = kubeadm.certificates_dir(plane)
    sign = SignCertificate(f"{directory}/ca.crt", f"{directory}/ca.key", _DAYS, expiring=pem)
    draft.step(Phase.REPAIR, sign, on=signer.name)
    draft.step(installs_in, InstallKubeletCertificate(kubelet_conf.rotated_path))
    return True


def keep_name(host: Host) -> list[RepairKubelet]:
    pin = restart_checks.pinned_name(host, layouts.detect(host.seen), reboots=False)
    return [RepairKubelet(pin)] if pin else []


SUBJECT = Subject(propose)
