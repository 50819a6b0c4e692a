"""A control plane's certificates: which to renew or reissue, and which components must then restart."""

import os
from collections import defaultdict
from collections.abc import Collection

from ....module_utils._node import paths
from ....module_utils._node.subjects.certificates import CERTIFICATES_DIR, RenewCertificates
from ....module_utils._node.subjects.control_plane.control_plane import READ_AT_START, ControlPlane
from ....module_utils._node.subjects.control_plane.static_pods import RestartStaleStaticPods
from ....module_utils._node.system.files import Write
from ..._common import DAY, duration, x509
from ..._plan import Cause, Cluster, Draft, Host, Level, Phase, Refusal, Role, Subject, Trait, proposes
from ..._plan.components import certificate_dates, component_transaction, kubeadm, version_change
from ..._plan.owned_values import Key, OwnedValues, converge

ROOTS_COPY = f"{paths.ROOTS_KUBECONFIG} is a copy of admin.conf, and follows it"
_CA_WARNING = 365 * DAY


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    control_plane = host.seen.control_plane
    if control_plane is None:
        return
    replaced = version_change.behind(host, cluster)
    note_authorities(host, draft)
    due, with_version = _choose_renewals(host, control_plane, cluster, replaced, draft)
    renewed = [*due, *with_version]

    for component, changed in control_plane.newer.items():
        draft.change("certificate", Level.RESTART, f"{', '.join(changed)} changed after {component} started")
    if "admin.conf" in renewed and control_plane.root_has_admin_conf:
        draft.note(ROOTS_COPY)
    reissue, records = _reissue(host, control_plane, cluster, draft)
    draft.restart(*(READ_AT_START[name] for name in due if name in READ_AT_START), *control_plane.newer)
    if not draft.proposal.changes:
        return

    change = version_change.of(host, cluster)
    bin_dir = os.path.dirname(host.kubelet.binary)
    staged = paths.staged(bin_dir, "kubeadm", str(change.target)) if change and change.runs_kubeadm else None
    other_pods = component_transaction.other_pods(host, [*renewed, "apiserver"] if reissue else renewed)
    note_other_pods(other_pods, draft)
    task = RenewCertificates(
        checks=component_transaction.smoke_checks(host),
        kubeadm=staged or f"{bin_dir}/kubeadm",
        kubeadm_config=kubeadm.documents(cluster.config, host),
        certificates=renewed,
        reissue_config=reissue,
        timeout=host.wanted.timeout,
        other_pods=other_pods,
        restart_follows=bool(draft.proposal.restarts),
        records=records,
        some_expired=bool(certificate_dates.expired(host)),
    )
    draft.step(Phase.BEFORE_DRAIN, task)
    draft.share(Trait.CHANGES_COMPONENTS)


def _choose_renewals(
    host: Host, control_plane: ControlPlane, cluster: Cluster, replaced: Collection[str], draft: Draft
) -> tuple[list[str], list[str]]:
    """Returns the certificates that are due, and those whose component a new version replaces."""
    now = host.seen.now
    validity = cluster.config.get("certificateValidityPeriod") or "8760h"
    renew = []
    with_version = []
    skipped_by_reason = defaultdict(list)
    for name, pem in control_plane.certificates.items():
        certificate = next(iter(x509.load(pem)), None)
        if certificate is None:
            raise Refusal(
                f"Its certificate {name} is damaged. Restore it; or move it and its key aside, and make it again with "
                "`kubeadm init phase certs` or `kubeadm init phase kubeconfig`."
            )
        due = certificate.expires - now < host.wanted.renewal_window
        if not due and READ_AT_START.get(name, "kube-apiserver") not in replaced:
            continue
        obstacle = renewal_obstacle(name, certificate, control_plane)
        if due and obstacle:
            draft.note(f"certificate {name} {certificate.life(now)}, and is not renewed: {obstacle}")
        elif due:
            certificate_dates.check_clocks(host)
            renew.append(name)
            draft.change(
                "certificate", Level.RESTART, f"certificate {name} {certificate.life(now)}", outcome=f"a new {name}"
            )
        elif obstacle or certificate.expires > now + duration(validity) + DAY:
            skipped_by_reason[obstacle or "a new one would expire sooner"].append(name)
        else:
            with_version.append(name)

    if with_version:
        draft.change(
            "certificate",
            Level.RESTART,
            f"certificates renewed with the version: {', '.join(with_version)}",
            outcome="new certificates",
            cause=Cause.RELEASE,
        )
    for why, skipped in skipped_by_reason.items():
        draft.note(f"not renewed with the version: {', '.join(skipped)} ({why})")
    return renew, with_version


def note_other_pods(restart: RestartStaleStaticPods, draft: Draft) -> None:
    for pod in restart.mounted:
        draft.note(f"the static pod {pod} mounts a certificate that is renewed, and is restarted")


def note_authorities(host: Host, draft: Draft) -> None:
    control_plane = host.seen.control_plane
    if not control_plane:
        return
    now = host.seen.now
    for name, pem in control_plane.authorities.items():
        last = certificate_dates.last_to_expire(pem)
        if last and last.expires - now < _CA_WARNING:
            how = "its key is not here, so its owner has to extend it"
            if name in control_plane.signs:
                how = "an upgrade of all hosts extends it, within slotwise_certificate_renewal_window"
            draft.note(f"the certificate authority {name} {last.life(now)}; {how}")


def renewal_obstacle(name: str, certificate: x509.Certificate, control_plane: ControlPlane) -> str | None:
    """Returns why kubeadm cannot renew the certificate. It would sign with the cluster's CA, whoever signed before."""
    authorities = x509.load(control_plane.authorities.get(authority_of(name)))
    if authority_of(name) not in control_plane.signs:
        return "the CA's key is not here (an external CA)"
    if authorities and not certificate.signed_by(authorities):
        return "another CA is the signer"
    return "kubeadm renews only an embedded certificate" if name in control_plane.not_embedded else None


def authority_of(name: str) -> str:
    if name.startswith("etcd-") or name == "apiserver-etcd-client":
        return "etcd-ca"
    return "front-proxy-ca" if name == "front-proxy-client" else "ca"


def _reissue(host: Host, control_plane: ControlPlane, cluster: Cluster, draft: Draft) -> tuple[str, list[Write]]:
    """Returns kubeadm's configuration for a new API server certificate, and the record's write, if its names change.

    Of the names that the certificate has, only those go that we added: someone may be using the others.
    """
    server = cluster.config.get("apiServer") or {}
    chain = x509.load(control_plane.certificates.get("apiserver"))
    present = chain[0].names if chain else []
    ours = OwnedValues.in_kubeadm_config(cluster)
    shared = [name for name in map(x509.canonical, server.get("certSANs", ())) if ("name", name) not in ours.entries]
    running: dict[Key, bool] = {(name,): True for name in present}
    wanted: dict[Key, bool] = {(name,): True for name in host.wanted.certificate_names}
    names = converge(running, OwnedValues.on(host, "certificate"), wanted, stays=lambda key: key[0] in shared)

    missing = [name for name in dict.fromkeys([*host.wanted.certificate_names, *shared]) if name not in present]
    dropped = [name for name in present if (name,) in names.dropped]
    if not present or not (missing or dropped):
        return "", []
    obstacle = renewal_obstacle("apiserver", chain[0], control_plane)
    if obstacle and not missing:
        return "", []
    if obstacle:
        raise Refusal(
            f"The API server's certificate lacks {', '.join(missing)}, and is not reissued: {obstacle}. Have its "
            "signer issue one with those names, or drop them."
        )

    if missing:
        draft.change("certificate", Level.RESTART, f"certificate apiserver lacks the name {', '.join(missing)}")
    if dropped:
        reason = f"certificate apiserver loses what was dropped from the inventory: {', '.join(dropped)}"
        draft.change("certificate", Level.RESTART, reason)
    section = {**server, "certSANs": [name for name in (*present, *missing) if name not in dropped]}
    config = kubeadm.documents(cluster.config, host, apiServer=section, certificatesDir=CERTIFICATES_DIR)
    final_record = names.recorded("certificate", [])[-1]
    return config, [final_record]


SUBJECT = Subject(propose, roles=(Role.CONTROL_PLANE,))
